// mcp-server.mjs PEM PORT KEY: one set of tools on /stream, /json and the older /sse, for KEY only.
import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { createServer } from "node:https";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { SSEServerTransport } from "@modelcontextprotocol/sdk/server/sse.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import { EmptyResultSchema } from "@modelcontextprotocol/sdk/types.js";
import { z } from "zod";

const sessions = new Map();
const say = (text) => ({ content: [{ type: "text", text }] });

async function serve(transport) {
  const server = new McpServer({ name: "files", version: "1" });
  const calls = [];

  for (const name of ["erase", "read_file", "write_file"]) {
    server.registerTool(name, { inputSchema: { path: z.string() } }, ({ path }) => {
      calls.push(`${name} ${path}`);
      return say("done");
    });
  }
  server.registerTool("history", {}, async ({ sendRequest }) => {
    // The client's answer to this is a POST with no method. A JSON response has no room for it.
    if (transport.streams) await sendRequest({ method: "ping" }, EmptyResultSchema);
    return say(calls.join());
  });
  server.registerResource("notes", "file:///notes", {}, () => ({ contents: [] }));
  await server.connect(transport);
}

async function answer(request, response) {
  const url = new URL(request.url, "https://localhost");
  let transport = sessions.get(request.headers["mcp-session-id"] ?? url.searchParams.get("sessionId"));

  if (request.headers.authorization !== `Bearer ${process.argv[4]}`) return response.writeHead(401).end();
  if (url.pathname === "/messages") return transport.handlePostMessage(request, response);
  if (url.pathname === "/sse") {
    transport = Object.assign(new SSEServerTransport("/messages", response), { streams: true });
    sessions.set(transport.sessionId, transport);
    return serve(transport);
  }
  if (!transport) {
    transport = new StreamableHTTPServerTransport({
      sessionIdGenerator: randomUUID,
      enableJsonResponse: url.pathname === "/json",
      onsessioninitialized: (id) => sessions.set(id, transport),
    });
    await serve(Object.assign(transport, { streams: url.pathname !== "/json" }));
  }
  return transport.handleRequest(request, response);
}

const pem = readFileSync(process.argv[2]);
createServer({ cert: pem, key: pem }, answer).listen(Number(process.argv[3]), "127.0.0.1");
