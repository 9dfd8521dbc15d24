"""Sending modules' large arrays and frames to isolated trials, once one finds them changed.

Nothing else that is large is sent. The copy of a data set or a list would part from the objects
that it shares with the objective, and miss what a trial writes into them.
"""

import copy
import mmap
import pickle
import tempfile
import threading
import weakref
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from atune.runners import messages
from atune.runners.fingerprints import is_library
from atune.runners.variables import Copy, Place, memory_of


class LargeArrays:
    """The worker's. They are pickled once, into a file that all of its fork servers share."""

    def __init__(self, copies: Mapping[Place, Copy]) -> None:
        # A change that goes with theirs may lie in what was not read, and would stay behind.
        is_known = all(it.is_read_whole for it in copies.values())
        values = {place: place.get() for place in copies if is_known}
        self._arrays = {place: it for place, it in values.items() if _is_array(type(it))}
        self._spans: dict[tuple[Place, ...], slice | None] = {}
        self._file, self._lock = tempfile.TemporaryFile(), threading.Lock()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self.source = Source(messages.owners.remote(messages.owners.add(self)), self._file.fileno())

    def span(self, places: tuple[Place, ...]) -> slice | None:
        """Where their pickle lies in the file, if all of them can be sent."""
        with self._lock:
            if places not in self._spans:
                self._spans[places] = None
                with suppress(Exception):  # The disk may be full.
                    self._spans[places] = self._append(places)
            return self._spans[places]

    def _append(self, places: tuple[Place, ...]) -> slice | None:
        if not self._arrays.keys() >= {*places}:
            return None
        arrays, start = [self._arrays[place] for place in places], self._file.tell()
        # Copies of two views would no longer share their memory.
        if len({*map(memory_of, arrays)}) < len({*map(id, arrays)}):
            return None
        pickle.dump(arrays, self._file, pickle.HIGHEST_PROTOCOL)
        self._file.flush()
        return slice(start, self._file.tell())


class Source(NamedTuple):
    """How a fork server or its child reaches the worker's `LargeArrays`."""

    worker: Any
    fd: int

    def load(self, places: tuple[Place, ...]) -> dict[Place, Any]:
        """All of them, or none."""
        # A copy's connection ends with it. A fork server must hold none.
        if not (span := copy.copy(self.worker).span(places)):
            return {}
        file = memoryview(mmap.mmap(self.fd, span.stop, access=mmap.ACCESS_READ))
        return dict(zip(places, pickle.loads(file[span]), strict=True))


def _is_array(kind: type) -> bool:
    return hasattr(kind, "shape") and is_library(kind.__module__)
