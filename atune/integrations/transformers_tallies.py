"""The records that a `Trainer`'s callbacks keep in plain attributes, through a checkpoint."""

from collections import defaultdict
from collections.abc import Callable
from copy import copy
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from atune.integrations.tallies import Place, Tallies
from atune.integrations.tally_holders import Path as Name
from atune.integrations.tally_holders import Roots, metric_kinds, package_of
from atune.integrations.tally_restoring import Restoring
from atune.integrations.tally_rules import Tally
from atune.integrations.torch_state import torch
from atune.integrations.transformers_effects import Effects
from atune.integrations.transformers_keeping import Keeping, Kept, Seen
from atune.integrations.transformers_objects import Objects
from atune.integrations.transformers_weights import held_modules, modules_of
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
        # By each callback's id: the attributes that its latest `on_epoch_begin` set, and for each
        # hook the integers that every call has moved. Those are counts, and not stages.
        self._set_for_epoch: dict[int, set[str]] = {}
        self._counts: dict[int, dict[str, set[str]]] = defaultdict(dict)

    def begin(self) -> None:
        self.tallies.begin()
        self._effects, self._objects = Effects(self._trainer), Objects(self._trainer)
        callbacks = self._trainer.callback_handler.callbacks
        self._first_modules = {id(each): {*modules_of(each)} for each in callbacks}

    def call_event(self, event: str, args: Any, state: Any, control: Any, **more: Any) -> Any:
        """In place of the handler's, so that each change has an author."""
        handler = self._trainer.callback_handler
        alone, base = copy(handler), getattr(transformers.TrainerCallback, event, None)
        for each in handler.callbacks:
            alone.callbacks = [each]
            hook = partial(type(handler).call_event, alone, event, args, state, control, **more)
            may_matter = getattr(type(each), event, None) is not base and _is_tallied(each)
            control = self._watch(each, event, hook) if may_matter else hook()
        return control

    def save(self, folder: Path) -> list[Any]:
        """It gives the modules that it has saved whole."""
        saved, keeping = self.tallies.saved(), Keeping(self.tallies, self._objects)
        callbacks: dict[Name, dict[Place, Tally]] = defaultdict(dict)
        for place, fields in saved.pop("changed").items():
            callbacks[place[0][:1]][place] = Tally(*fields)
        saved["callbacks"], modules = {}, list[Any]()
        for name, changed in callbacks.items():
            owner = self.tallies.holders[name].owner
            kept = keeping.kept(changed, self._seen(name, owner))
            saved["callbacks"][name] = self._counts[id(owner)], tuple(kept)
            modules += [vars(owner)[attribute] for _, attribute in kept.modules]
        torch.save(saved, folder / _RANKS_FILE.format(self._rank), pickle_protocol=5)
        return modules

    def restore(self, folder: Path) -> None:
        if not (path := folder / _RANKS_FILE.format(self._rank)).exists():  # It had fewer ranks.
            path = folder / _RANKS_FILE.format(0)
        saved = torch.load(path, weights_only=False) | {"changed": {}}
        for name in saved["callbacks"].keys() & self.tallies.holders.keys():
            owner = self.tallies.holders[name].owner
            self._counts[id(owner)], fields = saved["callbacks"][name]
            saved["changed"] |= self._take_up(owner, Kept(*fields))
        self._restoring.restore(saved)
        self._restoring.warn_of_losses("If that matters, make the callback an ExportableState")

    def _take_up(self, callback: Any, kept: Kept) -> dict[Place, Tally]:
        assert self._effects
        if not (places := kept.for_a_fork if self._restoring.is_fork else kept.tallies):
            return {}
        self._effects.restore(callback, kept.effects)
        objects = self._objects.unpickled(kept.objects) if kept.objects else {}
        tallies = {place: Tally(*kept.tallies[place]) for place in places}
        return {k: it._replace(value=objects.get(k, it.value)) for k, it in tallies.items()}

    def _watch(self, callback: Any, event: str, hook: Callable[[], Any]) -> Any:
        before, counts = dict(vars(callback)), self._counts[id(callback)]
        control = self._effects.watch(callback, hook) if self._effects else hook()
        new = {name: it for name, it in vars(callback).items() if it is not before.get(name)}
        if event == "on_epoch_begin":
            self._set_for_epoch[id(callback)] = {*new}
        olds = {name: before.get(name, getattr(type(callback), name, None)) for name in new}
        moved = {k for k, it in new.items() if type(it) is type(olds[k]) is int and it != olds[k]}
        counts[event] = counts.get(event, moved) & moved
        return control

    def _seen(self, name: Name, callback: Any) -> Seen:
        assert self._effects
        attributes = (
            chain.from_iterable(self._counts[id(callback)].values()),
            modules_of(callback).keys() - self._first_modules.get(id(callback), set()),
            self._set_for_epoch.get(id(callback), ()),
        )
        return Seen(
            self._effects.of(callback), *({(name, it) for it in each} for each in attributes)
        )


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
