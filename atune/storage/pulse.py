"""Heartbeats that other hosts can see: a counter in a hidden file beside the journal.

A helper process keeps it moving, so it does not depend on the objective's GIL, and it is rewritten
in place, so a week of beats adds nothing to the journal.
"""

import json
import os
import re
import select
import threading
import time
from contextlib import suppress

from atune.host.forks import tell_of_forks
from atune.host.helper import Helper
from atune.host.processes import is_stopped
from atune.storage import files

# What the helper leaves in the file if its worker ends without saying so.
GONE = b"gone".ljust(20)


def pulse_path(journal: str, token: str) -> str | None:
    """None for a token that we would not have made: it comes from a journal, and names a file."""
    return files.beside(journal, f"{token}.pulse") if re.fullmatch("[0-9a-f]{12}", token) else None


def feel(path: str) -> bytes | None:
    with suppress(OSError):
        return files.read_small(path)
    return None


def forget(path: str) -> None:
    with suppress(OSError):
        os.unlink(path)


class _Pulses:
    """All the pulses of this process, kept by one helper."""

    def __init__(self) -> None:
        self.after_fork()
        tell_of_forks(self)

    def after_fork(self) -> None:
        self._helper: Helper | None = None
        self._beating: dict[str, tuple[str, float]] = {}
        self._mutex = threading.Lock()

    def start(self, path: str, journal: str, interval_seconds: float) -> bool:
        """Whether the pulse beats. Calling it again replaces a helper that was killed."""
        with self._mutex:
            try:
                if path not in self._beating:
                    _beat(path, journal, b"0", create=True)
                    self._beating[path] = (journal, interval_seconds)
                self._send()
            except OSError:
                return False
            return True

    def stop(self, path: str) -> None:
        with self._mutex:
            if self._beating.pop(path, None):
                with suppress(OSError):
                    self._send()
                forget(path)

    def _send(self) -> None:
        message = json.dumps(self._beating).encode() + b"\n"
        if self._helper:
            with suppress(BrokenPipeError):
                return self._helper.send(message)
        self._helper = Helper(__name__)
        return self._helper.send(message)


PULSES = _Pulses()


def _beat(path: str, journal: str, content: bytes, create: bool) -> None:
    if create and not os.path.exists(path):
        files.publish(path, content.ljust(len(GONE)), like=journal)
        return
    # Closing is what sends it to an NFS server.
    with open(os.open(path, os.O_WRONLY | os.O_NOFOLLOW), "wb", buffering=0) as file:
        file.write(content.ljust(len(GONE)))


def serve() -> None:
    parent, received, count = os.getppid(), b"", 0
    beating: dict[str, tuple[str, float]] = {}
    due = 0.0
    # A child of the worker may keep our input open, so its end is not the only sign.
    while os.getppid() == parent:
        if select.select([0], [], [], max(0.0, due - time.monotonic()))[0]:
            if not (more := os.read(0, 2**16)):
                break
            *messages, received = (received + more).split(b"\n")
            if messages:
                earlier, beating = beating, json.loads(messages[-1])
                for path in earlier.keys() - beating.keys():
                    forget(path)  # Our last beat may have made it again.
                if beating.keys() - earlier.keys():
                    due = 0.0
            continue
        count += 1
        due = time.monotonic() + min((every for _, every in beating.values()), default=5.0)
        if not is_stopped(parent):
            for path, (journal, _) in beating.items():
                with suppress(OSError):
                    _beat(path, journal, b"%d" % count, create=os.path.exists(journal))
    for path, (journal, _) in beating.items():
        with suppress(OSError):
            _beat(path, journal, GONE, create=False)
