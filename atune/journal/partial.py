"""A list of which only the end and a few other items are at hand, until more is needed."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from typing import Any


class Partial:
    """Stands in for a list in a state that was restored from a summary.

    Reaching for a missing item calls `recall`, which brings more by `fill` or `extend_back`.
    """

    def __init__(
        self, start: int, tail: list[Any], others: dict[int, Any], recall: Callable[[], None]
    ) -> None:
        self.start, self.tail, self.others, self.recall = start, tail, others, recall
        # Gives any missing item, once there is a history to take it from.
        self.unpack: Callable[[int], Any] | None = None

    def fill(self, whole: Sequence[Any]) -> Any:
        """Take the missing items from `whole`, and return the plain list that can replace this."""
        items: Any = whole[: self.start]
        for index, item in list(self.others.items()):
            items[index] = item
        items.extend(self.tail)
        self.start, self.tail, self.others = 0, items, {}
        return items

    def extend_back(self, older: "Partial") -> None:
        """Take those of the missing items that `older` has."""
        if older.start < self.start:
            joined = [*older.tail[: self.start - older.start], *self.tail]
            for index, item in list(self.others.items()):
                if index >= older.start:
                    joined[index - older.start] = item
            self.start, self.tail = older.start, joined
        self.others = {k: v for k, v in older.others.items() if k < self.start} | self.others
        self.unpack = self.unpack or older.unpack

    def __len__(self) -> int:
        return self.start + len(self.tail)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return [self[each] for each in range(len(self))[index]]
        if index < 0:
            index += len(self)
        while index < self.start:
            if index in self.others:
                return self.others[index]
            if self.unpack:
                return self.others.setdefault(index, self.unpack(index))
            self.recall()
        return self.tail[index - self.start]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self))) if self.start else iter(self.tail)

    def append(self, item: Any) -> None:
        self.tail.append(item)

    def pop(self) -> Any:
        return self.tail.pop()


def count_up_to(seqs: Sequence[int], seq: int) -> int:
    """How many of the sorted `seqs` are at most `seq`. It looks no further back than it must."""
    if not isinstance(seqs, Partial):
        return bisect_right(seqs, seq)
    while seqs.start and not (seqs.tail and seqs.tail[0] <= seq):
        seqs.recall()
    return seqs.start + bisect_right(seqs.tail, seq)
