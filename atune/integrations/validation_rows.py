"""Whether a training that carries on from a checkpoint is scored on the same rows as before.

If the data has been split anew, the model has trained on most of them. This only watches the
batches go by: to read a data set would move its files and generators, and so change the training.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from hashlib import sha256
from typing import Any

import numpy as np

from atune.integrations.torch_state import from_all_ranks, is_plain, torch
from atune.model.errors import UsageError

# Far above the rounding of a sum in another order, or on another host.
_TOLERANCE = 1e-5
# An attention mask may hold the lowest float, and its sum must stay finite.
_LARGEST = 1e18


class ValidationRows:
    """Of one attempt. `history` goes into each checkpoint, and comes from the one before."""

    def __init__(self, history: Mapping[str, Any] | None, is_fork: bool) -> None:
        self.history = dict(history or {"seen": []})
        self._is_fork, self._is_first = is_fork, True
        self.begin()

    def begin(self) -> None:
        # For each field, such as the input or the label: the shape and the sums of each batch.
        self._shapes: dict[str, list[tuple[int, ...]]] = defaultdict(list)
        self._sums: dict[str, list[Any]] = defaultdict(list)

    def watch(self, batch: Any, name: str = "") -> None:
        for field, tensor in _tensors(batch, name):
            values = tensor.detach().float().nan_to_num().clamp_(-_LARGEST, _LARGEST)
            if values.ndim > 1:  # Or all one-hot rows would be alike.
                values *= torch.arange(1, values.shape[-1] + 1, device=values.device)
            self._shapes[field].append(tuple(tensor.shape))
            self._sums[field].append(torch.stack([values.sum(), values.abs().sum()]))

    def end(self, train: Iterable[Any], valid: Iterable[Any]) -> None:
        """After a validation, on every rank, given the data sets. It raises if the rows changed."""
        now, before = self._summary(_split_of(train, valid)), self.history
        seen = {*before["seen"], *self._compare(before, now)}
        was = before.get("split")
        is_split_anew = self._is_first and was and now["split"] not in (None, was)
        # Augmented or masked rows differ every time, so a change counts only among steady ones.
        if is_split_anew or seen == {"steady", "changed on resume"}:
            raise UsageError(
                "the validation data is not what it was at the checkpoint, so the model may be "
                "scored on rows that it has trained on. Give the split, and any noise in these "
                "rows, a fixed seed. If a fork's parameters alter them, do that in the model"
            )
        self.history, self._is_first = now | {"seen": sorted(seen)}, False
        self.begin()

    def _summary(self, split: str | None) -> dict[str, Any]:
        """The same on every rank."""
        sums = {field: [each.tolist() for each in it] for field, it in self._sums.items()}
        ranks = from_all_ranks((split, self._shapes, sums))
        split, shapes, _ = ranks[0]
        totals = {
            field: np.sum([each for *_, sums in ranks for each in sums.get(field, ())], 0).tolist()
            for field in shapes
        }
        layout = [len(ranks), {field: _steady_sizes(it) for field, it in shapes.items()}]
        exact = sha256(repr([*shapes.values()]).encode()).hexdigest()
        return {"split": split, "totals": totals, "layout": layout, "shapes": exact}

    def _compare(self, before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
        # Resizing and padding give the same rows other sums, and a fork may pad in its own way.
        keys = ("layout", "shapes") if self._is_fork and self._is_first else ("layout",)
        if any(before.get(key) != now[key] for key in keys):
            return []
        is_same = _are_close(before["totals"], now["totals"])
        if self._is_first:  # Equal sums prove little here: a seeded collator has started again.
            return [] if is_same else ["changed on resume"]
        return ["steady" if is_same else "changed by itself"]


def _tensors(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    if is_dataclass(value):
        value = {field.name: getattr(value, field.name, None) for field in fields(value)}
    if isinstance(value, Mapping | list | tuple):
        for key, member in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _tensors(member, f"{name}.{key}")
    elif is_plain(value) and not value.is_complex():
        yield name, value


def _steady_sizes(shapes: list[tuple[int, ...]]) -> list[int | None]:
    """None where batches differ, as padded text does in length. The last batch may be short."""
    dimensions = zip(*(shapes[:-1] or shapes), strict=False)
    return [sizes[0] if len(set(sizes)) == 1 else None for sizes in dimensions]


def _are_close(then: Mapping[str, list[float]], now: Mapping[str, list[float]]) -> bool:
    return all(np.allclose(it, now[field], 0, _TOLERANCE * it[1]) for field, it in then.items())


def _split_of(train: Iterable[Any], valid: Iterable[Any]) -> str | None:
    """A digest of the validation rows, if `random_split` or the like took them from the others."""
    sizes = {len(each.dataset) for each in _subsets(train)}
    held_out = (each for each in _subsets(valid) if len(each.dataset) in sizes)
    rows = [np.sort(np.asarray(each.indices, np.int64)).tobytes() for each in held_out]
    return sha256(b"".join(rows)).hexdigest() if rows else None


def _subsets(data_sets: Iterable[Any], depth: int = 4) -> Iterator[Any]:
    """Also within a `ConcatDataset`, or a data set that adds a transform."""
    data = torch.utils.data
    for each in data_sets:
        if isinstance(each, data.Subset):
            yield each
        if isinstance(each, data.Dataset) and depth:
            is_joined = isinstance(each, data.ConcatDataset)
            yield from _subsets(each.datasets if is_joined else vars(each).values(), depth - 1)
