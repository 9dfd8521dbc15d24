"""Says so when a lock is slow to come. The waiter itself sleeps in the kernel, and cannot."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from atune.host.forks import tell_of_forks
from atune.host.threads import Housekeeper

FIRST_NOTICE_SECONDS = 3.0
_TICK_SECONDS = 0.5

Explain = Callable[[], str]


class _Waits:
    def __init__(self) -> None:
        self.after_fork()
        tell_of_forks(self)

    def after_fork(self) -> None:
        # Each wait's start, and how long it may last before its next notice.
        self._waits: dict[Explain, list[float]] = {}
        self._mutex = threading.Lock()
        self._watched = False

    def begin(self, explain: Explain) -> None:
        self._waits[explain] = [time.monotonic(), FIRST_NOTICE_SECONDS]
        with self._mutex:
            if not self._watched:
                with suppress(RuntimeError):  # No thread can start once Python is exiting.
                    Housekeeper("waits", self._watch).start()
                    self._watched = True

    def end(self, explain: Explain) -> None:
        self._waits.pop(explain, None)

    def _watch(self) -> None:
        while True:
            time.sleep(_TICK_SECONDS)
            with self._mutex:
                if not self._waits:
                    self._watched = False
                    return
            for explain, wait in self._waits.copy().items():
                if (waited := time.monotonic() - wait[0]) >= wait[1]:
                    wait[1] = min(4 * wait[1], wait[1] + 600)
                    logging.getLogger("atune").warning("waiting %.0f s for %s", waited, explain())


WAITS = _Waits()
