"""The tensors that a new model holds and no optimizer changes, such as a loss's `pos_weight`."""

from collections.abc import Iterator, Mapping
from typing import Any

from atune.integrations.state.tuning import carried
from atune.integrations.torch_state import checksum, is_plain, torch
from atune.model.errors import UsageError


class Constants:
    """They may hold a trial's parameters, and a checkpoint would bring a fork its parent's."""

    def __init__(self, model: Any, is_fork: bool = False) -> None:
        self._model, tensors = model, {name: tensor for name, tensor, _ in _constants(model)}
        self._own = {name: it.detach().cpu().clone() for name, it in tensors.items() if is_fork}
        self.digests = {name: _digest(tensor) for name, tensor in tensors.items()}
        # The digest of a parent's tensor, and the fork's in its place.
        self._replaced: dict[str, tuple[float, Any]] = {}

    def restore(self, parents: Mapping[str, float]) -> None:
        """Once the parent's checkpoint is loaded, undo that for those which it never changed.

        One number that has decayed is scaled, as any other value is.
        """
        for name, tensor, is_setting in _constants(self._model):
            own, loaded = self.digests.get(name), _digest(tensor)
            if own in (None, loaded):
                continue
            if loaded != parents.get(name):
                if type(loaded) is float:
                    scaled = carried(loaded, parents.get(name), own)
                    self._replaced[name] = loaded, torch.full_like(tensor, scaled)
                continue
            if not is_setting:  # If it is random, the weights have been trained to suit it.
                raise UsageError(
                    f"a fork cannot tell whether its buffer {name!r} is tuned or random, since it "
                    "differs from its parent's. Register a tuned buffer with persistent=False, "
                    "and seed a random one with trial.seed"
                )
            self._replaced[name] = loaded, self._own[name]
        self.reapply()

    def reapply(self) -> None:
        """A buffer that the parent's training has assigned anew comes back with its other state."""
        for name, tensor, _ in _constants(self._model):
            if name in self._replaced and _digest(tensor) == self._replaced[name][0]:
                tensor.detach().copy_(self._replaced[name][1])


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


def _digest(tensor: Any) -> float:
    """A float that stands alone is its own."""
    is_number = tensor.numel() == 1 and tensor.is_floating_point() and not tensor.isnan()
    return float(tensor) if is_number else checksum(tensor)
