"""The records that a `Trainer`'s callbacks keep in plain attributes, such as scores or an average.

Less is restored than under Lightning. A flag or a phase often stands for a change to a data set,
a config or a loss, which no checkpoint has. Left as it was built, the callback makes it again.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from atune.integrations.tallies import Place, Tallies
from atune.integrations.tally_holders import Roots, metric_kinds, package_of
from atune.integrations.tally_restoring import Restoring
from atune.integrations.tally_rules import Cause, Tally
from atune.integrations.tally_values import is_data, shape_of
from atune.integrations.torch_state import torch
from atune.integrations.transformers_weights import held_modules
from atune.model.extras import import_extra

transformers = import_extra("transformers")

_Exportable = transformers.trainer_callback.ExportableState
_MODULES_NAMES = {*vars(torch.nn.Module())}
_RANKS_FILE = "atune-callbacks-{}.pt"


class Records:
    """Make it before `on_train_begin`."""

    def __init__(self, trainer: Any, is_fork: bool, has_other_batches: bool) -> None:
        self._rank, self.tallies = trainer.args.process_index, Tallies(partial(_roots, trainer))
        self._restoring = Restoring(self.tallies, is_fork, has_other_batches)

    def save(self, folder: Path) -> None:
        saved = self.tallies.saved()
        callbacks: dict[str, dict[Place, Tally]] = defaultdict(dict)
        for place, fields in saved["changed"].items():
            callbacks[place[0][0]][place] = Tally(*fields)
        saved["changed"] = dict(it for each in callbacks.values() for it in self._chosen(each))
        torch.save(saved, folder / _RANKS_FILE.format(self._rank), pickle_protocol=5)

    def restore(self, folder: Path) -> None:
        if not (path := folder / _RANKS_FILE.format(self._rank)).exists():  # It had fewer ranks.
            path = folder / _RANKS_FILE.format(0)
        self._restoring.restore(torch.load(path, weights_only=False))
        self._restoring.warn_of_losses("If that matters, make the callback an ExportableState")

    def _chosen(self, tallies: Mapping[Place, Tally]) -> Iterator[tuple[Place, tuple[Any, ...]]]:
        """Of one callback and its helpers. A resume names those that are not saved."""
        has_record = any(
            it.is_saved and (it.cause & Cause.VALIDATION or shape_of(it.value))
            for it in tallies.values()
        )
        # Its other values may tell it that it has this one, such as an open file.
        has_made_an_object = any(
            it.cause != Cause.START_HOOKS and not is_data(self.tallies.holders[path].values[name])
            for (path, name), it in tallies.items()
        )
        for place, it in tallies.items():
            if type(it.reached) is not bool:
                is_kept = (has_record or self._is_new(place)) and not has_made_an_object
                yield place, tuple(it if is_kept else it._replace(is_saved=False, value=None))

    def _is_new(self, place: Place) -> bool:
        """Such as an epoch's starting time, without which `on_epoch_end` would raise."""
        kind = type(self.tallies.holders[place[0]].owner)
        return place not in self.tallies.built and not hasattr(kind, place[1])


def _roots(trainer: Any) -> Roots:
    callbacks = trainer.callback_handler.callbacks
    theirs = [each for each in callbacks if _is_users(each) and not isinstance(each, _Exportable)]
    # `Weights` saves these.
    modules = {*trainer.model.modules(), *(it for _, it in held_modules(trainer))}
    others = [it for it in modules if not isinstance(it, metric_kinds())]
    others += [trainer, trainer.args, trainer.optimizer, trainer.lr_scheduler, *callbacks]
    others.append(getattr(trainer.optimizer, "optimizer", None))  # Accelerate wraps the user's.
    return Roots(trainer.model, {}, theirs, others, _MODULES_NAMES)


def _is_users(callback: Any) -> bool:
    """Not atune's, nor one that builds on one of Transformers' that does something."""
    kinds = {*type(callback).__mro__} - {transformers.TrainerCallback, _Exportable}
    return {*map(package_of, kinds)}.isdisjoint(("atune", "transformers"))
