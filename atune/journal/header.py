"""The first line, and what a file is if it does not begin with one."""

import codecs
from typing import Any

import orjson

from atune.journal.lines import (
    START,
    SUFFIX_BYTES,
    Head,
    chain,
    encode_commit,
    hash_of,
    suffix,
    verifies,
)
from atune.journal.records import FORMAT, VERSION, Record, check_shape, check_version
from atune.model.errors import Damage, NotAJournal

LOCK_MODES = ("kernel", "soft")
MAX_HEADER_BYTES = 4096

_OTHER_FILES = {
    b"\x1f\x8b": "it is compressed with gzip, which can be read but not written; unpack it first",
    codecs.BOM_UTF16_LE: "it is saved as UTF-16, and a journal is UTF-8",
    codecs.BOM_UTF16_BE: "it is saved as UTF-16, and a journal is UTF-8",
}
_RESERIALISED = (
    "its lines were re-serialised, as by a JSON formatter. "
    "The hashes cover the bytes as written, so use the original file"
)


def header_line(journal_id: str, lock: str) -> bytes:
    record = {"op": "journal", "format": FORMAT, "reader": VERSION, "writer": VERSION}
    return encode_commit([record | {"id": journal_id, "lock": lock}], START.seq, START.hash)[0]


def complete_header(start: bytes, journal_id: str, lock: str) -> bytes | None:
    """A whole header that begins with `start`, if `start` is one that was cut short."""
    for mode in (lock, *LOCK_MODES):
        fresh = header_line(journal_id, mode)
        at = fresh.index(b'"id":"') + len(b'"id":"')
        kept_id = start[at : at + len(journal_id)]
        body = fresh[:at] + kept_id + fresh[at + len(kept_id) : -SUFFIX_BYTES]
        line = body + suffix(chain(START.hash, body))
        if len(start) < len(line) and line.startswith(start):
            return line
    return None


def read_header(start: bytes) -> tuple[Record, Head]:
    """The header among a file's first bytes, or the reason that there is none."""
    start = start[:MAX_HEADER_BYTES]
    content = start.removeprefix(codecs.BOM_UTF8).lstrip()
    offset = len(start) - len(content)
    number = start.count(b"\n", 0, offset) + 1
    line = content.partition(b"\n")[0].partition(b"\0")[0].rstrip()
    record = _parse(line)
    if record.get("format") == FORMAT and type(record.get("reader")) is int:
        check_version(record["reader"], "reader")
    if not verifies(line, START.hash):
        raise _why_not(content, line, record, number, offset)
    if record.get("format") != FORMAT or (record.get("op"), record.get("seq")) != ("journal", 1):
        raise NotAJournal(f"its first line is not an {FORMAT} header")
    try:
        check_shape(record)
        if record["lock"] not in LOCK_MODES or "more" in record:
            raise ValueError(f"it must stand alone, with a lock mode from {LOCK_MODES}")
    except ValueError as error:
        raise Damage("malformed", number, offset, f"the header is malformed: {error}") from None
    return record, Head(1, hash_of(line), offset + len(line), number)


def _why_not(content: bytes, line: bytes, record: Record, number: int, offset: int) -> Exception:
    if not content:
        return NotAJournal("it is empty")
    for magic, reason in _OTHER_FILES.items():
        if content.startswith(magic):
            return NotAJournal(reason)
    if complete_header(content, "0" * 32, LOCK_MODES[0]):
        return NotAJournal("it ends inside its first line, so it holds no record")
    opening = content[:400]
    if FORMAT.encode() in opening or opening.startswith(b'{"seq":'):
        reshaped = record and orjson.dumps(record, option=orjson.OPT_SORT_KEYS) == line
        if reshaped or b'"seq": ' in opening or opening.startswith(b"["):
            return Damage("reserialised", number, offset, _RESERIALISED)
        if record.get("op") != "journal" and "hash" in record and record.get("seq") != 1:
            return Damage("wrong-seq", number, offset, "the header is missing or out of place")
        if FORMAT.encode() in opening or b'"op":"journal"' in opening:
            return Damage("wrong-hash", number, offset, "the header does not match its hash")
    return NotAJournal(f"its first line is not an {FORMAT} header")


def _parse(line: bytes) -> Record:
    try:
        parsed: Any = orjson.loads(line)
    except orjson.JSONDecodeError:
        return {}
    return parsed if isinstance(parsed, dict) else {}
