"""The tensors that a new model holds and no optimizer changes, such as a loss's `pos_weight`."""

from collections.abc import Iterable, Iterator, Mapping
from hashlib import sha256
from typing import Any

from atune.integrations.torch_state import torch

# A larger tensor is no setting.
_MOST_ELEMENTS = 2**16


class Constants:
    """They may hold a trial's parameters, and a checkpoint would bring a fork its parent's."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._own = {name: tensor.detach().clone() for name, tensor, _ in _constants(model)}
        weights = (each for each in model.parameters() if each.requires_grad and _is_plain(each))
        self.digests = {
            "weights": _digest(each.flatten()[:8] for each in weights),
            "constants": {name: _digest([tensor]) for name, tensor in self._own.items()},
        }

    def restore(self, parents: Mapping[str, Any]) -> None:
        """Once the parent's checkpoint is loaded, undo that for those which it never changed."""
        # Or else one may differ by chance, and the weights have been trained to suit it.
        is_seeded_alike = parents["weights"] == self.digests["weights"]
        for name, tensor, is_setting in _constants(self._model):
            is_unchanged = name in self._own and parents["constants"].get(name) == _digest([tensor])
            if is_unchanged and (is_setting or is_seeded_alike):
                tensor.detach().copy_(self._own[name])


def _constants(model: Any) -> Iterator[tuple[str, Any, bool]]:
    """Each with its name, and whether it is plainly a setting."""
    for path, module in model.named_modules():
        is_loss = isinstance(module, torch.nn.modules.loss._Loss)
        for members in (module.named_buffers, module.named_parameters):
            for name, it in members(path, recurse=False):
                if _is_plain(it) and not it.requires_grad and it.numel() <= _MOST_ELEMENTS:
                    yield name, it, is_loss or it.numel() == 1


def _is_plain(tensor: Any) -> bool:
    """Not lazy, sharded, sparse or quantized."""
    is_dense = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
    return is_dense and not (tensor.is_meta or tensor.is_quantized)


def _digest(tensors: Iterable[Any]) -> str:
    return sha256(repr([each.tolist() for each in tensors]).encode()).hexdigest()
