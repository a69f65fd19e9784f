"""Network namespaces that keysluice did not make, for `attach` and transparent mode."""

import contextlib
import os
import socket
import subprocess

from . import isolation
from .clients import Client
from .waiting import TIMEOUT
from .wire import Wire


def namespace_owner():
    """The `user` for tests whose commands must share one user namespace."""
    return "ordinary" if isolation.can_switch_user() else "root"


def last_event(home, code):
    """Waits for an "attach" or "detach" record, and returns what it says of the namespace."""
    return home.record(**{"metadata.event_code": code})["status_detail"]


@contextlib.contextmanager
def inside(path):
    """Sockets and processes made in this block belong to the network namespace at `path`."""
    with open("/proc/thread-self/ns/net") as outside, open(path) as namespace:
        isolation.call("setns", namespace.fileno(), isolation.CLONE_NEWNET)
        try:
            yield
        finally:
            isolation.call("setns", outside.fileno(), isolation.CLONE_NEWNET)


class GuestClient(Client):
    """Resolves and connects from inside a guest, with no proxy setting."""

    ingress = "run"

    def __init__(self, guest, env):
        super().__init__(env)
        self.guest = guest

    def tunnel(self, host, port):
        return self.keep(Wire(self.guest.connect(host, port)))


class Guest:
    """A process of the home's user, alone in new user and network namespaces."""

    def __init__(self, home, script="exec cat"):
        self.home = home
        self.process = home.start("unshare", "--map-root-user", "--net", "sh", "-c",
                                  f"echo; {script}", stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self.process.stdout.readline(), self.process.log
        self.pid = self.process.pid
        self.path = f"/proc/{self.pid}/ns/net"
        self.name = os.readlink(self.path)

    def entered(self):
        return inside(self.path)

    def connect(self, host, port, source=None, timeout=TIMEOUT):
        with self.entered():
            return socket.create_connection((host, port), timeout, source)

    def words(self, *argv):
        return ["nsenter", f"--target={self.pid}", "--user", "--net", "--preserve-credentials",
                *argv]

    def run(self, *argv, **options):
        return self.home.execute(*self.words(*argv), **options)

    def ip(self, *commands):
        with self.entered():
            isolation.ip(*commands)

    def end(self):
        self.process.stdin.close()
        self.process.wait(TIMEOUT)

    def close(self):
        self.process.stdin.close()
        self.process.stdout.close()
