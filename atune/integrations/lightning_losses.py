"""A fork's own loss, where `on_load_checkpoint` would put its parent's in its place.

PyTorch Forecasting pickles its loss into each checkpoint, with any tuned setting in it.
"""

from collections.abc import Collection
from typing import Any

from atune.integrations.torch_state import torch
from atune.model.extras import import_extra

_KINDS = (torch.nn.modules.loss._Loss, import_extra("torchmetrics").Metric)


class Losses:
    """Those among a module's children. Make it before a checkpoint is loaded."""

    def __init__(self, module: Any) -> None:
        self._module, self._swapped = module, set[str]()
        self._known = self._children()

    def after_loading(self, swapped: Collection[str], is_fork: bool) -> None:
        """Those that training has `swapped` for others are its progress, which a fork keeps."""
        self._swapped.update(swapped)
        for name, loaded in self._children().items() if is_fork else ():
            if (own := self._known.get(name, loaded)) is not loaded and name not in swapped:
                own.load_state_dict(loaded.state_dict(), strict=False)
                setattr(self._module, name, own)
        self._known = self._children()

    def swapped(self) -> list[str]:
        new = {name for name, it in self._children().items() if it is not self._known.get(name)}
        return sorted(self._swapped | new)

    def _children(self) -> dict[str, Any]:
        children = self._module.named_children()
        return {name: it for name, it in children if isinstance(it, _KINDS)}
