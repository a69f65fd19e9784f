"""The demo's API: HTTPS on loopback, and 401 without the right key.

Usage: api.py PEM_FILE KEY_FILE. Prints its port, then what it sees of each request.
"""

import hmac
import json
import ssl
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


def handler_for(key: str) -> type[BaseHTTPRequestHandler]:
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self) -> None:
            shown = self.headers.get("Authorization", "")
            print(f"GET {self.path} with Authorization: {shown}", flush=True)
            if hmac.compare_digest(shown.encode(), f"Bearer {key}".encode()):
                self.reply(200, {"account": "Acme Ltd", "balance": 1250})
            else:
                self.reply(401, {"error": "wrong or missing key"})

        def reply(self, status: int, document: dict[str, object]) -> None:
            body = json.dumps(document).encode() + b"\n"
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            """do_GET prints the only line that the demo wants."""

    return Handler


def main(pem_file: str, key_file: str) -> None:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem_file)
    server = ThreadingHTTPServer(("127.0.0.1", 0), handler_for(Path(key_file).read_text().strip()))
    server.socket = context.wrap_socket(server.socket, server_side=True)
    print(server.server_port, flush=True)
    server.serve_forever()


if __name__ == "__main__":
    main(*sys.argv[1:])
