"""The soft lock: a marker file, for mounts whose kernel locks stay on one host.

A marker appears with its holder's identity already in it. filelock's is filled in afterwards, so a
kill can leave it anonymous, and it tells holders apart by host name, which containers can share.
"""

import errno
import json
import os
from contextlib import suppress
from typing import Any

from atune.host.processes import this_process
from atune.storage.files import forget_cached_name, publish, read_small


def marker_path(journal: str) -> str:
    return f"{journal}.lock"


def new_content(worker_pid: int) -> bytes:
    holder = this_process() | {"worker_pid": worker_pid, "token": os.urandom(6).hex()}
    return json.dumps(holder).encode()


def place(journal: str, content: bytes) -> bool:
    """Take the lock if it is free."""
    return publish(marker_path(journal), content, like=journal)


def look(journal: str) -> bytes | None:
    try:
        return read_small(marker_path(journal))
    except OSError as error:
        if error.errno != errno.ESTALE:
            raise
        return None  # Its holder removed it as we looked.


def holder_in(content: bytes) -> dict[str, Any]:
    with suppress(ValueError):
        holder = json.loads(content)
        if isinstance(holder, dict) and isinstance(holder.get("pid"), int):
            return holder
    return {}


def remove_anothers(journal: str, content: bytes) -> bool:
    """As `remove`. A dead holder's file may live on under another name, and so in our cache."""
    forget_cached_name(marker_path(journal))
    return look(journal) == content and remove(journal, content)


def remove(journal: str, content: bytes) -> bool:
    """Remove the marker if it still holds `content`. Whether it did."""
    # Not `look`: after a stale handle we could not tell whether our marker is still there.
    if read_small(marker_path(journal)) != content:
        return False
    with suppress(FileNotFoundError):
        os.unlink(marker_path(journal))
    return True
