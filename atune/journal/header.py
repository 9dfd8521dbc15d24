"""The first line, and what a file is if it does not begin with one."""

import codecs
from typing import Any

import orjson

from atune.journal.lines import (
    SPACE,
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

_UTF16 = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, b'{\0"\0', b'\0{\0"')
_IMPORT = "atune import FILE -o NEW.jsonl"
_OTHER_FILES: dict[bytes | tuple[bytes, ...], str] = {
    b"\x1f\x8b": "it is compressed with gzip, which can be read but not written; unpack it first",
    (b"PK\3\4", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"): "it is compressed; unpack it first",
    b"SQLite format 3\0": f"it is another program's SQLite database. If Optuna's, run: {_IMPORT}",
    _UTF16: "it is saved as UTF-16, and a journal is UTF-8",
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
        is_hex = not kept_id.strip(b"0123456789abcdef")
        if is_hex and len(start) < len(line) and line.startswith(start):
            return line
    return None


def read_header(start: bytes) -> tuple[Record, Head]:
    """The header among a file's first bytes, or the reason that there is none."""
    start = start[:MAX_HEADER_BYTES]
    content = start.removeprefix(codecs.BOM_UTF8).lstrip(SPACE + b"\n")
    offset = len(start) - len(content)
    number = start.count(b"\n", 0, offset) + 1
    line = content.partition(b"\n")[0].partition(b"\0")[0].rstrip(SPACE)
    record = _parse(line)
    if not verifies(line, START.hash):
        raise _why_not(content, line, record, number, offset)
    check_version(_reader_version(record), "reader")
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
    if complete_header(content.rstrip(b"\0\r\n"), "0" * 32, LOCK_MODES[0]):
        return NotAJournal("it ends inside its first line, so it holds no record")
    opening = content[:400]
    if b'"op_code"' in opening and b'"seq":' not in opening:
        return NotAJournal(
            f"it is an Optuna or Rustuna journal. To continue it with atune, run: {_IMPORT}"
        )
    if FORMAT.encode() in opening or opening.startswith(b'{"seq":'):
        reordered = "seq" in list(record)[1:]
        if reordered or b'"seq": ' in opening or opening.startswith(b"["):
            return Damage("reserialised", number, offset, _RESERIALISED)
        if record.get("op") != "journal" and "hash" in record and record.get("seq") != 1:
            return Damage("wrong-seq", number, offset, "the header is missing or out of place")
        if FORMAT.encode() in opening or b'"op":"journal"' in opening:
            detail = "the header does not match its hash: it was edited, re-serialised or corrupted"
            if (version := _reader_version(record)) > VERSION:
                detail += f". It names a newer format, version {version}"
            elif opening.find(b'{"seq":1,') > 0:
                detail = "other text comes before the header, which must be the first line"
            elif b"}\r{" in opening:
                detail = "its lines end in CR alone, where a journal has LF or CRLF"
            return Damage("wrong-hash", number, offset, detail)
    return NotAJournal(f"its first line is not an {FORMAT} header")


def _reader_version(record: Record) -> int:
    version = record.get("reader")
    return version if record.get("format") == FORMAT and type(version) is int else VERSION


def _parse(line: bytes) -> Record:
    try:
        parsed: Any = orjson.loads(line)
    except orjson.JSONDecodeError:
        return {}
    return parsed if isinstance(parsed, dict) else {}
