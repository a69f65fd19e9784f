"""What the audit log costs, and how fast it verifies."""

import json
import re
import subprocess
import time
from collections import defaultdict
from pathlib import Path

from . import load
from .lab import KIB, MIB, check, execute
from .proxies import Keysluice
from .report import Row

SETTLE_SECONDS = 0.15
CLIENTS = 32


def rows(unit, samples):
    return [Row(title, unit, {Keysluice.name: values}, compared=False)
            for title, values in samples.items()]


def send(proxy, count):
    load.h2load(proxy, "/small", count, "--h1", f"--clients={CLIENTS}")
    time.sleep(SETTLE_SECONDS)


def log(lab, kinds, rounds=9, count=8000):
    """the audit log's share of a request's CPU"""
    if Keysluice not in kinds:
        return []
    program = lab.binary.parent / "tests/bench/journal"
    execute("make", "-s", "-C", lab.binary.parent, "tests/bench/journal")
    shares = defaultdict(list)
    with Keysluice(lab).running() as proxy:
        def clocks():
            keeper = proxy.service.family()[0]
            return time.clock_gettime(~keeper << 3 | 2), proxy.service.cpu_seconds()

        send(proxy, count)
        for _ in range(rounds):
            before = clocks()
            send(proxy, count)
            keeper, whole = ((now - then) / count for then, now in zip(before, clocks()))
            shares["The log's share of a request's CPU: the keeper"].append(100 * keeper / whole)
            # The log cannot be turned off, so the worker's part is timed alone, at both extremes.
            for together in (CLIENTS, 1):
                worker = float(execute("taskset", "-c", str(lab.proxy_core), program,
                                       proxy.directory / "journal", str(together)))
                shares[f"The same with the worker's journal, {together} to a write"].append(
                    100 * (keeper + worker) / whole)
    return rows("%", shares)


def verify_once(proxy):
    """Records a second of wall time, and the peak of resident memory."""
    began, peak = time.perf_counter(), 0
    with subprocess.Popen(["taskset", "-c", str(proxy.lab.proxy_core), proxy.lab.binary, "audit",
                           "verify", "--json"], env=proxy.env, stdout=subprocess.PIPE) as process:
        # getrusage would count what this process had when it forked.
        while process.poll() is None:
            found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
            peak = int(found[1]) * KIB if found else peak
            time.sleep(0.002)
        seconds = time.perf_counter() - began
        check(process.returncode == 0, "the log does not verify")
        records = json.load(process.stdout)["records"]
    check(records >= proxy.requests, f"only {records} records were verified")
    return records / seconds, peak


def verify(lab, kinds, rounds=5, count=30000):
    """records a second for `audit verify`, and its memory as the log grows tenfold"""
    if Keysluice not in kinds:
        return []
    memory = {}
    with Keysluice(lab).running() as proxy:
        for steps in (1, 9):
            for _ in range(steps):
                send(proxy, count)
            speeds, peaks = zip(*(verify_once(proxy) for _ in range(rounds)))
            memory[f"`audit verify`: peak memory, {proxy.requests:,} records"] = [
                peak / MIB for peak in peaks]
    return rows("records/s", {"`audit verify` (more is better)": speeds}) + rows("MiB", memory)
