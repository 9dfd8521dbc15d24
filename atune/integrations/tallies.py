"""What a LightningModule counts outside its weights, such as its best loss so far.

Few modules save these themselves, since few were written to be paused.
"""

import io
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from typing import Any

import numpy as np
from lightning_utilities import apply_to_collection
from torchmetrics import Metric, MetricTracker

from atune.integrations.torch_state import plain, torch

_DATA = (bool, int, float, str, type(None), np.ndarray, torch.Tensor)


class Tallies:
    """The state of a module's torchmetrics, and its attributes that hold numbers or outputs."""

    def __init__(self, module: Any) -> None:
        self._module = module
        self._initial = self._all_shown()
        # What `on_train_epoch_start` has ever set, as that hook last left it.
        self._for_epoch: dict[tuple[str, str], Any] = {}

    @contextmanager
    def starting_epoch(self) -> Iterator[None]:
        before = self._all_shown()
        yield
        self._for_epoch = {
            place: _copied(it)
            for place, it in _attributes(self._module)
            if place in self._for_epoch or before.get(place) != _shown(it)
        }

    def saved(self) -> Any:
        """As one tensor, which a checkpoint can hold and still be loaded with `weights_only`."""
        trackers = {path: len(it) for path, it in self._parts(MetricTracker)}
        metrics = {path: (it.metric_state, it._update_count) for path, it in self._parts(Metric)}
        changed = {
            place: it
            for place, it in _attributes(self._module)
            if self._initial.get(place) != _shown(it)
        }
        # Copies, since a collection's members share their state until it has grouped them again.
        state = trackers, *_copied((metrics, changed)), self._initial, self._for_epoch
        torch.save(state, file := io.BytesIO())
        return torch.frombuffer(bytearray(file.getvalue()), dtype=torch.uint8)

    def restore(self, saved: Any, is_fork: bool) -> None:
        """A fork takes only what was set for the epoch, whose start it may have missed."""
        file = io.BytesIO(saved.cpu().numpy().tobytes())
        trackers, metrics, changed, initial, self._for_epoch = torch.load(file, weights_only=False)
        if is_fork:
            trackers, metrics, changed = {}, {}, _copied(self._for_epoch)
        for path, tracker in self._parts(MetricTracker):
            for _ in range(len(tracker), trackers.get(path, 0)):
                tracker.increment()
        parts = dict(self._module.named_modules())
        for (path, name), value in changed.items():
            # One that began otherwise is not the module's own: other trials may share it.
            if path in parts and initial.get((path, name)) == self._initial.get((path, name)):
                _assign(vars(parts[path]), name, value)
        for path in parts.keys() & metrics.keys():
            state, count = metrics[path]
            vars(parts[path]).update(state, _update_count=count, _computed=None)

    def _all_shown(self) -> dict[tuple[str, str], str]:
        return {place: _shown(it) for place, it in _attributes(self._module)}

    def _parts(self, kind: type) -> list[tuple[str, Any]]:
        return [(path, it) for path, it in self._module.named_modules() if isinstance(it, kind)]


def _attributes(module: Any) -> Iterator[tuple[tuple[str, str], Any]]:
    for path, part in module.named_modules():
        passed_over = {"training", *(part.metric_state if isinstance(part, Metric) else ())}
        for name, value in vars(part).items():
            if not name.startswith("_") and name not in passed_over and _is_tally(value):
                yield (path, name), value


def _copied(value: Any) -> Any:
    return apply_to_collection(value, torch.Tensor, lambda it: it.detach().clone())


def _is_tally(value: Any) -> bool:
    if type(value) is dict or (type(value) is defaultdict and value.default_factory is list):
        return all(type(key) in (str, int) and _is_tally(it) for key, it in value.items())
    if type(value) is list:
        return _is_data(value)
    is_number = type(value) in (bool, int, float) or isinstance(value, np.number)
    return is_number or (type(value) is torch.Tensor and value.ndim == 0)


def _is_data(value: Any) -> bool:
    if type(value) in (list, tuple, dict):
        return all(map(_is_data, value.items() if type(value) is dict else value))
    return type(value) in _DATA or isinstance(value, np.generic)


def _shown(value: Any) -> str:
    """As text, for NaN. It leaves out what arrays hold."""
    return sha256(repr(plain(value)).encode()).hexdigest()


def _assign(attributes: dict[str, Any], name: str, value: Any) -> None:
    """In place, since the objective may hold the same list or dict."""
    match attributes.get(name), value:
        case list() as held, list():
            held[:] = value
        case dict() as held, dict():
            held.update(value)
        case _:
            attributes[name] = value
