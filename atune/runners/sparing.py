"""Letting an objective write its own files again, and putting the first ones back afterwards."""

import logging
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain, islice
from pathlib import Path

from atune.model.errors import UsageError
from atune.storage.files import as_storage_errors

_MOST_FILES = 10_000


def files_among(paths: Iterable[str]) -> list[Path]:
    """Those that exist, and the files in those that are folders. A reference may be any text."""
    places = [Path(os.path.abspath(each)) for each in paths if each and os.path.exists(each)]
    members = chain.from_iterable(each.rglob("*") if each.is_dir() else [each] for each in places)
    if len(found := list(islice(members, _MOST_FILES + 1))) > _MOST_FILES:
        raise UsageError(
            f"the trial's checkpoints outside its folder hold over {_MOST_FILES:,} files, which "
            "are too many to protect. Reproduce it where they cannot be reached"
        )
    return sorted({each for each in found if each.is_file()})


@contextmanager
def sparing(files: list[Path]) -> Iterator[None]:
    """Keep a copy of each, and restore those that change. After a kill the copies remain."""
    if not files:
        yield
        return
    folder = Path(tempfile.mkdtemp(prefix="atune-originals-"))
    copies = {file: folder / file.relative_to(file.anchor) for file in files}
    try:
        with as_storage_errors("keep copies in", str(folder)):
            for file, copy in copies.items():
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(file, copy)
    except BaseException:
        shutil.rmtree(folder)
        raise
    before = {file: _version(file) for file in files}
    text = "%d file(s) lie outside the trial's folder, and will be restored from %s"
    logging.getLogger("atune").warning(text, len(files), folder)
    try:
        yield
    finally:
        for file in (each for each in files if _version(each) != before[each]):
            with as_storage_errors(f"restore, from {folder},", str(file)):
                file.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(copies[file], file)
        shutil.rmtree(folder)


def _version(file: Path) -> tuple[int, ...] | None:
    with suppress(OSError):
        status = file.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return None
