"""Carrying a training's values from one run to the next, or saying why that cannot be done."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pickle import PicklingError
from typing import Any, NamedTuple

from atune.integrations.checkpoints import Training
from atune.integrations.state import clocks, rules, snapshots
from atune.integrations.state.index import Place, Role, Roots, name_of
from atune.integrations.state.nodes import ORDER, WHOLE, Absent
from atune.integrations.state.pickles import Names
from atune.integrations.state.rules import Cause, Choice, History
from atune.integrations.state.snapshots import Snapshot
from atune.integrations.state.tuning import Tuning, carried
from atune.integrations.state.watch import Watch

_MOST_NAMES = 9


class Saved(NamedTuple):
    now: Snapshot
    params: Mapping[str, Any]
    # In mid-epoch: before the hooks that began the epoch, and the outlines after them.
    before_hooks: Snapshot | None = None
    after_hooks: Mapping[Place, Any] | None = None


class Tracker:
    """Make it before a checkpoint is loaded, and tell it of each phase that the training enters.

    Every rank makes the same calls.
    """

    def __init__(
        self,
        roots: Callable[[], Roots],
        ignored: Collection[str],
        training: Training,
    ) -> None:
        self._watch, self._training = Watch(roots, ignored), training
        self._is_fork, self._refuse = training.is_fork, training.refuse
        self._index = self._watch.index
        self._epoch: tuple[Any, ...] = ()
        self._waiting: dict[Place, tuple[History, Any]] = {}
        self._is_new = self._awaits_batch = True
        self._tuning = Tuning({}, {})
        # What the first step after a resume must change: outlines that other trials have left, and
        # what may be copies of a parent's parameters.
        self._borrowed: dict[Place, Any] = {}
        self._copies: set[Place] = set()

    def after_early_hooks(self) -> None:
        """Those that start a training, and do not see its progress yet."""
        self._watch.note_start_hooks()

    def after_sanity_check(self) -> None:
        """A resumed run has none, and so lacks the objects that it has made."""
        self._index.extend(self._watch.roots(), is_late=True)
        self._watch.note(Cause.FIRST_USE)

    def after_start_hooks(self) -> None:
        self._watch.look_closely_next()
        self._set_last = {*self._watch.note_start_hooks()}
        self._firsts = {place: it for place, it in self._index.values() if place[1] != WHOLE}
        self._compared = snapshots.only_compared(self._watch)

    @contextmanager
    def epoch_hooks(self) -> Iterator[None]:
        """Around those that begin an epoch, if a run may resume within it and repeat them."""
        watch = self._watch
        watch.look_closely_next()
        watch.note(Cause.TRAINING)
        before = snapshots.take(watch, self._compared)
        yield
        watch.note(Cause.TRAINING)
        self._epoch = before, {place: watch.history(place).reached for place in watch.causes}

    def before_batch(self) -> None:
        if self._awaits_batch:
            self._watch.note(Cause.TRAINING)

    def after_batch(self) -> None:
        """A later run's first batch may also be the one at which a phase begins."""
        if not self._awaits_batch:
            return
        watch, waiting, self._awaits_batch, self._waiting = self._watch, self._waiting, False, {}
        set_up = {place for place, it in watch.causes.items() if it & Cause.FIRST_USE}
        for place in watch.note(Cause.FIRST_USE):
            if not (self._is_new or place in waiting or place in set_up):
                watch.add(place, Cause.TRAINING)
        if self._is_fork:
            choices = {k: rules.after_waiting(it[0], watch.history(k)) for k, it in waiting.items()}
            self._apply(choices, {place: value for place, (_, value) in waiting.items()})
            for place in waiting:
                watch.add(place, Cause.FIRST_USE)

    def saved(self, scores: Collection[float], is_in_epoch: bool) -> Saved:
        """For a report of `scores`. A hook may still take up those of the one before."""
        self._watch.scores = [*scores, *self._watch.scores][: 2 * len(scores)]
        self._watch.look_closely_next()
        self._watch.note(Cause.TRAINING)
        self._check_first_step()
        now = snapshots.take(self._watch, self._compared)
        return Saved(now, self._training.params, *(self._epoch if is_in_epoch else ()))

    def restore_epoch_start(self, saved: Saved) -> None:
        """For the epoch's hooks and for the batches that are read again. `restore` follows."""
        if saved.before_hooks:
            self._restore(saved.before_hooks, saved, None)

    def restore(self, saved: Saved) -> None:
        watch = self._watch
        watch.note(Cause.TRAINING)
        # Hooks that ran again may have decided otherwise, by the later weights.
        for place in () if self._is_fork else watch.causes.keys() - saved.now.histories.keys():
            path, key = place
            if watch.history(place).has_moved and self._index.roles[path] is Role.OWN and key:
                self._index.nodes[path].put(key, self._firsts.get(place, Absent))
        self._restore(saved.now, saved, saved.after_hooks)
        watch.scores = saved.now.scores

    def after_training(self) -> None:
        """A resumed one may end before it reports."""
        if self._borrowed:
            self._watch.note(Cause.TRAINING)
        self._check_first_step()

    def _holds(self, place: Place, saved: Any) -> bool:
        """Whether it has an equal of that, such as a table that the first trial to ask has made."""
        value = self._index.nodes[place[0]].values().get(place[1], Absent)
        return bool(Names().outline(value, True) == Names().outline(saved, True))

    def _check_first_step(self) -> None:
        borrowed, copies, self._borrowed, self._copies = self._borrowed, self._copies, {}, set()
        stale = (k for k, it in borrowed.items() if self._watch.history(k).reached == it)
        reasons = dict.fromkeys(stale, Choice.STALE)
        for place, value in self._index.values({path for path, _ in copies}):
            if place in copies and self._tuning.may_be_parents(value, self._index.names.paths):
                reasons[place] = Choice.COPIED
        self._refuse(_explained(reasons))

    def _restore(
        self, snapshot: Snapshot, saved: Saved, after_hooks: Mapping[Place, Any] | None
    ) -> None:
        self._is_new, last = False, saved.now
        try:
            if isinstance(snapshot.values, str):
                raise PicklingError(snapshot.values)
            values = self._index.names.loaded(snapshot.values)
        except Exception as error:  # The user's classes may have changed since.
            self._refuse(f"what training had changed cannot be restored: {error!r}")
            raise
        choices, watch, self._borrowed, self._copies = {}, self._watch, {}, set()
        if self._is_fork:
            self._tuning = Tuning(saved.params, self._training.params)
        for place, then in snapshot.histories.items():
            then, now = then._replace(cause=last.histories[place].cause), watch.history(place)
            choice = self._choice(place, then, now, snapshot, place in values)
            if choice is Choice.GONE and snapshot is not last:  # The last may name another.
                choice = Choice.TAKE
            if choice is Choice.TAKE and place in last.clocks:
                watch.clocks[place] = clock = last.clocks[place]
                values[place] = clocks.without_pause(values[place], clock, last.taken)
            elif choice is Choice.TAKE and self._is_fork:
                old, new = then.begun, now.begun
                if after_hooks is not None:  # It has begun this epoch by its own parameters.
                    old, new = after_hooks.get(place, old), now.reached
                    choice = Choice.LEAVE if old == then.reached else choice
                elif place in self._set_last:
                    choice = rules.after_last_hooks(then, now)
                values[place] = self._for_this_fork(place, values[place], old, new)
                if then.cause & Cause.RUNNING:  # Such as a ramp, which ends at a round number.
                    self._copies.discard(place)
            # One that cannot be saved is a connection, which the first trial to ask has opened.
            if (
                choice is Choice.BORROW
                and place in values
                and not self._holds(place, values[place])
            ):
                self._borrowed[place] = now.reached
            if choice is Choice.WAIT:
                self._waiting[place] = then, values[place]
            elif choice is Choice.TAKE or (place in values and then.reached == now.reached):
                self._take_over(place, then, now)
            choices[place] = choice
        self._apply(choices, values)

    def _for_this_fork(self, place: Place, value: Any, old: Any, new: Any) -> Any:
        """A parent's value, which began at the outline `old` where the fork's begins at `new`."""
        known = self._index.names.paths
        if (own := self._tuning.retuned(value, known)) is value:
            own = carried(value, old, new)
        is_as_built = type(own) in (float, str) and own == new
        if not is_as_built and self._tuning.may_be_parents(own, known):
            self._copies.add(place)
        return own

    def _take_over(self, place: Place, then: History, now: History) -> None:
        if self._is_fork:
            self._watch.add(place, then.cause)
            return
        self._watch.take_over(place, then)
        if then.has_moved and place in self._set_last:
            self._watch.add(place, Cause.RESET if now.begun == then.begun else Cause.DERIVED)

    def _choice(
        self, place: Place, then: History, now: History, snapshot: Snapshot, is_saved: bool
    ) -> Choice:
        role = self._index.roles.get(place[0])
        if role is None or self._index.is_ignored(place):  # What held a missing one is named.
            return Choice.LEAVE
        is_saved &= self._index.nodes[place[0]].can_put(place[1])
        begun = (then.begun, snapshot.since), (now.begun, self._watch.since)
        is_tuned = self._tuning.explains(then.begun, now.begun)
        if not is_tuned and place not in snapshot.clocks and clocks.are_readings(*begun):
            return Choice.TAKE if then.has_moved and is_saved else Choice.LEAVE
        rule = partial(rules.for_a_fork, is_tuned=is_tuned) if self._is_fork else rules.for_a_resume
        if (choice := rule(then, now, place[1], role)) not in (Choice.TAKE, Choice.WAIT):
            return choice
        if not (is_saved and self._index.nodes.keys() >= getattr(then.reached, "paths", set())):
            return Choice.LEAVE if choice is Choice.WAIT else rules.without_a_value(then, now)
        files = snapshot.files.get(place, ())
        if self._is_fork and files and role is not Role.DATA:  # They are its parent's.
            return Choice.LEAVE
        return choice if all(map(os.path.exists, files)) else Choice.GONE

    def _apply(self, choices: dict[Place, Choice], values: Mapping[Place, Any]) -> None:
        """Nothing is written if the checkpoint will not do, since trials may share some of it."""
        reasons = {place: it for place, it in choices.items() if isinstance(it.value, str)}
        taken = [place for place, it in choices.items() if it is Choice.TAKE and not reasons]
        for place in sorted(taken, key=lambda it: it[1] == ORDER):
            try:
                self._index.nodes[place[0]].put(place[1], values[place])
            except Exception:
                reasons[place] = Choice.UNSAVED
        self._refuse(_explained(reasons))
        self._watch.look()


def _explained(reasons: Mapping[Place, Choice]) -> str | None:
    if not reasons:
        return None
    place, reason = next(iter(reasons.items()))
    names = [*dict.fromkeys(map(name_of, reasons))][:_MOST_NAMES]
    advice = f"If it need not be restored, give the callback ignore={names!r}"
    return f"{reason.value.format(name_of(place))}. {advice}"
