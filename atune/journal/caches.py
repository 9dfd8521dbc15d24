"""What others have derived from a study, and can derive again."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")

# Takes the bytes of an array, and gives the index that they will have in `Saved.arrays`.
Keep = Callable[[Any], int]
# Given the latest view, it gives a cache as JSON. A sampler's thread may be adding to it meanwhile.
Saver = Callable[[Any, Keep], Any]


class Saved(NamedTuple):
    content: Any
    arrays: Sequence[bytes]


class Caches:
    """One value of each type. Those that take a whole study to derive can outlast the process."""

    def __init__(self) -> None:
        self._values: dict[type, object] = {}
        self.savers: dict[str, Saver] = {}
        # What an earlier worker saved, and the call that fetches it if that is still to be done.
        self.saved: dict[str, Saved] = {}
        self.fetch: Callable[[], None] | None = None
        # Whether it would save the next worker much time to save them now.
        self.are_worth_saving = False

    def get(self, kind: type[T]) -> T | None:
        return value if isinstance(value := self._values.get(kind), kind) else None

    def put(self, value: T) -> T:
        self._values[type(value)] = value
        return value

    def resume(self, name: str, load: Callable[[Saved], object], saver: Saver) -> None:
        """`load` what was saved under `name`, if anything was. From then on `saver` is asked.

        Not before, or what Ctrl-C left half loaded would be saved for every later worker.
        """
        if self.fetch:
            self.fetch()
        if saved := self.saved.get(name):
            load(saved)
            self.saved.pop(name, None)
        elif name not in self.savers:
            self.are_worth_saving = True
        self.savers[name] = saver
