"""Waiting for a condition, so that no test needs a fixed sleep."""

import time

# Only a failing test waits this long, so it can be generous to a busy machine.
TIMEOUT = 20


def wait_for(probe, what="the condition", timeout=TIMEOUT):
    """Calls `probe` until it returns something true, and returns that."""
    deadline = time.monotonic() + timeout
    pause = 0.002
    while not (result := probe()):
        assert time.monotonic() < deadline, f"waited {timeout} s for {what}"
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)
    return result
