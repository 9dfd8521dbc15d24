"""The journals in a folder and in the folders below it."""

import os
import time
from contextlib import suppress

from atune.model.errors import AtuneError, Damage, NewerFormat
from atune.model.printable import printable
from atune.reading.optuna.translation import translated
from atune.reading.source import is_optuna
from atune.storage.cursor import Cursor
from atune.storage.sources import open_source

# A walk may take a tenth of the time, and is never repeated sooner than this.
_REST_SECONDS = 0.5
_OPTUNAS_START = b'{"op_code"'


class Listing:
    def __init__(self, folder: str) -> None:
        self._folder, self._due = folder, 0.0
        # Paths, by the names that the page knows them by.
        self.journals: dict[str, str] = {}
        # The files that were no journal, as they were then.
        self._others: set[tuple[str, int, int]] = set()

    def refresh(self) -> None:
        if (start := time.monotonic()) < self._due:
            return
        known, found, others = set(self.journals.values()), {}, set[tuple[str, int, int]]()
        for folder, folders, names in os.walk(self._folder):
            folders[:] = [f for f in folders if not f.startswith(".") and not f.endswith(".trials")]
            for path in (os.path.join(folder, name) for name in names if name[0] != "."):
                if path not in known and not self._is_new_journal(path, others):
                    continue
                found[printable(os.path.relpath(path, self._folder))] = path
        self.journals, self._others = dict(sorted(found.items())), others
        self._due = time.monotonic() + max(_REST_SECONDS, 9 * (time.monotonic() - start))

    def _is_new_journal(self, path: str, others: set[tuple[str, int, int]]) -> bool:
        try:
            status = os.stat(path)
            stamp = path, status.st_size, status.st_ctime_ns
            # Opening a pipe would wait for its writer.
            if stamp not in self._others and os.path.isfile(path) and _is_journal(path):
                return True
            others.add(stamp)
        except OSError:
            pass  # It is gone again.
        return False


def _is_journal(path: str) -> bool:
    try:
        check_journal(path)
    except AtuneError as error:
        return isinstance(error, NewerFormat)  # The page says so.
    return True


def check_journal(path: str) -> None:
    """Raise what any reader would for a file that is no journal. A damaged one is a journal."""
    with suppress(Damage), open_source(path) as (readable, name):
        if not is_optuna(readable):
            Cursor(readable, name)
        elif readable.read(0, len(_OPTUNAS_START), careful=False).data != _OPTUNAS_START:
            translated(readable, name)  # Only that tells whose database, or what text, it is.
