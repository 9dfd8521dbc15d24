"""Heartbeats that other hosts can see: a few changing bytes in a hidden file beside the journal.

A helper process keeps it moving, so it does not depend on the objective's GIL, and it is rewritten
in place, so a week of beats adds nothing to the journal.
"""

import os
import re
import threading
from contextlib import suppress

from atune.host.forks import tell_of_forks
from atune.host.helper import Helper
from atune.storage import beating, files
from atune.storage.beating import GONE, fresh_beat, order, write_beat, write_beats


def heartbeat_path(journal: str | None, token: str) -> str | None:
    """None for a token that we would not have made: it comes from a journal, and names a file."""
    if journal and re.fullmatch("[0-9a-f]{12}", token):
        return files.beside(journal, f"{token}.pulse")
    return None


class Heartbeats:
    """All the heartbeats of this process, kept by one helper."""

    def __init__(self) -> None:
        self.after_fork()
        tell_of_forks(self)

    def after_fork(self) -> None:
        self._helper: Helper | None = None
        # Each heartbeat's path, and the seconds between its beats.
        self._beating: dict[str, float] = {}
        self._mutex = threading.Lock()

    def keep(self, path: str, journal: str, interval_seconds: float) -> bool:
        """Whether it beats. Calling it again mends a removed file or a killed helper."""
        with self._mutex:
            try:
                if not write_beat(path, fresh_beat()):
                    files.publish(path, fresh_beat(), like=journal)
            except OSError:
                return False
            self._beating[path] = interval_seconds
            self._send([])
            return True

    def stop(self, path: str, abandon: bool) -> None:
        """Remove the file or, to `abandon`, leave it saying that its worker is gone."""
        with self._mutex:
            if self._beating.pop(path, None):
                self._send([path] if abandon else [])
                write_beats([path], GONE) if abandon else self.remove(path)

    @staticmethod
    def read(path: str) -> bytes | None:
        with suppress(OSError):
            return files.read_small(path)
        return None

    @staticmethod
    def remove(path: str) -> None:
        with suppress(OSError):
            os.unlink(path)

    def _send(self, abandoned: list[str]) -> None:
        message = order(self._beating, abandoned)
        if not (self._helper and self._helper.send(message)):
            with suppress(OSError):  # Without a helper, each call of `keep` is still a beat.
                self._helper = Helper(beating.__name__)
                self._helper.send(message)
