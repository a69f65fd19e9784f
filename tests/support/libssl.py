"""A TLS client for the messages that Python's ssl module cannot send. It verifies nothing."""

import contextlib
import ctypes
from ctypes import c_char_p, c_int, c_long, c_void_p

from .wire import BLOCK

TLS_1_2, TLS_1_3 = 0x303, 0x304
SET_MAX_VERSION = 124

library = ctypes.CDLL("libssl.so.3")


def call(name, *arguments, result=c_int):
    function = getattr(library, name)
    function.restype = result
    return function(*arguments)


def new(name, *arguments):
    return c_void_p(call(name, *arguments, result=c_void_p))


class RawTls:
    """What it writes stays in memory until `flush` sends all of it at once."""

    def __init__(self, wire, version):
        context = new("SSL_CTX_new", new("TLS_client_method"))
        self.wire, self.ssl = wire, new("SSL_new", context)
        self.incoming, self.outgoing = (new("BIO_new", new("BIO_s_mem")) for _ in range(2))
        call("SSL_CTX_free", context)
        call("SSL_ctrl", self.ssl, SET_MAX_VERSION, c_long(version), None)
        call("SSL_set_bio", self.ssl, self.incoming, self.outgoing)
        while call("SSL_connect", self.ssl) != 1:
            self.flush()
            assert self._receive(), "the connection ended during the TLS handshake"
        self.flush()

    def close(self):
        call("SSL_free", self.ssl)
        call("ERR_clear_error")  # The ssl module shares this queue.
        self.wire.close()

    def _receive(self):
        data = self.wire.read_some()
        return data and call("BIO_write", self.incoming, c_char_p(bytes(data)), len(data))

    def flush(self):
        room = ctypes.create_string_buffer(BLOCK)
        with contextlib.suppress(ConnectionError):
            while (size := call("BIO_read", self.outgoing, room, BLOCK)) > 0:
                self.wire.socket.sendall(room.raw[:size])

    def write(self, data):
        assert call("SSL_write", self.ssl, data, len(data)) == len(data)

    def read(self):
        """Empty at the end of the connection."""
        room = ctypes.create_string_buffer(BLOCK)
        while (size := call("SSL_read", self.ssl, room, BLOCK)) <= 0:
            if not self._receive():
                return b""
        return room.raw[:size]

    def update_key(self):
        assert call("SSL_key_update", self.ssl, 1) == call("SSL_do_handshake", self.ssl) == 1

    def renegotiate(self):
        assert call("SSL_renegotiate", self.ssl) == 1
        call("SSL_do_handshake", self.ssl)
