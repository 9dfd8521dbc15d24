"""Reducing batches of any form to one number for each row of each field."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from typing import Any
from zlib import crc32

import numpy as np

from atune.integrations.torch_state import is_plain, torch

# Of a field. Each point of a point cloud is a row.
_MOST_ROWS = 1_000_000
# The label that Transformers gives a token which is not masked.
_NO_LABEL = -100
# It ends the name of a field that was not numbers in an array.
_TEXT = " as text"


class Batches:
    """Of one pass over one data set, on one rank."""

    def __init__(self) -> None:
        # They stay on their device, because a copy would wait for the model.
        self._numbers: dict[str, list[Any]] = defaultdict(list)
        self._rows: Counter[str] = Counter()

    def add(self, batch: Any) -> None:
        parts = defaultdict(list)
        for field, tensor in _tensors(batch, ""):
            if (kept := torch.atleast_1d(tensor)[: _MOST_ROWS - self._rows[field]]).numel():
                self._rows[field] += len(kept)
                parts[field].append(_number_for_each_row(kept))
        for field, numbers in parts.items():
            self._numbers[field].append(torch.cat([it.to(numbers[0].device) for it in numbers]))

    def numbers(self) -> dict[str, Any]:
        """An array for each field."""
        arrays = {}
        for field, each in self._numbers.items():
            arrays[field] = numbers = np.concatenate([it.cpu().numpy() for it in each])
            if field.endswith(_TEXT) and len(numbers) > 1:
                numbers -= numbers.min()  # What a job's own folder has added.
        return arrays


def _number_for_each_row(tensor: Any) -> Any:
    values = tensor.detach().float().nan_to_num(0, 0, 0)
    if values.ndim > 1:  # Or a timestamp would drown the rest of its row.
        values = values.abs().log1p_().copysign_(values)
    # With weights, or one-hot rows would be alike. Zeros that pad a row add nothing.
    while values.ndim > 1:
        values *= 2 + torch.arange(values.shape[-1], device=values.device).sin()
        values = values.sum(-1)
    return values


def _number_for_text(text: str) -> int:
    """Each job may copy the data to another folder, which then adds the same to every path."""
    return sum(crc32(part) % 2**16 for part in text.encode().split(b"/"))


def _tensors(value: Any, field: str, depth: int = 6) -> Iterator[tuple[str, Any]]:
    value = [value] if isinstance(value, str) else value
    if isinstance(value, list | tuple) and all(isinstance(it, str | int | float) for it in value):
        value, field = np.array([_number_for_text(ascii(it)) for it in value]), field + _TEXT
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        value = torch.from_numpy(value.astype(np.float32))
    if isinstance(value, torch.Tensor):
        # Libraries for images have classes of their own, which hold ordinary tensors.
        is_ordinary = type(value).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        if is_ordinary and value.layout == torch.strided:
            value = value.as_subclass(torch.Tensor)
        if is_plain(value) and not value.is_complex():
            yield field, value
    elif depth:
        for key, member in _members(value, is_whole_batch=not field):
            yield from _tensors(member, f"{field}.{key}", depth - 1)


def _members(value: Any, is_whole_batch: bool) -> list[tuple[Any, Any]]:
    if isinstance(value, list | tuple):
        # Samples that differ in shape come as a list, and share their fields.
        are_samples = not is_whole_batch or all(isinstance(it, Mapping) for it in value)
        return [("" if are_samples else place, it) for place, it in enumerate(value)]
    if is_dataclass(value):
        value = {field.name: getattr(value, field.name, None) for field in fields(value)}
    named = _unmasked(value) if isinstance(value, Mapping) else getattr(value, "__dict__", {})
    return list(named.items())


def _unmasked(batch: Mapping[Any, Any]) -> Mapping[Any, Any]:
    """A masked language model's labels are the tokens that its inputs hide."""
    tokens, labels = (batch.get(key, ()) for key in ("input_ids", "labels"))
    if not (is_plain(tokens) and is_plain(labels) and tokens.shape == labels.shape):
        return batch
    labels = labels.to(tokens.device, torch.float32)
    whole = labels.where(labels != _NO_LABEL, tokens.float())
    return {**batch, "input_ids": whole, "labels": None}
