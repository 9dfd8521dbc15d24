"""While a trial is reproduced, nothing that its script or objective does may change a study."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# For a whole process and its children. It is "loading" while a script is loaded, and else "1".
VARIABLE = "ATUNE_REPRODUCING"
# For one thread, beside which others may be running the study: the id of its journal.
_journal_id = ContextVar[str | None]("journal_id", default=None)


def is_on() -> bool:
    return _journal_id.get() is not None or VARIABLE in os.environ


def is_loading() -> bool:
    return os.environ.get(VARIABLE) == "loading"


@contextmanager
def loading() -> Iterator[None]:
    """Around the loading of a script. The dry run lasts for the rest of this process."""
    os.environ[VARIABLE] = "loading"
    try:
        yield
    finally:
        os.environ[VARIABLE] = "1"


def protects(journal_id: str, path: str | None) -> bool:
    """Any journal on disk, and the trial's own. An objective may tune in memory as it likes."""
    return is_on() and (path is not None or journal_id == _journal_id.get())


@contextmanager
def in_this_thread(journal_id: str) -> Iterator[None]:
    token = _journal_id.set(journal_id)
    try:
        yield
    finally:
        _journal_id.reset(token)
