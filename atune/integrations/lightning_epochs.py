"""Running the user's `on_train_epoch_start` hooks again, for a training that resumes in mid-epoch.

Lightning skips them. But they may set what no checkpoint has, such as a data set's epoch, and a
fork's may read its own parameters. What they do to the checkpoint's state is taken back.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

from lightning_utilities import apply_to_collection

from atune.integrations import lightning_builtins as builtins
from atune.integrations import lightning_dials as dials
from atune.integrations.lightning_logged import Logged
from atune.integrations.state.tracker import Tracker
from atune.integrations.torch_state import is_plain, plain, saved_buffers, torch

_HOOK = "on_train_epoch_start"


class EpochHooks:
    def __init__(self, trainer: Any, tracker: Tracker, logged: Logged) -> None:
        self._trainer, self._module = trainer, trainer.lightning_module
        self._tracker, self._logged = tracker, logged
        # What they found and left in this epoch, if they may have to run again.
        self._around: dict[str, Any] = {}

    @contextmanager
    def running(self) -> Iterator[None]:
        """Around an epoch's hooks."""
        trainer, self._around = self._trainer, {}
        if trainer.val_check_batch == trainer.num_training_batches:
            yield
        elif self._may_repeat():
            found = self._found()
            with self._tracker.epoch_hooks():
                yield
            self._around = found | {"after": dials.read(trainer)}
        else:
            yield
            with self._tracker.epoch_hooks():  # The epoch's data is read again all the same.
                pass

    def saved(self) -> dict[str, Any]:
        """For a checkpoint in mid-epoch. Empty if nothing is to run again."""
        return self._around and self._around | {"now": dials.read(self._trainer)}

    def repeat(self, saved: Mapping[str, Any], is_fork: bool) -> None:
        """They find the dials, states and logged values that they found the first time."""
        trainer, loaded, schedules = self._trainer, dials.read(self._trainer), self._schedules()
        with self._taken_back(), self._logged.rewound(saved["logged"]):
            dials.turn(trainer, dials.rewound(saved["before"], saved["now"], loaded))
            for name, each in self._savers().items():
                if state := saved["states"].get(name):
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

    def _may_repeat(self) -> bool:
        """Not if `on_save_checkpoint` keeps something, since we could not take that back."""
        trainer = self._trainer
        owners = [self._module, *builtins.users_callbacks(trainer)]
        saves = any(not builtins.is_builtin(it.on_save_checkpoint) for it in owners)
        return any(map(_has_hook, owners)) and not saves

    def _found(self) -> dict[str, Any]:
        return {
            "before": dials.read(self._trainer),
            "logged": self._logged.latest(),
            "states": {k: _on_cpu(_early_state(it.state_dict)) for k, it in self._savers().items()},
        }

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
        states = [
            [_on_cpu(_early_state(it.state_dict)) for it in kind] for kind in self._stateful()
        ]
        yield
        for place, it in _weights(self._module).items():
            if place in weights and it.shape == weights[place].shape:
                it.data.copy_(weights[place])
            elif place in weights:
                it.data = weights[place].to(it.device)
        for kind, saved in zip(self._stateful(), states, strict=True):
            for each, state in zip(kind, saved, strict=False):
                if state is not None:
                    _load(each, state)

    def _stateful(self) -> tuple[list[Any], list[Any], list[Any]]:
        trainer = self._trainer
        # One that is shared out among the ranks holds this rank's as `optim`.
        optimizers = [vars(it).get("optim", it) for it in trainer.optimizers]
        return optimizers, builtins.schedulers(trainer), [*self._savers().values()]

    def _savers(self) -> dict[str, Any]:
        owners = {it.state_key: it for it in self._callbacks()} | {"": self._trainer.datamodule}
        return {
            name: it for name, it in owners.items() if it is not None and builtins.has_state(it)
        }


def _early_state(get: Callable[[], Any]) -> Any:
    """None if it has none yet. Its author did not expect to be asked before a checkpoint."""
    try:
        return get()
    except Exception:
        return None


def _load(owner: Any, state: Any) -> None:
    """An optimizer would make new groups, and the user may hold those that it has."""
    groups = getattr(owner, "param_groups", None)
    owner.load_state_dict(state)
    if isinstance(owner, torch.optim.Optimizer) and groups and groups is not owner.param_groups:
        for group, loaded in zip(groups, owner.param_groups, strict=True):
            group.update(loaded)
        owner.param_groups = groups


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
    return deepcopy(
        apply_to_collection(state, torch.Tensor, lambda it: it.detach().cpu(), allow_frozen=True)
    )
