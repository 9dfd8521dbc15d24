"""Which records of a damaged file can be trusted.

A line vouches for itself against the hash of the line before it, so the chain can be picked up
again after damage. The first line after a missing one has nothing to be checked against.
"""

import heapq
import re
from collections.abc import Iterator
from typing import NamedTuple

import orjson

from atune.journal.lines import (
    MARKER,
    MAX_COMMIT_BYTES,
    MAX_LINE_BYTES,
    SPACE,
    START,
    SUFFIX_BYTES,
    chain,
    hash_of,
    verifies,
)
from atune.journal.records import Record
from atune.journal.recovery import FRAGMENT_END
from atune.storage.cursor import CHUNK_BYTES
from atune.storage.protocol import Readable

_OPENING = re.compile(rb'\{"seq":\d{1,18},"op":"')
_SUFFIX = re.compile(re.escape(MARKER) + rb'[0-9a-f]{32}"\}')
# How far a line may lie from its place and still be put back.
_WINDOW_LINES = 2_000
# More versions of one seq than this are no accident.
_MOST_RIVALS = 8


class Piece(NamedTuple):
    """What looks like a record, with the line that it is on."""

    record: Record
    line: int
    text: bytes

    @property
    def seq(self) -> int:
        seq: int = self.record["seq"]
        return seq


class Gap(NamedTuple):
    """What lies between two trusted records. `doubtful` is there, but does not verify."""

    before: Piece | None
    after: Piece | None
    doubtful: list[Piece]
    # The doubtful piece that is only not known to be right, because the one before it is gone.
    unproven: list[Piece]


def salvage(source: Readable) -> Iterator[Piece | Gap]:
    """The trusted records in the order of their seqs, and each gap between them."""
    last: Piece | None = None
    doubtful: list[Piece] = []
    unproven: list[Piece] = []
    groups = _by_seq(source)
    earlier: list[Piece] = []
    group = next(groups, None)
    while group:
        following, seq = next(groups, None), group[0].seq
        earlier = earlier if earlier and earlier[0].seq == seq - 1 else []
        hashes = [START.hash] if seq == 1 else [hash_of(piece.text) for piece in earlier]
        if last and last.seq == seq - 1:
            hashes.insert(0, hash_of(last.text))
        chosen = _choose(group, hashes, following or [])
        if chosen is None:
            doubtful += group
            unproven += [] if hashes else group[-1:]
        else:
            rivals = [piece for piece in group if piece.text != chosen.text]
            if doubtful or seq != (last.seq if last else 0) + 1:
                yield Gap(last, chosen, doubtful, unproven)
            yield chosen
            last, group = chosen, [chosen, *rivals]
            doubtful, unproven = [piece for piece in rivals if piece.line != chosen.line], []
        earlier, group = group, following
    if doubtful:
        yield Gap(last, None, doubtful, unproven)


def _choose(group: list[Piece], hashes: list[bytes], following: list[Piece]) -> Piece | None:
    """The piece that continues the chain. Of two that do, the later has overwritten the other."""
    for previous in hashes:
        for piece in reversed(group):
            if verifies(piece.text, previous):
                return piece
    # If only its hash was hit, then the hash that it should have is proved by the next line.
    for previous in hashes:
        for piece in group:
            body = piece.text[:-SUFFIX_BYTES]
            due = chain(previous, body)
            if any(verifies(after.text, due) for after in following):
                return piece._replace(text=body + MARKER + due + b'"}')
    return None


def _by_seq(source: Readable) -> Iterator[list[Piece]]:
    """The pieces, grouped and sorted by seq, less those of torn commits."""
    window: dict[int, list[Piece]] = {}
    seqs: list[int] = []
    pending: list[Piece] = []
    pending_bytes = held_bytes = done = 0

    def keep(pieces: list[Piece]) -> None:
        nonlocal held_bytes
        for piece in pieces:
            if piece.seq not in window:
                heapq.heappush(seqs, piece.seq)
            if len(rivals := window.setdefault(piece.seq, [])) < _MOST_RIVALS:
                rivals.append(piece)
                held_bytes += len(piece.text)

    for piece in _pieces(source):
        # A writer closes a torn commit, or its seal takes the seq of the commit's first line.
        if piece is None or (
            pending and piece.seq == pending[0].seq and piece.text != pending[0].text
        ):
            pending, pending_bytes = [], 0
        if piece is None or piece.seq <= done:
            continue
        pending.append(piece)
        pending_bytes += len(piece.text)
        if piece.record.get("more") is not True or pending_bytes > MAX_COMMIT_BYTES:
            keep(pending)
            pending, pending_bytes = [], 0
        while len(seqs) > _WINDOW_LINES or held_bytes > 2 * MAX_COMMIT_BYTES:
            group = window.pop(done := heapq.heappop(seqs))
            held_bytes -= sum(len(each.text) for each in group)
            yield group
    yield from map(window.__getitem__, sorted(seqs))


def _pieces(source: Readable) -> Iterator[Piece | None]:
    """None stands for a fragment that a writer has closed."""
    header = None
    for number, line in _lines(source):
        for text in _texts(line):
            try:
                record = orjson.loads(text)
            except orjson.JSONDecodeError:
                # It still holds the hash that the next line needs.
                opening = _OPENING.match(text)
                record = orjson.loads(opening[0] + b'"}') if opening else None
            if type(record) is dict and type(record.get("seq")) is int and record["seq"] > 0:
                if record["seq"] == 1 and verifies(text, START.hash):
                    if header not in (None, text):
                        return  # Another journal was appended to this one.
                    header = text
                yield Piece(record, number, text)
        if line.endswith(FRAGMENT_END):
            yield None


def _texts(line: bytes) -> Iterator[bytes]:
    """Each part of a line that may be a record: lines can run together, or lie amid NUL bytes."""
    start = 0
    for suffix in _SUFFIX.finditer(line):
        opening = _OPENING.search(line, start, suffix.start())
        yield line[opening.start() if opening else start : suffix.end()]
        start = suffix.end()
    if not start and line.endswith(b"}"):
        try:  # A formatter may only have added spaces, and then the old bytes can be had back.
            text = orjson.dumps(orjson.loads(line))
            yield text if text != line and _SUFFIX.fullmatch(text[-SUFFIX_BYTES:]) else line
        except (orjson.JSONDecodeError, orjson.JSONEncodeError):
            yield line


def _lines(source: Readable) -> Iterator[tuple[int, bytes]]:
    """Each line and its number. One that is too long for a record comes in parts, or is cut."""
    offset, number, unended = 0, 1, bytearray()
    while chunk := source.read(offset, CHUNK_BYTES, careful=False).data:
        offset += len(chunk)
        *whole, rest = chunk.split(b"\n")
        if whole:
            whole[0], unended = bytes(unended + whole[0]), bytearray()
        yield from enumerate((line.strip(SPACE) for line in whole), number)
        number += len(whole)
        unended += rest
        if len(unended) > 2 * MAX_LINE_BYTES:
            end = max((suffix.end() for suffix in _SUFFIX.finditer(unended)), default=0)
            yield number, bytes(unended[:end])
            del unended[: max(end, len(unended) - MAX_LINE_BYTES)]
    yield number, bytes(unended).strip(SPACE)
