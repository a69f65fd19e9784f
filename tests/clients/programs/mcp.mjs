// mcp.mjs URL...: for each server, prints one line of JSON with what each call gave.
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { SSEClientTransport } from "@modelcontextprotocol/sdk/client/sse.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const failure = ({ name, code, message }) => ({ name, code, message });

for (const url of process.argv.slice(2)) {
  const Transport = url.endsWith("/sse") ? SSEClientTransport : StreamableHTTPClientTransport;
  const transport = new Transport(new URL(url));
  const client = new Client({ name: "test", version: "1" });
  const call = (name, path) =>
    client.callTool({ name, arguments: { path } }).then(({ content }) => content[0].text, failure);

  await client.connect(transport);
  console.log(JSON.stringify({
    tools: (await client.listTools()).tools.map(({ name }) => name),
    inside: await call("read_file", "/docs/a"),
    outside: await call("read_file", "/docs/../etc/passwd"),
    erase: await call("erase", "/docs/a"),
    resource: await client.readResource({ uri: "file:///notes" }).catch(failure),
    history: await call("history"),
  }));
  await transport.terminateSession?.();
  await client.close();
}
