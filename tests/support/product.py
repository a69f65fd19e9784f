"""The two ways to start the proxy: `keysluice run` and `keysluice serve`."""

import json
import re
import socket
from pathlib import Path
from urllib.parse import urlsplit

from .clients import AbsoluteClient, Client, ConnectClient, SocksClient, TransparentClient
from .message import Answer, Headers
from .waiting import TIMEOUT
from .wire import Wire

PYTHON = "/usr/bin/python3"
DIALER = Path(__file__).with_name("dialer.py").read_text()

PROXY_ADDRESS = ("127.0.0.1", 3128)
TRANSPARENT_ADDRESS = ("127.0.0.1", 3129)


def parse_curl_output(output):
    """The last answer in what `curl --include` printed."""
    while True:
        head, _, output = output.partition(b"\r\n\r\n")
        first, *lines = head.decode("latin-1").split("\r\n")
        version, status = first.split(" ")[:2]
        if int(status) >= 200:
            fields = (line.split(":", 1) for line in lines)
            headers = Headers((name, value.strip()) for name, value in fields)
            return Answer(int(status), version=version, headers=headers, content=output)


class RunClient(Client):
    """Keeps one `run` alive, and makes each connection from inside it."""

    ingress = "run"

    def __init__(self, sandbox):
        self._channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._channel.settimeout(TIMEOUT)
        with theirs:
            self.process = sandbox.spawn(PYTHON, "-I", "-S", "-c", DIALER, stdin=theirs)
        greeting = self._channel.recv(65536)
        assert greeting, f"the sandbox did not start:\n{self.process.log}"
        super().__init__(json.loads(greeting))
        # The sandbox's own copy may be at a path that exists only inside.
        self.env["NODE_EXTRA_CA_CERTS"] = sandbox.home.write(
            sandbox.home.root / "sandbox-ca.pem", self._channel.recv(65536))

    def socket(self, host, port, kind=socket.SOCK_STREAM):
        self._channel.send(json.dumps([host, port, kind]).encode())
        message, descriptors, _, _ = socket.recv_fds(self._channel, 4096, 1)
        if not descriptors:
            raise OSError(*json.loads(message))
        connection = socket.socket(fileno=descriptors[0])
        connection.settimeout(TIMEOUT)
        return connection

    def tunnel(self, host, port):
        return self.keep(Wire(self.socket(host, port)))

    def close(self):
        super().close()
        self._channel.close()
        self.process.wait(TIMEOUT)


class Sandbox:
    """A `keysluice run` command line. Each call is a new run, with Home.execute's options."""

    def __init__(self, home, cleanup, words=(), **options):
        self.home, self._cleanup = home, cleanup
        self.words = ["run", *home.policy_flags(**options), *words, "--"]

    def run(self, *argv, **options):
        return self.home.run(*self.words, *argv, **options)

    def spawn(self, *argv, **options):
        return self.home.spawn(*self.words, *argv, **options)

    def sh(self, script, **options):
        return self.run("sh", "-c", script, **options)

    def python(self, script, *args, **options):
        return self.run(PYTHON, "-c", script, *args, **options)

    def curl(self, *args, **options):
        """Returns an Answer. `$VARIABLE` in an argument is expanded inside the sandbox."""
        quoted = " ".join('"' + re.sub(r'(["`\\])', r"\\\1", str(word)) + '"' for word in args)
        return parse_curl_output(self.sh(f"exec curl -sSi {quoted}", text=False, **options).stdout)

    def client(self):
        client = RunClient(self)
        self._cleanup.callback(client.close)
        return client


class Daemon:
    """A ready `keysluice serve`."""

    CLIENTS = {kind.ingress: kind
               for kind in (ConnectClient, AbsoluteClient, SocksClient, TransparentClient)}

    def __init__(self, home, cleanup, words=(), env=None, **options):
        self.home, self._cleanup = home, cleanup
        self.process = home.spawn("serve", *home.policy_flags(**options), *words, env=env)
        self.process.wait_for_log("keysluice: ready")

    def env(self, name="default", *words):
        return json.loads(self.home.run("env", name, "--format", "json", *words).stdout)

    def client(self, ingress="connect", name="default", **changes):
        """A client of sandbox `name`. `changes` may set its `address`, `token` and `source`."""
        env = self.env(name)
        options = {"address": PROXY_ADDRESS, "token": urlsplit(env["HTTPS_PROXY"]).password}
        if ingress == "transparent":
            options = {"address": TRANSPARENT_ADDRESS}
        client = self.CLIENTS[ingress](env, **{**options, **changes})
        self._cleanup.callback(client.close)
        return client

    def peak_memory(self):
        """The most that any one of its processes has had resident, in bytes."""
        texts = [Path(f"/proc/{pid}/status").read_text() for pid in self.process.family()]
        return max(int(re.search(r"VmHWM:\s*(\d+)", text)[1]) for text in texts) * 1024
