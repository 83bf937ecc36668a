"""All that was ever written to the ensemble, in order, from its transaction logs.

Watches would skip states, and would not tell who wrote them.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from io import BytesIO
from itertools import pairwise
from pathlib import Path
from typing import BinaryIO, NamedTuple
from zlib import adler32

CREATE, DELETE, SET_DATA, MULTI, CREATE2, ERROR, CLOSE_SESSION = 1, 2, 5, 14, 15, -1, -11
FILE_HEADER_BYTES = 16
EPOCH = 1 << 32  # The upper half of a zxid counts the leaders.
FRAME = struct.Struct(">qi")  # Checksum, length.
HEADER = struct.Struct(">qiqqi")  # Session, its counter, zxid, milliseconds, kind.


class Change(NamedTuple):
    path: str
    # None for a deletion.
    data: bytes | None
    ephemeral: bool = False


@dataclass(frozen=True)
class Transaction:
    session: int
    time: float
    changes: list[Change]
    ends_session: bool = False


def committed(state: Path) -> Iterator[Transaction]:
    """The transactions that the servers in a lab's `zookeeper` folder have agreed on."""
    entries: dict[int, bytes] = {}
    logs: list[set[int]] = []
    for folder in state.glob("data*/version-2"):
        # A log is not in order: a server that rejoins may be sent what it has, and logs it again.
        log = dict(_entries(folder))
        entries |= log
        logs.append(set(log))
    ends = _ends_of_epochs(logs)
    for zxid, entry in sorted(entries.items()):
        is_agreed = sum(zxid in log for log in logs) > len(logs) / 2
        if is_agreed and zxid <= ends.get(zxid // EPOCH, zxid):
            session, _, _, milliseconds, kind = HEADER.unpack_from(entry)
            changes = list(_changes(kind, BytesIO(entry[HEADER.size :])))
            yield Transaction(session, milliseconds / 1000, changes, kind == CLOSE_SESSION)


def _ends_of_epochs(logs: list[set[int]]) -> dict[int, int]:
    """The last zxid of each epoch that the next leader had. What others logged after it is void."""
    lasts = [{zxid // EPOCH: zxid for zxid in sorted(log)} for log in logs]
    ends: dict[int, int] = {}
    for epoch, following in pairwise(sorted(set().union(*lasts))):
        # A server that lacks the next epoch's first transaction got a snapshot, which leaves a gap.
        for log, last in zip(logs, lasts, strict=True):
            if epoch in last and following * EPOCH + 1 in log:
                ends[epoch] = min(last[epoch], ends.get(epoch, last[epoch]))
    return ends


def _entries(folder: Path) -> Iterator[tuple[int, bytes]]:
    for path in sorted(folder.glob("log.*"), key=lambda path: int(path.suffix[1:], 16)):
        with path.open("rb") as log:
            log.seek(FILE_HEADER_BYTES)
            while len(frame := log.read(FRAME.size)) == FRAME.size:
                checksum, length = FRAME.unpack(frame)
                entry = log.read(length + 1)[:length]
                # A file ends in zeros, or in what a killed server wrote half of.
                if adler32(entry) != checksum:
                    break
                yield HEADER.unpack_from(entry)[2], entry


def _changes(kind: int, body: BinaryIO) -> Iterator[Change]:
    if kind == MULTI:
        parts = [(_integer(body), BytesIO(_buffer(body))) for _ in range(_integer(body))]
        # A refused transaction is logged too, with the operations that came before the error.
        if all(part != ERROR for part, _ in parts):
            for part in parts:
                yield from _changes(*part)
    elif kind == DELETE:
        yield Change(_buffer(body).decode(), None)
    elif kind == SET_DATA:
        yield Change(_buffer(body).decode(), _buffer(body))
    elif kind in (CREATE, CREATE2):
        path, data = _buffer(body).decode(), _buffer(body)
        for _ in range(_integer(body)):
            _permissions, _scheme, _id = _integer(body), _buffer(body), _buffer(body)
        yield Change(path, data, ephemeral=body.read(1) == b"\1")


def _integer(body: BinaryIO) -> int:
    return int.from_bytes(body.read(4), signed=True)


def _buffer(body: BinaryIO) -> bytes:
    return body.read(max(_integer(body), 0))
