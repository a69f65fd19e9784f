"""Signature Version 4 as an origin checks it, and the requests that a sandbox signs."""

import hashlib
import hmac
import posixpath
import re
import time
from urllib.parse import parse_qsl, quote, unquote

KEY_ID = "AKIACANARY0EXAMPLE01"
SECRET = "canary/9Lm4Vb8Nc3Rt6+w1Pd5Sf0Gj7Hq2Zx5Ty"
TOKEN = "IQoJcanary//////////wEaCXVzLWVhc3QtMSJH+MEUCIQD3=="
ALGORITHM = "AWS4-HMAC-SHA256"
JUNK = "0" * 64


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def now(offset=0):
    return time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(time.time() + offset))


def authorization(key_id, scope="eu-west-1/s3", names="host;x-amz-date", algorithm=ALGORITHM):
    return {"X-Amz-Date": now(),
            "Authorization": f"{algorithm} Credential={key_id}/{now()[:8]}/{scope}/aws4_request, "
                             f"SignedHeaders={names}, Signature={JUNK}"}


def presigned(key_id, scope="eu-west-1/s3", age=0):
    credential = quote(f"{key_id}/{now()[:8]}/{scope}/aws4_request", safe="")
    return (f"X-Amz-Algorithm={ALGORITHM}&X-Amz-Credential={credential}&X-Amz-Date={now(-age)}"
            f"&X-Amz-Expires=86400&X-Amz-SignedHeaders=host&X-Amz-Signature={JUNK}")


def in_chunks(pieces, trailer=None, sign=lambda kind, data: JUNK):
    """Yields a signed aws-chunked body, a chunk at a time."""
    for piece in pieces:
        yield b"%x;chunk-signature=%s\r\n%s\r\n" % (
            len(piece), sign("PAYLOAD", piece).encode(), piece)
    last = f"0;chunk-signature={sign('PAYLOAD', b'')}\r\n"
    if trailer:
        signature = sign("TRAILER", trailer.encode() + b"\n")
        last += f"{trailer}\r\nx-amz-trailer-signature:{signature}\r\n"
    yield last.encode() + b"\r\n"


class Verified:
    """Asserts that a request is signed with `secret`, and says how."""

    def __init__(self, request, secret=SECRET):
        query = parse_qsl(request.target.partition("?")[2], keep_blank_values=True)
        stated = self._read_statement(request, dict(query))
        self.key_id, _, self._scope = stated["Credential"].partition("/")
        self.scope = "/".join(self._scope.split("/")[1:3])
        self.names, self.signature = stated["SignedHeaders"].split(";"), stated["Signature"]
        self._key = ("AWS4" + secret).encode()
        for part in self._scope.split("/"):
            self._key = hmac.digest(self._key, part.encode(), "sha256")

        assert now(-60) <= self._time <= now()
        assert {"host", *(name.lower() for name, _ in request.headers
                          if name.lower().startswith("x-amz-"))} <= set(self.names)
        canonical = self._canonical(request, query).encode()
        assert self.signature == self._sign(ALGORITHM, sha256(canonical))
        self._last = self.signature

    def _read_statement(self, request, query):
        self.presigned = "X-Amz-Signature" in query
        assert self.presigned != ("authorization" in request.headers)
        source = query if self.presigned else request.headers
        self._time, self.token = source["X-Amz-Date"], source.get("X-Amz-Security-Token")
        if self.presigned:
            return {name.removeprefix("X-Amz-"): value for name, value in query.items()}
        return dict(re.findall(r"(\w+)=([^,]+)", request.headers["authorization"]))

    def _canonical(self, request, query):
        s3 = self.scope.endswith("/s3")
        unstated = "UNSIGNED-PAYLOAD" if s3 and self.presigned else sha256(request.content)
        self.payload = request.headers.get("x-amz-content-sha256", unstated)
        assert len(self.payload) != 64 or self.payload == sha256(request.content)
        pairs = sorted((quote(name, safe=""), quote(value, safe="")) for name, value in query
                       if name != "X-Amz-Signature")
        fields = [name + ":" + ",".join(" ".join(v.split()) for v in request.headers.all(name))
                  for name in self.names]
        path = quote(unquote(request.path) if s3 else posixpath.normpath(request.path))
        return "\n".join([request.method, path, "&".join(map("=".join, pairs)), *fields, "",
                          ";".join(self.names), self.payload])

    def _sign(self, algorithm, *lines):
        text = "\n".join([algorithm, self._time, self._scope, *lines])
        return hmac.digest(self._key, text.encode(), "sha256").hex()

    def sign_next(self, kind, data):
        """For `in_chunks`: the signatures that must follow this request's."""
        empty = [sha256(b"")] if kind == "PAYLOAD" else []
        self._last = self._sign(f"{ALGORITHM}-{kind}", self._last, *empty, sha256(data))
        return self._last
