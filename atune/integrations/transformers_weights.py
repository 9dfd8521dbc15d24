"""The tensors that a Transformers training changes and that its trainer would not bring back.

An adapter's checkpoint has no other layer, a loss or a reference model is not saved at all, and
many models are saved under other names than they are loaded by.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

from atune.integrations.constants import digest_of
from atune.integrations.torch_state import from_all_ranks, is_plain, plain, saved_buffers, torch
from atune.model.errors import UsageError
from atune.model.extras import import_extra

transformers = import_extra("transformers")

_OUR_FILE = "atune-weights.pt"
_RANKS_FILE = "atune-weights-{}.pt"
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32}
# A prime, so that a pattern which moves within a layer's rows moves to other columns.
_COLUMNS = 4099
_ADVICE = "Make it before train, or keep only a copy of its state_dict"
_THAWED = (
    "load_best_model_at_end cannot bring back {!r}, which training has changed since the best "
    "checkpoint and which an adapter's checkpoint does not hold. Let it learn from the first step"
)


class Weights:
    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer
        # Those save and load their shards themselves.
        self._is_sharded = trainer.is_deepspeed_enabled or trainer.is_fsdp_enabled
        # Each tensor's first `_mark`, or None if no run could make it again.
        self._first: dict[str, str | None] = {}
        # What a checkpoint had for tensors that do not exist yet.
        self._waiting: dict[str, Any] = {}
        # Those that every run has in time, with the right values or with a checkpoint's.
        self._at_start: set[str] = set()
        self._left_out: set[str] = set()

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

    @contextmanager
    def starting(self) -> Iterator[None]:
        """Around the start hooks. Each run repeats their work, but for a copy of the weights."""
        before = {*self._tensors()}
        yield
        tensors = self._tensors()
        self.begin()
        if new := tensors.keys() - before:
            weights = {_mark(tensors[name]) for name in tensors.keys() & before}
            self._first |= {name: None for name in new if self._first[name] in weights}
        # Other ranks need not have all that the first has.
        if (missing := self._copy(self._waiting)) and self._trainer.args.process_index == 0:
            raise UsageError(
                f"the checkpoint has {min(missing)!r}, which training has changed and which this "
                f"run has not made yet. {_ADVICE}"
            )
        self._waiting = {}
        # These may be a copy all the same, as in another precision, or a fork's other teacher.
        self._at_start -= {k for k in new if self._first[k] and _is_weight(tensors[k])}

    def begin(self) -> None:
        self.note_new()
        self._at_start = {*self._first}

    def leave_out(self, modules: Iterable[Any]) -> None:
        """Those that the checkpoint has whole. The model does not hold them."""
        ids = {*map(id, modules)}
        self._left_out = {name for name, it in held_modules(self._trainer) if id(it) in ids}
        prefixes = tuple(f"{name}." for name in self._left_out)
        self._first = {k: it for k, it in self._first.items() if not k.startswith(prefixes)}

    def made_late(self, before: Mapping[str, str | None]) -> dict[str, str | None]:
        """The marks of what no checkpoint can bring back. It must match an earlier run's."""
        self.note_new()
        late = {name: it for name, it in self._first.items() if name not in self._at_start}
        if other := [k for k in before.keys() - self._at_start if late.get(k) != before[k]]:
            raise UsageError(
                f"{min(other)!r} was made after training began, and this run has not made it "
                f"again with the same values. {_ADVICE}"
            )
        return late

    def save(self, folder: Path) -> None:
        """Beside what the trainer has saved there."""
        self.note_new()
        tensors, names, left = self._tensors(), _saved_names(folder), {}
        learning = {id(it) for it in self._in_optimizer() if it.requires_grad}
        done = {id(tensors[name]) for name in names & tensors.keys()}
        if names and self._trainer.args.load_best_model_at_end:  # A frozen one may yet learn.
            learning |= self._in_model()
        for name, it in tensors.items():
            if id(it) not in done and (id(it) in learning or self._has_changed(name, it)):
                left[name] = it.detach()
            done.add(id(it))
        torch.save(left, folder / _OUR_FILE)

    def save_differences(self, folder: Path) -> None:
        """On every rank. Outside the model, nothing keeps a rank's tensors like the first's."""
        if (args := self._trainer.args).world_size > 1:
            in_model, tensors = self._in_model(), self._tensors()
            marks = {name: _mark(it) for name, it in tensors.items() if id(it) not in in_model}
            firsts = from_all_ranks(marks)[0]
            other = (k for k, it in marks.items() if it not in (firsts.get(k), self._first[k]))
            if own := {name: tensors[name].detach() for name in other}:
                torch.save(own, folder / _RANKS_FILE.format(args.process_index))

    def load(self, folder: Path) -> None:
        """Once the trainer has an optimizer."""
        own = folder / _RANKS_FILE.format(self._trainer.args.process_index)
        self._waiting = self._copy(_read(folder / _OUR_FILE) | (_read(own) if own.exists() else {}))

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
        own, tensors = self._in_model() | {*map(id, self._in_optimizer())}, self._tensors()
        saved = {k: it for k, it in _read(folder / _OUR_FILE).items() if id(tensors.get(k)) in own}
        self._copy(saved)
        own -= {id(tensors[name]) for name in (_saved_names(folder) | {*saved}) & tensors.keys()}
        # Merging an adapter into frozen weights and out again changes only their rounding.
        own &= {*map(id, chain(trainer.model.buffers(), self._in_optimizer()))}
        for name in sorted(self._at_start & tensors.keys()):
            if id(it := tensors[name]) in own and self._has_changed(name, it):
                raise UsageError(_THAWED.format(name))

    def note_new(self) -> None:
        self._first |= {k: _mark(it) for k, it in self._tensors().items() if k not in self._first}

    def _has_changed(self, name: str, tensor: Any) -> bool:
        return _mark(tensor) != self._first[name]

    def _copy(self, saved: dict[str, Any]) -> dict[str, Any]:
        """It gives those for which there is no tensor."""
        tensors = self._tensors()
        for name in saved.keys() & tensors.keys():
            if tensors[name].shape != saved[name].shape:
                raise UsageError(
                    f"{name!r} has the shape {[*tensors[name].shape]}, and "
                    f"{[*saved[name].shape]} in the checkpoint"
                )
            tensors[name].detach().copy_(saved[name])
            self._first[name] = None
        return {name: it for name, it in saved.items() if name not in tensors}

    def _tensors(self) -> dict[str, Any]:
        """The model's have the names of its state dict. A tied one has several."""
        tensors, seen = dict[str, Any](), set[Any]()
        held = (it for it in held_modules(self._trainer) if it[0] not in self._left_out)
        for prefix, module in () if self._is_sharded else held:
            for path, part in module.named_modules(seen, prefix):
                own = chain(part._parameters.items(), saved_buffers(part).items())
                named = {f"{path}.{name}".lstrip("."): it for name, it in own if is_plain(it)}
                # A `compute_loss` may build PyTorch's loss for each batch, with weights of its own.
                is_passing = self._at_start and self._at_start.isdisjoint(named)
                if not (is_passing and type(part).__module__ == torch.nn.modules.loss.__name__):
                    tensors |= named
        known = {*map(id, tensors.values())}
        others = (it for it in self._in_optimizer() if id(it) not in known)
        return tensors | {f"optimizer.{index}": it for index, it in enumerate(others)}

    def _in_model(self) -> set[int]:
        model = self._trainer.model
        return {*map(id, chain(model.parameters(), model.buffers()))}

    def _in_optimizer(self) -> Iterator[Any]:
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


def held_modules(trainer: Any) -> Iterator[tuple[str, Any]]:
    """The model, and those that the trainer and its callbacks hold."""
    yield "", trainer.model
    owners = [trainer, *trainer.callback_handler.callbacks]
    kinds = [type(owner).__name__ for owner in owners]
    for index, owner in enumerate(owners):
        twin = kinds[:index].count(kinds[index]) or ""
        for name, it in modules_of(owner).items():
            yield f"{kinds[index]}{twin}.{name}", it


def modules_of(owner: Any) -> dict[str, Any]:
    return {name: it for name, it in vars(owner).items() if isinstance(it, torch.nn.Module)}


def _is_weight(tensor: Any) -> bool:
    return isinstance(tensor, torch.nn.Parameter)


def _read(path: Path) -> dict[str, Any]:
    return dict(torch.load(path, "cpu", mmap=True))


def _saved_names(folder: Path) -> set[str]:
    if (path := folder / transformers.utils.SAFE_WEIGHTS_NAME).exists():
        from safetensors import safe_open

        with safe_open(path, "pt") as file:
            return set(file.keys())
    index = folder / transformers.utils.SAFE_WEIGHTS_INDEX_NAME
    return set(json.loads(index.read_bytes())["weight_map"]) if index.exists() else set()


def _mark(tensor: Any) -> str:
    """It changes with the tensor. Its bits are summed in columns, so that little leaves a GPU."""
    if not tensor.numel():
        return ""
    flat = tensor.detach().flatten()
    flat = flat if flat.stride(0) == 1 else flat.clone(memory_format=torch.contiguous_format)
    bits = flat.view(_INTEGERS[min(tensor.element_size(), 4)])
    rows = len(bits) // _COLUMNS
    odd = torch.arange(1, 2 * rows + 1, 2, device=bits.device).to(bits.dtype)  # Order counts.
    sums = (bits[: rows * _COLUMNS].view(rows, _COLUMNS) * odd[:, None]).sum(0, dtype=bits.dtype)
    return digest_of(torch.cat([sums, bits[rows * _COLUMNS :]]))
