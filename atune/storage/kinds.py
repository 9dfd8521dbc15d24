"""Which storage a path stands for. This does not load SQLite, which most journals never need."""

import os
from typing import TypeAlias

from atune.model.errors import UsageError
from atune.storage.file import FileStorage
from atune.storage.memory import MemoryStorage
from atune.storage.protocol import Storage
from atune.storage.signatures import begins_database, start_of

_SUFFIXES = (".db", ".sqlite", ".sqlite3")

StorageLike: TypeAlias = Storage | str | os.PathLike[str] | None


def refuse_url(path: str) -> None:
    scheme, is_url, _ = path.partition("://")
    if is_url:  # The rest may hold a password.
        raise UsageError(f"storage is the path of a journal, not a URL such as {scheme}://")


def as_storage(storage: StorageLike) -> Storage:
    if storage is None:
        return MemoryStorage()
    if isinstance(storage, str | os.PathLike):
        refuse_url(os.fspath(storage))
        return storage_at(storage)
    if not hasattr(storage, "connect"):
        raise UsageError(f"storage must be a path, an atune storage or None, not {storage!r}")
    return storage


def storage_at(path: str | os.PathLike[str]) -> Storage:
    """A file's content decides. Only where there is none yet does its name."""
    start = start_of(os.path.expanduser(path))
    if begins_database(start) or (not start and is_named_as_database(path)):
        from atune.storage.sqlite import SqliteStorage

        return SqliteStorage(path)
    return FileStorage(path)


def is_named_as_database(path: str | os.PathLike[str]) -> bool:
    return os.fspath(path).lower().endswith(_SUFFIXES)
