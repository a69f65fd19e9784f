"""Either end of an HTTP/2 connection, frame by frame, with no rule enforced."""

import contextlib
import queue
import threading
from collections import defaultdict
from dataclasses import dataclass, field

import hpack
from hyperframe import frame as frames

from .http2 import plain_fields
from .message import Answer, Headers
from .origin import ORIGIN_IP, Server
from .waiting import TIMEOUT

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
FRAME_SIZE = 16384
FIRST_WINDOW, LARGEST_WINDOW = 65535, 2**31 - 1
MAX_STREAMS, INITIAL_WINDOW = 3, 4


@dataclass
class Stream:
    """What has arrived on one stream. `credit` is the sum of its window updates."""

    blocks: list = field(default_factory=list)
    content: bytearray = field(default_factory=bytearray)
    ended_by: str | None = None  # "head", "data" or "trailers"
    reset: int | None = None
    credit: int = 0

    @property
    def head(self):
        return Headers(self.blocks[0])

    @property
    def over(self):
        return self.ended_by is not None or self.reset is not None


class Peer:
    """Reads only within `until`, and gives no window back unless told to."""

    def __init__(self, wire, authority=None, window=LARGEST_WINDOW, settings=()):
        """A client if it has an `authority`, else an origin."""
        self.wire, self.authority = wire, authority
        self.encoder, self.decoder = hpack.Encoder(), hpack.Decoder(1 << 22)
        self.streams = defaultdict(Stream)
        self.settings, self.goaway, self.last_frame, self.closed = {}, None, None, False
        self._sent = defaultdict(int)
        self._next_id, self._pongs, self._requests_taken = 1, 0, 0
        if authority:
            wire.send(PREFACE)
        else:
            assert wire.read(len(PREFACE)) == PREFACE
        self.send(frames.SettingsFrame(0, {INITIAL_WINDOW: window, **dict(settings)}),
                  frames.WindowUpdateFrame(0, LARGEST_WINDOW - FIRST_WINDOW))
        self.until(lambda: self.settings)

    # Sending

    def send(self, *items):
        self.wire.send(b"".join(item.serialize() for item in items))

    def new_id(self):
        self._next_id += 2
        return self._next_id - 2

    def block(self, number, fields, end=False):
        """The frames of a field block."""
        data = self.encoder.encode(fields, huffman=False)
        pieces = [data[at:at + FRAME_SIZE] for at in range(0, len(data) or 1, FRAME_SIZE)]
        made = [frames.HeadersFrame(number, pieces[0], flags=["END_STREAM"] if end else [])]
        made += [frames.ContinuationFrame(number, piece) for piece in pieces[1:]]
        made[-1].flags.add("END_HEADERS")
        return made

    def headers(self, number, fields, end=False):
        self.send(*self.block(number, fields, end))

    def line(self, path="/", method="GET"):
        return [(":method", method), (":scheme", "https"), (":authority", self.authority),
                (":path", path)]

    def request(self, path="/", method="GET", fields=(), end=True):
        number = self.new_id()
        self.headers(number, self.line(path, method) + list(fields), end)
        return number

    def room(self, number):
        stream_room = self.settings[INITIAL_WINDOW] + self.streams[number].credit
        return min(stream_room - self._sent[number],
                   FIRST_WINDOW + self.streams[0].credit - self._sent[0])

    def data(self, number, data, end=False):
        """Keeps to the windows, and waits for them."""
        while True:
            self.until(lambda: self.room(number) > 0 or not data)
            size = min(self.room(number), FRAME_SIZE, len(data))
            piece, data = data[:size], data[size:]
            self.send(frames.DataFrame(number, piece,
                                       flags=["END_STREAM"] if end and not data else []))
            self._sent[number] += size
            self._sent[0] += size
            if not data:
                return

    def reply(self, number, body=b"ok", status=200, fields=()):
        self.headers(number, [(":status", str(status)), *fields])
        self.data(number, body, end=True)

    def reset(self, number, code):
        self.send(frames.RstStreamFrame(number, code))

    def grant(self, number, size):
        self.send(frames.WindowUpdateFrame(number, size))

    def go_away(self, last):
        self.send(frames.GoAwayFrame(0, last))

    # Receiving

    def _read_frame(self):
        frame, size = frames.Frame.parse_frame_header(memoryview(self.wire.read(9)))
        frame.parse_body(memoryview(self.wire.read(size)))
        return frame

    def _read_block(self, frame):
        data = frame.data
        while "END_HEADERS" not in frame.flags:
            frame = self._read_frame()
            data += frame.data
        return self.decoder.decode(data)

    def _note(self, frame):
        self.last_frame = frame
        stream = self.streams[frame.stream_id]
        ends = "END_STREAM" in frame.flags
        match frame:
            case frames.HeadersFrame():
                stream.blocks.append(block := self._read_block(frame))
                if ends:
                    stream.ended_by = "head" if block[0][0].startswith(":") else "trailers"
            case frames.DataFrame():
                stream.content += frame.data
                stream.ended_by = "data" if ends else None
            case frames.RstStreamFrame():
                stream.reset = frame.error_code
            case frames.WindowUpdateFrame():
                stream.credit += frame.window_increment
            case frames.GoAwayFrame():
                self.goaway = frame
            case frames.PingFrame():
                self._pongs += 1
            case frames.SettingsFrame() if "ACK" not in frame.flags:
                self.settings.update(frame.settings)
                self.send(frames.SettingsFrame(0, flags=["ACK"]))

    def until(self, condition):
        while not condition():
            assert not self.closed, f"the connection ended, with {self.goaway}"
            try:
                self._note(self._read_frame())
            except EOFError:
                self.closed = True

    def sync(self):
        """Returns once all that was sent has been read, and what it caused at once is here."""
        for _ in range(2):  # A reply to a ping overtakes the frames that are written with it.
            wanted = self._pongs + 1
            self.send(frames.PingFrame(0, b"12345678"))
            self.until(lambda: self._pongs >= wanted)

    def finished(self, number):
        self.until(lambda: self.streams[number].over)
        return self.streams[number]

    def reset_code(self, number):
        self.until(lambda: self.streams[number].reset is not None)
        return self.streams[number].reset

    def answer(self, number):
        stream = self.finished(number)
        assert stream.ended_by, f"the stream was reset with code {stream.reset}"
        blocks = list(stream.blocks)
        trailers = Headers(blocks.pop() if stream.ended_by == "trailers" else ())
        *interim, final = [Answer(int(dict(block)[":status"]), headers=plain_fields(block))
                           for block in blocks]
        final.interim, final.content, final.trailers = interim, bytes(stream.content), trailers
        return final

    def next_request(self):
        """For an origin: the number of the next stream whose head has come."""
        def begun():
            return sorted(number for number, stream in self.streams.items() if stream.blocks)

        self.until(lambda: len(begun()) > self._requests_taken)
        self._requests_taken += 1
        return begun()[self._requests_taken - 1]

    def ending(self):
        """Reads to the connection's end, and returns the code of its last GOAWAY, if any."""
        self.until(lambda: self.closed)
        return self.goaway and self.goaway.error_code


def dial(client, host, **options):
    """A client's Peer, by way of a support.Client."""
    return Peer(client.tunnel(host, 443).start_tls(client.tls_context(("h2",)), host), host,
                **options)


class FrameOrigin(contextlib.AbstractContextManager):
    """Offers only HTTP/2, and hands each connection to the test."""

    def __init__(self, authority):
        self._wires, self._done = queue.Queue(), threading.Event()
        self.server = Server((ORIGIN_IP, 443), self._hold,
                             authority.context_for_any_name(ORIGIN_IP, ("h2",)))

    def _hold(self, wire):
        self._wires.put(wire)
        self._done.wait()

    def accept_wire(self):
        return self._wires.get(timeout=TIMEOUT)

    def accept(self, **options):
        return Peer(self.accept_wire(), **options)

    def __exit__(self, *_):
        self._done.set()
        self.server.close()
