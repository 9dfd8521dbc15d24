"""The objects that a callback gains in training, such as a frame or a copy of the best model.

Pickle takes more, but the copy of a hook's handle or of a progress bar would not do its job.
"""

import inspect
import io
import pickle
from contextlib import suppress
from dataclasses import is_dataclass
from typing import Any

from atune.integrations.tally_holders import members
from atune.integrations.tally_values import is_data, is_frame, leaves
from atune.integrations.torch_state import torch
from atune.integrations.transformers_weights import held_modules

_TRAINERS_PARTS = ("args", "state", "control", "optimizer", "lr_scheduler", "processing_class")


class Objects:
    """Make it after the start hooks. What each run has by then is pickled as a name."""

    def __init__(self, trainer: Any) -> None:
        model = trainer.model
        named = [("trainer", trainer), *((it, getattr(trainer, it)) for it in _TRAINERS_PARTS)]
        named += [(f"held {name}", it) for name, it in held_modules(trainer)]
        named += [*model.named_modules(prefix="model"), *model.named_parameters(prefix="model")]
        self._parts = {name: it for name, it in named if it is not None}
        self._names = {id(it): name for name, it in self._parts.items()}

    def is_part(self, value: Any) -> bool:
        return id(value) in self._names

    def can_hold(self, value: Any) -> bool:
        return all(self.is_part(it) or _is_self_contained(it) for it in leaves(value))

    def pickled(self, value: Any) -> bytes | None:
        """None if pickle refuses, as it does a class that a function has defined."""
        names = self._names

        class Pickler(pickle.Pickler):
            def persistent_id(self, obj: Any) -> str | None:
                return names.get(id(obj))

        try:
            Pickler(file := io.BytesIO(), protocol=5).dump(value)
        except Exception:  # An object's own `__reduce__` may raise anything.
            return None
        return file.getvalue()

    def unpickled(self, data: bytes) -> Any:
        parts = self._parts

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, pid: str) -> Any:
                return parts[pid]

        return Unpickler(io.BytesIO(data)).load()


def is_shared(value: Any, callback: Any) -> bool:
    """Whether a global or a closure of its methods has it too, as for a loss function's use."""
    scope: list[Any] = []
    for _, method in inspect.getmembers_static(type(callback), inspect.isfunction):
        scope += method.__globals__.values()
        for cell in method.__closure__ or ():
            with suppress(ValueError):  # It is still empty.
                scope.append(cell.cell_contents)
    others = (it for it in scope if it is not callback and type(it).__dictoffset__)
    scope += [vars(it) for it in others]
    return any(it is value for _, it in members(scope))


def _is_self_contained(it: Any) -> bool:
    if is_dataclass(it):
        return is_data(getattr(it, "__dict__", it))
    return is_data(it) or is_frame(it) or isinstance(it, torch.nn.Module)
