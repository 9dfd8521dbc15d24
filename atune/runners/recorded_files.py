"""The files that a trial vouches for, each kept as a system attribute with its size and digest."""

import hashlib
import os
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from atune.journal.entry import TrialEntry
from atune.model.errors import UsageError

PREFIX = "atune:file:"
MOST_FILES = 1000


class Content(NamedTuple):
    size: int
    sha256: str


def content_of(path: Path, size: int | None = None) -> Content | None:
    """None for what is no regular file. One that has another `size` is not read."""
    if not stat.S_ISREG((status := path.stat()).st_mode):
        return None
    if size not in (None, status.st_size):
        return Content(status.st_size, "")
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
        return Content(file.tell(), digest)


def contents_under(given: str | os.PathLike[str]) -> list[tuple[str, Content]]:
    """A file's absolute path and content, or those of each file in a folder."""
    path = Path(os.path.realpath(given))
    paths = sorted(each for each in path.rglob("*") if each.is_file()) if path.is_dir() else [path]
    if not 0 < len(paths) <= MOST_FILES:
        raise UsageError(f"{path} holds {len(paths)} files: record from 1 to {MOST_FILES} at once")
    found = [(str(each), content) for each in paths if (content := content_of(each))]
    if not found:
        raise UsageError(f"{path} is not a regular file")
    return found


def stored_name(path: str, journal: str | None) -> str:
    """From the journal's folder if it lies within that, so that the two can move together."""
    if journal and Path(path).is_relative_to(folder := Path(journal).parent):
        return str(Path(path).relative_to(folder))
    return path


def recorded_files(trial: TrialEntry, journal: str | None) -> Iterator[tuple[Path, Content]]:
    for key, value in trial.extras.system_attrs.items():
        if key.startswith(PREFIX) and isinstance(value, Mapping) and "\0" not in key:
            size, digest = value.get("size"), value.get("sha256")
            if type(size) is int and isinstance(digest, str):
                path = Path(journal or "").parent / key.removeprefix(PREFIX)
                yield path, Content(size, digest)
