"""Writing the copy: the same seqs and commits under a new chain, and a mark at its end."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import repeat

from atune.audit.redacting.private import Private
from atune.audit.redacting.rules import RULES, Redactor
from atune.host.identity import describe_process
from atune.journal.fold import fold_all
from atune.journal.lines import encode_commit
from atune.journal.rechaining import Rechain
from atune.journal.records import SHAPES, Record, check_version, has_skippable_shape
from atune.journal.state import JournalState
from atune.journal.words import shortened
from atune.model.clock import SystemClock
from atune.model.errors import UsageError
from atune.reading.opening import JournalPath, opened
from atune.reading.replaying import JournalHead, read
from atune.reading.source import Source
from atune.storage.converting import new_journal_path, save_journal
from atune.storage.creating import lock_mode
from atune.storage.cursor import Cursor

_MOST_SHOWN = 10


@dataclass(frozen=True)
class Redaction:
    """`removed` counts what was taken out, by kind. `exposed` says what each text holds that
    looks private, and was published because the caller said so.
    """

    path: str
    head: JournalHead
    source_head: JournalHead
    removed: Mapping[str, int]
    dropped_attrs: Sequence[str]
    exposed: Mapping[str, str]


def redact(
    path: JournalPath,
    out: JournalPath,
    *,
    keep_attrs: Collection[str] = (),
    allow_private: bool = False,
) -> Redaction:
    """Write a copy without hosts, users, job ids, paths and tracebacks to `out`, a new file.

    What decisions are derived from cannot be changed. If that looks private, nothing is written
    unless `allow_private`.
    """
    target = new_journal_path(out)
    keep = {keep_attrs} if isinstance(keep_attrs, str) else set(keep_attrs)
    with opened(path, quiet=True) as source:
        if source.foreign:
            raise UsageError(
                f"{source.name} is another tuner's file: `atune import` it, and redact that"
            )
        replayed = read(source).checked()
        state = replayed.state
        check_version(state.writer_version, "writer")
        private = Private([describe_process(), *(each.about for each in state.workers)])
        redactor = Redactor(state, private, keep)
        lock = "soft" if state.header["lock"] == "soft" else lock_mode(target)
        content, head = _copy(source, replayed.head, redactor, lock)
    if missing := sorted(keep - redactor.kept_attrs):
        raise UsageError(f"there is no attribute {missing[0]!r} to keep")
    if redactor.needed and not allow_private:
        raise UsageError(
            f"nothing was written, since the copy would have to keep {show_texts(redactor.needed)}"
            ". Parameters, seeds, settings and versions are needed to derive the study again. "
            "To publish them as they are, add --allow-private"
        )
    save_journal(target, content, source.name)
    exposed, dropped = redactor.needed | redactor.asked_for, list(redactor.dropped_attrs)
    return Redaction(target, head, replayed.head, dict(redactor.removed), dropped, exposed)


def show_texts(held: Mapping[str, str]) -> str:
    shown = [f"{shortened(text, 200)!r} ({held[text]})" for text in list(held)[:_MOST_SHOWN]]
    more = f" and {len(held) - len(shown)} more" if len(held) > len(shown) else ""
    return ", ".join(shown) + more


def mark_record(source: JournalHead, time: int) -> Record:
    named = {"source_seq": source.seq, "source_hash": source.hash}
    return {"op": "redaction", "skippable": True, **named, "time": time}


def _copy(
    source: Source, end: JournalHead, redactor: Redactor, lock: str
) -> tuple[bytearray, JournalHead]:
    cursor, chain = Cursor(source.readable, source.name), Rechain()
    # The source's id stays secret, so that its head cannot be used to test guesses at its content.
    header = redactor.redacted(cursor.header) | {"id": os.urandom(16).hex()}
    content, state = bytearray(chain.header(header, lock) + b"\n"), JournalState(header)

    def add(record: Record) -> None:
        content.extend(chain.line(encode_commit([record], chain.head.seq, chain.head.hash)[0]))
        content.extend(b"\n")

    for record in _records(cursor, end):
        copied = _copied(record, redactor)
        if record["op"] == "seal":
            redactor.removed["torn line"] += record["lines"]
            for line in chain.sealed(repeat(b"redacted", record["lines"]), copied):
                content.extend(line + b"\n")
        else:
            add(copied)
            # A copy that breaks a rule must never appear.
            fold_all(state, [copied | {"hash": chain.head.hash.decode()}])
    add(mark_record(end, SystemClock().now_micros()))
    return content, JournalHead.of(chain.head)


def _records(cursor: Cursor, end: JournalHead) -> Iterator[Record]:
    """Up to the head that was checked, however the journal has grown since."""
    commits = cursor.commits(careful=True, merge=True) if end.seq > 1 else ()
    for line in (line for commit in commits for line in commit.lines):
        yield line.record
        if line.record["hash"] == end.hash:
            return
    if end.seq > 1:
        raise UsageError("the journal was replaced while it was being read")


def _copied(record: Record, redactor: Redactor) -> Record:
    op = record["op"]
    if op in SHAPES or (op in RULES and has_skippable_shape(record)):
        return redactor.redacted(record)
    redactor.removed["signature" if op == "signature" else "unknown record"] += 1
    more = {"more": True} if record.get("more") is True else {}
    return {"seq": record["seq"], "op": "omitted", "skippable": True, **more}
