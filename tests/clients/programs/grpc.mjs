// grpc.mjs HOST: makes one call of each kind on one channel, and prints the results.
import { once } from "node:events";
import grpc from "@grpc/grpc-js";
import service from "./grpc-service.mjs";

const Client = grpc.makeGenericClientConstructor(service);
const client = new Client(`${process.argv[2]}:443`, grpc.credentials.createSsl());
const metadata = new grpc.Metadata();
metadata.set("authorization", `Bearer ${process.env.BILLING_KEY}`);

function outcome(start) {
  const describe = ({ code, details, metadata }) =>
    ({ code: grpc.status[code], details, metadata: metadata.getMap() });
  return new Promise((done) => start((error, text) => done(error ? describe(error) : text)));
}

function join(reply) {
  const call = client.join(metadata, reply);
  ["a", "b", "c"].forEach((word) => call.write(word));
  call.end();
}

// Each word waits for the answer to the last, so a proxy that buffers either way would hang.
async function chat() {
  const call = client.chat(metadata);
  const answers = [];
  for (const word of ["ping", "pong"]) {
    call.write(word);
    answers.push(...(await once(call, "data")));
  }
  call.end();
  await once(call, "status");
  return answers;
}

const unary = (name, text) => outcome((reply) => client[name](text, metadata, reply));
const large = await unary("shout", "x".repeat(2 << 20));
console.log(JSON.stringify({
  refused: await unary("erase", "all"),
  unary: await unary("shout", "hello"),
  large: large === "X".repeat(2 << 20),
  serverStream: await client.split("a b c", metadata).toArray(),
  clientStream: await outcome(join),
  bothStreams: await chat(),
  failed: await unary("fail", "hello"),
}));
client.close();
