"""The attributes of a Transformers training's model and callbacks, kept as Lightning's are."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from atune.integrations import torch_state
from atune.integrations.tallies import Tallies
from atune.integrations.tally_holders import Roots, metric_kinds, package_of
from atune.integrations.tally_restoring import Restoring
from atune.integrations.tally_rules import Cause
from atune.integrations.torch_state import torch
from atune.model.extras import import_extra

transformers = import_extra("transformers")

_Base = transformers.TrainerCallback
_Exportable = transformers.trainer_callback.ExportableState
_MODULES_NAMES = {*vars(torch.nn.Module())}


class Attributes:
    """Make it before `on_train_begin`. `saved` is what `gathered` gave at the checkpoint."""

    def __init__(self, trainer: Any, saved: Any, is_fork: bool, has_other_batches: bool) -> None:
        self._trainer, self.tallies = trainer, Tallies(partial(_roots, trainer))
        self._restoring = Restoring(self.tallies, is_fork, has_other_batches)
        self._saved = torch_state.unpacked(torch_state.of_this_rank(saved)) if saved else {}
        self._before_epoch: Mapping[str, Any] | None = None

    def restore(self, is_before_epoch: bool = False) -> None:
        """To the checkpoint, or to before the `on_epoch_begin` that came before it."""
        if saved := self._saved.pop("before epoch" if is_before_epoch else "now", None):
            self._restoring.restore(saved)
            if not is_before_epoch:
                self._restoring.warn_of_losses("Keep it as data, or make it before train")

    def note_before_epoch(self) -> None:
        """Only if a resume may call an `on_epoch_begin` again, since this copies each value."""
        callbacks = _roots(self._trainer).callbacks
        hooks = {getattr(type(it), "on_epoch_begin", None) for it in callbacks}
        if self._trainer.args.eval_strategy != "epoch" and hooks - {_Base.on_epoch_begin}:
            self.tallies.note(Cause.TRAINING)
            self._before_epoch = self.tallies.saved()

    def gathered(self, is_in_epoch: bool) -> list[Any]:
        before = self._before_epoch if is_in_epoch else None
        saved = {"now": self.tallies.saved(), "before epoch": before}
        return torch_state.from_all_ranks(torch_state.packed(saved))


def _roots(trainer: Any) -> Roots:
    callbacks = trainer.callback_handler.callbacks
    theirs = [each for each in callbacks if _is_users(each) and not isinstance(each, _Exportable)]
    # `Weights` saves these.
    held = (it for each in (trainer, *callbacks) for it in vars(each).values())
    modules = [it for it in held if isinstance(it, torch.nn.Module)]
    others = [it for it in modules if not isinstance(it, metric_kinds())]
    others += [trainer, trainer.args, trainer.optimizer, trainer.lr_scheduler, *callbacks]
    others.append(getattr(trainer.optimizer, "optimizer", None))  # Accelerate wraps the user's.
    return Roots(trainer.model, theirs, others, _MODULES_NAMES)


def _is_users(callback: Any) -> bool:
    """Not atune's, nor one that builds on one of Transformers' that does something."""
    kinds = {*type(callback).__mro__} - {_Base, _Exportable}
    return {*map(package_of, kinds)}.isdisjoint(("atune", "transformers"))
