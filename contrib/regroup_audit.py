#!/usr/bin/env python3
"""Turns the records that a sink received into an audit directory: regroup_audit.py FILE NEW-DIR

It only sorts lines and drops exact repeats. The result is for verify_audit.py;
`keysluice audit verify` reads FILE as it is."""
import hashlib
import json
import re
import sys
from pathlib import Path
from typing import BinaryIO

CHAIN = re.compile(r"index|[0-9][0-9A-Za-z-]{0,63}")

# From a record's sequence and digest to its offset. Two that differ are both kept.
Places = dict[tuple[int, bytes], int]


def identify(line: bytes) -> tuple[str, int]:
    metadata = json.loads(line)["metadata"]
    chain, sequence = metadata["log_name"], metadata["sequence"]
    if not CHAIN.fullmatch(chain) or not isinstance(sequence, int) or sequence < 0:
        raise ValueError
    return chain, sequence


def record_in(line: bytes) -> bytes:
    return line.rstrip(b"\r\n") + b"\n"


def survey(copy: BinaryIO) -> dict[str, Places]:
    chains: dict[str, Places] = {}
    offset = 0
    for number, line in enumerate(copy, 1):
        try:
            chain, sequence = identify(line)
        except (ValueError, TypeError, KeyError, RecursionError):
            sys.exit(f"{copy.name}:{number}: this is not an audit record; export one record "
                     "a line, as it was received, with nothing around it")
        chains.setdefault(chain, {})[sequence, hashlib.sha256(record_in(line)).digest()] = offset
        offset += len(line)
    return chains


def regroup(copy: BinaryIO, directory: Path) -> None:
    chains = survey(copy)
    directory.mkdir(mode=0o700)
    for chain, places in chains.items():
        name = chain if chain == "index" else f"{chain}.{min(places)[0]:012}"
        with (directory / f"{name}.jsonl").open("wb") as segment:
            for _, offset in sorted(places.items()):
                copy.seek(offset)
                segment.write(record_in(copy.readline()))


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    try:
        with open(sys.argv[1], "rb") as copy:
            regroup(copy, Path(sys.argv[2]))
    except OSError as error:
        sys.exit(f"{error}; give a regular file, and a directory that does not exist yet")


if __name__ == "__main__":
    main()
