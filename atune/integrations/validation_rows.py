"""Letting a training carry on from a checkpoint only if it is scored on the same rows as before.

If the data has been split anew, the model has trained on most of them. This only watches the
batches go by: to read a data set would move its files and generators, and so change the training.
"""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from typing import Any
from zlib import crc32

import numpy as np

from atune.integrations.same_rows import Field, changed_fields, is_equal
from atune.integrations.torch_state import from_all_ranks, is_plain, torch
from atune.model.errors import UsageError

# An attention mask may hold the lowest float, and its sum must stay finite.
_LARGEST = 1e18
# The label that Transformers gives a token which is not masked.
_NO_LABEL = -100
_OPT_OUT = (
    "If the split is fixed but its rows are drawn at random, or both shuffled and augmented, "
    "give the callback check_split=False"
)


class ValidationRows:
    """Of one attempt. `history` goes into each checkpoint, and comes from the one before."""

    def __init__(self, history: Mapping[str, Any] | None, is_on: bool) -> None:
        self.history = dict(history or {}) if is_on else {}
        self._is_on, self._is_first, self._has_warned = is_on, True, False
        self.begin()

    def begin(self) -> None:
        self._batches: dict[str, list[Any]] = defaultdict(list)
        self._sizes: Counter[str] = Counter()

    def watch(self, batch: Any, name: str = "") -> None:
        for field, tensor in _tensors(batch, name) if self._is_on else ():
            if tensor.numel():
                self._batches[field].append(_number_for_each_row(tensor))
                self._sizes[field] += tensor.numel()

    def end(self) -> None:
        """After a validation, on every rank. It raises unless the rows are the checkpoint's."""
        if not self._is_on:
            return
        now, rows = self._gathered()
        seen = {tuple(each) for each in self.history.get("seen", ())}
        if self.history:
            then = {name: Field(**it) for name, it in self.history["fields"].items()}
            changed = changed_fields(then, now, rows)
            if self._is_first:
                seen |= {(name, "changed on resume") for name in changed or ()}
            else:  # Only within an attempt, because a seeded collator starts again in each.
                for name in then.keys() & now.keys():
                    seen.add((name, "steady" if is_equal(then[name], now[name]) else "noisy"))
            if (changed is None and self._is_first) or _has_jumped(seen):
                raise UsageError(
                    "the validation data is not recognized as the checkpoint's, so the model may "
                    f"be scored on rows that it has trained on. Seed the split. {_OPT_OUT}"
                )
            if changed is None:
                self._warn_ahead()
        self.history = {"fields": {name: vars(it) for name, it in now.items()}}
        self.history["seen"], self._is_first = sorted(seen), False
        self.begin()

    def _gathered(self) -> tuple[dict[str, Field], dict[str, Any]]:
        """The same on every rank."""
        ours = {name: [it.cpu().numpy() for it in each] for name, each in self._batches.items()}
        ranks = from_all_ranks((ours, self._sizes))
        sizes = sum((each for _, each in ranks), Counter[str]())
        batches = {name: [it for each, _ in ranks for it in each.get(name, ())] for name in sizes}
        now = {name: Field.of(each, sizes[name], len(ranks)) for name, each in batches.items()}
        return now, {name: np.concatenate(each) for name, each in batches.items()}

    def _warn_ahead(self) -> None:
        if not self._has_warned:
            logging.getLogger("atune").warning(
                "the validation rows differ each time, so this trial could not resume. %s", _OPT_OUT
            )
        self._has_warned = True


def _has_jumped(seen: set[tuple[str, ...]]) -> bool:
    """A field that changed only at a resume is no noise: it may be a mask that picks the rows."""
    return any(
        (name, "steady") in seen and (name, "noisy") not in seen
        for name, event in seen
        if event == "changed on resume"
    )


def _number_for_each_row(tensor: Any) -> Any:
    values = torch.atleast_1d(tensor.detach()).float().nan_to_num().clamp_(-_LARGEST, _LARGEST)
    if values.ndim == 1:
        return values
    # Nearly a plain sum, which survives a flip or a crop. But one-hot rows must differ.
    values *= 1 + torch.arange(values.shape[-1], device=values.device).sin() / 8
    return values.flatten(1).sum(1)


def _tensors(value: Any, name: str, depth: int = 6) -> Iterator[tuple[str, Any]]:
    if isinstance(value, list | tuple) and all(isinstance(it, str | int | float) for it in value):
        # Of a path only the name, because each job may copy the data to another folder.
        value = np.array([crc32(ascii(it).rpartition("/")[2].encode()) for it in value])
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        value = torch.from_numpy(value.astype(np.float32))
    if isinstance(value, torch.Tensor):
        if value.layout == torch.strided:  # Libraries for images have classes of their own.
            value = value.as_subclass(torch.Tensor)
        if is_plain(value) and not value.is_complex():
            yield name, value
    elif depth:
        for key, member in _members(value).items():
            yield from _tensors(member, f"{name}.{key}", depth - 1)


def _members(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    if is_dataclass(value):
        value = {field.name: getattr(value, field.name, None) for field in fields(value)}
    return _unmasked(value) if isinstance(value, Mapping) else getattr(value, "__dict__", {})


def _unmasked(batch: Mapping[Any, Any]) -> Mapping[Any, Any]:
    """A masked language model's labels are the tokens that its inputs hide."""
    tokens, labels = (batch.get(key, ()) for key in ("input_ids", "labels"))
    if not (is_plain(tokens) and is_plain(labels) and tokens.shape == labels.shape):
        return batch
    whole = torch.where(labels == _NO_LABEL, tokens, labels)
    return {**batch, "input_ids": whole, "labels": None}
