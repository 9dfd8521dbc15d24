"""Lightning's packages, and those of its own callbacks that need care when a trial resumes."""

from importlib.util import find_spec
from typing import Any

from atune.integrations.directions import Declared
from atune.integrations.rate_schedules import counts_steps, steps_of
from atune.integrations.state.index import Roots, by_class
from atune.integrations.torch_state import saved_buffers
from atune.model.errors import UsageError
from atune.model.extras import import_extra
from atune.runners.protocol import CannotStart

# It is published under two names, and each takes only callbacks of its own class.
_NAMES = [name for name in ("lightning", "pytorch_lightning") if find_spec(name)] or ["lightning"]
PACKAGES = [import_extra(name) for name in _NAMES]
_TRAINER_PACKAGES = [getattr(package, "pytorch", package) for package in PACKAGES]

_OWN_FINDER = (
    "a LearningRateFinder or BatchSizeFinder callback runs inside fit, and would discard a "
    "resumed trial's progress. Call Tuner(trainer).lr_find or scale_batch_size before fit instead"
)
_PRUNED = (
    "a checkpoint does not hold the masks of ModelPruning, so its trial cannot be paused or "
    "forked. Use a scheduler that only prunes"
)
_ADDED_GROUP = (
    "fine-tuning added a group of weights to the optimizer of this fork's parent, and the fork "
    "cannot know its own rate for them. Give the optimizer all its groups in configure_optimizers, "
    "frozen ones too"
)

# For each optimizer, the learning rate of each group of weights.
Rates = list[list[Any]]


def is_tuning(trainer: Any) -> bool:
    """Whether a `Tuner` has called `fit`, only to run its finder."""
    finders = _callbacks(trainer, "LearningRateFinder", "BatchSizeFinder")
    if finders and not any(each._early_exit for each in finders):
        raise CannotStart(_OWN_FINDER)
    return bool(finders)


def cannot_resume(trainer: Any) -> str | None:
    """The reason, if a killed training must start again."""
    return _PRUNED if _callbacks(trainer, "ModelPruning") else None


def declared_directions(trainer: Any) -> Declared:
    """The mode means nothing to a saver of all or none, and another may save the worst."""
    savers = [it for it in model_savers(trainer) if it.save_top_k > 0]
    callbacks = savers + _callbacks(trainer, "EarlyStopping")
    return {
        each.monitor: (each.mode == "max", f"the mode of your {type(each).__name__}")
        for each in callbacks
        if all(it.mode == each.mode for it in callbacks if it.monitor == each.monitor)
    }


def loads_optimizers_early(trainer: Any) -> bool:
    """Whether `on_fit_start` already gives them a checkpoint's groups or schedulers."""
    return bool(_callbacks(trainer, "BaseFinetuning", "StochasticWeightAveraging"))


def users_callbacks(trainer: Any) -> list[Any]:
    """Not atune's, nor any that builds on one of Lightning's that does something."""
    empty = _kinds("Callback", "LambdaCallback")
    return [
        each
        for each in trainer.callbacks
        if not any(is_builtin(kind) and kind not in empty for kind in type(each).__mro__)
    ]


def is_builtin(code: Any) -> bool:
    return str(getattr(code, "__module__", None)).partition(".")[0] in (*_NAMES, "atune")


def has_state(owner: Any) -> bool:
    """Whether a callback or a data module saves any in a checkpoint."""
    return not is_builtin(owner.state_dict)


def state_roots(trainer: Any, module: Any) -> Roots:
    loaders = trainer.fit_loop._combined_loader
    # A later run would begin with another epoch's.
    is_reloaded = trainer.reload_dataloaders_every_n_epochs or loaders is None
    closed = (trainer, *trainer.optimizers, *trainer.strategy._lightning_optimizers)
    buffers = (it for part in module.modules() for it in saved_buffers(part).values())
    groups = (group for each in trainer.optimizers for group in each.param_groups)
    own = [it for it in trainer.callbacks if not is_builtin(type(it))]
    own += _callbacks(trainer, "LambdaCallback")
    return Roots(
        own={"module": module, **by_class(own), "datamodule": trainer.datamodule}
        | {"callbacks": trainer.callbacks},
        data={"data": None if is_reloaded else (*loaders.flattened,)},
        closed=by_class((*closed, *schedulers(trainer))),
        weights=[*module.parameters(), *buffers],
        learning=[it for group in groups for it in group["params"]],
        packages=_NAMES,
    )


def model_savers(trainer: Any) -> list[Any]:
    return _callbacks(trainer, "ModelCheckpoint")


def csv_loggers(trainer: Any) -> list[Any]:
    kinds = tuple(each.loggers.CSVLogger for each in _TRAINER_PACKAGES)
    return [each for each in trainer.loggers if isinstance(each, kinds)]


def let_config_be_saved_again(trainer: Any) -> None:
    """`LightningCLI` refuses a folder that has a config, though the trial's last run wrote it."""
    for each in trainer.callbacks:
        if any(kind.__name__ == "SaveConfigCallback" for kind in type(each).__mro__):
            each.overwrite = True


def keep_patience(trainer: Any, states: dict[str, Any]) -> None:
    """A fork's own, before its early stopping loads its parent's state."""
    for stopper in trainer.early_stopping_callbacks:
        if stopper.state_key in states:
            states[stopper.state_key]["patience"] = stopper.patience


def backbone_rate(trainer: Any, settings: Any, begun: int) -> float | None:
    """Where `BackboneFinetuning` has it once `begun` epochs have begun, if the head's stays put."""
    for each in _callbacks(trainer, "BackboneFinetuning"):
        if each.previous_backbone_lr is not None:
            head = settings[0][0][0]["lr"]
            rate = each.backbone_initial_lr or head * each.backbone_initial_ratio_lr
            for epoch in range(each.unfreeze_backbone_at_epoch + 1, begun):
                rate *= each.lambda_func(epoch + 1)
                rate = min(rate, head) if each.should_align else rate
            return float(rate)
    return None


def adapt_fork(trainer: Any, settings: Any, loaded: Rates, backbone: float | None) -> None:
    """`loaded` are its parent's rates, and `backbone` is its parent's `backbone_rate`."""
    begun = trainer.current_epoch + trainer.fit_loop.restarted_mid_epoch
    has_grown = sum(map(len, loaded)) > sum(map(len, settings[0]))
    own = backbone_rate(trainer, settings, begun)
    if has_grown and own is None:
        raise UsageError(_ADDED_GROUP)
    for each in _callbacks(trainer, "BackboneFinetuning"):
        if own is None:
            _thaw_if_late(trainer, each, begun)
            continue
        scale = own / backbone if backbone else 1
        each.previous_backbone_lr *= scale
        has_risen = begun > each.unfreeze_backbone_at_epoch + 1
        if has_grown or has_risen:  # Or it has not set a rate yet.
            _scale_last_group(trainer, loaded[0], scale, has_risen and each.should_align)


def accumulate_by_schedule(trainer: Any) -> None:
    """By a fork's own, if it has missed the start of its epoch."""
    if trainer.fit_loop.restarted_mid_epoch:
        for each in _callbacks(trainer, "GradientAccumulationScheduler"):
            each.on_train_epoch_start(trainer, trainer.lightning_module)


def _scale_last_group(trainer: Any, loaded: list[Any], scale: float, aligns: bool) -> None:
    """If it `aligns`, a backbone's rate that was within the head's stays so."""
    groups, rate = trainer.optimizers[0].param_groups, loaded[-1] * scale
    groups[-1]["lr"] = min(rate, groups[0]["lr"]) if aligns and loaded[-1] <= loaded[0] else rate


def _thaw_if_late(trainer: Any, callback: Any, begun: int) -> None:
    """A fork may start after its epoch to thaw, and before its parent's."""
    usual = [kind.finetune_function for kind in _kinds("BackboneFinetuning")]
    if type(callback).finetune_function in usual:
        module, optimizer = trainer.lightning_module, trainer.optimizers[0]
        count = len(optimizer.param_groups)
        for epoch in range(callback.unfreeze_backbone_at_epoch, begun):
            callback.finetune_function(module, epoch, optimizer)
        callback._store(module, 0, count, optimizer.param_groups)


def schedulers(trainer: Any) -> list[Any]:
    return [config.scheduler for config in trainer.lr_scheduler_configs]


def intervals(trainer: Any) -> dict[Any, str]:
    """Each scheduler's. The user's own code may step one otherwise, or only for a time."""
    configs, module = trainer.lr_scheduler_configs, trainer.lightning_module
    if module.automatic_optimization and is_builtin(module.lr_scheduler_step):
        return {it.scheduler: it.interval for it in configs}
    steps, epoch = trainer.fit_loop.epoch_loop._batches_that_stepped, trainer.current_epoch
    found = {}
    for each in (it for it in configs if counts_steps(it.scheduler)):
        if (count := steps_of(each.scheduler)) == steps // each.frequency:
            found[each.scheduler] = "step" if steps > epoch else each.interval
        elif each.interval == "epoch" and count == epoch // each.frequency:
            found[each.scheduler] = "epoch"
    return found


def rates(trainer: Any) -> Rates:
    return [[group.get("lr") for group in each.param_groups] for each in trainer.optimizers]


def resume_averaging(trainer: Any, loaded: Rates) -> None:
    """It would make its scheduler only as the next epoch starts, and move the rates in doing so."""
    for each in _callbacks(trainer, "StochasticWeightAveraging"):
        if each._scheduler_state is not None and trainer.current_epoch <= each.swa_end:
            groups = trainer.optimizers[0].param_groups
            # It has begun, though a fork may be set to begin later.
            each._swa_epoch_start = min(each._swa_epoch_start, trainer.current_epoch + 1)
            before = [(group["lr"], group["swa_lr"]) for group in groups]
            each.on_train_epoch_start(trainer, trainer.lightning_module)
            done = _share_annealed(each._swa_scheduler)
            for group, (rate, target), then in zip(groups, before, loaded[0], strict=True):
                # That share of the rate is the target's, which a fork sets apart from its own rate.
                scale = rate / then if then else 1
                group["lr"] = rate + done * (group["swa_lr"] - scale * target)


def _share_annealed(scheduler: Any) -> float:
    steps, total = scheduler._step_count - 1, scheduler.anneal_epochs
    return float(scheduler.anneal_func(steps / total)) if steps < total else 1


def _callbacks(trainer: Any, *names: str) -> list[Any]:
    kinds = _kinds(*names)
    return [each for each in trainer.callbacks if isinstance(each, kinds)]


def _kinds(*names: str) -> tuple[Any, ...]:
    return tuple(getattr(each.callbacks, name) for each in _TRAINER_PACKAGES for name in names)
