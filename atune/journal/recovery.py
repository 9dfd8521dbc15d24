"""What a line that does not continue the chain means, and how a torn tail is sealed."""

import re
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any

import orjson

from atune.journal.lines import HASH_DIGITS, MARKER, SUFFIX_BYTES, chain
from atune.journal.records import Record

# Ends a fragment so that no later byte can make it a record.
FRAGMENT_END = b"~"

_CUT_HASH = re.compile(rb'[0-9a-f]{0,32}|[0-9a-f]{32}"')
_SEQ_AT_START = re.compile(rb'\{"seq":(\d{1,18}),')


@dataclass
class Void:
    """Lines after the last whole commit, which count for nothing. Blank lines are left out."""

    line: int
    offset: int
    lines: int = 0
    size: int = 0
    _digest: Any = field(default_factory=sha256, repr=False, compare=False)

    def add(self, text: bytes) -> None:
        self.lines += 1
        self.size += len(text)
        self._digest.update(text + b"\n")

    @property
    def extent(self) -> Record:
        """The part of a seal that stays true in a copy with other line ends."""
        digest = self._digest.hexdigest()[:HASH_DIGITS]
        return {"lines": self.lines, "bytes": self.size, "digest": digest}

    def seal(self, time: int) -> Record:
        return {"op": "seal", "time": time, "line": self.line, "offset": self.offset} | self.extent


def is_record_shaped(text: bytes, previous: bytes) -> bool:
    """Whether `text` was once a whole line, which no crash leaves behind unverified."""
    if b"\0" in text or text.endswith(FRAGMENT_END):
        return False
    # Only a suffix has the marker, so after it a cut leaves nothing but part of a hash.
    if not _CUT_HASH.fullmatch(text.partition(MARKER)[2]):
        return True
    # A byte that was changed, lost or added in the marker leaves the right hash in place.
    for size in (SUFFIX_BYTES - 1, SUFFIX_BYTES, SUFFIX_BYTES + 1):
        if text.endswith(chain(previous, text[:-size]) + b'"}'):
            return True
    try:
        parsed = orjson.loads(text)
    except orjson.JSONDecodeError:
        return False
    return isinstance(parsed, dict) and {"seq", "op", "hash"} <= parsed.keys()


def diagnose(text: bytes, expected_seq: int) -> tuple[str, str]:
    """The recovery table's case for a whole line that does not verify, and the words for it."""
    found = _SEQ_AT_START.match(text)
    seq = int(found[1]) if found else expected_seq
    if seq > expected_seq:
        cause = "a line before it was dropped, or lines were swapped"
    elif seq < expected_seq:
        cause = "it repeats an earlier line, or lines were swapped"
    else:
        return "wrong-hash", "it does not match its hash: it was edited, re-serialised or corrupted"
    return "wrong-seq", f"its seq is {seq} where {expected_seq} belongs: {cause}"
