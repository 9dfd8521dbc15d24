"""Where a sampler or a scheduler keeps what it has worked out from earlier views."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

from atune.journal.view import StudyView

T = TypeVar("T")

_STUDIES_KEPT = 4


class Cache(Generic[T]):
    """A state for each of the last few studies. A pickle or a copy of it is empty."""

    def __init__(self) -> None:
        self._states: dict[object, T] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Cache, ()

    @contextmanager
    def borrow(self, view: StudyView, make: Callable[[], T]) -> Iterator[T]:
        """The state for this view's study. One that an error or Ctrl-C left half-done is lost."""
        state = self._states.pop(view.key, None)
        if state is None:
            state = make()
        yield state
        self._states = dict([*list(self._states.items()), (view.key, state)][-_STUDIES_KEPT:])
