"""Seeing which values a training changes, and in which part of it."""

from collections.abc import Callable, Collection
from itertools import islice
from typing import Any

from atune.integrations.state import clocks
from atune.integrations.state.index import SAMPLED, Index, Place, Role, Roots, is_code
from atune.integrations.state.nodes import Absent, Key, is_array
from atune.integrations.state.pickles import Digest, Path
from atune.integrations.state.rules import Cause, History

_MOST_LEVELS = 4

Tables = dict[Path, dict[Key, Any]]


class Watch:
    def __init__(self, roots: Callable[[], Roots], ignored: Collection[str]) -> None:
        self.roots, self.index, self.since = roots, Index(ignored), clocks.now()
        self.index.extend(roots())
        # Of each large value: the outline of its sample, and that of the whole at the same time.
        self._large: dict[Place, tuple[Digest, Digest]] = {}
        self._now = self._outlines()
        self._built, self._begun = dict(self._now), dict(self._now)
        # The same two, by object.
        self._tables = [_by_path(self._now)] * 2
        self._earlier: dict[Place, Any] = {}
        self.causes: dict[Place, int] = {}
        # Of the values that the set-up has read from a clock.
        self.clocks: dict[Place, int] = {}
        # The reported metric's latest values.
        self.scores: list[float] = []

    def history(self, place: Place) -> History:
        built, begun, now = (it.get(place, Absent) for it in (self._built, self._begun, self._now))
        contents = self._earlier.get(place) or (*map(self._contents, self._tables, (built, begun)),)
        return History(built, begun, now, self.causes.get(place, 0), contents)

    def look(self) -> list[Place]:
        """What has changed since the last look."""
        before, self._now = self._now, self._outlines()
        places = [*self._now, *(place for place in before if place not in self._now)]
        return [it for it in places if before.get(it, Absent) != self._now.get(it, Absent)]

    def look_closely_next(self) -> None:
        """Otherwise a large value is read only if its sample has changed."""
        self._large = {}

    def note(self, cause: Cause) -> list[Place]:
        """It is behind every change since the last look."""
        changed = self.look()
        if cause == Cause.TRAINING:
            self._note_training(changed)
            return changed
        for place in changed:
            self.add(place, cause)
            if (clock := clocks.clock_of(self._now.get(place), self.since)) is not None:
                self.clocks[place] = clock
        return changed

    def _note_training(self, changed: list[Place]) -> None:
        scores = {place for place in changed if self._number(place) in self.scores}
        outer = {place for place in changed if self.index.roles[place[0]] is Role.OUTER}
        records = outer if outer & scores else ()
        for place in changed:
            if place in records or self.causes.get(place, 0) & (Cause.TRAINING | Cause.FIRST_USE):
                self.add(place, Cause.RUNNING)
            self.add(place, Cause.SCORE if place in scores else Cause.TRAINING)

    def note_start_hooks(self) -> list[Place]:
        """They give a value its start, and what they make has a path in every run."""
        known, closed = len(self.index.nodes), {*self.index.closed}
        self.index.extend(self.roots())
        closed ^= self.index.closed
        self._now = {place: it for place, it in self._now.items() if place[0] not in closed}
        new = islice(self.index.roles.items(), known, None)
        # A framework asks for the data late, but no hook has computed it.
        if data := {path for path, role in new if role is Role.DATA}:
            firsts = self._outlines(data)
            for table in (self._now, self._built, self._begun):
                table.update(firsts)
        changed = self.note(Cause.START_HOOKS)
        self._begun |= {place: self._now.get(place, Absent) for place in changed}
        self._tables[1] = _by_path(self._begun)
        return changed

    def add(self, place: Place, cause: int) -> None:
        self.causes[place] = self.causes.get(place, 0) | int(cause)

    def take_over(self, place: Place, earlier: History) -> None:
        """From an earlier run of the same trial."""
        self._built[place], self._begun[place] = earlier.built, earlier.begun
        self._earlier[place] = earlier.contents
        self.add(place, earlier.cause)

    def _outlines(self, only: Collection[Any] | None = None) -> dict[Place, Any]:
        self.index.names.refresh(self.roots().learning)
        return {place: self._outline(place, value) for place, value in self.index.values(only)}

    def _outline(self, place: Place, value: Any) -> Any:
        names = self.index.names
        quick = names.outline(value, self.index.roles[place[0]] in SAMPLED)
        if not (isinstance(quick, Digest) and quick.is_partial):
            return quick
        if place not in self._large or self._large[place][0] != quick:
            self._large[place] = quick, names.outline(value, is_sampled=False)
        return self._large[place][1]

    def _contents(self, tables: Tables, outline: Any, levels: int = _MOST_LEVELS) -> Any:
        """The values of the object that it refers to, if it is a reference."""
        if not (levels and isinstance(outline, Digest) and outline.text == ""):
            return None
        (path,) = outline.paths
        node = self.index.nodes.get(path)
        if node is None or path in self.index.closed or is_code(node.target):
            return None
        values = tables.get(path, {}).items()
        return {key: self._contents(tables, it, levels - 1) or it for key, it in values}

    def _number(self, place: Place) -> float | None:
        value = self._now.get(place)
        if self.scores and isinstance(value, Digest) and isinstance(place[1], str):
            held: Any = self.index.nodes[place[0]].values().get(place[1])
            value = held.item() if is_array(held) and held.ndim == 0 else None
        return value if type(value) is float else None


def _by_path(outlines: dict[Place, Any]) -> Tables:
    tables: Tables = {}
    for (path, key), it in outlines.items():
        tables.setdefault(path, {})[key] = it
    return tables
