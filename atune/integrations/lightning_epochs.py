"""Running the user's `on_train_epoch_start` hooks again, for a training that resumes in mid-epoch.

Lightning skips them. But they may set what no checkpoint has, such as a data set's epoch, and a
fork's may read its own parameters. What they do to the checkpoint's state is taken back.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

from lightning_utilities import apply_to_collection

from atune.integrations import lightning_builtins as builtins
from atune.integrations import lightning_dials as dials
from atune.integrations.tallies import Cause, Tallies
from atune.integrations.torch_state import is_plain, plain, saved_buffers, torch

_HOOK = "on_train_epoch_start"


class EpochHooks:
    def __init__(self, trainer: Any, tallies: Tallies) -> None:
        self._trainer, self._module, self._tallies = trainer, trainer.lightning_module, tallies
        # What they found and left in this epoch, if they may have to run again.
        self._around: dict[str, Any] = {}

    @contextmanager
    def running(self) -> Iterator[None]:
        """Around an epoch's hooks."""
        trainer, self._around = self._trainer, {}
        self._tallies.note(Cause.TRAINING)
        validates_within = trainer.val_check_batch != trainer.num_training_batches
        if may_repeat := validates_within and (self._callbacks() or _has_hook(self._module)):
            states = {it.state_key: deepcopy(it.state_dict()) for it in self._callbacks()}
            self._around = {"tallies": self._tallies.saved(), "before": dials.read(trainer)}
            self._around["states"] = states
        yield
        self._tallies.note(Cause.TRAINING)
        if may_repeat:
            self._around |= {"outlines": self._tallies.outlines, "after": dials.read(trainer)}

    def saved(self) -> dict[str, Any]:
        """For a checkpoint in mid-epoch. It is empty if there is nothing to run again."""
        return self._around and self._around | {"now": dials.read(self._trainer)}

    def repeat(self, saved: Mapping[str, Any], is_fork: bool) -> None:
        """They find what they found the first time, but for the weights."""
        trainer, loaded, schedules = self._trainer, dials.read(self._trainer), self._schedules()
        with self._taken_back():
            self._tallies.restore(saved["tallies"], is_fork)
            dials.turn(trainer, dials.rewound(saved["before"], saved["now"], loaded))
            for each in self._callbacks():
                if state := saved["states"].get(each.state_key):
                    each.load_state_dict(state)
            self._run()
            own = dials.read(trainer)
            # A scheduler that they step has gone too far, and Lightning's callbacks have not run.
            if schedules != self._schedules() or builtins.loads_optimizers_early(trainer):
                own = dials.without_optimizers(own)
        dials.turn(trainer, loaded)
        if is_fork:
            unmoved = {dial for dial, it in saved["after"].items() if it == saved["now"].get(dial)}
            dials.turn(trainer, {dial: it for dial, it in own.items() if dial in unmoved})

    def _run(self) -> None:
        with self.running():
            self._module._current_fx_name = _HOOK  # For `self.log`.
            for each in self._callbacks():
                each.on_train_epoch_start(self._trainer, self._module)
            self._module.on_train_epoch_start()
            self._module._current_fx_name = None

    def _callbacks(self) -> list[Any]:
        return [*filter(_has_hook, builtins.users_callbacks(self._trainer))]

    def _schedules(self) -> Any:
        return plain([it.state_dict() for it in builtins.schedulers(self._trainer)])

    @contextmanager
    def _taken_back(self) -> Iterator[None]:
        """By name and position, since a hook may replace a layer or an optimizer."""
        weights = _on_cpu(_weights(self._module))
        states = [[_on_cpu(it.state_dict()) for it in kind] for kind in self._stateful()]
        yield
        for place, it in _weights(self._module).items():
            if place in weights and it.shape == weights[place].shape:
                it.data.copy_(weights[place])
            elif place in weights:
                it.data = weights[place].to(it.device)
        for kind, saved in zip(self._stateful(), states, strict=True):
            for each, state in zip(kind, saved, strict=False):
                each.load_state_dict(state)

    def _stateful(self) -> tuple[list[Any], list[Any], list[Any]]:
        trainer = self._trainer
        others = [it for it in (*self._callbacks(), trainer.datamodule) if it is not None]
        saving = [*filter(builtins.has_state, others)]
        return trainer.optimizers, builtins.schedulers(trainer), saving


def _has_hook(owner: Any) -> bool:
    return not builtins.is_builtin(getattr(owner, _HOOK))


def _weights(module: Any) -> dict[tuple[str, str], Any]:
    return {
        (path, name): it
        for path, part in module.named_modules()
        for name, it in (*part._parameters.items(), *saved_buffers(part).items())
        if is_plain(it)
    }


def _on_cpu(state: Any) -> Any:
    """A copy, for which a GPU may have no room."""
    return deepcopy(apply_to_collection(state, torch.Tensor, lambda it: it.detach().cpu()))
