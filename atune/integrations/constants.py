"""The tensors that a new model holds and no optimizer changes, such as a loss's `pos_weight`."""

from collections.abc import Iterator, Mapping
from hashlib import sha256
from typing import Any

from atune.integrations.torch_state import is_plain, torch
from atune.model.errors import UsageError


class Constants:
    """They may hold a trial's parameters, and a checkpoint would bring a fork its parent's."""

    def __init__(self, model: Any, is_fork: bool = False) -> None:
        self._model, tensors = model, {name: tensor for name, tensor, _ in _constants(model)}
        self._own = {name: it.detach().cpu().clone() for name, it in tensors.items() if is_fork}
        self.digests = {name: digest_of(tensor) for name, tensor in tensors.items()}

    def restore(self, parents: Mapping[str, str]) -> None:
        """Once the parent's checkpoint is loaded, undo that for those which it never changed."""
        for name, tensor, is_setting in _constants(self._model):
            own, loaded = self.digests.get(name), digest_of(tensor)
            if own in (None, loaded) or loaded != parents.get(name):
                continue
            if not is_setting:  # If it is random, the weights have been trained to suit it.
                raise UsageError(
                    f"a fork cannot tell whether its buffer {name!r} is tuned or random, since it "
                    "differs from its parent's. Register a tuned buffer with persistent=False, "
                    "and seed a random one with trial.seed"
                )
            tensor.detach().copy_(self._own[name])


def _constants(model: Any) -> Iterator[tuple[str, Any, bool]]:
    """Each with its name, and whether it is plainly a setting."""
    for path, module in model.named_modules():
        is_loss = isinstance(module, torch.nn.modules.loss._Loss)
        weights = module.named_parameters(path, recurse=False)
        frozen = ((name, it) for name, it in weights if not it.requires_grad)
        numbers = [(name, it) for name, it in frozen if is_plain(it) and it.numel() == 1]
        for name, it in (*module.named_buffers(path, recurse=False), *numbers):
            if is_plain(it):
                yield name, it, is_loss or it.numel() == 1


def digest_of(tensor: Any) -> str:
    flat = tensor.detach().cpu().flatten().clone(memory_format=torch.contiguous_format)
    return sha256(flat.view(torch.uint8).numpy().tobytes() if flat.numel() else b"").hexdigest()
