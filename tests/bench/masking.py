"""The speed of masking alone, without TLS or sockets."""

import json
import random
import string

from .lab import MIB, execute, sample_text
from .proxies import Keysluice
from .report import Row

PREFIXES = ("sk-ant-api03-", "sk-proj-", "ghp_", "github_pat_", "AIzaSy", "hf_", "xoxb-", "glpat-",
            "", "")


def ten_secrets():
    chance = random.Random(1)
    return [prefix + "".join(chance.choices(string.ascii_letters + string.digits, k=length))
            for prefix, length in zip(PREFIXES, (95, 156, 36, 82, 33, 34, 50, 20, 40, 32))]


def event_stream(text):
    deltas = ({"type": "content_block_delta", "index": 0, "delta": {"text": text[at:at + 40]}}
              for at in range(0, len(text) // 3, 40))
    return "".join(f"event: content_block_delta\ndata: {json.dumps(d)}\n\n" for d in deltas)


def masking(lab, kinds, rounds=7):
    """how fast text is searched for ten secrets"""
    if Keysluice not in kinds:
        return []
    build = lab.binary.parent
    execute("make", "-s", "-C", build, "tests/bench/scan")
    text = sample_text(MIB).decode()

    def speed(sample):
        return 1 / float(execute("taskset", "-c", str(lab.proxy_core), build / "tests/bench/scan",
                                 *ten_secrets(), input=sample))

    return [Row(f"Masking {title}, ten secrets (more is better)", "GB/s",
                {Keysluice.name: [speed(sample) for _ in range(rounds)]}, compared=False)
            for title, sample in (("text", text), ("an event stream", event_stream(text)))]
