"""A trial's or a study's attributes, which the fold replaces whole with each one that is set."""

from collections.abc import Iterator, Mapping
from typing import Any

from atune.model.frozen import FrozenDict

# Up to so many, a copy is quicker than a note of the change.
_MOST_COPIED = 64

# A key, its value, and the change before.
_Change = tuple[str, Any, "_Change | None"]


def with_attribute(attributes: Mapping[str, Any], key: str, value: Any) -> Mapping[str, Any]:
    """O(1) on average, and `attributes` stays as it was."""
    if isinstance(attributes, _Changed):
        settled, latest, count = attributes.parts
    else:
        settled, latest, count = attributes, None, 0
    changed = _Changed(settled, (key, value, latest), count + 1)
    return changed if max(count, _MOST_COPIED) < len(settled) else changed.settled()


class _Changed(Mapping[str, Any]):
    """A mapping and some changes to it, which are applied when it is first read."""

    def __init__(self, settled: Mapping[str, Any], latest: _Change | None, count: int) -> None:
        self.parts = settled, latest, count

    def settled(self) -> Mapping[str, Any]:
        settled, latest, _ = self.parts
        if latest:
            changes = []
            while latest:
                key, value, latest = latest
                changes.append((key, value))
            settled = FrozenDict({**settled, **dict(reversed(changes))})
            self.parts = settled, None, 0
        return settled

    def __getitem__(self, key: str) -> Any:
        return self.settled()[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self.settled())

    def __len__(self) -> int:
        return len(self.settled())

    def __repr__(self) -> str:
        return repr(self.settled())
