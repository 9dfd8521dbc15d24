"""A first look at what is left, from which lost descriptions are made good."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import sha256
from itertools import pairwise, product
from typing import Any

import orjson

from atune.audit.repairing.salvage import Gap, Piece
from atune.journal.draft import Draft
from atune.journal.lines import HASH_DIGITS, hash_of, verifies
from atune.journal.records import SHAPES, Record, check_shape
from atune.journal.state import JournalState
from atune.journal.values import decode_value
from atune.model.config import SIGNS, StudyConfig
from atune.model.distributions import (
    CategoricalDistribution,
    Distribution,
    FloatDistribution,
    IntDistribution,
    exact_key,
)

# The field that numbers each kind of description.
NUMBERED_BY = {"worker": "worker", "distribution": "id", "study": "study"}
_SEEDS_TRIED = 100_000
_LAYOUTS: set[tuple[Any, ...]] = set()


@dataclass
class Survey:
    """Keys are the ids of the damaged journal."""

    described: set[tuple[str, int]] = field(default_factory=set)
    # Descriptions that do not verify, each with whether it may yet be right.
    hints: dict[tuple[str, int], tuple[Record, bool]] = field(default_factory=dict)
    # The names and the values that were drawn from each distribution that is not described.
    names: dict[int, str] = field(default_factory=dict)
    values: dict[int, list[Any]] = field(default_factory=lambda: defaultdict(list))
    objectives: dict[int, int] = field(default_factory=dict)
    widths: dict[int, int] = field(default_factory=dict)
    spaces: dict[int, Mapping[str, int]] = field(default_factory=dict)
    # The name that each worker binds, and the first worker to write to each study.
    binds: dict[int, str] = field(default_factory=dict)
    writers: dict[int, int] = field(default_factory=dict)
    # The gap last seen when each study that is not described first showed.
    gaps: dict[int, Gap] = field(default_factory=dict)
    header: Record | None = None
    trusted: int = 0

    def look(self, salvaged: Iterable[Piece | Gap]) -> None:
        gap = None
        for item in salvaged:
            if isinstance(item, Gap):
                gap = item
                for piece in item.doubtful:
                    if is_well_formed(piece.record) and piece.record["op"] in NUMBERED_BY:
                        self.hints[key_of(piece.record)] = piece.record, piece in item.unproven
            else:
                self.trusted += 1
                if is_well_formed(item.record):
                    self._note(item.record, gap)

    def _note(self, record: Record, gap: Gap | None) -> None:
        op = record["op"]
        if op == "journal":
            self.header = self.header or record
        if op in NUMBERED_BY:
            self.described.add(key_of(record))
        if op == "worker" and "binds" in record:
            self.binds[record["worker"]] = record["binds"]
        if op in ("params", "import"):
            with suppress(LookupError, TypeError, ValueError):
                for name, reference in record.get("distributions", {}).items():
                    if ("distribution", reference) not in self.described:
                        self.names[reference] = name
                        self.values[reference].append(decode_value(record["params"][name]))
        if (
            "study" in SHAPES[op].required
            and ("study", study := record["study"]) not in self.described
        ):
            if gap and study not in self.gaps:
                self.gaps[study] = gap
            self.writers.setdefault(study, record["worker"])
            if op in ("transition", "report", "import") and "values" in record:
                self.objectives.setdefault(study, len(record["values"]))
            if op == "params" and "distributions" in record:
                self.spaces.setdefault(study, record["distributions"])
            if op == "replicate":
                self.widths[study] = max(self.widths.get(study, 1), record["index"] + 1)


def key_of(description: Record) -> tuple[str, int]:
    return description["op"], description[NUMBERED_BY[description["op"]]]


def is_well_formed(record: Record) -> bool:
    """Whether it is a record that we know, with the right fields. Lines repeat a few layouts."""
    try:
        layout = (record["op"], *record, *map(type, record.values()))
        if layout not in _LAYOUTS and check_shape(record) and len(_LAYOUTS) < 1000:
            _LAYOUTS.add(layout)
    except (ValueError, TypeError, LookupError):
        return False
    return record["op"] in SHAPES


def inferred_distribution(values: Sequence[Any], kind: str | None) -> Distribution:
    """The narrowest that holds all of `values`. Given no `kind`, it is judged by their look."""
    distinct = list({exact_key(value): value for value in values}.values()) or [0.0]
    kind = kind or _kind_by_look(distinct, len(values))
    if kind == "categorical":
        return CategoricalDistribution(distinct)
    cls = FloatDistribution if kind == "float" else IntDistribution
    return cls(min(distinct), max(distinct))


def _kind_by_look(distinct: list[Any], count: int) -> str:
    """Numbers are choices if a few of them come up again and again, and lie on no grid."""
    types = set(map(type, distinct))
    if types not in ({float}, {int}) or not all(abs(value) < 2**63 for value in distinct):
        return "categorical"
    steps = [after - before for before, after in pairwise(sorted(distinct))]
    dense = types == {int} and sum(steps) < 2 * len(distinct)
    on_grid = len(steps) > 2 and max(steps) < 1.01 * min(steps)
    if 3 * len(distinct) <= count and len(distinct) <= 12 and not (dense or on_grid):
        return "categorical"
    return "float" if types == {float} else "int"


def proven_study(survey: Survey, study: int, name: str, seed: int | None) -> Record | None:
    """A lost `study` line, found again by trying settings until the next line's hash fits.

    That works for a study with a small or given seed, and defaults for what the rest leaves open.
    """
    gap = survey.gaps.get(study)
    if not gap or not gap.before or gap.before.record["op"] not in ("worker", "distribution"):
        return None
    before = gap.before
    after = next((p for p in (*gap.doubtful, gap.after) if p and p.seq == before.seq + 2), None)
    count = survey.objectives.get(study, 1)
    if after is None or not 0 < count <= 3:
        return None
    draft = Draft(JournalState({"writer": 1}), before.record["time"])
    draft.worker = before.record["worker"]
    draft.create_study(StudyConfig(name))
    record = {"seq": before.seq + 1, **draft.records[0], "study": study}
    if before.record["op"] == "distribution":  # Only a declared space is described before it.
        items = list(record.items())
        space = list(map(list, survey.spaces.get(study, {}).items()))
        record = dict([*items[:6], ("space", space), *items[6:]])
    guesses: list[Record] = [record]
    if hint := survey.hints.get(("study", study)):
        guesses.append({key: value for key, value in hint[0].items() if key != "hash"})
    seeds = [guesses[-1]["seed"], *range(_SEEDS_TRIED)] if seed is None else [seed]
    for guess, directions in product(guesses, product(SIGNS, repeat=count)):
        body = orjson.dumps(guess | {"directions": directions, "seed": -1})[:-1]
        start, _, end = (hash_of(before.text) + body).partition(b'"seed":-1')
        for each in seeds:
            due = sha256(b'%b"seed":%d%b' % (start, each, end)).hexdigest()[:HASH_DIGITS]
            if verifies(after.text, due.encode()):
                return guess | {"directions": list(directions), "seed": each}
    return None
