"""Which weights of a model learn, and which parts are in training mode. No state dict has these."""

from collections.abc import Mapping
from typing import Any

from atune.model.errors import UsageError


class Switches:
    """Make it before the hooks that start a training, and call `begin` after them.

    A fork may be set up with other layers frozen, so it takes only what training has flipped.
    """

    def __init__(self, model: Any, has_modes: bool = True) -> None:
        self._model, self._has_modes = model, has_modes
        self._before = self._values()

    def begin(self, saved: Mapping[str, Any] | None, is_fork: bool) -> None:
        """`saved` is from the checkpoint that the training starts from, if there is one."""
        saved = saved or {"values": {}, "flipped": (), "by hooks": ()}
        self._by_hooks, self._flipped = self._unlike(self._before), set(saved["flipped"])
        self._inherited = values = saved["values"]
        if is_fork:
            self._inherited = {name: values[name] for name in self._flipped}
            skipped = set(saved["by hooks"]) - self._by_hooks - self._flipped
            if doubtful := skipped & self._unlike(values):
                raise UsageError(
                    f"a start hook froze or thawed {max(doubtful)!r} in this fork's parent and not "
                    "in the fork, which cannot tell whether that is tuned or only done in the "
                    "first epoch. Do it where you build the model"
                )
        else:
            self._by_hooks.update(saved["by hooks"])
        self.restore()
        self._before = self._values()

    def restore(self) -> None:
        for name, weights in self._model.named_parameters():
            weights.requires_grad = self._inherited.get(name, weights.requires_grad)
        for name, part in self._model.named_modules():
            part.training = self._inherited.get(name, part.training)

    def saved(self) -> dict[str, Any]:
        values = self._values()
        flipped = (self._flipped | self._unlike(self._before)) & values.keys()
        return {"values": values, "flipped": sorted(flipped), "by hooks": sorted(self._by_hooks)}

    def _unlike(self, values: Mapping[str, bool]) -> set[str]:
        return {name for name, _ in self._values().items() - values.items()}

    def _values(self) -> dict[str, bool]:
        learning = {name: it.requires_grad for name, it in self._model.named_parameters()}
        parts = self._model.named_modules() if self._has_modes else ()
        return learning | {name: it.training for name, it in parts}
