"""The Markdown that the benchmark prints."""

import os
import re
import statistics
import subprocess
from dataclasses import dataclass
from pathlib import Path

from .lab import GIB, PATH

OURS = "keysluice"
COLUMNS = (OURS, "nginx", "HAProxy", "bwrap")


@dataclass
class Row:
    """`samples` has a list for each program, with one value a round. Less is always better."""

    title: str
    unit: str
    samples: dict
    compared: bool = True

    def median(self, name):
        return statistics.median(self.samples[name])

    def ratio(self):
        """Ours to the better peer's, with the middle half of that ratio over the rounds."""
        peers = [name for name in self.samples if name != OURS]
        if not (self.compared and peers and OURS in self.samples):
            return ""
        best = min(peers, key=self.median)
        if self.median(best) <= 0:
            return ""
        text = f"{self.median(OURS) / self.median(best):.2f}"
        ratios = [ours / theirs for ours, theirs in zip(self.samples[OURS], self.samples[best])
                  if theirs > 0]
        if len(ratios) < 5:
            return text
        low, _, high = statistics.quantiles(ratios)
        return f"{text} ({low:.2f}–{high:.2f})"

    def cell(self, name):
        if name not in self.samples:
            return ""
        value = self.median(name)
        return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def table(rows):
    names = [name for name in COLUMNS if any(name in row.samples for row in rows)]
    lines = [["Measure", "Unit", *names, "Ratio to the better peer"],
             ["---", "---", *["---:"] * len(names), "---"]]
    lines += [[row.title, row.unit, *map(row.cell, names), row.ratio()] for row in rows]
    return "\n".join("| " + " | ".join(cells) + " |" for cells in lines)


def version(*argv):
    said = subprocess.run(argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True,
                          env={"PATH": PATH}).stdout
    found = re.search(r"\d+(\.\d+)+", said)
    return found[0] if found else "(unknown version)"


def describe_machine(binary):
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.M)
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / GIB
    programs = {"keysluice": (binary, "--version"), "nginx": ("nginx", "-v"),
                "HAProxy": ("haproxy", "-v"), "OpenSSL": ("openssl", "version"),
                "bubblewrap": ("bwrap", "--version")}
    return (f"{model[1] if model else os.uname().machine}, {os.cpu_count()} cores, "
            f"{memory:.0f} GiB, Linux {os.uname().release}; "
            f"load average {os.getloadavg()[0]:.1f} at the start.\n"
            + ", ".join(f"{name} {version(*argv)}" for name, argv in programs.items()) + ".")
