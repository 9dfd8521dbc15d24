"""The parent of one trial's process. It sees to it that nothing the trial starts lives on.

It runs in a session of its own, so it outlasts the worker however that is killed. A byte from the
worker means "stop", and the end of their socket that the worker is gone. For a program it runs as
a script, with that socket as its standard input.
"""

import ctypes
import marshal
import math
import os
import select
import signal
import sys
import time
from collections.abc import Callable, Container, Iterable
from contextlib import suppress
from functools import partial

STOP = b"s"
# A batch system sends these to every process of a job. Only the worker decides what they mean.
OUTLASTED = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
# What a program leaves behind may be a `tee` that still has its last line to pass on.
_LINGER_SECONDS = 1.0
# A killed worker's trial soon runs elsewhere, so its program gets no more grace than this.
_ORPHAN_GRACE_SECONDS = 3.0
# A process of another user, or one that is stuck in the kernel, cannot be killed.
_GIVE_UP_SECONDS = 5.0
# No signal tells us when a grandchild ends.
_RESCAN_SECONDS = 0.25
_PR_SET_CHILD_SUBREAPER = 36
_SHELLS = {"sh", "bash", "dash", "zsh", "ksh", "csh", "tcsh", "fish", "busybox"}

# "exited", "time limit" or "stopped"; the exit status; and whether a batch system has signalled.
Ending = tuple[str, int | None, bool]


class Keeper:
    def __init__(self, control: int, linger_seconds: float, orphan_grace_seconds: float) -> None:
        self._control, self._linger_seconds = control, linger_seconds
        self._orphan_grace_seconds, self._orphan_deadline = orphan_grace_seconds, math.inf
        self._woken, self._wake = os.pipe()
        os.set_blocking(self._wake, False)
        os.set_blocking(self._woken, False)
        self.take_signals()
        if sys.platform == "linux":  # Orphans become our children, even daemons.
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))

    def take_signals(self) -> None:
        signal.set_wakeup_fd(self._wake, warn_on_full_buffer=False)
        for signum in (signal.SIGCHLD, *OUTLASTED):
            signal.signal(signum, lambda *_: None)

    def keep(
        self,
        start: Callable[[], int],
        limit_seconds: float,
        grace_seconds: float,
        excused: Callable[[], float] = float,
    ) -> Ending:
        """`start` makes a process and returns its pid. Return once all its family is gone.

        `excused` gives the seconds so far that do not count towards the limit.
        """
        with suppress(BlockingIOError):
            os.read(self._woken, 2**16)
        self._status: int | None = None
        self._is_stopped = self._was_signalled = False
        self._child = start()
        how = self._watch(time.monotonic() + limit_seconds, excused)
        was_signalled = self._was_signalled
        self._end_family(grace_seconds)
        return how, self._status, was_signalled

    def _watch(self, deadline: float, excused: Callable[[], float]) -> str:
        while self._reap() and self._status is None:
            if time.monotonic() >= (end := deadline + excused()):
                return "time limit"
            if self._is_stopped:
                return "stopped"
            self._sleep(end)
        self._is_gone_within(self._linger_seconds)
        return "exited"

    def _stop_parents_first(self, seconds: float) -> set[int]:
        """A parent may need its children in order to save, as training needs its data loaders.

        So each is told once its parent has ended. Returns those that were told and are still there.
        """
        deadline, told = time.monotonic() + seconds, set[int]()
        daemons, spares_readers = set(_children().get(os.getpid(), ())), True
        while self._reap():
            children = _children()
            orphans = set(children.get(os.getpid(), ())) - daemons
            first = _not_piped(orphans) if spares_readers else orphans
            front = _front(first | ({self._child} if self._status is None else set()), children)
            for pid in front - told:
                with suppress(OSError):
                    os.kill(pid, signal.SIGTERM)
            told |= front
            if time.monotonic() >= min(deadline, self._orphan_deadline):
                return front
            if front:
                self._sleep(min(deadline, time.monotonic() + _RESCAN_SECONDS))
            elif orphans:
                # A `tee` ends by itself now. In `yes | train`, the reader is the program.
                self._is_gone_within(min(self._linger_seconds, deadline - time.monotonic()))
                spares_readers = False
            else:
                break
        return set()

    def _end_family(self, grace_seconds: float) -> None:
        if not self._reap():
            return
        deadline = time.monotonic() + grace_seconds
        if self._status is None and (told := self._stop_parents_first(grace_seconds / 2)):
            signal_descendants(signal.SIGTERM, but=told)  # They may wait for one of the others.
        else:
            os.killpg(os.getpid(), signal.SIGTERM)
            signal_descendants(signal.SIGTERM, but_group=os.getpid())
        if self._is_gone_within(deadline - time.monotonic()):
            return
        self._orphan_deadline, deadline = math.inf, time.monotonic() + _GIVE_UP_SECONDS
        if self._status is None:
            with suppress(OSError):
                os.kill(self._child, signal.SIGKILL)
        while self._reap() and time.monotonic() < deadline:
            signal_descendants(signal.SIGKILL)
            self._is_gone_within(0.05)

    def _is_gone_within(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while self._reap():
            if time.monotonic() >= (deadline := min(deadline, self._orphan_deadline)):
                return False
            self._sleep(deadline)
        return True

    def _reap(self) -> bool:
        """Whether any child is left."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._child:
                    self._status = os.waitstatus_to_exitcode(ended[1])
        except ChildProcessError:
            return False
        return True

    def _sleep(self, deadline: float) -> None:
        """Until a signal comes, or word from the worker."""
        watch = select.poll()
        for descriptor in {self._woken, self._control} - {-1}:
            watch.register(descriptor, select.POLLIN)
        ready = dict(watch.poll(1000 * min(max(deadline - time.monotonic(), 0), 3600)))
        if self._woken in ready:
            self._was_signalled |= not set(os.read(self._woken, 4096)).isdisjoint(OUTLASTED)
        if self._control in ready:
            self._is_stopped, word = True, b""
            with suppress(ConnectionError):
                word = os.read(self._control, 1)
            if not word:
                self._control = -1
                self._orphan_deadline = time.monotonic() + self._orphan_grace_seconds


def _children() -> dict[int, dict[int, int]]:
    """Each process's children, with their groups. Without /proc none are seen."""
    children: dict[int, dict[int, int]] = {}
    for name in filter(str.isdecimal, os.listdir("/proc") if sys.platform == "linux" else []):
        with suppress(OSError, ValueError), open(f"/proc/{name}/stat", "rb") as stat:
            parent, group = map(int, stat.read().rpartition(b")")[2].split()[1:3])
            children.setdefault(parent, {})[int(name)] = group
    return children


def _front(pids: set[int], children: dict[int, dict[int, int]]) -> set[int]:
    """These, and the commands of each shell among them, since a shell passes no signal on."""
    shells = [pid for pid in pids if os.path.basename(_link(pid, "exe")) in _SHELLS]
    return pids.union(*(_front(_not_piped(children.pop(pid, {})), children) for pid in shells))


def _not_piped(pids: Iterable[int]) -> set[int]:
    """One that reads a pipe, such as `tee`, has yet to carry the line of the last checkpoint."""
    return {pid for pid in pids if not _link(pid, "fd/0").startswith("pipe:")}


def _link(pid: int, name: str) -> str:
    with suppress(OSError):
        return os.readlink(f"/proc/{pid}/{name}")
    return ""


def signal_descendants(signum: int, but_group: int | None = None, but: Container[int] = ()) -> None:
    """Where none are seen, the process group has to do."""
    children = _children()
    found = list(children.pop(os.getpid(), {}).items())
    for pid, group in found:
        found += children.pop(pid, {}).items()
        if group != but_group and pid not in but:
            with suppress(OSError):
                os.kill(pid, signum)


def _keep_a_program() -> Ending | str:
    """How it ended, or why it cannot start."""
    with open(0, "rb", buffering=0, closefd=False) as orders:
        arguments, environment, limit_seconds, grace_seconds = marshal.load(orders)
    start = partial(
        os.posix_spawnp,
        arguments[0],
        arguments,
        environment,
        file_actions=[(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)],
        setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),  # Python ignores these.
    )
    try:
        keeper = Keeper(0, _LINGER_SECONDS, _ORPHAN_GRACE_SECONDS)
        return keeper.keep(start, limit_seconds, grace_seconds)
    except (OSError, ValueError) as error:
        return getattr(error, "strerror", None) or str(error)


if __name__ == "__main__":
    with suppress(EOFError, OSError):  # The worker is gone.
        os.write(0, marshal.dumps(_keep_a_program()))
    os.killpg(os.getpid(), signal.SIGKILL)
