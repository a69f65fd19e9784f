"""An HTTP/2 client connection with the methods of clients.Connection, one request at a time."""

import h2.config
import h2.connection
import h2.events

from .message import Answer, Headers, as_bytes


def plain_fields(pairs):
    return Headers((name, value) for name, value in pairs if not name.startswith(":"))


class Http2Connection:
    """`session` is the h2 library's state, which sends whatever it is told, valid or not."""

    def __init__(self, wire, authority):
        self.wire, self.authority = wire, authority
        self.session = h2.connection.H2Connection(h2.config.H2Configuration(
            header_encoding="latin-1", validate_outbound_headers=False,
            normalize_outbound_headers=False))
        self.stream = None
        self._events = []
        self.session.initiate_connection()
        self.flush()

    def flush(self):
        self.wire.send(self.session.data_to_send())

    def _receive(self):
        if not (data := self.wire.read_some()):
            raise EOFError("the HTTP/2 connection ended")
        self._events += self.session.receive_data(data)
        if reply := self.session.data_to_send():
            self.wire.send(reply)

    def _next_event(self):
        while True:
            while not self._events:
                self._receive()
            event = self._events.pop(0)
            if getattr(event, "stream_id", None) == self.stream:
                if isinstance(event, h2.events.StreamReset):
                    raise EOFError(f"the stream was reset: {event.error_code!r}")
                return event

    def _send_data(self, data):
        while data and not self.session.streams[self.stream].closed:
            room = min(self.session.local_flow_control_window(self.stream),
                       self.session.max_outbound_frame_size)
            if room:
                self.session.send_data(self.stream, data[:room])
                self.flush()
                data = data[room:]
            else:
                self._receive()

    def send(self, method, target, headers=(), body=None, trailers=()):
        headers, body = Headers(headers), as_bytes(body)
        if isinstance(body, bytes) and "content-length" not in headers:
            headers.add("content-length", len(body))
        head = [(":method", method), (":scheme", "https"), (":path", target),
                (":authority", headers.get("host", self.authority))]
        head += [(name.lower(), value) for name, value in headers if name.lower() != "host"]
        self.stream = self.session.get_next_available_stream_id()
        self.session.send_headers(self.stream, head, end_stream=body is None)
        if body is not None:
            for piece in [body] if isinstance(body, bytes) else body:
                self._send_data(as_bytes(piece))
            self._end_stream(Headers(trailers))
        self.flush()

    def _end_stream(self, trailers):
        if self.session.streams[self.stream].closed:
            return
        if trailers.pairs:
            fields = [(name.lower(), value) for name, value in trailers]
            self.session.send_headers(self.stream, fields, end_stream=True)
        else:
            self.session.end_stream(self.stream)

    def read_head(self):
        heads = (h2.events.ResponseReceived, h2.events.InformationalResponseReceived)
        while not isinstance(event := self._next_event(), heads):
            pass
        return Answer(int(dict(event.headers)[":status"]), version="HTTP/2",
                      headers=plain_fields(event.headers))

    def pieces(self, answer):
        while not isinstance(event := self._next_event(), h2.events.StreamEnded):
            if isinstance(event, h2.events.TrailersReceived):
                answer.trailers = plain_fields(event.headers)
            elif isinstance(event, h2.events.DataReceived):
                self.session.acknowledge_received_data(event.flow_controlled_length, self.stream)
                if credit := self.session.data_to_send():
                    self.wire.send(credit)
                yield event.data

    def read(self, method="GET"):
        interim = []
        while (answer := self.read_head()).status < 200:
            interim.append(answer)
        answer.interim = interim
        answer.content = b"".join(self.pieces(answer))
        return answer

    def request(self, method, target, headers=(), body=None, trailers=()):
        self.send(method, target, headers, body, trailers)
        return self.read(method)

    def get(self, target, headers=()):
        return self.request("GET", target, headers)
