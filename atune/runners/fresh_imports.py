"""The variables that the user's modules have after nothing but their import, beside the worker."""

import fcntl
import importlib
import mmap
import os
import pickle
import subprocess
import sys
import time
from contextlib import suppress
from typing import NamedTuple, NoReturn

from atune.host.helper import arguments_to_serve
from atune.runners import exits
from atune.runners.variables import Copy, Place, copies

_EXIT_SECONDS = 3.0

# The variables, or else why there are none.
Answer = tuple[dict[Place, Copy], str]


class Surroundings(NamedTuple):
    """The worker's. Its processes share the file `answer_fd`, so that only one of them imports."""

    environment: dict[str, str]
    folder: str
    argv: list[str]
    answer_fd: int


class FreshImports:
    """For a fork server and its children."""

    def __init__(self, worker: Surroundings) -> None:
        os.set_inheritable(worker.answer_fd, False)
        self._worker = worker
        # In memory that they share: the seconds spent so far, and when the present wait began.
        self._clock = memoryview(mmap.mmap(-1, 16)).cast("d")

    def restart_clock(self) -> None:
        self._clock[0] = self._clock[1] = 0.0

    def seconds_spent(self) -> float:
        """They are not the trial's, so its time limit leaves them out."""
        spent, since = self._clock
        return spent + (time.monotonic() - since if since else 0.0)

    def variables(self, modules: list[str]) -> Answer:
        fd, self._clock[1] = self._worker.answer_fd, time.monotonic()
        fcntl.lockf(fd, fcntl.LOCK_EX)
        try:
            if answer := _answers(fd).get(tuple(modules)):
                return answer
            self._import(modules)
            return _answers(fd).get(tuple(modules), ({}, "a crash"))
        finally:
            fcntl.lockf(fd, fcntl.LOCK_UN)
            self._clock[0], self._clock[1] = self.seconds_spent(), 0.0

    def _import(self, modules: list[str]) -> None:
        worker = self._worker
        subprocess.run(
            [sys.executable, *arguments_to_serve(__name__)],
            input=pickle.dumps((modules, worker.argv, worker.answer_fd)),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd=worker.folder,
            # A script may have set it too late for itself. The order of a set is not its doing.
            env=worker.environment | {"PYTHONHASHSEED": "random"},
            pass_fds=[worker.answer_fd],
            check=False,
        )


def _answers(fd: int) -> dict[tuple[str, ...], Answer]:
    with suppress(EOFError, pickle.UnpicklingError):  # None was written, or its writer was killed.
        return dict(pickle.loads(os.pread(fd, os.fstat(fd).st_size, 0)))
    return {}


def serve() -> NoReturn:
    modules, sys.argv[:], fd = pickle.load(sys.stdin.buffer)
    os.set_inheritable(fd, False)
    try:
        for name in modules:
            importlib.import_module(name)
        answer = copies(modules), ""
    except BaseException as error:
        answer = {}, repr(error)
    pickled = pickle.dumps(_answers(fd) | {tuple(modules): answer})
    os.ftruncate(fd, 0)
    os.pwrite(fd, pickled, 0)
    exits.die_after(_EXIT_SECONDS)  # A thread of theirs may never end.
    exits.clean_up()
    os._exit(0)
