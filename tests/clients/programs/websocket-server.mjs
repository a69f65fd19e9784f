// websocket-server.mjs PEM PORT KEY: admits only a handshake with KEY, greets with it, then echoes.
import { readFileSync } from "node:fs";
import { createServer } from "node:https";
import { WebSocketServer } from "ws";

const pem = readFileSync(process.argv[2]);
const server = createServer({ cert: pem, key: pem });

const verifyClient = ({ req }) => req.headers.authorization === `Bearer ${process.argv[4]}`;
const perMessageDeflate = { threshold: 0 };
new WebSocketServer({ server, verifyClient, perMessageDeflate }).on("connection", (socket) => {
  socket.send(`welcome ${process.argv[4]}`);
  socket.on("message", (data) => socket.send(data));
});
server.listen(Number(process.argv[3]), "127.0.0.1");
