"""Lightning's packages, and those of its own callbacks that need care when a trial resumes."""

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


def adapt_savers(trainer: Any, states: dict[str, Any], training: Training) -> None:
    """Of `ModelCheckpoint`. A fork's starts afresh, or it would delete its parent's files."""
    for saver in trainer.checkpoint_callbacks:
        state = states.pop(saver.state_key, None)
        if state and training.resumes_itself:
            states[saver.state_key] = state = training.relocated(state)
            # It forgets its best score in a new folder, which each run gives it.
            if folder := state.get("dirpath"):
                saver.dirpath = folder


def resume_averaging(trainer: Any) -> None:
    """It would make its scheduler only as the next epoch starts, and move the rates in doing so."""
    for each in _callbacks(trainer, "StochasticWeightAveraging"):
        if each._scheduler_state is not None and trainer.current_epoch <= each.swa_end:
            groups = trainer.optimizers[0].param_groups
            rates = [group["lr"] for group in groups]
            each.on_train_epoch_start(trainer, trainer.lightning_module)
            for group, rate in zip(groups, rates, strict=True):
                group["lr"] = rate


def _callbacks(trainer: Any, *names: str) -> list[Any]:
    modules = [getattr(package, "pytorch", package).callbacks for package in PACKAGES]
    kinds = tuple(getattr(module, name) for module in modules for name in names)
    return [each for each in trainer.callbacks if isinstance(each, kinds)]
