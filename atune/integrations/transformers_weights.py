"""The tensors that a Transformers training changes and that its trainer would not bring back.

An adapter's checkpoint has no other layer, what only the optimizer holds is not saved at all, and
many models are saved under other names than they are loaded by.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

from atune.integrations.torch_state import checksum, is_plain, plain, saved_buffers, torch
from atune.model.errors import UsageError
from atune.model.extras import import_extra

transformers = import_extra("transformers")

_OUR_FILE = "atune-weights.pt"
_THAWED = (
    "load_best_model_at_end cannot bring back {!r}, which training has changed since the best "
    "checkpoint and which an adapter's checkpoint does not hold. Let it learn from the first step"
)


class Weights:
    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer
        # Those save and load their shards themselves.
        self._is_sharded = trainer.is_deepspeed_enabled or trainer.is_fsdp_enabled
        # Each tensor's first checksum, or None if it came from a checkpoint.
        self._first: dict[str, int | None] = {}
        # Those that it had after the start hooks.
        self._at_start: set[str] = set()

    @property
    def trainer_can_load(self) -> bool:
        """It fails on an adapter from `add_adapter`, on several, and on most learnt prompts."""
        model = self._trainer.model
        if self._is_sharded:
            return True
        if not transformers.trainer._is_peft_model(model):
            return not getattr(model, "_hf_peft_config_loaded", False)
        is_prompt = any(config.is_prompt_learning for config in model.peft_config.values())
        return not is_prompt and len(model.active_adapters) == 1

    def begin(self) -> None:
        self.note_new()
        self._at_start = {*self._first}

    def save(self, folder: Path) -> None:
        """Beside what the trainer has saved there."""
        self.note_new()
        tensors, names, left = self.tensors(), _saved_names(folder), {}
        learning = {id(it) for it in self.in_optimizer() if it.requires_grad}
        done = {id(tensors[name]) for name in names & tensors.keys()}
        if names and self._trainer.args.load_best_model_at_end:  # A frozen one may yet learn.
            learning |= self._in_model()
        for name, it in tensors.items():
            if id(it) not in done and (id(it) in learning or self._has_changed(name, it)):
                left[name] = it.detach()
            done.add(id(it))
        torch.save(left, folder / _OUR_FILE)

    def load(self, folder: Path) -> None:
        """Once the trainer has an optimizer."""
        self._copy(_read(folder / _OUR_FILE))

    def load_best(self) -> None:
        """In place of the trainer's own, which leaves it a mix of the best and the last."""
        trainer = self._trainer
        trainer.accelerator.wait_for_everyone()  # Or a rank might not see our file yet.
        folder = Path(trainer.state.best_model_checkpoint)
        has_ours = (folder / _OUR_FILE).exists()
        if self.trainer_can_load or not has_ours:
            type(trainer)._load_best_model(trainer)
        if not has_ours:
            return
        own, tensors = self._in_model() | {*map(id, self.in_optimizer())}, self.tensors()
        saved = {k: it for k, it in _read(folder / _OUR_FILE).items() if id(tensors.get(k)) in own}
        self._copy(saved)
        own -= {id(tensors[name]) for name in (_saved_names(folder) | {*saved}) & tensors.keys()}
        # Merging an adapter into frozen weights and out again changes only their rounding.
        own &= {*map(id, chain(trainer.model.buffers(), self.in_optimizer()))}
        for name in sorted(self._at_start & tensors.keys()):
            if id(it := tensors[name]) in own and self._has_changed(name, it):
                raise UsageError(_THAWED.format(name))

    def note_new(self) -> None:
        self._first |= {k: checksum(it) for k, it in self.tensors().items() if k not in self._first}

    def _has_changed(self, name: str, tensor: Any) -> bool:
        return checksum(tensor) != self._first[name]

    def _copy(self, saved: dict[str, Any]) -> None:
        tensors = self.tensors()
        for name in saved.keys() & tensors.keys():
            if tensors[name].shape != saved[name].shape:
                raise UsageError(
                    f"{name!r} has the shape {[*tensors[name].shape]}, and "
                    f"{[*saved[name].shape]} in the checkpoint"
                )
            tensors[name].detach().copy_(saved[name])
            self._first[name] = None

    def tensors(self) -> dict[str, Any]:
        """The model's have the names of its state dict. A tied one has several."""
        tensors = dict[str, Any]()
        for path, part in () if self._is_sharded else self._trainer.model.named_modules():
            own = chain(part._parameters.items(), saved_buffers(part).items())
            tensors |= {f"{path}.{name}".lstrip("."): it for name, it in own if is_plain(it)}
        known = {*map(id, tensors.values())}
        others = (it for it in self.in_optimizer() if id(it) not in known)
        return tensors | {f"optimizer.{index}": it for index, it in enumerate(others)}

    def _in_model(self) -> set[int]:
        model = self._trainer.model
        return {*map(id, chain(model.parameters(), model.buffers()))}

    def in_optimizer(self) -> Iterator[Any]:
        groups = () if self._is_sharded else self._trainer.optimizer.param_groups
        return (it for group in groups for it in group["params"] if is_plain(it))


@contextmanager
def loading_whole_best(trainer: Any) -> Iterator[None]:
    """Around a training outside a study, so that it ends with the model that a trial would."""
    if not trainer.args.load_best_model_at_end:
        yield
        return
    weights = Weights(trainer)

    class Saver(transformers.TrainerCallback):  # type: ignore[misc,name-defined]
        def on_train_begin(self, args: Any, state: Any, control: Any, **more: Any) -> None:
            weights.begin()

        def on_save(self, args: Any, state: Any, control: Any, **more: Any) -> None:
            folder = Path(args.output_dir, f"checkpoint-{state.global_step}")
            if args.should_save and state.best_global_step == state.global_step:
                weights.save(folder)

    trainer.add_callback(Saver)
    trainer._load_best_model = weights.load_best
    try:
        yield
    finally:
        trainer.remove_callback(Saver)
        del trainer._load_best_model


def adapter_scales(model: Any) -> list[Any]:
    """By which adapters multiply their weights. No checkpoint brings these back."""
    found = (vars(part).get("scaling") for part in model.modules())
    return [plain(it) for it in found if isinstance(it, dict)]


def _read(path: Path) -> dict[str, Any]:
    return dict(torch.load(path, "cpu", mmap=True))


def _saved_names(folder: Path) -> set[str]:
    if (path := folder / transformers.utils.SAFE_WEIGHTS_NAME).exists():
        from safetensors import safe_open

        with safe_open(path, "pt") as file:
            return set(file.keys())
    index = folder / transformers.utils.SAFE_WEIGHTS_INDEX_NAME
    return set(json.loads(index.read_bytes())["weight_map"]) if index.exists() else set()
