"""What a Lightning training counts outside its weights, such as a step or its best loss so far.

Few modules and callbacks save these themselves, since few were written to be paused.
"""

import logging
from collections.abc import Iterator, Mapping
from enum import Flag, auto
from typing import Any

from torchmetrics import Metric, MetricTracker

from atune.integrations.tally_holders import Holder, Path, holders
from atune.integrations.tally_values import carried, copied, is_data, outline, refill

# A holder's path, and a name in it.
Place = tuple[Path, str]


class Cause(Flag):
    """What has changed a value."""

    NOTHING = 0
    # The hooks that start a training, and its first batch, which fills caches. Each run has these.
    SETUP = auto()
    TRAINING = auto()
    VALIDATION = auto()


class Tallies:
    """Make it before a checkpoint is loaded, and call `begin` after the start hooks."""

    def __init__(self, trainer: Any, module: Any) -> None:
        self._trainer, self._module = trainer, module
        self._look()
        # Only the start hooks move the second. A fork's sanity check has seen other weights.
        self._built, self._begun = self.outlines, dict(self.outlines)
        self._causes: dict[Place, Cause] = {}
        self._is_new = self._awaits_batch = True

    def begin(self) -> None:
        self.note(Cause.SETUP)
        self._first_holders = self._holders

    def note(self, cause: Cause) -> None:
        """It is behind every change since the last note."""
        for place in self._changes():
            self._add(place, cause)
            if cause is Cause.SETUP:
                self._begun[place] = self.outlines[place]

    def note_batch(self) -> None:
        """A later run's first batch may also be the one at which a phase begins."""
        if self._awaits_batch:
            self._awaits_batch = False
            for place in self._changes():
                is_setup = self._is_new or Cause.SETUP in self._causes.get(place, Cause.NOTHING)
                self._add(place, Cause.SETUP if is_setup else Cause.TRAINING)

    def saved(self) -> dict[str, Any]:
        """As of the last note."""
        values, firsts = _values(self._holders), _values(self._first_holders)
        changed = {place: it for place, it in values.items() if place in self._causes}
        unsaved = {place for place, it in changed.items() if not is_data(it)}
        torn = {path for path, _ in unsaved if self._holders[path].is_helper}
        kept = {k: it for k, it in changed.items() if k not in unsaved and k[0] not in torn}
        metrics = {path: (it.metric_state, it._update_count) for path, it in self._owners(Metric)}
        return {
            "values": {place: copied(it) for place, it in kept.items()},
            "outlines": {place: self.outlines[place] for place in changed},
            "causes": {place: cause.value for place, cause in self._causes.items()},
            "built": {place: self._built.get(place) for place in changed},
            "begun": {place: self._begun.get(place) for place in kept},
            "in place": {place for place, it in kept.items() if it is firsts.get(place)},
            "replaced": self._replaced(),
            "trackers": {path: len(it) for path, it in self._owners(MetricTracker)},
            # Copies, since a collection's members share their state until it has grouped them.
            "metrics": copied(metrics),
        }

    def restore(
        self, saved: Mapping[str, Any], is_fork: bool, since: Mapping[Place, Any] | None = None
    ) -> list[Place]:
        """Returns what it could not restore, of all that the training would have to go on with.

        `since` are the parent's outlines at the point that a fork has reached, if past the start.
        """
        self._is_new, missed = False, []
        if not is_fork:
            self._begun |= saved["begun"]
            self._restore_metrics(saved)
        olds, news = (since, self.outlines) if since else (saved["begun"], self._begun)
        # A helper that training has put aside may be one that all trials begin with.
        others = saved["replaced"] - self._replaced()
        for place, cause in saved["causes"].items():
            self._add(place, Cause(cause))
        for place in self._wanted(saved, is_fork):
            path, name = place
            if place not in saved["values"] or path not in self._holders or path in others:
                missed.append(place)
                continue
            held, value = self._holders[path].values.get(name), copied(saved["values"][place])
            if is_fork:
                value = carried(value, olds.get(place), news.get(place), held)
            # The objective or an optimizer may hold it too.
            if not (place in saved["in place"] and (value is held or refill(held, value))):
                self._holders[path].put(name, value)
        self._look()
        trained = (place for place in missed if Cause(saved["causes"][place]) is not Cause.SETUP)
        return [place for place in trained if self.outlines.get(place) != saved["outlines"][place]]

    def _wanted(self, saved: Mapping[str, Any], is_fork: bool) -> Iterator[Place]:
        for place, built in saved["built"].items():
            cause, is_callbacks = Cause(saved["causes"][place]), bool(place[0][0])
            if is_fork:  # Its scores and its set-up are its own.
                is_wanted = Cause.TRAINING in cause
            elif is_callbacks and cause is Cause.SETUP:  # Such as the time at which it began.
                is_wanted = False
            else:  # One that began otherwise is not the trial's own: other trials may share it.
                is_wanted = built == self._built.get(place)
            if is_wanted:
                yield place

    def _restore_metrics(self, saved: Mapping[str, Any]) -> None:
        for path, tracker in self._owners(MetricTracker):
            for _ in range(len(tracker), saved["trackers"].get(path, 0)):
                tracker.increment()
        self._look()
        for path, metric in self._owners(Metric):
            if path in saved["metrics"]:
                state, count = copied(saved["metrics"][path])
                vars(metric).update(state, _update_count=count, _computed=None)

    def _replaced(self) -> set[Path]:
        firsts = {path: it.owner for path, it in self._first_holders.items() if it.is_helper}
        now = self._holders
        return {path for path, it in firsts.items() if path in now and now[path].owner is not it}

    def _add(self, place: Place, cause: Cause) -> None:
        self._causes[place] = self._causes.get(place, Cause.NOTHING) | cause

    def _changes(self) -> list[Place]:
        before = self.outlines
        self._look()
        return [place for place, it in self.outlines.items() if it != before.get(place, ...)]

    def _look(self) -> None:
        self._holders = holders(self._trainer, self._module)
        self.outlines = {place: outline(it) for place, it in _values(self._holders).items()}

    def _owners(self, kind: type) -> list[tuple[Path, Any]]:
        return [
            (path, it.owner) for path, it in self._holders.items() if isinstance(it.owner, kind)
        ]


def warn_of(missed: list[Place]) -> None:
    if missed:
        logging.getLogger("atune").warning(
            "training had changed %s, which atune cannot restore, so that starts afresh. Save it "
            "in on_save_checkpoint, or in a callback's state_dict",
            ", ".join(sorted(".".join(filter(None, (*path, name))) for path, name in missed)),
        )


def _values(found: Mapping[Path, Holder]) -> dict[Place, Any]:
    return {(path, name): it for path, each in found.items() for name, it in each.values.items()}
