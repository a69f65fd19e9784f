"""How long a killed worker's sandbox goes unserved."""

import os
import signal
import time

from . import load
from .lab import check
from .proxies import Keysluice
from .report import Row


def outage(proxy):
    """In ms: its length, and the CPU that the keeper and the new worker used in it."""
    context = load.client_context(proxy)

    def request():
        with load.connect(proxy, context) as connection:
            load.get(proxy, connection, "/small").read()

    request()
    proxy.service.wait_until(lambda: proxy.logged() == proxy.requests)
    keeper, worker = proxy.service.family()
    keeper_cpu = time.clock_gettime(~keeper << 3 | 2)
    began = time.perf_counter()
    os.kill(worker, signal.SIGKILL)
    request()
    elapsed = time.perf_counter() - began
    check(worker not in proxy.service.family(), "the killed worker answered")
    return elapsed * 1e3, (proxy.service.cpu_seconds() - keeper_cpu) * 1e3


def restart(lab, kinds, rounds=9):
    """from `kill -9` of the worker to the whole answer on a new TLS connection"""
    if Keysluice not in kinds:
        return []
    samples = []
    for _ in range(rounds):
        with Keysluice(lab).running() as proxy:
            samples.append(outage(proxy))
    wall, cpu = zip(*samples)
    return [Row(f"A killed worker's outage, {title}", "ms", {Keysluice.name: values})
            for title, values in [("median", wall), ("longest", [max(wall)]), ("CPU", cpu)]]
