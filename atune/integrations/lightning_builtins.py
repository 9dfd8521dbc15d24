"""Lightning's packages, and those of its own callbacks that need care when a trial resumes."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

from atune.integrations.checkpoints import Training
from atune.model.extras import import_extra
from atune.runners.protocol import CannotStart

# It is published under two names, and each takes only callbacks of its own class.
_NAMES = [name for name in ("lightning", "pytorch_lightning") if find_spec(name)] or ["lightning"]
PACKAGES = [import_extra(name) for name in _NAMES]

_OWN_FINDER = (
    "a LearningRateFinder or BatchSizeFinder callback runs inside fit, and would discard a "
    "resumed trial's progress. Call Tuner(trainer).lr_find or scale_batch_size before fit instead"
)


def is_tuning(trainer: Any) -> bool:
    """Whether a `Tuner` has called `fit`, only to run its finder."""
    finders = _callbacks(trainer, "LearningRateFinder", "BatchSizeFinder")
    if finders and not any(each._early_exit for each in finders):
        raise CannotStart(_OWN_FINDER)
    return bool(finders)


def loads_optimizers_early(trainer: Any) -> bool:
    """Whether `on_fit_start` already gives them a checkpoint's groups or schedulers."""
    return bool(_callbacks(trainer, "BaseFinetuning", "StochasticWeightAveraging"))


def adapt_states(trainer: Any, states: dict[str, Any], training: Training) -> None:
    """Before the callbacks load them."""
    for stopper in trainer.early_stopping_callbacks:
        if training.is_fork and stopper.state_key in states:
            states[stopper.state_key]["patience"] = stopper.patience
    for saver in trainer.checkpoint_callbacks:
        # A fork's starts afresh, or it would delete its parent's files.
        state = states.pop(saver.state_key, None)
        if state and training.resumes_itself:
            states[saver.state_key] = state = training.relocated(state)
            # It forgets its best score in a new folder, which each run gives it.
            if folder := state.get("dirpath"):
                saver.dirpath = folder


def backbone_rate(trainer: Any, settings: Any) -> float | None:
    """What `BackboneFinetuning` is set to thaw at, given the optimizers' initial settings."""
    for each in _callbacks(trainer, "BackboneFinetuning"):
        rate = each.backbone_initial_lr
        return float(rate or settings[0][0][0]["lr"] * each.backbone_initial_ratio_lr)
    return None


@contextmanager
def scaling_backbone(trainer: Any, then: float | None, now: float | None) -> Iterator[None]:
    """Around a change of the optimizers' settings. `then` and `now` are from `backbone_rate`."""
    rates = [[group.get("lr") for group in each.param_groups] for each in trainer.optimizers]
    yield
    for each in _callbacks(trainer, "BackboneFinetuning"):
        if each.previous_backbone_lr is not None and then and now is not None:
            each.previous_backbone_lr *= now / then
            groups = trainer.optimizers[0].param_groups
            rate = rates[0][-1] * (now / then)
            if each.should_align and trainer.current_epoch > each.unfreeze_backbone_at_epoch:
                rate = min(rate, groups[0]["lr"])
            groups[-1]["lr"] = rate


def catch_up(trainer: Any, is_fork: bool) -> None:
    """With what the callbacks would have done by now, had they been there from the start."""
    is_mid_epoch = trainer.fit_loop.restarted_mid_epoch
    if is_fork and is_mid_epoch:
        for each in _callbacks(trainer, "GradientAccumulationScheduler"):
            each.on_train_epoch_start(trainer)
    _thaw_if_late(trainer, next_epoch=trainer.current_epoch + is_mid_epoch)
    _resume_averaging(trainer)


def _thaw_if_late(trainer: Any, next_epoch: int) -> None:
    """A fork may start after its epoch to thaw, and before its parent's."""
    usual = [kind.finetune_function for kind in _kinds("BackboneFinetuning")]
    for each in _callbacks(trainer, "BackboneFinetuning"):
        if type(each).finetune_function in usual and each.previous_backbone_lr is None:
            each.unfreeze_backbone_at_epoch = max(each.unfreeze_backbone_at_epoch, next_epoch)


def _resume_averaging(trainer: Any) -> None:
    """It would make its scheduler only as the next epoch starts, and move the rates in doing so."""
    for each in _callbacks(trainer, "StochasticWeightAveraging"):
        if each._scheduler_state is not None and trainer.current_epoch <= each.swa_end:
            groups = trainer.optimizers[0].param_groups
            rates = [group["lr"] for group in groups]
            each.on_train_epoch_start(trainer, trainer.lightning_module)
            for group, rate in zip(groups, rates, strict=True):
                group["lr"] = rate


def _callbacks(trainer: Any, *names: str) -> list[Any]:
    return [each for each in trainer.callbacks if isinstance(each, _kinds(*names))]


def _kinds(*names: str) -> tuple[Any, ...]:
    modules = [getattr(package, "pytorch", package).callbacks for package in PACKAGES]
    return tuple(getattr(module, name) for module in modules for name in names)
