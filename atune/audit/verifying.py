"""`verify`: is this the file that was written?"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from atune.audit.checking_files import FileCheck, check_given, check_recorded
from atune.audit.signing import Signature, Signatures, furthest
from atune.journal.commits import Line
from atune.journal.records import has_skippable_shape
from atune.journal.recovery import Void
from atune.journal.state import JournalState
from atune.model.errors import Damage, UsageError
from atune.reading.opening import JournalPath, opened
from atune.reading.replaying import JournalHead, Replay, read
from atune.reading.source import Foreign
from atune.reading.study import ReplayedStudy


class Unsigned(NamedTuple):
    """Anyone who can write the file can have added these."""

    records: int
    first_line: int
    # The studies whose best trials are not those of the signed part.
    other_best: Sequence[str]


@dataclass(frozen=True)
class Verification:
    """`head` ends the sound part. It is None if there is none, or if the file has no chain."""

    head: JournalHead | None = None
    head_line: int | None = None
    damage: Damage | None = None
    torn: Void | None = None
    foreign: Foreign | None = None
    # The hash that was expected, and the line of the sound part that has it.
    expected: str | None = None
    expected_line: int | None = None
    # The kind and line of each import or repair: the chain vouches for nothing before those.
    origins: Sequence[tuple[str, int]] = ()
    files: Sequence[FileCheck] = ()
    # The head of the source that each redaction names, and the line that says so.
    redactions: Sequence[tuple[JournalHead, int]] = ()
    signatures: Sequence[Signature] = ()
    checks_signers: bool = False
    # What follows the furthest good signature's line, if that is more than signatures.
    unsigned: Unsigned | None = None

    @property
    def signed(self) -> Signature | None:
        return furthest(self.signatures)

    @property
    def signature_fault(self) -> str | None:
        """Why the signers that were asked for do not vouch for it."""
        if not self.checks_signers:
            return None
        if not (signed := self.signed):
            return "there is no valid signature by an allowed signer"
        # A failed one within the signed part was there when the signer vouched for that.
        later = (each for each in self.signatures if each.line > (signed.signed_line or 0))
        if any(each.status in ("bad", "mismatch") for each in later):
            return f"a signature after line {signed.signed_line} fails, so the rest may be forged"
        return None

    @property
    def sound(self) -> bool:
        damaged = self.damage or (self.foreign and self.foreign.damaged)
        if self.signature_fault or any(check.status != "same" for check in self.files):
            return False
        return not damaged and (self.expected is None or self.expected_line is not None)


def verify(
    path: JournalPath,
    expect_head: str | None = None,
    *,
    files: bool | Sequence[JournalPath] = False,
    signers: JournalPath | None = None,
) -> Verification:
    """Check the chain, the shape and the rules of every line. Damage is returned, not raised.

    `expect_head` is the hash of an earlier head. A journal that has only grown still holds it.
    `files` is True to check each recorded file in its place, or lists files to look up by content.
    `signers` is a file in ssh-keygen's allowed_signers format. One of them must have signed, and
    only the files that the signed part records count.
    """
    expected = None if expect_head is None else expect_head.strip().lower()
    if expected is not None and not re.fullmatch("[0-9a-f]{32}", expected):
        raise UsageError(f"a head's hash is 32 hex digits, not {expect_head!r}")
    found, origins, redactions, seen = [], [], [], Signatures()
    asked = Verification(expected=expected, checks_signers=signers is not None)

    def observe(state: JournalState, lines: Sequence[Line]) -> None:
        for line in lines:
            record, number = line.record, line.number
            seen.see(line)
            if record.get("hash") == expected:
                found.append(number)
            if record["op"] == "origin":
                origins.append((record["kind"], number))
            elif record["op"] == "redaction" and has_skippable_shape(record):
                redactions.append(
                    (JournalHead(record["source_seq"], record["source_hash"]), number)
                )

    with opened(path) as source:
        if source.foreign and files:
            raise UsageError(f"{source.name} is another tuner's file, and records no files")
        if source.foreign:
            return replace(asked, foreign=source.foreign)
        try:
            replayed = read(source, observe)
        except Damage as damage:  # In the header.
            return replace(asked, damage=damage)
        signatures, vouched, unsigned = seen.checked(replayed, signers), replayed, None
        if (signed := furthest(signatures)) and (lines := _added(replayed, signed, signatures)):
            vouched = read(source, at=signed.signed_seq)
            unsigned = Unsigned(len(lines), lines[0], _other_best(vouched, replayed))
    if replayed.state.header["hash"] == expected:
        found.append(replayed.index[1])
    return replace(
        asked,
        head=replayed.head,
        head_line=replayed.index[replayed.head.seq],
        damage=replayed.damage,
        torn=replayed.torn,
        expected_line=found[0] if found else None,
        origins=origins,
        files=check_recorded(vouched) if files is True else check_given(vouched, files or ()),
        redactions=redactions,
        signatures=signatures,
        unsigned=unsigned,
    )


def _added(replayed: Replay, signed: Signature, signatures: Sequence[Signature]) -> list[int]:
    """The lines of the records that `signed` does not cover. Signatures change no study."""
    own = {each.line for each in signatures}
    seqs = range((signed.signed_seq or 0) + 1, replayed.head.seq + 1)
    return [line for line in map(replayed.index.__getitem__, seqs) if line not in own]


def _other_best(signed: Replay, now: Replay) -> list[str]:
    before, after = (
        {name: (study.id, _best(each.study(name))) for name, study in each.state.named.items()}
        for each in (signed, now)
    )
    return [name for name in before | after if before.get(name) != after.get(name)]


def _best(study: ReplayedStudy) -> list[int]:
    return [trial.number for trial in study.best_trials]
