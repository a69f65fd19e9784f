"""Many attached namespaces: what each costs, and whether they slow a request."""

import contextlib
import json
import subprocess
import time

from support.guests import inside

from . import load
from .lab import KIB, check
from .proxies import Keysluice
from .report import Row

SETTLE_SECONDS = 0.15


class Host(Keysluice):
    """A daemon with `count` sandboxes, each with a namespace of its own to attach."""

    def __init__(self, lab, count, stack):
        super().__init__(lab)
        config = self.home / "config.yaml"
        (self.home / "policy.yaml").write_text("use: [bench]\n")
        sandboxes = {f"s{number}": {"policy": "policy.yaml"} for number in range(count)}
        config.write_text(json.dumps({**json.loads(config.read_text()), "sandboxes": sandboxes,
                                      "listen": {"proxy": "127.0.0.1:0"}}))
        self.holders = {name: stack.enter_context(subprocess.Popen(
            ["unshare", "--net", "sh", "-c", "echo; exec cat"], stdin=subprocess.PIPE,
            stdout=subprocess.PIPE)) for name in sandboxes}
        for holder in self.holders.values():
            check(holder.stdout.readline(), "cannot make a network namespace")

    def attach_all(self):
        """Returns the milliseconds that each took."""
        times = []
        for name, holder in self.holders.items():
            began = time.perf_counter()
            self.command("attach", name, "--pid", str(holder.pid))
            times.append((time.perf_counter() - began) * 1e3)
        return times

    @contextlib.contextmanager
    def speaking_as(self, name):
        self.credential = json.loads(self.command("env", name, "--format", "json"))["BENCH_KEY"]
        self.address = ("192.0.2.1", 443)  # Inside, every address leads to the daemon.
        with inside(f"/proc/{self.holders[name].pid}/ns/net"):
            yield

    def call_from_each(self):
        context = load.client_context(self)
        for name in self.holders:
            with self.speaking_as(name), load.connect(self, context) as connection:
                load.get(self, connection, "/small").read()

    def cpu_of(self, work):
        before = self.service.cpu_seconds()
        work()
        time.sleep(SETTLE_SECONDS)
        return self.service.cpu_seconds() - before

    def cpu_a_request(self, count):
        with self.speaking_as("s0"):
            return self.cpu_of(
                lambda: load.h2load(self, "/small", count, "--h1", "--clients=32")) / count


def attached(lab, kinds, rounds=9, count=8000, many=200):
    """200 attached sandboxes: time to attach, memory, idle CPU, and CPU a request against one"""
    if Keysluice not in kinds:
        return []
    with contextlib.ExitStack() as stack:
        crowd, lone = (stack.enter_context(Host(lab, size, stack).running()) for size in (many, 1))
        lone.attach_all()
        before = crowd.service.memory()
        times = crowd.attach_all()
        memory = (crowd.service.memory() - before) / many / KIB
        idle = crowd.cpu_of(lambda: time.sleep(2 - SETTLE_SECONDS)) / 2 * 1e3
        crowd.call_from_each()
        cpu = {crowd: [], lone: []}
        for number in range(1 + rounds):  # The first round only warms up.
            for host in (crowd, lone) if number % 2 else (lone, crowd):
                cpu[host].append(host.cpu_a_request(count) * 1e6)

    def row(title, unit, samples):
        return Row(title, unit, {Keysluice.name: samples}, compared=False)

    return [row("`keysluice attach`", "ms", times),
            row("Memory an idle attached namespace", "KiB", [memory]),
            row(f"CPU a second at rest, {many} attached", "ms", [idle]),
            row(f"CPU a request, {many} attached", "µs", cpu[crowd][1:]),
            row("CPU a request, 1 attached", "µs", cpu[lone][1:])]
