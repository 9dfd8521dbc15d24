"""What earlier trials show of an objective: after which values it asks for what, and where it ends.

A run is a trial as it finished or paused, and its path is the values that it used, in order. The
paths form a tree, whose branches are only worked out when someone follows them.
"""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from enum import Enum
from functools import cached_property
from hashlib import blake2b
from heapq import merge
from math import inf
from typing import Any, NamedTuple

import numpy as np

from atune.journal.caches import Keep, Saved
from atune.journal.carried import is_carried
from atune.journal.entry import TrialEntry
from atune.journal.view import StudyView, study_of
from atune.model.distributions import Distribution, Space
from atune.model.states import COMPLETE, FAILED, PAUSED
from atune.samplers.branches import branches_at
from atune.samplers.cube import is_continuous

Params = Mapping[str, Any]
# A run's names and ranges. All continuous ranges are alike here, as none is ever used up.
_Layout = frozenset[tuple[str, Distribution | None]]
# A node with fewer runs is sorted again in no time.
_WORTH_SAVING = 256


class Question(NamedTuple):
    name: str
    distribution: Distribution


class End(Enum):
    TRIED = "a run that counts ended here"
    UNTRIED = "none did, and none went on"


class Node:
    """The runs that began with the same values, in order."""

    __slots__ = ("children", "keys", "names", "runs", "scanned", "used_up")

    def __init__(self) -> None:
        # For each run as far as they are sorted, a digest of its next `step_key`, or 0 if it ended.
        self.runs, self.keys = array("q"), array("q")
        # What those runs asked for next: one name, unless the objective varies or has changed.
        self.names: list[str] = []
        # The branches that someone has followed, and how many of its parent's keys this has seen.
        self.children: dict[str, Node] = {}
        self.scanned = 0
        # The last `Paths.situation` in which no untried configuration lay behind it.
        self.used_up: object = None

    def child(self, key: str) -> "Node | None":
        """With the runs that have been sorted."""
        child = self.children.get(key) or Node()
        if (start := child.scanned) < (end := len(self.keys)):
            places = np.flatnonzero(np.frombuffer(self.keys, np.int64)[start:] == _digest(key))
            runs = np.frombuffer(self.runs, np.int64)[start + places]
            child.runs.frombytes(runs[runs > (child.runs[-1] if child.runs else -1)].tobytes())
            child.scanned = end
        return self.children.setdefault(key, child) if child.runs else None

    def save(self, keep: Keep) -> Any:
        """A row for each large node, with its parent's place: the tree may be too deep to nest.

        Children are read first, so that none is ahead of its parent if a sampler is sorting.
        """
        nodes = [(0, "", self)]
        for place, (_, _, node) in enumerate(nodes):
            children = list(node.children.items())
            nodes += ((place, k, each) for k, each in children if len(each.keys) >= _WORTH_SAVING)
        return [[at, key, keep(node.keys), [*node.names]] for at, key, node in nodes[::-1]][::-1]

    def load(self, rows: Any, arrays: Sequence[bytes]) -> None:
        nodes = [self]
        for parent, key, *_ in rows[1:]:
            nodes.append(nodes[parent].children.setdefault(key, Node()))
        for node, (*_, keys, names) in zip(nodes, rows, strict=True):
            node.keys, node.names = array("q", arrays[keys]), names

    def next_name(self, params: Params, before: Container[str]) -> str | None:
        """An earlier run's comes first, so that the same values in another order are one path."""
        for name in self.names:
            if name in params:
                return name
        return first_not_in(before, params)


class _Tree:
    """Every run so far. It only grows, and what Ctrl-C cuts short is done again."""

    def __init__(self, view: StudyView) -> None:
        # The latest view that it has caught up with.
        self._view, self._study = view, (study := study_of(view))
        self.root = Node()
        # Each run's seq and trial, and up to which seq they are known.
        self.seqs, self._numbers, self._seen = array("q"), array("q"), 0
        # The runs with a value, by their layouts: the study's own, and those carried over.
        self.own: dict[_Layout, array[int]] = {}
        self.carried: dict[_Layout, array[int]] = {}
        self._laid_out = 0
        study.caches.resume("paths", self._load, self._save)

    def _save(self, view: StudyView, keep: Keep) -> Any:
        root, laid_out = self.root.save(keep), self._laid_out
        layouts = [
            [keep(runs) for runs in list(group.values()) if runs and runs[0] < laid_out]
            for group in (self.own, self.carried)
        ]
        count = bisect_right(self.seqs, seen := self._seen)
        return root, laid_out, layouts, seen, keep(self.seqs[:count]), keep(self._numbers[:count])

    def _load(self, saved: Saved) -> None:
        root, self._laid_out, layouts, self._seen, seqs, numbers = saved.content
        self.seqs.frombytes(saved.arrays[seqs])
        self._numbers.frombytes(saved.arrays[numbers])
        self.root.load(root, saved.arrays)
        self.root.runs.frombytes(np.arange(len(self.seqs)).tobytes())
        for group, indexes in zip((self.own, self.carried), layouts, strict=True):
            for runs in (array("q", saved.arrays[index]) for index in indexes):
                group[_layout_of(self.run(runs[0])[2])] = runs

    def catch_up(self, view: StudyView) -> None:
        if view.seq > self._seen:
            known = bisect_right(self.seqs, self._seen)
            events = [*merge(view.finished_since(self._seen), view.paused_since(self._seen))]
            self.seqs[known:] = array("q", [seq for seq, _ in events])
            self._numbers[known:] = array("q", [number for _, number in events])
            self.root.runs[known:] = array("q", range(known, known + len(events)))
            self._seen = view.seq
        self._view = view if view.seq > self._view.seq else self._view
        self._lay_out()

    def run(self, index: int) -> tuple[TrialEntry, Params, Space]:
        trial, seq = self._study.trials[self._numbers[index]], self.seqs[index]
        space: Space
        if trial.state_at(seq) is PAUSED:
            (values, space), names = trial.drawn(seq), trial.used_at(seq)
        elif trial.unconfirmed:  # Its worker died before it could say which proposals it used.
            (values, space), branches = trial.params(), branches_at(self._view.at(seq))
            likely = branches.used(values)
            in_order = dict.fromkeys((*trial.used, *branches.space, *likely))
            names = tuple(name for name in in_order if name in likely or name in trial.used)
        else:
            return trial, *trial.params()
        return trial, {name: values[name] for name in names}, {name: space[name] for name in names}

    def sort(self, node: Node, before: Container[str]) -> None:
        """Note where each of the node's new runs went on to."""
        for run in node.runs[len(node.keys) :]:
            params = self.run(run)[1]
            if (name := node.next_name(params, before)) is not None and name not in node.names:
                node.names.append(name)
            node.keys.append(0 if name is None else _digest(step_key(name, params[name])))

    def _lay_out(self) -> None:
        for index in range(self._laid_out, len(self.seqs)):
            trial, _, space = self.run(index)
            if trial.state_at(self.seqs[index]) is PAUSED or trial.objective_value() is not None:
                group = self.carried if is_carried(trial) else self.own
                runs = group.setdefault(_layout_of(space), array("q", [index]))
                runs.extend([index] if runs[-1] < index else [])
            self._laid_out = index + 1


class Paths:
    """The tree as a view sees it. A run counts unless it was set aside or is below `fidelity`.

    An objective may gain names or change ranges. So a run from before the run `changed` is read as
    a newer one with all its names was, until another like itself shows that it still holds.
    """

    def __init__(self, view: StudyView, fidelity: float = 0, changed: int | None = None) -> None:
        self.view, self._fidelity, study = view, fidelity, study_of(view)
        self._tree = tree = study.caches.get(_Tree) or study.caches.put(_Tree(view))
        tree.catch_up(view)
        self.root, self.count = tree.root, bisect_right(tree.seqs, view.seq)
        if changed is None:
            changes = study.code_seqs[: bisect_right(study.code_seqs, view.seq)]
            changed = bisect_left(tree.seqs, changes[-1]) if changes else 0
        self._changed = changed
        self._successors: dict[tuple[_Layout, int], Space | None] = {}

    def doubting(self) -> "Paths | None":
        """As if the objective had changed when its newest layout appeared. Its code need not."""
        newest = max((runs[0] for runs in self._own.values()), default=0)
        return Paths(self.view, self._fidelity, newest) if newest > self._changed else None

    def after(self, node: Node, before: Container[str]) -> Question | End:
        """What the latest run that can tell was asked there. `before` names the way to it."""
        self._tree.sort(node, before)
        stopped = []
        for run in self._latest_first(node):
            trial, params, space = self._tree.run(run)
            name = node.next_name(params, before)
            if newer := self._successor(run, trial, space):
                name, space = name or first_not_in(before, newer), newer
            if name is not None:
                return Question(name, space[name])
            if params and self._counts(run, trial) and not self._is_in_doubt(run, trial, space):
                if trial.state_at(self._tree.seqs[run]) is COMPLETE:
                    return End.TRIED
                stopped.append((run, trial, params))
        is_accident = len(stopped) == 1 and self._may_be_an_accident(*stopped[0])
        return End.TRIED if stopped and not is_accident else End.UNTRIED

    def child(self, node: Node, key: str) -> Node | None:
        """To be asked once `after` has been."""
        return child if (child := node.child(key)) and child.runs[0] < self.count else None

    def situation(self, node: Node) -> object:
        """While this is the same, so is all that `after` says of the node and those behind it."""
        return bisect_left(node.runs, self.count), self._circumstances

    @cached_property
    def _circumstances(self) -> object:
        layouts = len(self._own), len(self._carried), sum(map(self._holds_now, self._own))
        return self._fidelity, self._changed, len(self.view.set_aside), layouts

    def _latest_first(self, node: Node) -> Iterator[int]:
        return map(node.runs.__getitem__, reversed(range(bisect_left(node.runs, self.count))))

    def _counts(self, run: int, trial: TrialEntry) -> bool:
        if trial.number in self.view.set_aside:
            return False
        seq = self._tree.seqs[run]
        return trial.state_at(seq) is FAILED or fidelity_of(trial, seq) >= self._fidelity

    def _is_in_doubt(self, run: int, trial: TrialEntry, space: Space) -> bool:
        """Whether an edit may have mended it, or added to a branch that would stay closed."""
        is_pause = trial.state_at(self._tree.seqs[run]) is PAUSED
        has_value = is_pause or trial.objective_value() is not None
        if is_carried(trial):
            return not has_value and self._closes_a_branch(space)
        if run >= self._changed:
            return False
        return not has_value or (
            self._closes_a_branch(space) and not self._holds_now(_layout_of(space))
        )

    def _closes_a_branch(self, space: Space) -> bool:
        return not any(map(is_continuous, space.values())) and self._is_endless

    def _may_be_an_accident(self, run: int, trial: TrialEntry, params: Params) -> bool:
        """Whether it failed after names at which other trials have gone on."""
        if trial.state_at(self._tree.seqs[run]) is not FAILED or trial.reports:
            return False
        name_sets = [{name for name, _ in layout} for layout in self._own]
        if params.keys() in name_sets and not self._is_endless:
            return False
        return any(params.keys() < each for each in name_sets)

    @cached_property
    def _is_endless(self) -> bool:
        """Whether untried points never run out, so that a branch closed in error stays so."""
        return any(each is None for layout in self._own for _, each in layout)

    def _successor(self, run: int, trial: TrialEntry, space: Space) -> Space | None:
        """The space that an outdated run would have today."""
        if not (is_carried(trial) or run < self._changed < self.count):
            return None
        changed = 0 if is_carried(trial) else self._changed
        if (key := (layout := _layout_of(space), changed)) not in self._successors:
            new = (
                self._tree.run(runs[0])[2]
                for other, runs in self._own.items()
                if runs[0] >= changed and other not in self._carried
            )
            wider = (each for each in new if each.keys() >= space.keys())
            self._successors[key] = None if self._holds_now(layout, changed) else next(wider, None)
        return self._successors[key]

    def _holds_now(self, layout: _Layout, changed: int | None = None) -> bool:
        runs = self._own.get(layout, ())
        since = self._changed if changed is None else changed
        return bisect_left(runs, since) < bisect_left(runs, self.count)

    @cached_property
    def _own(self) -> Mapping[_Layout, Sequence[int]]:
        return {layout: runs for layout, runs in self._tree.own.items() if runs[0] < self.count}

    @cached_property
    def _carried(self) -> set[_Layout]:
        return {layout for layout, runs in self._tree.carried.items() if runs[0] < self.count}


def step_key(name: str, value: Any) -> str:
    """Equal for equal values. A float's last bits are left out: 0.1 + 0.2 is 0.3."""
    return f"{value + 0.0:.14e}\0{name}" if type(value) is float else f"{value!r}\0{name}"


def first_not_in(before: Container[str], names: Iterable[str]) -> str | None:
    return next((name for name in names if name not in before), None)


def fidelity_of(trial: TrialEntry, seq: int) -> float:
    note = trial.note(seq)
    return note.fidelity if note and note.fidelity else inf


def _digest(key: str) -> int:
    digest = blake2b(key.encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)


def _layout_of(space: Space) -> _Layout:
    return frozenset((name, None if is_continuous(each) else each) for name, each in space.items())
