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
from atune.integrations.lightning_logged import Logged
from atune.integrations.tallies import Objects, Tallies
from atune.integrations.tally_holders import early_state
from atune.integrations.tally_restoring import Restoring
from atune.integrations.tally_rules import Cause, Tally
from atune.integrations.torch_state import is_plain, plain, saved_buffers, torch

_HOOK = "on_train_epoch_start"


class EpochHooks:
    def __init__(self, trainer: Any, tallies: Tallies, logged: Logged) -> None:
        self._trainer, self._module = trainer, trainer.lightning_module
        self._tallies, self._logged = tallies, logged
        # What they found and left in this epoch, if they may have to run again.
        self._around: dict[str, Any] = {}
        self._replacements: Objects = {}

    @contextmanager
    def running(self) -> Iterator[None]:
        """Around an epoch's hooks."""
        self._tallies.note(Cause.TRAINING)
        self._around = self._found() if self._may_repeat() else {}
        self._replacements = self._tallies.replacements() if self._around else {}
        yield
        self._tallies.note(Cause.TRAINING)
        if self._around:
            self._around |= {"outlines": self._tallies.outlines, "after": dials.read(self._trainer)}

    def saved(self) -> dict[str, Any]:
        """For a checkpoint in mid-epoch. Empty if nothing is to run again."""
        if not self._around:
            return {}
        now = {"now": dials.read(self._trainer), "kept": self._tallies.kept(self._replacements)}
        return self._around | now

    def repeat(
        self, saved: Mapping[str, Any], later: Mapping[str, Any], restoring: Restoring
    ) -> None:
        """They find the tallies, dials, states and logged values that they found the first time.

        `later` has the checkpoint's tallies.
        """
        trainer, loaded, schedules = self._trainer, dials.read(self._trainer), self._schedules()
        with self._taken_back(), self._logged.rewound(saved["logged"]):
            restoring.restore(_for_fork(saved, later) if restoring.is_fork else saved["tallies"])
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
        if restoring.is_fork:
            unmoved = {dial for dial, it in saved["after"].items() if it == saved["now"].get(dial)}
            dials.turn(trainer, {dial: it for dial, it in own.items() if dial in unmoved})

    def in_place(self, saved: Mapping[str, Any], later: Mapping[str, Any]) -> Any:
        """`later`, to be written into the copies that `repeat` has made for the hooks.

        They may have handed one to a data set. What they made or picked may be another's too.
        """
        changed, kept = dict(later["changed"]), saved["kept"]
        for place in changed.keys() & kept.keys() & self._tallies.kept(self._replacements).keys():
            tally = Tally(*changed[place])
            changed[place] = tally._replace(is_original=True, has_original_members=kept[place])
        return {**later, "changed": changed}

    def _may_repeat(self) -> bool:
        """Not if `on_save_checkpoint` keeps something, since we could not take that back."""
        trainer = self._trainer
        owners = [self._module, *builtins.users_callbacks(trainer)]
        return (
            trainer.val_check_batch != trainer.num_training_batches
            and any(map(_has_hook, owners))
            and all(builtins.is_builtin(it.on_save_checkpoint) for it in owners)
        )

    def _found(self) -> dict[str, Any]:
        return {
            "tallies": self._tallies.saved(),
            "before": dials.read(self._trainer),
            "logged": self._logged.latest(),
            "states": {k: _on_cpu(early_state(it.state_dict)) for k, it in self._savers().items()},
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
        states = [[_on_cpu(early_state(it.state_dict)) for it in kind] for kind in self._stateful()]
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


def _for_fork(saved: Mapping[str, Any], later: Mapping[str, Any]) -> Any:
    """It takes what training had moved by the checkpoint, and not just by the epoch's start."""
    changed = dict(saved["tallies"]["changed"])
    for place in changed.keys() & later["changed"].keys():
        tally = Tally(*changed[place])
        if tally.is_saved and tally.reached == saved["outlines"].get(place):
            changed[place] = tally._replace(cause=Tally(*later["changed"][place]).cause)
    return saved["tallies"] | {"changed": changed}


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
