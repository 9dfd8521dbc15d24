"""Which weights of a model learn, and which parts are in training mode. No state dict has these."""

from collections.abc import Mapping
from typing import Any


class Switches:
    """Make it once the user's code has set the model up. It then restores what `saved` gave.

    A fork may be set up with other layers frozen, so it takes only what training has flipped.
    """

    def __init__(self, model: Any, saved: Mapping[str, Any] | None, is_fork: bool) -> None:
        self._model, self._flipped = model, set(saved["flipped"] if saved else ())
        values = saved["values"] if saved else {}
        self._inherited = {name: values[name] for name in self._flipped} if is_fork else values
        self.restore()
        self._at_start = self._values()

    def restore(self) -> None:
        for name, weights in self._model.named_parameters():
            weights.requires_grad = self._inherited.get(name, weights.requires_grad)
        for name, part in self._model.named_modules():
            part.training = self._inherited.get(name, part.training)

    def saved(self) -> dict[str, Any]:
        values = self._values()
        flipped = self._flipped | {name for name, _ in values.items() - self._at_start.items()}
        return {"values": values, "flipped": sorted(flipped & values.keys())}

    def _values(self) -> dict[str, bool]:
        learning = {name: it.requires_grad for name, it in self._model.named_parameters()}
        return learning | {name: it.training for name, it in self._model.named_modules()}
