"""What a `Trial` says to its owner: by a call in the owner's process, and else over a socket."""

import itertools
import operator
import os
import threading
import weakref
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

from atune.host import forks
from atune.model.distributions import Distribution, Space
from atune.model.errors import StorageError
from atune.model.trial import Checkpoint, Values

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

    from atune.host.sockets import Address, Server
    from atune.runners.recorded_files import Content


class Owner(Protocol):
    """Whoever writes for a trial. Each method is one message, and its arguments are checked."""

    def suggest(self, name: str, distribution: Distribution) -> Any: ...
    def report(self, step: int, values: Values, checkpoint: str | None) -> None: ...
    def should_stop(self) -> bool: ...
    def set_attr(self, key: str, value: Any) -> None: ...
    def set_constraints(self, values: Values) -> None: ...
    def set_cost(self, cost: float) -> None: ...
    def record_file(self, path: str, content: "Content") -> None: ...
    def params(self) -> dict[str, Any]: ...
    def distributions(self) -> Space: ...
    def user_attrs(self) -> Mapping[str, Any]: ...
    def checkpoint(self) -> Checkpoint | None: ...
    def earlier_checkpoint(self) -> Checkpoint | None: ...
    def folder(self) -> str: ...

    def note_checkpoint_first(self) -> None:
        """The objective has read its checkpoint before its first parameter. See `Rerun`."""

    def abandon_checkpoint(self, reason: str) -> None:
        """However this call of the objective ends, call it again from the beginning, if it can."""

    def ask_study(self, message: str, *arguments: Any) -> Any:
        """A message for the `Exposed` study."""

    def commit_to_stop(self) -> bool:
        """`should_stop`, where a yes stands even if a framework then swallows `TrialPruned`."""

    def is_lost(self) -> bool:
        """Whether the trial was cancelled, or taken over by another worker."""

    def stand_in(self) -> Callable[[], "Owner"] | None:
        """What a copy of the trial calls if it cannot reach this owner. It can be pickled."""


class Owners:
    """The owners in one process. It listens only once a trial may have been copied."""

    def __init__(self) -> None:
        self._owners: dict[int, weakref.ref[Any]] = {}
        self._keys, self._lock = itertools.count(), threading.RLock()
        self._server: Server | None = None

    def add(self, owner: object) -> int:
        key = next(self._keys)
        self._owners[key] = weakref.ref(owner, partial(self._owners.pop, key))
        return key

    def remote(self, key: int, stand_in: Callable[[], Any] | None = None) -> Any:
        """The owner with that key, as another process reaches it."""
        if self is owners:
            self.listen()
            self.serve()
        return Remote(self._server.address if self._server else None, key, stand_in)

    def listen(self) -> None:
        with self._lock:
            if self._owners and self._server is None:
                from atune.host.sockets import Server  # Few processes need it.

                self._server = Server(self._answer)

    def serve(self) -> None:
        with self._lock:
            if self._server:
                self._server.start()

    def _answer(self, connection: "Connection") -> None:
        if (found := self._owners.get(connection.recv())) and (owner := found()) is not None:
            answer(connection, owner)


def answer(connection: "Connection", owner: object) -> None:
    """Pass messages on until the connection ends."""
    while True:
        name, arguments = connection.recv()
        try:
            connection.send((getattr(owner, name)(*arguments), None))
        except Exception as error:
            connection.send((None, error))


class Remote:
    """An owner in another process. It can be pickled, forked and shared by threads."""

    def __init__(
        self, address: "Address | None", key: object, stand_in: Callable[[], Any] | None = None
    ) -> None:
        self._arguments = address, key, stand_in
        self.after_fork()
        forks.tell_of_forks(self)

    def after_fork(self) -> None:
        self._lock = threading.Lock()
        self._connection: Connection | None = None
        self._stand_in: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Remote, self._arguments

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("__"):  # `copy` and its like ask for these.
            raise AttributeError(name)
        return partial(self._send, name)

    def _send(self, name: str, *arguments: Any) -> Any:
        from atune.host.sockets import BROKEN

        address, key, stand_in = self._arguments
        with self._lock:
            if self._stand_in is None:
                # If an interrupt comes first, the reply would answer the next message.
                connection, self._connection = self._connection, None
                try:
                    if address is None:
                        raise ConnectionError
                    if connection is None:
                        (connection := address.connect()).send(key)
                    connection.send((name, arguments))
                    result, error = connection.recv()
                except BROKEN:
                    if stand_in is None:
                        raise StorageError("the worker of this trial is out of reach") from None
                    self._stand_in = stand_in()
                else:
                    self._connection = connection
                    if error:
                        raise error
                    return result
        return getattr(self._stand_in, name)(*arguments)


class Exposed:
    """Answers the messages of a `Proxy` for any object."""

    def __init__(self, value: object) -> None:
        self.value = value

    def answer(self, message: str, *arguments: Any) -> Any:
        return getattr(self, message)(*arguments)

    def stands_for(self, other: object) -> bool:
        """A view of a study also takes the place of the study."""
        return bool(getattr(type(self.value), "_stands_for", operator.is_)(self.value, other))

    def methods(self) -> list[str]:
        kind = type(self.value)
        return [name for name in dir(kind) if callable(getattr(kind, name))]

    def get(self, name: str) -> Any:
        return getattr(self.value, name)

    def call(self, name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        return self.get(name)(*arguments, **keywords)


class Proxy:
    """Stands for an `Exposed` object in another process."""

    def __init__(self, send: Callable[..., Any], methods: list[str]) -> None:
        self._send, self._methods = send, methods

    def __reduce__(self) -> tuple[Any, ...]:
        return Proxy, (self._send, self._methods)

    def __repr__(self) -> str:
        return str(self._send("call", "__repr__", (), {}))

    def __getattr__(self, name: str) -> Any:
        if name in self._methods:
            return lambda *arguments, **keywords: self._send("call", name, arguments, keywords)
        return self._send("get", name)


owners = Owners()


def _start_afresh() -> None:
    global owners
    owners = Owners()


# A forked child may use a trial of its parent's, which cannot be told of it afterwards.
os.register_at_fork(
    before=lambda: owners.listen(),
    after_in_parent=lambda: owners.serve(),
    after_in_child=_start_afresh,
)
