"""keysluice on a terminal of its own, for commands that ask questions."""

import os
import select
import termios

from .waiting import TIMEOUT


def converse(home, args, *exchanges, status=0):
    """Types each answer once its question shows, and returns all that the terminal showed."""
    ours, theirs = os.openpty()
    shown = b""

    def read():
        assert select.select([ours], [], [], TIMEOUT)[0], f"stuck after {shown!r}"
        try:
            return os.read(ours, 65536)
        except OSError:
            return b""

    with open(ours, "wb") as keyboard:
        process = home.start("setsid", "--ctty", home.binary, *args, start_new_session=False,
                             stdin=theirs, stdout=theirs, stderr=theirs)
        os.close(theirs)
        for question, answer in exchanges:
            start = len(shown)
            while question.encode() not in shown[start:]:
                assert (more := read()), f"it never asked {question!r}: {shown!r}"
                shown += more
            keyboard.write(answer.encode())
            keyboard.flush()
        while more := read():
            shown += more
        assert termios.tcgetattr(ours)[3] & termios.ECHO, "echo was left off"
    home.outputs.append(shown.decode())
    assert process.wait(TIMEOUT) == status, shown
    return shown.decode()
