"""Puts lodger.c into every process of a home's keysluice: a clock to move, and a look from inside.

A time namespace does not move the wall clock, and libfaketime cannot reach a confined process.
"""

import functools
import os
import re
import signal
import struct
import subprocess
from pathlib import Path

from .waiting import wait_for

DAY = 24 * 60 * 60


@functools.cache
def build(binary):
    """A copy of `binary` that needs the lodger in place of one library, which the lodger needs."""
    directory = binary.parent.with_name("lodger")
    directory.mkdir()
    program, copy = binary.read_bytes(), directory / binary.name
    displaced = re.search(rb"libevent_extra[-.\d]*\.so[.\d]*", program)[0]
    subprocess.run(["gcc", "-shared", "-fPIC", "-D_GNU_SOURCE", f'-DORDERS="{directory}/orders"',
                    "-o", directory / "lodger.so", Path(__file__).with_suffix(".c"),
                    "-Wl,--no-as-needed", f"-l:{displaced.decode()}"], check=True)
    copy.write_bytes(program.replace(displaced, b"$ORIGIN/lodger.so".ljust(len(displaced), b"\0")))
    copy.chmod(0o755)
    return copy


class Lodger:
    def __init__(self, home):
        self.home = home
        home.binary = build(home.binary)
        home.env["ASAN_OPTIONS"] += ":verify_asan_link_order=0"
        self._orders = home.binary.with_name("orders")
        self._orders.write_bytes(struct.pack("qq80s", 0, 0, bytes(home.path)))

    def _order(self, place, number):
        with self._orders.open("r+b") as file:
            os.pwrite(file.fileno(), struct.pack("q", number), 8 * place)

    def shift_clock(self, seconds):
        """From now on, keysluice's wall clock is this far from the test's."""
        self._order(0, int(seconds))

    def attempts(self, keeper, pid):
        """The errno of each attempt of process `pid`, which does nothing more afterwards."""
        self._order(1, keeper.pid)
        os.kill(pid, signal.SIGUSR2)
        line = wait_for(lambda: re.search(f"lodger {pid}: (.*)\n", keeper.log), "its report")[1]
        return {name: int(code) for name, code in re.findall(r"(\w+)=(\d+)", line)}
