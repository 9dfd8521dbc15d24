"""Sending modules' large values to isolated trials, once one finds that they have changed."""

import copy
import mmap
import pickle
import tempfile
import threading
import weakref
from collections.abc import Container, Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

from atune.runners import messages
from atune.runners.variable_changes import members
from atune.runners.variables import MOST_ARRAY_BYTES, Place, array_bytes, is_tied


class LargeVariables:
    """The worker's. They are pickled once, into a file that all of its fork servers share."""

    def __init__(self, values: Mapping[Place, Any], sections: Mapping[Place, set[int]]) -> None:
        self._values, self._sections = values, sections
        self._spans: dict[tuple[Place, ...], slice] = {}
        self._file, self._lock = tempfile.TemporaryFile(), threading.Lock()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self.source = Source(messages.owners.remote(messages.owners.add(self)), self._file.fileno())

    def span(self, places: tuple[Place, ...]) -> slice:
        """Where their pickle lies in the file. It raises if a copy would not do."""
        with self._lock:
            if places not in self._spans:
                self._spans[places] = self._append([self._values[it] for it in places])
            return self._spans[places]

    def _append(self, values: list[Any]) -> slice:
        start, sent = self._file.tell(), {*map(id, values)}
        others = (
            ids for place, ids in self._sections.items() if id(self._values[place]) not in sent
        )

        def write(data: Any) -> None:
            data = pickle.PickleBuffer(data).raw()
            if self._file.tell() + len(data) - start > MOST_ARRAY_BYTES:
                raise OverflowError
            self._file.write(data)

        try:
            _DataPickler(SimpleNamespace(write=write), set[int]().union(*others)).dump(values)
            self._file.flush()
        except Exception:
            self._file.truncate(self._file.seek(start))
            raise
        return slice(start, self._file.tell())


class Source(NamedTuple):
    """How a fork server or its child reaches the worker's `LargeVariables`."""

    worker: Any
    fd: int

    def load(self, places: tuple[Place, ...]) -> dict[Place, Any]:
        """Together, so that a loader still holds its data set."""
        # A copy's connection ends with it. A fork server must hold none.
        span = copy.copy(self.worker).span(places)
        file = memoryview(mmap.mmap(self.fd, span.stop, access=mmap.ACCESS_READ))
        return dict(zip(places, pickle.loads(file[span]), strict=True))


class _DataPickler(pickle.Pickler):
    def __init__(self, file: Any, others: Container[int]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._others = others

    def persistent_id(self, value: Any) -> None:
        """A copy of another variable's config would miss what a trial writes into that."""
        if id(value) in self._others and members(value) is not None:
            raise pickle.PicklingError

    def reducer_override(self, value: Any) -> Any:
        # An array that is not contiguous would be copied whole before its first write.
        if is_tied(value) or array_bytes(value) > MOST_ARRAY_BYTES:
            raise pickle.PicklingError
        return NotImplemented
