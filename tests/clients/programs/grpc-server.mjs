// grpc-server.mjs PEM PORT KEY: serves grpc-service.mjs to calls that have KEY.
import { readFileSync } from "node:fs";
import grpc from "@grpc/grpc-js";
import service from "./grpc-service.mjs";

const [pemFile, port, key] = process.argv.slice(2);

const handlers = {
  shout: (call, reply) => reply(null, call.request.toUpperCase()),
  split(call) {
    call.request.split(" ").forEach((word) => call.write(word));
    call.end();
  },
  join(call, reply) {
    const words = [];
    call.on("data", (word) => words.push(word)).on("end", () => reply(null, words.join(" ")));
  },
  chat(call) {
    call.on("data", (word) => call.write(word.toUpperCase())).on("end", () => call.end());
  },
  fail(call, reply) {
    const metadata = new grpc.Metadata();
    metadata.set("try-instead", "shout");
    reply({ code: grpc.status.NOT_FOUND, details: "no such word", metadata });
  },
  erase: (call, reply) => reply(null, "erased"),
};

function demandKey(_, call) {
  const onReceiveMetadata = (metadata, next) =>
    metadata.get("authorization")[0] === `Bearer ${key}`
      ? next(metadata)
      : call.sendStatus({ code: grpc.status.UNAUTHENTICATED, details: "wrong key" });
  return new grpc.ServerInterceptingCall(call, { start: (next) => next({ onReceiveMetadata }) });
}

const pem = readFileSync(pemFile);
const tls = grpc.ServerCredentials.createSsl(null, [{ cert_chain: pem, private_key: pem }]);
const server = new grpc.Server({ interceptors: [demandKey] });
server.addService(service, handlers);
server.bindAsync(`127.0.0.1:${port}`, tls, (error) => {
  if (error) throw error;
});
