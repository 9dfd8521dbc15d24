"""The tensors that a Transformers training changes and that its trainer would not bring back.

An adapter's checkpoint has no other layer, a loss or a reference model is not saved at all, and
some models are saved under other names than they are loaded by.
"""

import json
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from atune.integrations.constants import digest_of
from atune.integrations.torch_state import is_plain, plain, saved_buffers, torch
from atune.model.errors import UsageError
from atune.model.extras import import_extra

transformers = import_extra("transformers")

_OUR_FILE = "atune-weights.pt"
_MOST_TO_DIGEST = 2**16
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32}


class Weights:
    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer
        # Those save and load their shards themselves.
        self._is_sharded = trainer.is_deepspeed_enabled or trainer.is_fsdp_enabled
        self._loaded: set[str] = set()

    def begin(self) -> None:
        """After the hooks that start a training, whose work each run does for itself."""
        self._first = {k: _mark(it) for k, it in self._in_modules() if k not in self._loaded}

    @property
    def trainer_can_load(self) -> bool:
        """It fails on an adapter that `add_adapter` added, and on most learnt prompts."""
        model = self._trainer.model
        configs = getattr(model, "peft_config", {}).values()
        is_prompt = any(config.is_prompt_learning for config in configs)
        is_added = getattr(model, "_hf_peft_config_loaded", False)
        is_wrapped = transformers.trainer._is_peft_model(model)
        return bool(self._is_sharded or not (is_prompt if is_wrapped else is_added))

    def save(self, folder: Path) -> None:
        """Beside what the trainer has saved there."""
        tensors, learning, left = self._tensors(), {*map(id, self._learning())}, {}
        done = {id(tensors[name]) for name in _saved_names(folder) & tensors.keys()}
        for name, it in tensors.items():
            if id(it) not in done and (id(it) in learning or _mark(it) != self._first.get(name)):
                left[name] = it.detach()
            done.add(id(it))
        torch.save(left, folder / _OUR_FILE)

    def load(self, folder: Path) -> None:
        """Once the trainer has an optimizer."""
        tensors = self._tensors()
        for name, saved in torch.load(folder / _OUR_FILE, "cpu", mmap=True).items():
            if (tensor := tensors.get(name)) is None:
                continue
            if tensor.shape != saved.shape:
                raise UsageError(
                    f"{name!r} has the shape {[*tensor.shape]}, and {[*saved.shape]} in the "
                    "checkpoint to start from"
                )
            tensor.detach().copy_(saved)
            self._loaded.add(name)

    def _tensors(self) -> dict[str, Any]:
        tensors = dict(self._in_modules())
        known = {*map(id, tensors.values())}
        others = (it for it in self._learning() if id(it) not in known)
        return tensors | {f"optimizer.{index}": it for index, it in enumerate(others)}

    def _learning(self) -> Iterator[Any]:
        groups = () if self._is_sharded else self._trainer.optimizer.param_groups
        return (it for group in groups for it in group["params"] if is_plain(it))

    def _in_modules(self) -> Iterator[tuple[str, Any]]:
        """The model's have the names of its state dict. A tied one has several."""
        trainer, seen = self._trainer, set[Any]()
        others = {key: it for key, it in vars(trainer).items() if isinstance(it, torch.nn.Module)}
        for key, module in {} if self._is_sharded else ({"model": trainer.model} | others).items():
            for path, part in module.named_modules(seen, "" if key == "model" else key):
                own = chain(part._parameters.items(), saved_buffers(part).items())
                yield from ((f"{path}.{name}".lstrip("."), it) for name, it in own if is_plain(it))


def adapter_scales(model: Any) -> list[Any]:
    """By which adapters multiply their weights. No checkpoint brings these back."""
    found = (vars(part).get("scaling") for part in model.modules())
    return [plain(it) for it in found if isinstance(it, dict)]


def _saved_names(folder: Path) -> set[str]:
    if (path := folder / transformers.utils.SAFE_WEIGHTS_NAME).exists():
        from safetensors import safe_open

        with safe_open(path, "pt") as file:
            return set(file.keys())
    index = folder / transformers.utils.SAFE_WEIGHTS_INDEX_NAME
    return set(json.loads(index.read_bytes())["weight_map"]) if index.exists() else set()


def _mark(tensor: Any) -> Any:
    """It changes with the tensor. A large one's bits are summed, which needs no copy from a GPU."""
    if tensor.numel() <= _MOST_TO_DIGEST:
        return digest_of(tensor)
    bits = tensor.detach().flatten().contiguous()
    bits = bits.view(_INTEGERS[min(tensor.element_size(), 4)])
    return sum(int(piece.sum()) for piece in bits.split(2**22))
