"""Are these the files that the trials wrote?"""

import os
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

from atune.model.errors import JournalNotFound
from atune.reading.replaying import Replay
from atune.runners.recorded_files import Content, content_of, recorded_files


class FileCheck(NamedTuple):
    """`study` and `number` say who recorded it. They are None for a file that nobody did."""

    path: Path
    status: Literal["same", "changed", "missing", "unknown"]
    study: str | None = None
    number: int | None = None


def check_recorded(replayed: Replay) -> list[FileCheck]:
    """Each recorded file, in the place where it was recorded."""
    found, checks = cache(_content), []
    for study, number, path, content in _recorded(replayed):
        now = found(path, content.size)
        status = "missing" if now is None else "same" if now == content else "changed"
        checks.append(FileCheck(path, status, study, number))  # type: ignore[arg-type]
    return checks


def check_given(replayed: Replay, paths: Sequence[str | os.PathLike[str]]) -> list[FileCheck]:
    """Which trials recorded the content of each of these, under whatever name."""
    checks = []
    for path in map(Path, paths):
        if (now := _content(path)) is None:
            raise JournalNotFound(f"no such file: {path}")
        owners = {(study, n): None for study, n, _, each in _recorded(replayed) if each == now}
        checks += [FileCheck(path, "same", *it) for it in owners] or [FileCheck(path, "unknown")]
    return checks


def _recorded(replayed: Replay) -> Iterator[tuple[str, int, Path, Content]]:
    for name, study in replayed.state.named.items():
        for trial in study.trials:
            for path, content in recorded_files(trial, replayed.file):
                yield name, trial.number, path, content


def _content(path: Path, size: int | None = None) -> Content | None:
    try:
        return content_of(path, size)
    except OSError:
        return None
