"""What a reader is given: the bytes of an atune journal, and what is known of their origin."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from atune.journal.appender import Appender
from atune.journal.header import MAX_HEADER_BYTES
from atune.storage.protocol import Readable
from atune.storage.signatures import SQLITE_MAGIC

# The reason of each move in a translation of another tuner's file.
TRANSLATED = "optuna"


@dataclass(frozen=True)
class Foreign:
    """What is known of another tuner's file, which is read through a translation."""

    # Such as "Optuna journal".
    kind: str
    # The line of the original from which each translated seq came, where there is one.
    lines: Mapping[int, int]
    # Lines that could not be read, and lines that the tuner's own rules refuse: number and why.
    skipped: Sequence[tuple[int, str]]
    refused: Sequence[tuple[int, str]]
    # What such a file cannot prove or does not record, in words.
    limits: Sequence[str]
    # Where what is shown differs from what the tuner shows, or may be wrong. Always to be said.
    changed: Sequence[str] = ()
    # Lines that show more harm than a writer that was killed can do.
    damaged: Sequence[int] = ()


@dataclass(frozen=True)
class Source:
    """It can be read from the start as often as need be."""

    readable: Readable
    name: str
    foreign: Foreign | None = None
    # A translation has folded its lines already.
    folded: Appender | None = None


def is_optuna(readable: Readable) -> bool:
    """A database of our own arrives here as its lines, so one that does not is someone else's."""
    start = readable.read(0, MAX_HEADER_BYTES, careful=False).data
    before, found, _ = start.partition(b'"op_code"')
    return start.startswith(SQLITE_MAGIC) or bool(found and b'"seq":' not in before)
