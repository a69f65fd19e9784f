"""What an HTTP/2 origin changes for those in front of it."""

from support.frames import FrameOrigin, dial

HOST = "docs.example.test"


def test_burst_to_a_cold_origin_shares_one_connection(serve, pinned, authority, cleanup):
    far = cleanup.enter_context(FrameOrigin(authority))
    client = dial(serve(allow=HOST).client(), HOST)

    asked = [client.request(f"/{i}") for i in range(20)]
    origin = far.accept()
    for _ in asked:
        origin.reply(origin.next_request())

    assert [client.answer(number).body for number in asked] == ["ok"] * 20


def test_trailers_after_a_sized_body_reach_an_http1_client(serve, pinned, authority, cleanup):
    far = cleanup.enter_context(FrameOrigin(authority))
    connection = serve(allow=HOST).client().connect(f"https://{HOST}/")

    connection.wire.send(f"GET / HTTP/1.1\r\nHost: {HOST}\r\nTE: trailers\r\n\r\n".encode())
    origin = far.accept()
    origin.headers(number := origin.next_request(), [(":status", "200"), ("content-length", "2")])
    origin.data(number, b"ok")
    origin.headers(number, [("x-sum", "2")], end=True)

    assert connection.wire.read_until(b"x-sum: 2\r\n\r\n").endswith(b"ok\r\n0\r\nx-sum: 2\r\n\r\n")
