"""The Markdown that the benchmark prints."""

import os
import re
import statistics
import subprocess
from dataclasses import dataclass
from pathlib import Path

from .lab import GIB, PATH

OURS = "keysluice"


@dataclass
class Row:
    """`samples` has a list for each program, with one value a round. Less is always better.

    A goal is the `most` that our median may be, or its `most_ratio` to the best peer's.
    """

    title: str
    unit: str
    samples: dict
    compared: bool = True
    most: float = None
    most_ratio: float = None

    def median(self, name):
        return statistics.median(self.samples[name])

    def peers(self):
        return [name for name in self.samples if name != OURS]

    def has_goal(self):
        return OURS in self.samples and bool(self.most or self.most_ratio and self.peers())

    def limit(self):
        return self.most or self.most_ratio * min(map(self.median, self.peers()))

    def goal(self):
        return f"{self.most} {self.unit}" if self.most else f"ratio {self.most_ratio}"

    def verdict(self):
        return "yes" if self.median(OURS) <= self.limit() else "**no**"

    def ratio(self):
        """Ours to the best peer's, with the middle half of that ratio over the rounds."""
        if not (self.compared and self.peers() and OURS in self.samples):
            return ""
        best = min(self.peers(), key=self.median)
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
    """A column that would be empty is left out."""
    names = dict.fromkeys(name for row in rows for name in row.samples)
    columns = [["Measure", "---", *(row.title for row in rows)],
               ["Unit", "---", *(row.unit for row in rows)],
               *([name, "---:", *(row.cell(name) for row in rows)] for name in names),
               ["Ratio to the best peer", "---", *map(Row.ratio, rows)]]
    if rows[0].has_goal():
        columns += [["Goal, at most", "---", *map(Row.goal, rows)],
                    ["Met", "---", *map(Row.verdict, rows)]]
    lines = zip(*(column for column in columns if any(column[2:])))
    return "\n".join("| " + " | ".join(cells) + " |" for cells in lines)


def tables(rows):
    """The goals, then a table for each set of programs."""
    groups = {"goals": []}
    for row in rows:
        groups.setdefault("goals" if row.has_goal() else frozenset(row.samples), []).append(row)
    return "\n\n".join(table(group) for group in groups.values() if group)


def version(*argv):
    said = subprocess.run(argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True,
                          env={"PATH": PATH}).stdout
    found = re.search(r"\d+(\.\d+)+", said)
    return found[0] if found else "(unknown version)"


def describe_machine(binary, peers):
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.M)
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / GIB
    versions = {OURS: version(binary, "--version"), **{kind.name: kind.version() for kind in peers},
                "OpenSSL": version("openssl", "version"),
                **{name: version(name, "--version") for name in ("bwrap", "curl", "git", "npm")}}
    return (f"{model[1] if model else os.uname().machine}, {os.cpu_count()} cores, "
            f"{memory:.0f} GiB, Linux {os.uname().release}; "
            f"load average {os.getloadavg()[0]:.1f} at the start.\n"
            + ", ".join(map(" ".join, versions.items())) + ".")
