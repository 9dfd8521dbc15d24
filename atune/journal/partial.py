"""A list of which only the end and a few other items are at hand, until more is needed."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from typing import Any


class Partial:
    """Stands in for a list in a state that was restored from a summary.

    Reaching for a missing item calls `recall`, which must `fill` this list from the journal.
    """

    def __init__(
        self, start: int, tail: list[Any], others: dict[int, Any], recall: Callable[[], None]
    ) -> None:
        self.start, self.tail, self.others, self._recall = start, tail, others, recall

    def fill(self, whole: Sequence[Any]) -> Any:
        """Take the missing items from `whole`, and return the plain list that can replace this."""
        items: Any = whole[: self.start]
        for index, item in self.others.items():
            items[index] = item
        items.extend(self.tail)
        self.start, self.tail, self.others = 0, items, {}
        return items

    def __len__(self) -> int:
        return self.start + len(self.tail)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return [self[each] for each in range(len(self))[index]]
        if index < 0:
            index += len(self)
        if index < self.start:
            if index in self.others:
                return self.others[index]
            self._recall()
        return self.tail[index - self.start]

    def __iter__(self) -> Iterator[Any]:
        if self.start:
            self._recall()
        return iter(self.tail)

    def append(self, item: Any) -> None:
        self.tail.append(item)

    def pop(self) -> Any:
        return self.tail.pop()


def count_up_to(seqs: Sequence[int], seq: int) -> int:
    """How many of the sorted `seqs` are at most `seq`. It looks no further back than it must."""
    if isinstance(seqs, Partial) and seqs.tail and seqs.tail[0] <= seq:
        return seqs.start + bisect_right(seqs.tail, seq)
    return bisect_right(seqs, seq)
