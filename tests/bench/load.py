"""The clients. Each fails unless every answer was a 200 with the whole body."""

import re
import socket
import ssl
from pathlib import Path

from .lab import CIPHER, HOST, MIB, SIZES, TIMEOUT, check, execute


def h2load(proxy, path, count, *options):
    report = execute(
        "h2load", f"--requests={count}", f"--tls13-ciphers={CIPHER}", "--groups=X25519",
        "--connect-to=%s:%d" % proxy.address, "-H", f"Authorization: Bearer {proxy.credential}",
        *options, f"https://{HOST}{path}")
    proxy.requests += count
    protocol = "http/1.1" if "--h1" in options else "h2"
    for wanted in (f"Cipher: {CIPHER}\n", f"Application protocol: {protocol}\n",
                   f" {count} succeeded, 0 failed", f"status codes: {count} 2xx",
                   f"({count * SIZES[path]}) data"):
        check(wanted in report, f"{proxy.name}: expected {wanted!r} from h2load:\n{report}")


def latencies(proxy, count):
    """Microseconds for each request on one connection, in rising order."""
    log = proxy.lab.memory / "latencies"
    log.unlink(missing_ok=True)
    h2load(proxy, "/small", count, "--h1", f"--log-file={log}")
    return sorted(int(line.split()[2]) for line in log.read_text().splitlines())


def curl(proxy, path, count, *options):
    """Through CONNECT. Returns the microseconds that each request took, in rising order."""
    report = execute(
        "curl", "--disable", "--no-progress-meter", "--http1.1", "--tlsv1.3", "--tls13-ciphers",
        CIPHER, "--curves", "X25519:P-256", "--proxy", proxy.url, "--cacert", proxy.ca_file,
        "-H", f"Authorization: Bearer {proxy.credential}", "--output", "/dev/null", "--write-out",
        "%{time_total} %{http_code} %{size_download}\n", *options,
        f"https://{HOST}{path}#[1-{count}]")
    proxy.requests += count
    times, answers = zip(*(line.split(" ", 1) for line in report.splitlines()))
    check(answers == (f"200 {SIZES[path]}",) * count, f"{proxy.name} answered {set(answers)}")
    return sorted(float(seconds) * 1e6 for seconds in times)


def connections_accepted():
    """By all servers of this network namespace so far."""
    names, values = (line.split() for line in Path("/proc/net/snmp").read_text().splitlines()
                     if line.startswith("Tcp:"))
    return int(values[names.index("PassiveOpens")])


def client_context(proxy):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(proxy.ca_file)
    # The system's first choice may be a group that takes many times as long.
    context.set_ecdh_curve("prime256v1")
    context.set_alpn_protocols(["http/1.1"])
    return context


def connect(proxy, context):
    connection = socket.create_connection(proxy.address, TIMEOUT)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return context.wrap_socket(connection, server_hostname=HOST)


def read_head(connection, who):
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        byte = connection.recv(1)
        check(byte, f"{who} closed the connection after {head!r}")
        head += byte
    check(head.startswith(b"HTTP/1.1 200"), f"{who} answered:\n{head.decode('latin-1')}")
    return head


class Download:
    """One request on an open connection, whose body the caller reads at its own pace."""

    BUFFER = bytearray(MIB)

    def __init__(self, proxy, connection, path):
        self._who, self._connection = proxy.name, connection
        connection.sendall(f"GET {path} HTTP/1.1\r\nHost: {HOST}\r\n"
                           f"Authorization: Bearer {proxy.credential}\r\n\r\n".encode())
        head = read_head(connection, proxy.name)
        self.left = SIZES[path]
        check(re.search(rb"\ncontent-length: %d\r" % self.left, head, re.I),
              f"{proxy.name} gave another length:\n{head.decode('latin-1')}")

    def read(self, count=None):
        goal = max(self.left - count, 0) if count else 0
        while self.left > goal:
            received = self._connection.recv_into(self.BUFFER, min(self.left - goal, MIB))
            check(received, f"{self._who} ended the body {self.left} bytes early")
            self.left -= received


def get(proxy, connection, path):
    proxy.requests += 1
    return Download(proxy, connection, path)
