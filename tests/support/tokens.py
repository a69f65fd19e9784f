"""An OAuth 2.0 server on the test origin, with an API that takes only its live tokens."""

import base64
import json
import secrets
import threading
import time
from urllib.parse import parse_qsl

from .message import Reply
from .waiting import TIMEOUT

TOKEN_URL = "https://login.example.test/token"
API_URL = "https://api.example.test/me"


def unpadded_base64(text):
    return base64.urlsafe_b64decode(text + "=" * (-len(text) % 4))


def jwt_of(claims):
    parts = [json.dumps(part).encode() for part in ({"alg": "RS256"}, claims)]
    return ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=")
                    for part in [*parts, secrets.token_bytes(24)])


def parameters_of(request):
    is_json = "json" in request.headers["content-type"]
    return request.json if is_json else dict(parse_qsl(request.body, strict_parsing=True))


class Provider:
    """A refresh token works once. `calls` has the requests that reached the token endpoint.

    While `may_answer` is clear, a call takes effect and its answer waits. `broken` is sent in
    place of an answer, and `extra` is merged into one.
    """

    def __init__(self, origin, path="/token"):
        self.calls, self.tokens = [], {}
        self.refresh_token = self.first_refresh_token = "refresh-" + secrets.token_hex(16)
        self.life, self.extra, self.broken = 3600, {}, None
        self.may_answer = threading.Event()
        self.may_answer.set()
        origin.on(path, self._answer)
        origin.on("/me", lambda request: "Ada" if self.accepts(request) else Reply("", 401))

    @property
    def token(self):
        return list(self.tokens)[-1]

    def issue(self):
        token = "access-" + secrets.token_hex(16)
        self.tokens[token] = time.time() + self.life
        return token

    def accepts(self, request):
        token = request.headers.get("authorization", "").removeprefix("Bearer ")
        return self.tokens.get(token, 0) > time.time()

    def _grant(self, parameters):
        rotated = {}
        if parameters["grant_type"] == "refresh_token":
            if parameters["refresh_token"] != self.refresh_token:
                return Reply({"error": "invalid_grant"}, 400)
            self.refresh_token = rotated["refresh_token"] = "refresh-" + secrets.token_hex(16)
        return {"access_token": self.issue(), "token_type": "Bearer", "expires_in": self.life,
                **rotated, **self.extra}

    def _answer(self, request):
        answer = self.broken or self._grant(parameters_of(request))
        self.calls.append(request)
        self.may_answer.wait(TIMEOUT)
        return answer
