"""`verify`: is this the file that was written?"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from atune.audit.checking_files import FileCheck, check_given, check_recorded
from atune.journal.commits import Line
from atune.journal.recovery import Void
from atune.journal.state import JournalState
from atune.model.errors import Damage, UsageError
from atune.reading.opening import JournalPath, opened
from atune.reading.replaying import JournalHead, read
from atune.reading.source import Foreign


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

    @property
    def sound(self) -> bool:
        damaged = self.damage or (self.foreign and self.foreign.damaged)
        if any(check.status != "same" for check in self.files):
            return False
        return not damaged and (self.expected is None or self.expected_line is not None)


def verify(
    path: JournalPath,
    expect_head: str | None = None,
    *,
    files: bool | Sequence[JournalPath] = False,
) -> Verification:
    """Check the chain, the shape and the rules of every line. Damage is returned, not raised.

    `expect_head` is the hash of an earlier head. A journal that has only grown still holds it.
    `files` is True to check each recorded file in its place, or lists files to look up by content.
    """
    expected = None if expect_head is None else expect_head.strip().lower()
    if expected is not None and not re.fullmatch("[0-9a-f]{32}", expected):
        raise UsageError(f"a head's hash is 32 hex digits, not {expect_head!r}")
    found, origins = [], []

    def observe(state: JournalState, lines: Sequence[Line]) -> None:
        for record, number, _, _ in lines:
            if record.get("hash") == expected:
                found.append(number)
            if record["op"] == "origin":
                origins.append((record["kind"], number))

    with opened(path) as source:
        if source.foreign and files:
            raise UsageError(f"{source.name} is another tuner's, and records no files")
        if source.foreign:
            return Verification(foreign=source.foreign, expected=expected)
        try:
            replayed = read(source, observe)
        except Damage as damage:  # In the header.
            return Verification(damage=damage, expected=expected)
    if replayed.state.header["hash"] == expected:
        found.append(replayed.index[1])
    return Verification(
        head=replayed.head,
        head_line=replayed.index[replayed.head.seq],
        damage=replayed.damage,
        torn=replayed.torn,
        expected=expected,
        expected_line=found[0] if found else None,
        origins=origins,
        files=check_recorded(replayed) if files is True else check_given(replayed, files or ()),
    )
