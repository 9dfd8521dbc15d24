"""The records that a `Trainer`'s callbacks keep in plain attributes, such as scores or an average.

Less is restored than under Lightning. A flag or a phase may stand for a change that `Effects` has
not seen. So a callback with no record to lose is left as it was built, and makes that change again.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any

from atune.integrations.tallies import Place, Tallies
from atune.integrations.tally_holders import Roots, metric_kinds, package_of
from atune.integrations.tally_restoring import Restoring
from atune.integrations.tally_rules import Cause, Tally
from atune.integrations.tally_values import CLOCKS, is_data, shape_of
from atune.integrations.torch_state import torch
from atune.integrations.transformers_effects import Effects
from atune.integrations.transformers_weights import held_modules
from atune.model.extras import import_extra

transformers = import_extra("transformers")

_MODULES_NAMES = {*vars(torch.nn.Module())}
_RANKS_FILE = "atune-callbacks-{}.pt"


class Records:
    """Make it before `on_train_begin`, and call `begin` after that."""

    def __init__(self, trainer: Any, is_fork: bool) -> None:
        self._trainer, self.tallies = trainer, Tallies(partial(_roots, trainer))
        self._rank = trainer.args.process_index
        self._restoring = Restoring(self.tallies, is_fork, has_other_batches=False)
        self._effects: Effects | None = None
        # By each callback's id, the attributes that its latest `on_epoch_begin` set.
        self._set_for_epoch: dict[int, set[str]] = {}

    def begin(self) -> None:
        self.tallies.begin()
        self._effects = Effects(self._trainer)

    def call_event(self, event: str, args: Any, state: Any, control: Any, **more: Any) -> Any:
        """In place of the handler's, so that each change has an author."""
        handler = self._trainer.callback_handler
        alone, base = copy(handler), getattr(transformers.TrainerCallback, event, None)
        for each in handler.callbacks:
            alone.callbacks = [each]
            before = dict(vars(each)) if event == "on_epoch_begin" else None
            hook = partial(type(handler).call_event, alone, event, args, state, control, **more)
            may_matter = getattr(type(each), event, None) is not base and _is_tallied(each)
            control = self._effects.watch(each, hook) if self._effects and may_matter else hook()
            if before is not None:
                new = {name for name, it in vars(each).items() if it is not before.get(name)}
                self._set_for_epoch[id(each)] = new
        return control

    def save(self, folder: Path) -> None:
        assert self._effects
        saved = self.tallies.saved()
        callbacks: dict[str, dict[Place, Tally]] = defaultdict(dict)
        for place, fields in saved["changed"].items():
            callbacks[place[0][0]][place] = Tally(*fields)
        saved |= {"changed": {}, "effects": {}, "for a fork": {}}
        for name, tallies in callbacks.items():
            effects = self._effects.of(owner := self.tallies.holders[name,].owner)
            chosen = dict(self._chosen(tallies, can_keep=effects is not None))
            saved["changed"] |= {place: tuple(it) for place, it in chosen.items()}
            if any(it.is_saved for it in chosen.values()):
                saved["effects"][name,] = effects
            # A fork may have to end its parent's epoch. It makes any effects in its own way.
            places = {((name,), it) for it in self._set_for_epoch.get(id(owner), ())}
            clocks = (k for k in places & chosen.keys() if _is_clock(chosen[k]) and not effects)
            saved["for a fork"] |= {place: tuple(chosen[place]) for place in clocks}
        torch.save(saved, folder / _RANKS_FILE.format(self._rank), pickle_protocol=5)

    def restore(self, folder: Path) -> None:
        assert self._effects
        if not (path := folder / _RANKS_FILE.format(self._rank)).exists():  # It had fewer ranks.
            path = folder / _RANKS_FILE.format(0)
        saved, holders = torch.load(path, weights_only=False), self.tallies.holders
        if self._restoring.is_fork:  # A count of the parent's would not match a list of its own.
            saved |= {"changed": saved["for a fork"], "effects": {}}
        for name in saved["effects"].keys() & holders.keys():
            self._effects.restore(holders[name].owner, saved["effects"][name])
        self._restoring.restore(saved)
        self._restoring.warn_of_losses("If that matters, make the callback an ExportableState")

    def _chosen(
        self, tallies: Mapping[Place, Tally], can_keep: bool
    ) -> Iterator[tuple[Place, Tally]]:
        """Of one callback and its helpers. A resume names those that are not saved."""
        has_record = any(
            it.is_saved and (it.cause & Cause.VALIDATION or shape_of(it.value))
            for it in tallies.values()
            if type(it.reached) is not bool
        )
        # Its other values may tell it that it has an object, such as an open file.
        can_keep &= all(
            it.cause == Cause.START_HOOKS or is_data(self.tallies.holders[path].values[name])
            for (path, name), it in tallies.items()
        )
        for place, it in tallies.items():
            if type(it.reached) is not bool:
                is_kept = can_keep and (has_record or self._is_new(place, it))
                yield place, it if is_kept else it._replace(is_saved=False, value=None)
            elif can_keep and has_record and it.cause != Cause.START_HOOKS:
                # Also the first batch's, or the callback would begin its record again.
                flag = self.tallies.holders[place[0]].values[place[1]]
                yield place, it._replace(cause=Cause.TRAINING.value, is_saved=True, value=flag)

    def _is_new(self, place: Place, tally: Tally) -> bool:
        """Such as an epoch's starting time, without which `on_epoch_end` would raise."""
        kind = type(self.tallies.holders[place[0]].owner)
        if place not in self.tallies.built and not hasattr(kind, place[1]):
            return True
        return _is_clock(tally) and getattr(kind, place[1], None) is None


def _is_clock(tally: Tally) -> bool:
    """As far as one can tell: a count starts at 0, and a stage is a name or an integer."""
    return tally.begun is None and type(tally.value) in CLOCKS


def _roots(trainer: Any) -> Roots:
    callbacks = trainer.callback_handler.callbacks
    # `Weights` saves these.
    modules = {*trainer.model.modules(), *(it for _, it in held_modules(trainer))}
    others = [it for it in modules if not isinstance(it, metric_kinds())]
    others += [trainer, trainer.args, trainer.optimizer, trainer.lr_scheduler, *callbacks]
    others.append(getattr(trainer.optimizer, "optimizer", None))  # Accelerate wraps the user's.
    return Roots(trainer.model, {}, [*filter(_is_tallied, callbacks)], others, _MODULES_NAMES)


def _is_tallied(callback: Any) -> bool:
    """Not atune's, nor one that exports its state or builds on another of Transformers'."""
    kinds = {*type(callback).__mro__} - {transformers.TrainerCallback}
    return {*map(package_of, kinds)}.isdisjoint(("atune", "transformers"))
