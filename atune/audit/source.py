"""Open whatever a reading command is given, as the bytes of an atune journal."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from atune.storage.protocol import Readable
from atune.storage.sources import open_source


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


@dataclass(frozen=True)
class Source:
    """It can be read from the start as often as need be."""

    readable: Readable
    name: str
    foreign: Foreign | None = None


@contextmanager
def open_journal(path: str | os.PathLike[str]) -> Iterator[Source]:
    with open_source(path) as (readable, name):
        yield Source(readable, name)
