"""SIGTERM and Ctrl-C during `optimize`: finish the commit in hand, release the trials, exit."""

import math
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import Any

from atune.host.forks import tell_of_forks
from atune.host.threads import Housekeeper

# How long a signal waits for a commit to end, and then how long the release may take.
GRACE_SECONDS = 5.0


class Terminated(SystemExit):
    """Unwinds the objective after SIGTERM. `except Exception` does not catch it."""


class SignalGuard:
    """`committing` says whether the main thread is in a commit; `on_signal` stops the loop."""

    def __init__(self, committing: Callable[[], bool], on_signal: Callable[[], None]) -> None:
        self._committing, self._on_signal = committing, on_signal
        self._previous: dict[int, Any] = {}
        self.received: int | None = None
        self._raised: BaseException | None = None
        # Until when a signal waits for a commit, and when we next deliver it again.
        self._give_up_at = self._nudge_at = math.inf
        self._active, self._releasing = True, False
        self._mutex = threading.RLock()
        tell_of_forks(self)

    def __enter__(self) -> "SignalGuard":
        if threading.current_thread() is threading.main_thread():
            for signum in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(signum) not in (signal.SIG_IGN, None):
                    self._previous[signum] = signal.signal(signum, self._handle)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with self._mutex:
            self._nudge_at = self._give_up_at = math.inf
            self._releasing = True
        self._restore()
        if self.received is None:
            return
        if self._previous[self.received] is signal.SIG_DFL:
            for stream in (sys.stdout, sys.stderr):
                with suppress(Exception):
                    stream.flush()
            signal.raise_signal(self.received)
        if error is None or error is not self._raised:
            raise self._raised or self._exit_reason(self.received, None)

    def after_fork(self) -> None:
        """A data loader's child must die of SIGTERM as it would have without us."""
        self._mutex, self.received = threading.RLock(), None
        self._restore()

    @property
    def interrupted(self) -> bool:
        """Whether a signal has been raised into the main thread."""
        return self._raised is not None

    def releasing(self) -> None:
        """From here on a signal waits for the release, but not for ever: the lock may be stuck."""
        self._releasing = True
        if self.received is not None:
            self._nudge_at = self._give_up_at = time.monotonic() + GRACE_SECONDS

    def _restore(self) -> None:
        self._active = False
        for signum, handler in self._previous.items():
            if signal.getsignal(signum) == self._handle:
                signal.signal(signum, handler)

    def _handle(self, signum: int, frame: FrameType | None) -> None:
        if not self._active:
            # A handler that the objective installed, or put back, still passes signals to us.
            signal.signal(signum, self._previous[signum])
            signal.raise_signal(signum)
            return
        now = time.monotonic()
        if self.received is None:
            self.received, self._give_up_at = signum, now + GRACE_SECONDS
            self._on_signal()
            Housekeeper("signal", self._nudge).start()
        if now < self._give_up_at and (self._releasing or self._committing()):
            self._nudge_at = self._give_up_at if self._releasing else now + 0.01
            return
        self._nudge_at = math.inf
        self._raised = self._raised or self._exit_reason(self.received, frame)
        raise self._raised

    def _exit_reason(self, signum: int, frame: FrameType | None) -> BaseException:
        """Run the handler that was there before ours, and return what to exit with."""
        handler = self._previous.get(signum)
        try:
            if callable(handler):
                handler(signum, frame)
        except BaseException as error:
            return error
        return KeyboardInterrupt() if signum == signal.SIGINT else Terminated(128 + signum)

    def _nudge(self) -> None:
        """Deliver the signal again when it is due. It wakes even a wait for the lock."""
        while self._active:
            time.sleep(0.005)
            with self._mutex:
                if self._active and time.monotonic() >= self._nudge_at:
                    self._nudge_at = math.inf
                    signal.pthread_kill(threading.main_thread().ident or 0, self.received or 0)
