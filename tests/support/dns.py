"""A DNS server that records what it is asked, and just enough of RFC 1035 to query one."""

import ipaddress
import socket
import struct
import threading
from dataclasses import dataclass

from .isolation import RESOLVER_IP
from .waiting import TIMEOUT

A, MX, TXT, AAAA, OPT, HTTPS = 1, 15, 16, 28, 41, 65
NOERROR, FORMERR, SERVFAIL, NXDOMAIN = 0, 1, 2, 3
HEADER = struct.Struct("!6H")
RECORD = struct.Struct("!HHIH")


@dataclass
class Packet:
    name: str
    kind: int
    code: int
    addresses: list


def encode_name(name):
    labels = name.encode("latin-1").split(b".")
    return b"".join(bytes([len(label)]) + label for label in labels) + b"\0"


def encode_record(kind, data, owner=b"\xc0\x0c"):
    """The time to live is zero, so that every lookup reaches the server."""
    return owner + RECORD.pack(kind, 1, 0, len(data)) + data


def encode_query(name, kind=A, extra=()):
    """`extra` holds encoded records for the additional section."""
    question = encode_name(name) + struct.pack("!HH", kind, 1)
    return HEADER.pack(0x5151, 0x0100, 1, 0, 0, len(extra)) + question + b"".join(extra)


def read_name(data, at):
    """Returns the labels up to the end or a pointer, and the offset after them."""
    labels = []
    while 0 < data[at] < 0xC0:
        labels.append(data[at + 1:at + 1 + data[at]].decode("latin-1"))
        at += 1 + data[at]
    return ".".join(labels), at + (2 if data[at] else 1)


def decode(data):
    _, flags, questions, answers, _, _ = HEADER.unpack_from(data)
    packet = Packet("", 0, flags & 15, [])
    at = HEADER.size
    if questions:
        packet.name, at = read_name(data, at)
        packet.kind, _ = struct.unpack_from("!HH", data, at)
        at += 4
    for _ in range(answers):
        _, at = read_name(data, at)
        size = RECORD.unpack_from(data, at)[3]
        at += RECORD.size + size
        packet.addresses.append(str(ipaddress.ip_address(data[at - size:at])))
    return packet


class Resolver:
    """The system's resolver, as tests see it. A name with no script is NXDOMAIN."""

    def __init__(self, address=(RESOLVER_IP, 53)):
        self.queries = []
        self.packets = []
        self._scripts = {}
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._socket.bind(address)
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    @property
    def names(self):
        return {query.name.lower() for query in self.queries}

    def on(self, name, answer):
        """`answer` is a list of addresses, an error code, or a function from a query to either."""
        self._scripts[name] = answer

    def _serve(self):
        while (received := self._socket.recvfrom(65535))[0]:
            data, peer = received
            self.packets.append(data)
            self._socket.sendto(self._answer(data), peer)

    def _answer(self, data):
        query = decode(data)
        self.queries.append(query)
        script = self._scripts.get(query.name.lower(), NXDOMAIN)
        answer = script(query) if callable(script) else script
        code, addresses = (answer, []) if isinstance(answer, int) else (NOERROR, answer)
        packed = [ipaddress.ip_address(address).packed for address in addresses]
        size = {A: 4, AAAA: 16}.get(query.kind)
        records = [encode_record(query.kind, value) for value in packed if len(value) == size]
        question = data[HEADER.size:read_name(data, HEADER.size)[1] + 4]
        header = HEADER.pack(HEADER.unpack_from(data)[0], 0x8180 | code, 1, len(records), 0, 0)
        return header + question + b"".join(records)

    def close(self):
        self._socket.sendto(b"", self._socket.getsockname())
        self._thread.join(TIMEOUT)
        self._socket.close()
