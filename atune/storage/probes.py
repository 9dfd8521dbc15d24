"""How a worker learns of the time and of other processes. The simulator has its own."""

import sys
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from atune.host.processes import life_of
from atune.host.threads import Housekeeper
from atune.storage.crashes import Crashes
from atune.storage.heartbeats import Heartbeats

if TYPE_CHECKING:
    from atune.host.provenance import Watcher

Action = Callable[[], object]


class Probes:
    monotonic = staticmethod(time.monotonic)
    sleep = staticmethod(time.sleep)
    life_of = staticmethod(life_of)
    heartbeats = Heartbeats()
    crashes = Crashes()

    def watch_provenance(self, *arguments: Any, **keywords: Any) -> "Watcher | None":
        from atune.host.provenance import Watcher  # Readers never need it.

        return Watcher(*arguments, **keywords)

    def repeat(self, seconds: float, action: Action) -> Action:
        """Call `action` that often in the background, until the result is called."""
        cancelled = threading.Event()

        def keep_calling() -> None:
            while not cancelled.wait(seconds):
                action()

        Housekeeper("monitor", keep_calling).start()
        return cancelled.set

    def at_exit(self, action: Callable[[bool], object]) -> Action:
        """Call `action(on_purpose)` as this process exits, unless the result is called first.

        Unlike atexit, this also runs in a multiprocessing child, and never in a fork.
        """
        from multiprocessing.util import Finalize

        def exiting() -> None:
            unhandled = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
            action(isinstance(sys.exception() or unhandled, SystemExit | None))

        return Finalize(None, exiting, exitpriority=100).cancel


REAL_PROBES = Probes()
