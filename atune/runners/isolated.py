"""Running the objective in a child process of its own, which only sends messages.

The worker cannot be forked, because it may have threads or a GPU. So each slot has a fork server:
a fresh interpreter that loads the objective once, and forks a child for each trial.
"""

import io
import logging
import math
import os
import pickle
import sys
import tempfile
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from subprocess import PIPE
from typing import Any

import cloudpickle

from atune.host.helper import arguments_to_serve, readable
from atune.runners import messages, outcome
from atune.runners.child_secrets import NotedSecrets
from atune.runners.fingerprints import fingerprint
from atune.runners.fork_server import Order, Preload, Reply, Setup, receive, send
from atune.runners.fresh_imports import Surroundings
from atune.runners.kept import KILLED, POLL_SECONDS, Kept, cut_short, describe_status
from atune.runners.large_arrays import LargeArrays
from atune.runners.messages import Exposed, Proxy
from atune.runners.outcome import Outcome
from atune.runners.output import hidden_output, log_of, pass_on
from atune.runners.protocol import CannotStart, Objective, Runner, Slot
from atune.runners.settling import Sent
from atune.runners.trial import Trial
from atune.runners.variable_changes import sections
from atune.runners.variables import Copy, Place, copies, is_mutable, own_modules
from atune.storage.logs import LogWriter


class _Server(Kept):
    def __init__(self, slot: Slot, fds: list[int]) -> None:
        self.secrets = NotedSecrets()
        super().__init__(
            arguments_to_serve("atune.runners.fork_server"),
            env=slot.environment(),
            stdout=PIPE,
            stderr=PIPE,
            pass_fds=[self.secrets.file.fileno(), *fds],
        )

    def close(self, wait: bool) -> None:
        with self.secrets.file:
            super().close(wait)


class Isolated(Runner):
    """If the objective refers to `shared`, its child reaches this process's own, and no copy."""

    def __init__(self, objective: Objective, shared: object) -> None:
        self.objective, self._shared = objective, Exposed(shared)
        self._variables = copies(own_modules())
        try:
            self._pickled = _Pickler(self._shared, self._variables).dumps(objective)
        except Exception as error:
            raise CannotStart(
                f"the objective cannot be sent to a child process: {error}. "
                "Make such things inside the objective, or in a module that it imports"
            ) from None
        self._large = LargeArrays(self._variables)
        answers = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, answers.close)
        self._worker = Surroundings(dict(os.environ), os.getcwd(), [*sys.argv], answers.fileno())
        # Only Linux shows what else a process holds, and so whether it can be forked.
        self._preload = Preload.OBJECTIVE if sys.platform == "linux" else Preload.NOTHING
        self._servers: dict[Slot, _Server] = {}

    def describe(self) -> dict[str, str]:
        return fingerprint(self.objective)

    @contextmanager
    def serving(self, slot: Slot) -> Iterator[None]:
        try:
            self._ready_server(slot)
            yield
        finally:
            if server := self._servers.pop(slot, None):
                server.close(wait=not slot.is_leaving())  # It may still be loading.

    def run(self, trial: Trial, slot: Slot) -> Outcome:
        if not self._ready_server(slot):
            return outcome.released("stopped")
        server, reply = self._servers.pop(slot), None
        copy = Trial(trial._remote(may_stand_in=False), trial._facts)
        server.secrets.begin_trial()
        log = log_of(trial, lambda text: hidden_output(text, sys.argv, server.secrets.now()))
        try:
            server.is_stopping = False
            send(server.control, Order(copy, slot.time_limit or math.inf, slot.grace))
            while not _has_answered(server, log):
                server.stop_if_unwanted(trial, slot)
                log.flush()
            reply = receive(server.control)
        except (OSError, EOFError):
            pass  # The server was killed.
        finally:
            log.flush(is_last=True)
            secrets = server.secrets.now()
            if reply is None:
                server.close(wait=True)
            else:
                self._servers[slot] = server
        return _outcome(reply or Reply(KILLED, b"", ""), slot).hiding(secrets)

    def _ready_server(self, slot: Slot) -> bool:
        """Wait until the slot's server can take a trial. False if the worker leaves first."""
        if slot in self._servers and self._servers[slot].process.poll() is not None:
            self._servers.pop(slot).close(wait=False)
        while not slot.is_leaving():
            server = self._servers.get(slot) or self._start(slot)
            try:
                send(server.control, None)
                while not _has_answered(server, None):
                    if slot.is_leaving():
                        return False
                preload, trouble = receive(server.control)
            except (OSError, EOFError):
                if cut_short(("exited", status := server.process.wait(), False), slot):
                    return False
                cause = describe_status(status)
                raise CannotStart(f"the process that loads the objective ended: {cause}") from None
            if trouble is None:
                return True
            self._servers.pop(slot).close(wait=True)
            if preload is None:
                raise CannotStart(f"a child process cannot load the objective: {trouble}")
            if preload < self._preload:
                self._preload = preload
                what = "the objective's own modules" if preload else "everything"
                text = "each isolated trial will import %s anew, because loading it %s"
                logging.getLogger("atune").warning(text, what, trouble)
        return False

    def _start(self, slot: Slot) -> _Server:
        fds = [self._worker.answer_fd, self._large.source.fd]
        server = self._servers[slot] = _Server(slot, fds)
        main = vars(sys.modules["__main__"])
        file, module = main.get("__file__"), getattr(main.get("__spec__"), "name", None)
        fd = server.secrets.file.fileno()
        variables = self._variables, self._large.source
        setup = Setup(self._pickled, self._preload, *variables, self._worker, file, module, fd)
        with suppress(ConnectionError):  # It ended as it started, which the next message finds.
            send(server.control, setup)
        return server


def _has_answered(server: Kept, log: LogWriter | None) -> bool:
    """Wait a moment, and pass on what is printed. All of that comes before the answer."""
    pipes = (server.process.stdout, server.process.stderr)
    targets = {pipe.fileno(): fd for fd, pipe in enumerate(pipes, 1) if pipe and not pipe.closed}
    ready = readable([server.control.fileno(), *targets], POLL_SECONDS)
    for source in targets.keys() & ready:
        # A pipe holds no more than this, so one read empties it.
        if not (data := os.read(source, 2**20)):
            return True  # The server has gone.
        pass_on(targets[source], data)
        if log:
            log.add(source, data)
    return server.control.fileno() in ready


def _outcome(reply: Reply, slot: Slot) -> Outcome:
    if ended := cut_short(reply.ending, slot, stack=reply.stack):
        return ended
    if not reply.result:
        error = f"Crashed: its process ended without a result: {describe_status(reply.ending[1])}"
        return outcome.failed("crashed", error, "Crashed", reply.stack.splitlines(keepends=True))
    result: Outcome | BaseException = pickle.loads(reply.result)
    if isinstance(result, BaseException):
        raise result
    return result


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, shared: Exposed, copies: Mapping[Place, Copy]) -> None:
        self._file, self._shared = io.BytesIO(), shared
        # The script's own functions and classes. Plain pickle, as in a checkpoint, names them.
        self._of_the_script: dict[str, Any] = {}
        values = {place: place.get() for place in copies}
        self._with_code = {k: values[k] for k, it in copies.items() if it.has_script_code}
        self._mutable = {place: value for place, value in values.items() if is_mutable(value)}
        # The objective may refer to only a section of a config.
        self._ids = {
            place: sections(value) if copies[place].pickled else {id(value)}
            for place, value in self._mutable.items()
        }
        self._unseen = set[int]().union(*self._ids.values())
        super().__init__(self._file)

    def dumps(self, objective: Objective) -> bytes:
        self.dump((objective, self._with_code))
        seen = {
            place: it for place, it in self._mutable.items() if not self._ids[place] <= self._unseen
        }
        self.dump((self._of_the_script.copy(), Sent(seen, self._with_code)))
        return self._file.getvalue()

    def persistent_id(self, value: Any) -> None:
        """Only this hears of a dict or a list."""
        self._unseen.discard(id(value))

    def reducer_override(self, value: Any) -> Any:
        if self._shared.stands_for(value):
            remote = messages.owners.remote(messages.owners.add(self._shared))
            return Proxy, (remote.answer, self._shared.methods())
        if isinstance(value, type | type(_outcome)) and value.__module__ == "__main__":
            self._of_the_script[value.__name__] = value
        return super().reducer_override(value)
