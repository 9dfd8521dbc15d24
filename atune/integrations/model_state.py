"""Where loading a model's weights is not enough to carry its training on, or is too much."""

import io
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from hashlib import sha256
from numbers import Real
from typing import Any

from atune.integrations.torch_state import plain, torch

# A larger tensor is no setting.
_MOST_ELEMENTS = 2**16


class Constants:
    """The tensors that a new model holds and no optimizer changes, such as a loss's `pos_weight`.

    They may hold a trial's parameters, and a checkpoint would bring a fork its parent's.
    """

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


class Tallies:
    """What a module counts outside its weights, such as its best loss so far.

    That is the state of its torchmetrics, and those attributes that hold only numbers.
    """

    def __init__(self, module: Any) -> None:
        self._module = module
        self._initial = {name: _shown(it) for name, it in _figures(module)}

    def saved(self) -> Any:
        """As one tensor, which a checkpoint can hold and still be loaded with `weights_only`."""
        metrics = {name: (it.metric_state, it._update_count) for name, it in _metrics(self._module)}
        figures = [(name, self._initial.get(name), it) for name, it in _figures(self._module)]
        changed = [(name, initial, it) for name, initial, it in figures if initial != _shown(it)]
        torch.save((metrics, changed), file := io.BytesIO())
        return torch.frombuffer(bytearray(file.getvalue()), dtype=torch.uint8)

    def restore(self, saved: Any) -> None:
        metrics, changed = torch.load(io.BytesIO(saved.cpu().numpy().tobytes()), weights_only=False)
        for name, metric in _metrics(self._module):
            if name in metrics:
                state, count = metrics[name]
                vars(metric).update(state, _update_count=count, _computed=None)
        for name, initial, value in changed:
            # One that began otherwise is not the module's own: other trials may share it.
            if initial == self._initial.get(name):
                _assign(vars(self._module), name, value)


def _assign(attributes: dict[str, Any], name: str, value: Any) -> None:
    """In place, since the objective may hold the same list or dict."""
    match attributes.get(name), value:
        case list() as held, list():
            held[:] = value
        case dict() as held, dict():
            held.update(value)
        case _:
            attributes[name] = value


def _figures(module: Any) -> list[tuple[str, Any]]:
    public = ((name, it) for name, it in vars(module).items() if not name.startswith("_"))
    return [(name, it) for name, it in public if name != "training" and _is_figures(it)]


def _shown(figures: Any) -> str:
    """As text, for NaN."""
    return sha256(repr(plain(figures)).encode()).hexdigest()


def _metrics(module: Any) -> list[tuple[str, Any]]:
    kind = getattr(sys.modules.get("torchmetrics"), "Metric", ())
    return [(name, each) for name, each in module.named_modules() if isinstance(each, kind)]


def _is_figures(value: Any) -> bool:
    if type(value) is dict or (type(value) is defaultdict and value.default_factory is list):
        return all(type(key) in (str, int) and _is_figures(it) for key, it in value.items())
    if type(value) is list:
        return all(map(_is_figures, value))
    is_number = isinstance(value, Real) and type(value).__module__ in ("builtins", "numpy")
    return is_number or (type(value) is torch.Tensor and value.ndim == 0)
