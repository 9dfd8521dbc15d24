"""The variables that the user's modules have after nothing but their import, beside the worker."""

import fcntl
import importlib
import os
import pickle
import subprocess
import sys
from typing import NamedTuple, NoReturn

from atune.runners import exits
from atune.runners.protocol import CannotStart
from atune.runners.variables import Copy, Place, copies

_IMPORT = "import sys; sys.path[:] = sys.argv[1:]; import atune.runners.fresh_imports as f; f.run()"
_EXIT_SECONDS = 3.0


class Surroundings(NamedTuple):
    """The worker's. Its processes share the file `answer_fd`, so that only one of them imports."""

    environment: dict[str, str]
    folder: str
    argv: list[str]
    answer_fd: int


class _Answer(NamedTuple):
    modules: list[str]
    variables: dict[Place, Copy]
    error: str = ""


def fresh_variables(modules: list[str], worker: Surroundings) -> dict[Place, Copy]:
    fd = worker.answer_fd
    fcntl.lockf(fd, fcntl.LOCK_EX)
    try:
        if (answer := _stored(fd)).modules != modules:
            ended = subprocess.run(
                [sys.executable, "-P", "-c", _IMPORT, *map(str, sys.path)],
                input=pickle.dumps((modules, worker.argv, fd)),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd=worker.folder,
                env=worker.environment,
                pass_fds=[fd],
                check=False,
            )
            if (answer := _stored(fd)).modules != modules:
                cause = answer.error or f"exit status {ended.returncode}"
                raise CannotStart(f"a new process cannot import {', '.join(modules)}: {cause}")
        return answer.variables
    finally:
        fcntl.lockf(fd, fcntl.LOCK_UN)


def _stored(fd: int) -> _Answer:
    try:
        answer: _Answer = pickle.loads(os.pread(fd, os.fstat(fd).st_size, 0))
    except (EOFError, pickle.UnpicklingError):  # None was written, or its writer was killed.
        return _Answer([], {})
    return answer


def run() -> NoReturn:
    modules, sys.argv[:], fd = pickle.load(sys.stdin.buffer)
    os.set_inheritable(fd, False)
    os.ftruncate(fd, 0)
    try:
        for name in modules:
            importlib.import_module(name)
        answer = _Answer(modules, copies(modules))
    except BaseException as error:
        answer = _Answer([], {}, repr(error))
    os.pwrite(fd, pickle.dumps(answer), 0)
    exits.die_after(_EXIT_SECONDS)  # A thread of theirs may never end.
    exits.clean_up()
    os._exit(0)
