#!/usr/bin/env python3
"""Check an audit log without keysluice, as docs/audit.md describes: verify_audit.py KEY DIR"""
import hashlib
import json
import sys
from pathlib import Path
from typing import Any, Iterator

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey


def records(key: str, name: str, files: list[Path], ended: bool) -> Iterator[dict[str, Any]]:
    public = Ed25519PublicKey.from_public_bytes(bytes.fromhex(key))
    prev, number = "", 0
    for line in (line for file in files for line in file.open("rb") if ended or line[-1:] == b"\n"):
        record = json.loads(line)
        meta, seal = record["metadata"], record["unmapped"]
        if not prev:
            prev, number = seal["prev"], meta["sequence"]
        body, _, tail = line.rpartition(b'"hash":"')
        prev = ending = hashlib.sha256(bytes.fromhex(prev) + body).hexdigest()
        if "prev" in seal:
            signature = bytes.fromhex(seal["signature"])
            public.verify(signature, b"keysluice-audit-1\n" + bytes.fromhex(prev))
            ending += '","signature":"' + signature.hex()
        if (meta["log_name"], meta["sequence"], tail) != (name, number, ending.encode() + b'"}}\n'):
            raise ValueError(f"{name}: record {number} is changed, missing or out of place")
        number += 1
        yield {**seal, **meta, "chain": record.get("log_name")}


def verify(key: str, folder: Path) -> None:
    index = list(records(key, "index", [folder / "index.jsonl"], False))
    if index and index[0]["sequence"] and index[0]["event_code"] != "index-compact":
        raise ValueError("the start of the index is missing")
    names = {file.name.split(".")[0] for file in folder.glob("*.*.jsonl")}
    for name in sorted(names | {entry["chain"] for entry in index} - {"index"}):
        mine = [entry for entry in index if entry["chain"] == name]
        kept = max([entry.get("first_kept", 0) for entry in mine], default=0)
        heads = {entry.get("head_sequence", -1): entry.get("head_hash") for entry in mine}
        end = next((e["head_sequence"] for e in mine if e["event_code"] == "index-end"), None)
        first, last, closed = None, kept - 1, False
        for record in records(key, name, sorted(folder.glob(name + ".*.jsonl")), end is not None):
            last, closed = record["sequence"], record.get("event_code") == "close"
            first = last if first is None else first
            if heads.get(last) == record["hash"]:
                del heads[last]
        gone = first is None and end is None
        if gone or max(heads, default=-1) >= kept or (first or 0) > kept or end not in (None, last):
            raise ValueError(f"{name}: missing, cut or replaced")
        if (not mine or (closed and end is None)) and not (folder / "live" / name).exists():
            raise ValueError(f"{name}: the index has been cut")


if __name__ == "__main__":
    try:
        verify(sys.argv[1], Path(sys.argv[2]))
    except Exception as error:
        sys.exit(f"does not verify: {error!r}")
