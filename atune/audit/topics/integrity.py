"""The file itself: damage, crashes, where it came from, and its clocks."""

from collections.abc import Iterator, Sequence
from typing import Any

from atune.audit.evidence import Evidence
from atune.audit.findings import Finding, Level, cite
from atune.journal.records import has_skippable_shape
from atune.journal.values import decode_members
from atune.journal.words import count_of, shortened, show_members, show_micros, show_time
from atune.reading.replaying import JournalHead, Replay
from atune.reading.source import Foreign, Source
from atune.storage.cursor import Cursor

_FRAGMENT_BYTES = 200


def _found(level: Level, text: str, lines: Sequence[int] = (), **evidence: Any) -> Finding:
    return Finding("integrity", level, text, None, list(lines), [], evidence)


def integrity(source: Source, replayed: Replay, noted: Evidence) -> Iterator[Finding]:
    if replayed.foreign:
        yield from foreign_findings(replayed.foreign)
        return
    if damage := replayed.damage:
        text = f"{damage}. This audit covers only the part before the damage"
        yield _found("broken", text, [damage.line], case=damage.case)
    else:
        seq, head = replayed.head
        text = (
            f"the hashes, the format and the rules are valid up to the head: seq {seq}, hash {head}"
        )
        yield _found("note", text, cite(replayed, [seq]))
    for seal in noted.records["seal"]:
        text = f"a crash or a failed write left {count_of(seal['lines'], 'incomplete line')}, "
        text += f"marked as ignored at {show_time(seal['time'])}"
        # The seal's own `line` and `offset` are not checked, and do not survive every copy.
        first, last = replayed.index[seal["seq"] - 1] + 1, replayed.index[seal["seq"]]
        offset = noted.sealed_after[seal["seq"]]
        # Only the header can come before a seal that follows no line that was observed.
        offset = offset or Cursor(source.readable, source.name).head.offset
        fragment = source.readable.read(offset, _FRAGMENT_BYTES, False).data.lstrip()
        yield _torn(text, [first, last], fragment)
    if torn := replayed.torn:
        text = (
            f"the last write is incomplete: {count_of(torn.lines, 'line')} ignored, which is "
            "harmless"
        )
        fragment = source.readable.read(torn.offset, _FRAGMENT_BYTES, False).data
        yield _torn(text, [torn.line], fragment)
    for origin in noted.records["origin"]:
        details = show_members(decode_members(origin["details"]))
        text = (
            f"data came from another file, by {origin['kind']} at {show_time(origin['time'])} "
            f"({details}). "
        )
        text += "Edits made before that cannot be detected"
        yield _found("note", text, cite(replayed, [origin["seq"]]), origin=origin["kind"])
    for mark in filter(has_skippable_shape, noted.records["redaction"]):
        source_head = JournalHead(mark["source_seq"], mark["source_hash"])
        text, lines = show_redaction(source_head), cite(replayed, [mark["seq"]])
        yield _found("note", text, lines, source_head=source_head._asdict())
    if seqs := [record["seq"] for record in noted.records["signature"]]:
        text = f"it has {count_of(len(seqs), 'signature')}, which only `verify --signers` checks"
        yield _found("note", text, cite(replayed, seqs))
    for loss in noted.records["loss"]:
        whose = f" of trial {loss['trial']}" if "trial" in loss else ""
        yield _found("warning", f"lost data{whose}: {loss['why']}", cite(replayed, [loss["seq"]]))
    for study in replayed.state.studies:
        for record in noted.studies[study.id].records["delete_study"]:
            text = f"study {study.config.name!r} was deleted at {show_time(record['time'])}"
            yield _found("note", text, cite(replayed, [record["seq"]]))
    for (ahead, behind), (micros, seq) in noted.skews.items():
        how = "stepped back by" if ahead == behind else f"is behind that of {ahead} by at least"
        text = f"the clock of {behind} {how} {show_micros(micros)}: trust line order, not times"
        figures = {"ahead": ahead, "behind": behind, "seconds": micros / 1e6}
        yield _found("warning", text, cite(replayed, [seq - 1, seq]), **figures)


def show_redaction(source: JournalHead) -> str:
    head = f"seq {source.seq}, hash {shortened(source.hash, 64)}"
    return f"it says that it is a redacted copy of the journal with the head {head}"


def foreign_findings(foreign: Foreign) -> Iterator[Finding]:
    text = f"this is another tuner's file ({foreign.kind}), with no hashes to verify"
    yield _found("unknown", text, kind=foreign.kind)
    for limit in foreign.limits:
        yield _found("unknown", limit)
    for change in foreign.changed:
        yield _found("warning", change)
    if skipped := foreign.skipped:
        text = f"skipped: {count_of(len(skipped), 'line')} that cannot be read"
        yield _found("warning", text, [line for line, _ in skipped], skipped=len(skipped))
    if damaged := foreign.damaged:
        yield _found(
            "broken",
            f"damaged: {count_of(len(damaged), 'line')}, which an interrupted write does not "
            "explain",
            damaged,
        )
    if refused := foreign.refused:
        text = f"that tuner itself would reject {count_of(len(refused), 'line')}. "
        text += f"The first: {refused[0][1]}"
        yield _found("note", text, [line for line, _ in refused], refused=len(refused))


def _torn(text: str, lines: list[int], data: bytes) -> Finding:
    fragment = data.partition(b"\n")[0].decode(errors="backslashreplace")
    return _found(
        "note", f"{text}. It begins: {fragment}" if fragment else text, lines, fragment=fragment
    )
