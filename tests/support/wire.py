"""A blocking byte stream, with or without TLS, over which a test controls every write."""

import contextlib
import socket
import ssl
import struct
import threading

from .waiting import TIMEOUT

BLOCK = 256 * 1024


class Wire:
    """Reads raise EOFError when the stream ends early, and TimeoutError when it stalls.

    TLS runs over memory buffers, which allows what ssl.SSLSocket does not: a half-close, a
    ClientHello in pieces, and telling close_notify from a cut.
    """

    def __init__(self, sock):
        sock.settimeout(TIMEOUT)
        if sock.family != socket.AF_UNIX:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket = sock
        self.tls = None
        self.ending = None  # Once read to its end: "clean", "reset", or "cut" (no close_notify).
        self._buffer = bytearray()
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls_lock = threading.Lock()

    @classmethod
    def dial(cls, address, source=None):
        """`address` is (host, port), or the path of a Unix socket."""
        if isinstance(address, tuple):
            return cls(socket.create_connection(address, TIMEOUT, source and (source, 0)))
        sock = socket.socket(socket.AF_UNIX)
        sock.connect(str(address))
        return cls(sock)

    def start_tls(self, context, name=None, send_hello=None):
        """Shakes hands. `send_hello(bytes)` takes over the sending of the ClientHello."""
        server_side = context.protocol == ssl.PROTOCOL_TLS_SERVER
        tls = context.wrap_bio(self._incoming, self._outgoing, server_side, name)
        send = send_hello or self.socket.sendall
        while True:
            try:
                tls.do_handshake()
                break
            except ssl.SSLWantReadError:
                send(self._outgoing.read())
                send = self.socket.sendall
            if not (data := self.read_some()):
                raise EOFError("the connection ended during the TLS handshake")
            self._incoming.write(data)
        self.socket.sendall(self._outgoing.read())
        self.tls = tls
        return self

    def seal(self, data):
        """The bytes that `send` would write. They must be written, in order."""
        data = data.encode("latin-1") if isinstance(data, str) else data
        if not self.tls:
            return data
        with self._tls_lock:
            self.tls.write(data)
            return self._outgoing.read()

    def send(self, data):
        self.socket.sendall(self.seal(data))

    def _receive_plain(self):
        try:
            return self.socket.recv(BLOCK)
        except ConnectionResetError:
            self.ending = "reset"
            return b""

    def _receive_tls(self):
        while True:
            try:
                with self._tls_lock:
                    return self.tls.read(BLOCK)
            except ssl.SSLZeroReturnError:
                return b""
            except ssl.SSLWantReadError:
                if not (data := self._receive_plain()):
                    self.ending = self.ending or "cut"
                    return b""
                with self._tls_lock:
                    self._incoming.write(data)

    def _fill(self):
        if self.ending:
            return False
        data = self._receive_tls() if self.tls else self._receive_plain()
        if not data:
            self.ending = self.ending or "clean"
        self._buffer += data
        return bool(data)

    def _take(self, count):
        data = bytes(self._buffer[:count])
        del self._buffer[:count]
        return data

    def read_some(self, limit=BLOCK):
        """Whatever comes next; empty at the end."""
        if not self._buffer:
            self._fill()
        return self._take(limit)

    def read(self, count):
        while len(self._buffer) < count:
            if not self._fill():
                raise EOFError(f"wanted {count} bytes, got {bytes(self._buffer[:200])!r}")
        return self._take(count)

    def read_until(self, mark):
        while (at := self._buffer.find(mark)) < 0:
            if not self._fill():
                raise EOFError(f"wanted {mark!r}, got {bytes(self._buffer[:200])!r}")
        return self._take(at + len(mark))

    def read_to_end(self):
        return b"".join(iter(self.read_some, b""))

    def at_end(self):
        """Waits for the next byte or the end, and says which came."""
        return not self._buffer and not self._fill()

    def half_close(self):
        """Says that nothing more will be sent. Reading goes on."""
        if self.tls:
            with self._tls_lock:
                # unwrap() would throw away records that have arrived but are not read yet.
                unread = self._incoming.read()
                with contextlib.suppress(ssl.SSLError):
                    self.tls.unwrap()
                self._incoming.write(unread)
            self.socket.sendall(self._outgoing.read())
        # The peer may answer the alert at once, and another thread then closes the socket.
        with contextlib.suppress(OSError) if self.tls else contextlib.nullcontext():
            self.socket.shutdown(socket.SHUT_WR)

    def close(self):
        with contextlib.suppress(OSError):
            self.half_close()
        self.socket.close()

    def cut(self):
        """Closes as a killed process does, with no close_notify."""
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)
        self.socket.close()

    def reset(self):
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.socket.close()
