"""Writing a file that is made from a journal: whole or not at all, and never over a journal."""

import codecs
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from atune.model.errors import UsageError
from atune.reading.opening import JournalPath
from atune.storage import files
from atune.storage.signatures import GZIP_MAGIC, SQLITE_MAGIC

# How a journal of any kind begins, or a gzip copy of one. Nothing that we write here does.
_JOURNAL_STARTS = (b"{", SQLITE_MAGIC, GZIP_MAGIC)


@contextmanager
def output(out: JournalPath, *journals: JournalPath) -> Iterator[BinaryIO]:
    """A stream to `out`, or to standard output for "-". Enter it first: it refuses at once."""
    if out == "-":
        sys.stdout.flush()
        yield sys.stdout.buffer
        return
    out, sources = os.path.expanduser(out), [os.path.expanduser(each) for each in journals]
    with files.as_storage_errors("write", out):
        _check(out, sources)
        is_device = os.path.exists(out) and not os.path.isfile(out)
        with open(out, "wb") if is_device else _draft(os.path.realpath(out), sources) as stream:
            yield stream


def _check(out: str, journals: list[str]) -> None:
    if os.path.isdir(out):
        raise UsageError(f"{out} is a folder: name a file")
    if not os.path.isdir(folder := os.path.dirname(out) or "."):
        raise UsageError(f"cannot create {out}: no folder {folder}")
    if os.path.isfile(out):
        with open(out, "rb") as file:
            start = file.read(4096).removeprefix(codecs.BOM_UTF8).lstrip()
        is_source = any(os.path.exists(each) and os.path.samefile(out, each) for each in journals)
        if is_source or start.startswith(_JOURNAL_STARTS):
            raise UsageError(f"{out} looks like a journal, and is not overwritten: name a new file")


@contextmanager
def _draft(target: str, journals: list[str]) -> Iterator[BinaryIO]:
    """The file is no more open to others than any journal, or than the file that it replaces."""
    mode = 0o666
    for model in filter(os.path.isfile, (*journals, target)):
        mode &= os.stat(model).st_mode | 0o600
    with files.draft_beside(target) as draft:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as stream:
            yield stream
            stream.flush()
            files.sync_all(stream.fileno())
        os.replace(draft, target)
