"""SIGTERM and Ctrl-C during `optimize`: finish the commit in hand, release the trials, exit.

A signal is raised at once into the user's code. Anywhere else it waits, because the loop sees that
it came and leaves by itself; only if the loop is stuck, as behind a lock, is it raised there too.
"""

import math
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import Any, TypeVar

from atune.host.forks import tell_of_forks
from atune.host.helper import Descriptor
from atune.host.threads import Housekeeper

T = TypeVar("T")

# How long a signal waits for the loop to leave, and then how long the release may take.
PATIENCE_SECONDS = 5.0
_SIGNALS = (signal.SIGINT, signal.SIGTERM)
# With these a batch system warns of a job's end.
_WARNINGS = {*_SIGNALS, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU}


class Terminated(SystemExit):
    """Unwinds the objective after SIGTERM. `except Exception` does not catch it."""


class SignalGuard:
    """`committing` says whether a thread is in a commit; `on_signal` stops the loop.

    A loop whose trials run in other processes gets their `grace_seconds` on top of ours.
    """

    def __init__(
        self,
        committing: Callable[[int | None], bool],
        on_signal: Callable[[], None],
        grace_seconds: float,
    ) -> None:
        self._committing, self._on_signal = committing, on_signal
        self._grace_seconds = grace_seconds
        self.received: int | None = None
        # What we exit with, once it has been raised into the main thread.
        self.raised: BaseException | None = None
        self._previous: dict[int, Any] = {}
        self._main: int | None = None
        self._exposed = self._waiting = False
        self._deadline = math.inf
        self._mutex = threading.RLock()
        # Python writes each signal's number here, whichever handler takes it.
        self._arrivals: tuple[Descriptor, Descriptor] | None = None
        self._has_warned = False
        tell_of_forks(self)

    def __enter__(self) -> "SignalGuard":
        if threading.current_thread() is threading.main_thread():
            self._main = threading.get_ident()
            for signum in _SIGNALS:
                if (handler := signal.getsignal(signum)) not in (signal.SIG_IGN, None):
                    self._previous[signum] = handler
                    signal.signal(signum, self._handle)
            self._note_arrivals()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with self._mutex:
            self._exposed, self._deadline = False, math.inf
        self._restore()
        if self.received is None:
            return
        if self._previous[self.received] is signal.SIG_DFL:
            for stream in (sys.stdout, sys.stderr):
                with suppress(Exception):
                    stream.flush()
            signal.raise_signal(self.received)
        if error is None or error is not self.raised:
            raise self.raised or self._exit_reason(self.received, None)

    def after_fork(self) -> None:
        """A data loader's child must die of SIGTERM as it would have without us."""
        self._mutex, self.received = threading.RLock(), None
        self._restore()

    def call_exposed(self, function: Callable[..., T], *arguments: Any, exposed: bool = True) -> T:
        """Call the user's code, into which a signal is raised at once."""
        if not exposed or threading.get_ident() != self._main:
            return function(*arguments)
        try:
            self._exposed = True
            return function(*arguments)
        finally:
            self._exposed = False

    def has_warned(self) -> bool:
        """Whether a signal has told this process to end, even if a user's handler took it."""
        if self._arrivals and self._arrivals[0].is_ours():
            self._has_warned |= bool(_WARNINGS.intersection(self._arrivals[0].read() or b""))
        return self._has_warned or self.received is not None

    def releasing(self) -> None:
        """The release of the trials gets its own time."""
        self._exposed, self._grace_seconds = False, 0.0
        if self.received is not None:
            self._deadline, self._waiting = time.monotonic() + PATIENCE_SECONDS, True

    def _note_arrivals(self) -> None:
        ends = os.pipe()
        for end in ends:
            os.set_blocking(end, False)
        self._arrivals = Descriptor(ends[0], "rb"), Descriptor(ends[1], "wb")
        if (other := signal.set_wakeup_fd(ends[1], warn_on_full_buffer=False)) != -1:
            signal.set_wakeup_fd(other)  # An event loop needs it more.

    def _restore(self) -> None:
        if arrivals := self._arrivals:
            self._arrivals = None
            if (other := signal.set_wakeup_fd(-1)) not in (-1, arrivals[1].number):
                signal.set_wakeup_fd(other)
            for end in arrivals:
                end.discard()
        for signum, handler in self._previous.items():
            if signal.getsignal(signum) == self._handle:
                signal.signal(signum, handler)
        self._main = None

    def _is_due(self) -> bool:
        return (
            self._exposed and not self._committing(self._main)
        ) or time.monotonic() >= self._deadline

    def _handle(self, signum: int, frame: FrameType | None) -> None:
        if self._main is None:
            # A handler that the objective installed, or put back, still passes signals to us.
            signal.signal(signum, self._previous[signum])
            signal.raise_signal(signum)
            return
        if self.received is None:
            self.received = signum
            self._deadline = time.monotonic() + self._grace_seconds + PATIENCE_SECONDS
            self._on_signal()
            Housekeeper("signal", self._deliver_when_due).start()
        elif signum == signal.SIGINT and self._grace_seconds:  # A second Ctrl-C ends the grace.
            self._deadline, self._grace_seconds = time.monotonic() + 0.5, 0.0
        self._waiting = not self._is_due()
        if not self._waiting:
            self.raised = self.raised or self._exit_reason(self.received, frame)
            raise self.raised

    def _exit_reason(self, signum: int, frame: FrameType | None) -> BaseException:
        """Run the handler that was there before ours, and return what to exit with."""
        handler = self._previous.get(signum)
        try:
            if callable(handler):
                handler(signum, frame)
        except BaseException as error:
            return error
        return KeyboardInterrupt() if signum == signal.SIGINT else Terminated(128 + signum)

    def _deliver_when_due(self) -> None:
        """Only a real signal wakes the main thread from its wait for a lock."""
        while (main := self._main) and self.received:
            with self._mutex:
                if self._waiting and self._is_due():
                    self._waiting = False
                    signal.pthread_kill(main, self.received)
            time.sleep(0.005)


# Python drops a signal that reaches a new child before the child has put the old handlers back,
# so that `child.start(); child.terminate()` would hang. The kernel holds it until then.
_forking = threading.local()


def _hold_signals() -> None:
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)


def _let_signals_in() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


os.register_at_fork(
    before=_hold_signals, after_in_parent=_let_signals_in, after_in_child=_let_signals_in
)
