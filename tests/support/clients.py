"""Clients that write their own bytes, one for each way into the proxy."""

import base64
import ipaddress
import struct
from urllib.parse import urlsplit

from .certs import client_context
from .http2 import Http2Connection
from .message import Answer, Headers, body_pieces, read_answer, read_answer_head, send_message
from .wire import Wire

INGRESSES = ("connect", "absolute", "socks5", "transparent", "run")
TUNNELS = ("connect", "socks5", "transparent", "run")

# Ways in, for the `ingress` fixture. A name ending in "+h2" speaks HTTP/2 inside TLS.
EVERY_WAY_IN = INGRESSES + tuple(f"{way}+h2" for way in TUNNELS)


class Refused(Exception):
    """A tunnel was refused. A SOCKS5 `answer` has only a status: the reply code."""

    def __init__(self, answer):
        super().__init__(answer)
        self.answer = answer


def basic(user, password):
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def join_host(host, port):
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def split_url(url):
    """Returns the scheme, the authority and the target, each exactly as written."""
    scheme, _, rest = url.partition("://")
    authority, slash, target = rest.partition("/")
    return scheme, authority, slash + target or "/"


class Connection:
    """HTTP/1.1 to one origin. `prefix` and `extra` are what absolute-form adds to a request."""

    def __init__(self, wire, authority, prefix="", extra=()):
        self.wire, self.authority, self.prefix, self.extra = wire, authority, prefix, list(extra)

    def send(self, method, target, headers=(), body=None, trailers=()):
        headers = Headers(headers)
        host = [] if "host" in headers else [("Host", self.authority)]
        send_message(self.wire, f"{method} {self.prefix}{target} HTTP/1.1",
                     host + headers.pairs + self.extra, body, trailers)

    def read(self, method="GET"):
        return read_answer(self.wire, method)

    def read_head(self):
        return read_answer_head(self.wire)

    def pieces(self, answer):
        return body_pieces(self.wire, answer)

    def request(self, method, target, headers=(), body=None, trailers=()):
        self.send(method, target, headers, body, trailers)
        return self.read(method)

    def get(self, target, headers=()):
        return self.request("GET", target, headers)


class Client:
    """One sandbox's view of the proxy. `env` is the sandbox's environment."""

    ingress = None
    protocol = "http/1.1"  # Or "h2", which applies to https:// URLs.

    def __init__(self, env, address=None, token=None, source=None):
        self.env, self.address, self.token, self.source = env, address, token, source
        self._wires = []

    def keep(self, wire):
        self._wires.append(wire)
        return wire

    def dial(self):
        """A bare connection to the listener."""
        return self.keep(Wire.dial(self.address, self.source))

    def tunnel(self, host, port):
        """A byte stream to `host`, or Refused."""
        raise NotImplementedError

    def login(self):
        return [("Proxy-Authorization", basic("sandbox", self.token))] if self.token else []

    def tls_context(self, alpn=("http/1.1",)):
        """Trusts keysluice's CA and nothing else."""
        return client_context(self.env["NODE_EXTRA_CA_CERTS"], alpn)

    def connect(self, url):
        """A Connection to the URL's origin, or Refused."""
        parts = urlsplit(url)
        secure = parts.scheme == "https"
        wire = self.tunnel(parts.hostname, parts.port or (443 if secure else 80))
        if not secure:
            return Connection(wire, parts.netloc)
        wire.start_tls(self.tls_context((self.protocol,)), parts.hostname.rstrip("."))
        return self.speak(wire, parts.netloc)

    def speak(self, wire, authority):
        """A Connection over a wire on which TLS has started."""
        assert wire.tls.selected_alpn_protocol() == self.protocol
        return (Http2Connection if self.protocol == "h2" else Connection)(wire, authority)

    def request(self, method, url, headers=(), body=None):
        """One request on a new connection. A refused tunnel is an answer too."""
        try:
            connection = self.connect(url)
        except Refused as refused:
            return refused.answer
        return connection.request(method, split_url(url)[2], headers, body)

    def get(self, url, headers=()):
        return self.request("GET", url, headers)

    def post(self, url, body=b"", headers=()):
        return self.request("POST", url, headers, body)

    def close(self):
        for wire in self._wires:
            wire.cut()


class ConnectClient(Client):
    ingress = "connect"

    def connect_head(self, authority):
        fields = Headers([("Host", authority), *self.login()])
        return f"CONNECT {authority} HTTP/1.1\r\n".encode("latin-1") + fields.encode() + b"\r\n"

    def tunnel(self, host, port):
        wire = self.dial()
        wire.send(self.connect_head(join_host(host, port)))
        if (answer := read_answer(wire, "CONNECT")).status != 200:
            raise Refused(answer)
        return wire


class AbsoluteClient(Client):
    ingress = "absolute"

    def connect(self, url):
        scheme, authority, _ = split_url(url)
        return Connection(self.dial(), authority, f"{scheme}://{authority}", self.login())


class SocksClient(Client):
    """RFC 1928, with the login of RFC 1929."""

    ingress = "socks5"

    @staticmethod
    def connect_request(host, port, command=1):
        try:
            address = ipaddress.ip_address(host)
            place = bytes([1 if address.version == 4 else 4]) + address.packed
        except ValueError:
            place = bytes([3, len(host)]) + host.encode("latin-1")
        return bytes([5, command, 0]) + place + struct.pack("!H", port)

    def greet(self, wire):
        method = 2 if self.token else 0
        wire.send(bytes([5, 1, method]))
        if (chosen := wire.read(2)) != bytes([5, method]):
            raise Refused(Answer(chosen[1], version="SOCKS5"))
        if self.token:
            wire.send(b"\x01\x07sandbox" + bytes([len(self.token)]) + self.token.encode())
            if code := wire.read(2)[1]:
                raise Refused(Answer(code, version="SOCKS5"))
        return wire

    @staticmethod
    def read_reply(wire):
        _, code, _, kind = wire.read(4)
        wire.read(({1: 4, 4: 16}.get(kind) or wire.read(1)[0]) + 2)
        if code:
            raise Refused(Answer(code, version="SOCKS5"))
        return wire

    def tunnel(self, host, port):
        wire = self.greet(self.dial())
        wire.send(self.connect_request(host, port))
        return self.read_reply(wire)


class TransparentClient(Client):
    """Reaches the listener directly, so the proxy goes by SNI (port 443) or Host (port 80)."""

    ingress = "transparent"

    def tunnel(self, host, port):
        return self.dial()
