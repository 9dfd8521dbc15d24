"""Putting a checkpoint's tallies back, in a resumed trial or in a fork."""

import logging
from collections import defaultdict
from collections.abc import Mapping
from functools import reduce
from operator import or_
from typing import Any

from atune.integrations import tally_rules
from atune.integrations.tallies import Place, Tallies
from atune.integrations.tally_holders import Holder, Path, metric_kinds
from atune.integrations.tally_rules import Changed, Tally, is_doubtful
from atune.integrations.tally_values import copied, refill


class Restoring:
    def __init__(self, tallies: Tallies, is_fork: bool, has_other_batches: bool) -> None:
        self._tallies, self.is_fork, self._has_other_batches = tallies, is_fork, has_other_batches
        self._lost: dict[Place, Tally] = {}

    def restore(self, saved: Mapping[str, Any], since: Mapping[Place, Any] | None = None) -> None:
        """If a fork is past its start, `since` has its parent's outlines at the same point."""
        tallies, self._lost = self._tallies, {}
        if not self.is_fork:
            self._restore_metrics(saved)
        changed = tallies.take_over(saved, self.is_fork)
        # A helper that training has put aside may be one that all trials begin with.
        others = saved["replaced"] - tallies.replaced()
        usable = {path: self._usable(path, each, path in others) for path, each in changed.items()}
        lost: defaultdict[Path, int] = defaultdict(int)
        for (path, _), it in self._still_lost().items():
            lost[path] |= it.cause
        anywhere = reduce(or_, lost.values(), 0)
        for path, each in usable.items():
            doubts = {k: it for k, it in each.items() if is_doubtful(k, it, lost[path], anywhere)}
            self._lose(path, doubts)
            if each := {name: it for name, it in each.items() if name not in doubts}:
                taken = self._forks(path, each, since) if self.is_fork else self._own(path, each)
                self._lose(path, each if taken is None else {})
                _put(tallies.holders[path], taken or {})
        tallies.look()

    def warn_of_losses(self, advice: str) -> None:
        """Not of what only set-up had changed, which this run does again."""
        lost = (place for place, it in self._still_lost().items() if not it.is_setup)
        if names := [".".join(filter(None, (*path, name))) for path, name in lost]:
            logging.getLogger("atune").warning(
                "training had changed %s, which atune cannot restore, so that starts afresh. %s",
                ", ".join(sorted(names)),
                advice,
            )

    def _restore_metrics(self, saved: Mapping[str, Any]) -> None:
        for path, tracker in self._tallies.metrics("MetricTracker"):
            for _ in range(len(tracker), saved["trackers"].get(path, 0)):
                tracker.increment()
        self._tallies.look()
        for path, metric in self._tallies.metrics("Metric"):
            if path in saved["metrics"]:
                state, count = copied(saved["metrics"][path])
                vars(metric).update(state, _update_count=count, _computed=None)

    def _usable(self, path: Path, changed: Changed, is_another: bool) -> Changed:
        if (holder := self._tallies.holders.get(path)) is None:
            return {}  # What would hold it is lost, and named.
        if self.is_fork and isinstance(holder.owner, metric_kinds()):
            return {}
        if self.is_fork:
            changed = tally_rules.inherited(
                changed, holder.is_helper, bool(path[0]), self._has_other_batches
            )
        unsaved = {name: it for name, it in changed.items() if not it.is_saved}
        is_moved = any(not it.is_setup for it in unsaved.values())
        is_torn = is_another or (holder.is_helper and is_moved)
        self._lose(path, changed if is_torn else unsaved)
        return {} if is_torn else {name: it for name, it in changed.items() if it.is_saved}

    def _own(self, path: Path, changed: Changed) -> Changed | None:
        built = {name: self._tallies.built.get((path, name)) for name in changed}
        return tally_rules.resumed(changed, built, self._tallies.holders[path].is_helper)

    def _forks(
        self, path: Path, changed: Changed, since: Mapping[Place, Any] | None
    ) -> Changed | None:
        tallies, starts = self._tallies, {}
        for name, it in changed.items():
            begun = tallies.begun.get(place := (path, name))
            if since:
                starts[name] = since.get(place), tallies.outlines.get(place)
            elif (
                place in tallies.set_by_on_train_start
                and type(begun) is float
                and begun != it.begun
            ):
                starts[name] = it.reached, begun  # It stands: that hook may go by the progress.
            else:
                starts[name] = it.begun, begun
        holder = tallies.holders[path]
        return tally_rules.carried(changed, starts, holder.values, holder.is_helper)

    def _lose(self, path: Path, changed: Changed) -> None:
        self._lost |= {(path, name): it for name, it in changed.items()}

    def _still_lost(self) -> dict[Place, Tally]:
        """The user's own code may have put some back."""
        now = self._tallies.outlines
        return {place: it for place, it in self._lost.items() if now.get(place) != it.reached}


def _put(holder: Holder, changed: Changed) -> None:
    """In place if training changed it so, since the objective or an optimizer may hold it."""
    for name, it in changed.items():
        held, value = holder.values.get(name), copied(it.value)
        if not (it.is_original and refill(held, value, it.has_original_members)):
            holder.put(name, value)
