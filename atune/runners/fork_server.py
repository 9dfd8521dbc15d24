"""The process from which a slot's isolated trials are forked, and what each of them does."""

import ctypes
import faulthandler
import fcntl
import gc
import importlib
import io
import math
import os
import pickle
import signal
import socket
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from enum import IntEnum
from functools import partial
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any, NamedTuple, NoReturn

from atune.host import sockets  # noqa: F401  Every child needs it.
from atune.host.provenance import imported_packages, library_folders, module_file
from atune.runners import exits, outcome
from atune.runners.child_secrets import note_secrets_in
from atune.runners.fresh_imports import FreshImports, Surroundings
from atune.runners.handover import Handover
from atune.runners.inline import call
from atune.runners.keeper import OUTLASTED, STOP, Ending, Keeper, signal_descendants
from atune.runners.large_arrays import Source
from atune.runners.outcome import Outcome
from atune.runners.protocol import Objective
from atune.runners.trial import Trial
from atune.runners.variables import Copy, Place

_MESSAGE = b"m"
_PR_SET_PDEATHSIG = 1
_EXIT_SECONDS = 3.0
_STACK_SECONDS, _STACK_BYTES = 0.5, 2**16
# pyarrow's allocator starts this thread, and knows how to fork.
_HARMLESS_THREADS = {"jemalloc_bg_thd\n"}
_LOADER_STOPPED = "is killed by signal: Terminated"
_GPU_FILES = ("/dev/nvidia", "/dev/kfd", "/dev/dxg")
# Every child would otherwise start with the same state of these.
_GENERATORS: dict[str, Callable[[Any], Callable[[int], object]]] = {
    "random": lambda module: module.seed,
    "numpy.random": lambda module: module.seed,
    "torch": lambda module: module.default_generator.manual_seed,
}


class Preload(IntEnum):
    """What a server loads for its children. It is as much as leaves it safe to fork."""

    NOTHING = 0
    LIBRARIES = 1
    OBJECTIVE = 2


class Setup(NamedTuple):
    pickled: bytes
    preload: Preload
    variables: dict[Place, Copy]
    large: Source
    worker: Surroundings
    main_file: str | None
    main_module: str | None
    secrets_fd: int


class Order(NamedTuple):
    trial: Trial
    limit_seconds: float
    grace_seconds: float


class _Result(NamedTuple):
    """What a child leaves in a file, before it cleans up."""

    pickled: bytes
    ended_at: float
    libraries: list[str]
    environment: dict[str, str]


_NO_RESULT = _Result(b"", math.inf, [], {})


class Reply(NamedTuple):
    ending: Ending
    # The pickle of an outcome, or of an error that is meant for the worker.
    result: bytes
    stack: str


def send(control: socket.socket, message: object) -> None:
    """In the pieces that pickle writes, so that a large objective is not copied for each slot."""
    pieces: list[bytes] = []
    pickle.dump(message, SimpleNamespace(write=pieces.append))
    pieces[0] = _MESSAGE + sum(map(len, pieces)).to_bytes(8) + pieces[0]
    for piece in pieces:
        control.sendall(piece)


def receive(control: socket.socket) -> Any:
    """It reads no further than the message: the keeper reads the same socket."""

    def read(size: int) -> bytearray:
        data = bytearray()
        while len(data) < size:
            if not (more := control.recv(min(size - len(data), 2**20))):
                raise EOFError
            data += more
        return data

    while read(1) == STOP:  # It came as its trial ended.
        pass
    return pickle.loads(read(int.from_bytes(read(8))))


def serve() -> NoReturn:
    control = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    with suppress(EOFError, ConnectionError):  # The worker is gone.
        _Server(control).serve()
    signal_descendants(signal.SIGKILL)
    exits.die_after(_EXIT_SECONDS)
    exits.finalize_objects()
    os.killpg(0, signal.SIGKILL)
    raise AssertionError


class _Server:
    def __init__(self, control: socket.socket) -> None:
        # Nobody is left to record what an orphan would save, so it gets no grace.
        self._control, self._keeper = control, Keeper(control.fileno(), 0.0, 0.0)
        self._setup: Setup = receive(control)
        self._objective: Objective | None = None
        note_secrets_in(self._setup.secrets_fd)
        self._fresh = FreshImports(self._setup.worker)
        os.set_inheritable(self._setup.large.fd, False)
        self._handover = Handover(self._setup.variables, self._fresh, self._setup.large)
        sys.argv[:], main = self._setup.worker.argv, sys.modules["__main__"]
        # A process that the objective spawns imports the script again, as it would inline.
        if self._setup.main_file:
            main.__file__ = self._setup.main_file
        if self._setup.main_module:
            main.__spec__ = ModuleSpec(self._setup.main_module, None)

    def serve(self) -> None:
        """An order gets a reply. None gets what to preload instead and why, or None for both."""
        status, last = self._preload(), _NO_RESULT
        while True:
            if (order := receive(self._control)) is None:
                if last.libraries and self._setup.preload:
                    status, last = self._import(last.libraries, last.environment), _NO_RESULT
                send(self._control, status)
                continue
            with tempfile.TemporaryFile() as result, tempfile.TemporaryFile() as stack:
                start = partial(self._fork, order, result, stack)
                deadline = time.monotonic() + order.limit_seconds
                self._fresh.restart_clock()
                excused = self._fresh.seconds_spent
                ending = self._keeper.keep(start, order.limit_seconds, order.grace_seconds, excused)
                result.seek(0)
                last = _NO_RESULT
                with suppress(EOFError, pickle.UnpicklingError):
                    last = pickle.load(result)
                if ending[0] == "time limit" and last.ended_at < deadline + excused():
                    ending = "exited", 0, False  # Only its cleaning up was late.
                send(self._control, Reply(ending, last.pickled, _stack_in(stack)))

    def _preload(self) -> tuple[Preload | None, str | None]:
        if self._setup.preload is not Preload.OBJECTIVE:
            return None, None
        before = _open_files()
        try:
            self._objective = self._load()
        except BaseException as error:
            return None, outcome.raised(error).error
        self._setup = self._setup._replace(pickled=b"")  # It may hold a whole data set.
        # Children would share its position, or talk over each other.
        opened = [name for fd, name in _open_files().items() if fd not in before and _is_read(fd)]
        trouble = self._why_unsafe() or next((f"opens {name}" for name in opened), None)
        return Preload.LIBRARIES, trouble

    def _load(self) -> Objective:
        if self._objective is not None:
            return self._objective
        unpickler = pickle.Unpickler(io.BytesIO(self._setup.pickled))
        with self._handover.loading():
            objective: Objective = unpickler.load()[0]
            of_the_script, self._handover.sent = unpickler.load()
            vars(sys.modules["__main__"]).update(of_the_script)
        return objective

    def _import(self, names: list[str], environment: dict[str, str]) -> tuple[Preload, str | None]:
        """Import the libraries that a child did, under its variables, so the next need not."""
        own = dict(os.environ)
        os.environ.update(environment)
        for name in names:
            with suppress(BaseException):
                importlib.import_module(name)
        os.environ.clear()
        os.environ.update(own)
        return Preload.NOTHING, self._why_unsafe()

    def _why_unsafe(self) -> str | None:
        self._keeper.take_signals()  # What was loaded may have taken some.
        imported_packages()  # A child has the versions that were loaded, whatever is installed.
        exits.flush_files()
        gc.freeze()  # Or each child's collector would copy all of it.
        if (child := os.fork()) == 0:  # OpenBLAS ends its threads before a fork.
            os._exit(0)
        os.waitpid(child, 0)
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
            return "starts a process"  # It would be stopped with the first trial.
        if any(name.startswith(_GPU_FILES) for name in _open_files().values()):
            return "opens a GPU"
        for _ in range(10):  # A thread that has been joined stays in /proc for a moment.
            with suppress(OSError):
                names = [path.read_text() for path in Path("/proc/self/task").glob("*/comm")]
                if sum(name not in _HARMLESS_THREADS for name in names) == 1:
                    return None
            time.sleep(0.01)
        return "starts threads"

    def _fork(self, order: Order, result: IO[bytes], stack: IO[bytes]) -> int:
        if child := os.fork():
            return child
        try:
            self._control.close()
            _Child(order, stack).run(self._load, self._handover, result)
        finally:
            os._exit(1)


class _Child:
    def __init__(self, order: Order, stack: IO[bytes]) -> None:
        self._order, self._stack, self._pid = order, stack, os.getpid()
        self._modules, self._exit = set(sys.modules), os._exit
        if sys.platform == "linux":  # In case the server itself is killed.
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, *map(ctypes.c_ulong, (9, 0, 0, 0)))
        signal.set_wakeup_fd(-1)
        for signum in (signal.SIGCHLD, *OUTLASTED):
            signal.signal(signum, signal.SIG_DFL)
        signal.signal(signal.SIGTERM, self._unwind)
        exits.disown_inherited()
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(line_buffering=True)  # A crash flushes nothing.
        os.environ.update(order.trial._facts.variables)
        for name, seeder in _GENERATORS.items():
            if name in sys.modules:
                seeder(sys.modules[name])(order.trial.seed)
        self._leave_stacks()

    def run(self, load: Callable[[], Objective], handover: Handover, result: IO[bytes]) -> NoReturn:
        ended: Outcome | BaseException
        try:
            ended = call(load(), self._order.trial)
            handover.warn_of_unseen_writes()
        except (SystemExit, KeyboardInterrupt) as error:
            ended = outcome.raised(error, why="exited")
            if isinstance(error, _Stopped):
                self._exit_with(128 + signal.SIGTERM)
        except BaseException as error:
            ended = error
        ended_at = time.monotonic()
        if isinstance(ended, Outcome):
            # The class of a cause may be the script's, or hold a model.
            ended = ended._replace(cause=None, packages=imported_packages())
        imported = [name for name in [*sys.modules] if name not in self._modules]
        libraries = [name for name in imported if _is_installed(name)]
        pickle.dump(_Result(pickle.dumps(ended), ended_at, libraries, dict(os.environ)), result)
        result.flush()
        self._exit_with(0)

    def _exit_with(self, status: int) -> NoReturn:
        exits.die_after(self._order.grace_seconds)  # Loggers and savers get their grace.
        exits.clean_up()
        self._exit(status)

    def _unwind(self, signum: int, frame: object) -> None:
        signal.signal(signum, signal.SIG_DFL if os.getpid() != self._pid else lambda *_: None)
        if os.getpid() != self._pid:  # A data loader's child dies of it as usual.
            signal.raise_signal(signum)
        # A batch system signals data loaders too, and torch would raise that into the saving.
        signal.signal(signal.SIGCHLD, lambda *_: None)
        # If a loader got its signal first, torch has raised that, and the saving has begun.
        if _LOADER_STOPPED not in str(sys.exception()):
            raise _Stopped(128 + signum)

    def _leave_stacks(self) -> None:
        """See that the file holds the Python stack, however this process ends."""
        self._stack.seek(_STACK_BYTES)
        faulthandler.enable(self._stack)
        faulthandler.register(signal.SIGTERM, self._stack, chain=True)
        os.register_at_fork(after_in_child=self._stop_leaving_stacks)
        threading.Thread(target=self._sample_stack, daemon=True).start()
        os._exit = self._exit_with_stack

    def _stop_leaving_stacks(self) -> None:
        if os._exit is not self._exit:
            faulthandler.disable()
            faulthandler.unregister(signal.SIGTERM)
            os._exit = self._exit
            if signal.getsignal(signal.SIGTERM) == self._unwind:
                signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def _exit_with_stack(self, status: int) -> NoReturn:
        with suppress(Exception):
            faulthandler.dump_traceback(self._stack)
        self._exit(status)

    def _sample_stack(self) -> None:
        """Nothing can run once SIGKILL has come, so the latest sample has to do."""
        main = threading.main_thread().ident or 0
        with suppress(OSError, KeyError):
            while True:
                time.sleep(_STACK_SECONDS)
                lines = traceback.format_stack(sys._current_frames()[main], limit=50)
                text = "".join(["Last seen at (most recent call last):\n", *lines])
                sample = text.encode(errors="replace")[: _STACK_BYTES - 1] + b"\0"
                os.pwrite(self._stack.fileno(), sample, 0)


class _Stopped(SystemExit):
    """Unwinds the objective after SIGTERM. `except Exception` does not catch it."""


def _stack_in(file: IO[bytes]) -> str:
    sample, dump = (os.pread(file.fileno(), _STACK_BYTES, at) for at in (0, _STACK_BYTES))
    return outcome.main_stack(dump.decode(errors="replace")) or sample.partition(b"\0")[0].decode(
        errors="replace"
    )


def _is_installed(name: str) -> bool:
    """Whether a module is a library's. The user's own may be meant to run for each trial."""
    return (module_file(sys.modules[name]) or "").startswith(library_folders())


def _open_files() -> dict[int, str]:
    found = {}
    for name in os.listdir("/proc/self/fd"):
        with suppress(OSError):
            found[int(name)] = os.readlink(f"/proc/self/fd/{name}")
    return found


def _is_read(fd: int) -> bool:
    return fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE != os.O_WRONLY
