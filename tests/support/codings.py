"""Compressed bodies, and WebSocket frames."""

import gzip
import struct
import zlib

import brotli
import zstandard

COMPRESS = {"gzip": gzip.compress, "deflate": zlib.compress, "br": brotli.compress,
            "zstd": zstandard.compress}

SWITCH = (b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
          b"Sec-WebSocket-Accept: s3pPLMBiTxaQ9kYGzzhZRbK+xOo=\r\n")
HANDSHAKE = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13",
             "Sec-WebSocket-Key": "dGhlIHNhbXBsZSBub25jZQ=="}
FINAL, COMPRESSED, TEXT, CLOSE, PING = 0x80, 0x40, 1, 8, 9


def flusher(coding):
    """A function that compresses the next piece of a stream, such that all of it can be read."""
    if coding == "br":
        stream = brotli.Compressor()
        return lambda piece: stream.process(piece) + stream.flush()
    if coding == "zstd":
        stream, block = zstandard.ZstdCompressor().compressobj(), zstandard.COMPRESSOBJ_FLUSH_BLOCK
        return lambda piece: stream.compress(piece) + stream.flush(block)
    stream = zlib.compressobj(wbits={"gzip": 31, "deflate": 15, "messages": -15}[coding])
    return lambda piece: stream.compress(piece) + stream.flush(zlib.Z_SYNC_FLUSH)


def frame(first, payload, key=b""):
    size = bytes([len(payload)]) if len(payload) < 126 else struct.pack("!BH", 126, len(payload))
    if key:
        size = bytes([size[0] | 0x80]) + size[1:]
        payload = bytes(byte ^ key[at % 4] for at, byte in enumerate(payload))
    return bytes([first]) + size + key + payload


def read_frame(wire):
    """The first byte and the payload of a server's frame."""
    first, size = wire.read(2)
    if size >= 126:
        size = int.from_bytes(wire.read(2 if size == 126 else 8), "big")
    return first, wire.read(size)
