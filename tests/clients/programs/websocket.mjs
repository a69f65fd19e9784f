// websocket.mjs URL: reads the greeting, has 1 MiB echoed, closes, and prints what happened.
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { HttpsProxyAgent } from "https-proxy-agent";
import WebSocket from "ws";

const proxy = process.env.HTTPS_PROXY;
const socket = new WebSocket(process.argv[2], {
  headers: { authorization: `Bearer ${process.env.BILLING_KEY}` },
  agent: proxy && new HttpsProxyAgent(proxy),
});

const [greeting] = await once(socket, "message");
const sent = randomBytes(1 << 20);
socket.send(sent);
const [echo] = await once(socket, "message");
socket.close(4000);
const [code] = await once(socket, "close");

const { extensions } = socket;
console.log(JSON.stringify({ greeting: `${greeting}`, echoed: sent.equals(echo), extensions, code }));
