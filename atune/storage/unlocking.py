"""Breaking a soft lock at a user's request."""

import os
import time

from atune.host.processes import Life
from atune.model.errors import Conflict
from atune.storage import marker
from atune.storage.cursor import Cursor
from atune.storage.file import FileStorage
from atune.storage.holders import describe_holder, life_of_holder
from atune.storage.signatures import is_database


def unlock(path: str | os.PathLike[str]) -> str:
    """Remove the marker of a holder that is stuck, and say what was done."""
    storage = FileStorage(path)
    if is_database(storage.name):
        return "nothing to unlock: a database's locks are released when their process ends"
    if Cursor(storage.connect(), storage.name).header["lock"] != "soft":
        return (
            "nothing to unlock: this journal uses kernel locks, which are released when their "
            "process ends"
        )
    if (seen := marker.look(storage.name)) is None:
        return "nothing to unlock: nobody holds the lock"
    life, holder = life_of_holder(seen), describe_holder(seen)
    if life is not Life.GONE:
        time.sleep(marker.STUCK_SECONDS)
    if life in (Life.RUNNING, Life.STOPPED) and marker.look(storage.name) == seen:
        raise Conflict(f"the lock is held by {holder}, which is alive: continue it or kill it")
    if not marker.remove_anothers(storage.name, seen):
        return "nothing to unlock: the lock was released or taken by another worker in the meantime"
    return f"removed the lock of {holder}"
