"""A commit in the making: records are stamped, and given the ids that the state will expect."""

import math
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from atune.journal.entry import SEED_OF, Described, Note, TrialEntry
from atune.journal.records import Record
from atune.journal.state import JournalState, StudyState
from atune.journal.values import encode_distribution, encode_members
from atune.model.config import StudyConfig
from atune.model.distributions import Distribution, Space
from atune.model.states import RUNNING, TrialState


class Draft:
    """`state` is the journal before this commit; nothing added here shows in it yet."""

    def __init__(self, state: JournalState, time: int) -> None:
        self.state, self.time = state, time
        self.records: list[Record] = []
        self.worker = -1
        # Set by a commit that acknowledges something, and so must be on disk when it returns.
        self.sync = False
        self._distributions: dict[Distribution, int] = {}
        self._created: list[int] = []

    def add(self, op: str, **fields: Any) -> None:
        """Add a record of fields that are already encoded. Those that are None are left out."""
        self._add({"op": op, **fields})

    def _add(self, record: Record) -> None:
        if None in record.values():
            record = {k: value for k, value in record.items() if value is not None or k == "value"}
        record["worker"], record["time"] = self.worker, self.time
        self.records.append(record)

    def add_to(self, study: StudyState, trial: TrialEntry, op: str, **fields: Any) -> None:
        """Add a record about a trial, as its current attempt if it is running."""
        epoch = trial.epoch if trial.state is RUNNING else None
        self._add({"op": op, "study": study.id, "trial": trial.number, "epoch": epoch, **fields})

    def introduce(self, about: Mapping[str, Any]) -> None:
        """Describe the worker that writes this commit."""
        self.worker = len(self.state.workers)
        self.add("worker", **encode_members(about))

    def describe(self, space: Space) -> dict[str, int]:
        """The id of each distribution, described first if the journal lacks it."""
        if isinstance(space, Described):
            return space.references
        known = self.state.distribution_ids
        return {
            name: known[distribution] if distribution in known else self._describe(distribution)
            for name, distribution in space.items()
        }

    def _describe(self, distribution: Distribution) -> int:
        if distribution not in self._distributions:
            new_id = len(self.state.distributions) + len(self._distributions)
            self._distributions[distribution] = new_id
            self.add("distribution", id=new_id, **encode_distribution(distribution))
        return self._distributions[distribution]

    def create_study(self, config: StudyConfig) -> int:
        study_id = len(self.state.studies) + sum(r["op"] == "study" for r in self.records)
        self.add(
            "study",
            study=study_id,
            name=config.name,
            seed=config.seed,
            directions=config.directions,
            space=None if config.space is None else list(self.describe(config.space).items()),
            metric_names=config.metric_names,
            resource_unit=config.resource_unit,
            seed_protocol=asdict(config.seed_protocol),
        )
        return study_id

    def trial_count(self, study: StudyState) -> int:
        return len(study.trials) + self._created.count(study.id)

    def create(self, study: StudyState, op: str = "create", **fields: Any) -> int:
        """Add a `create` or an `import` record, and return the new trial's number."""
        number = self.trial_count(study)
        fields.setdefault("id", self.state.next_trial_id + len(self._created))
        self._created.append(study.id)
        self._add({"op": op, "study": study.id, "trial": number, **fields})
        return number

    def keep_seed(self, study: StudyState, number: int, source: TrialEntry) -> None:
        """Give a new trial the seed of the one whose training it carries on."""
        self.mark(study, number, SEED_OF, source.seed_of())

    def mark(self, study: StudyState, number: int, key: str, value: Any) -> None:
        """Give a trial that this commit creates a system attribute."""
        self.add("trial_attr", study=study.id, trial=number, key=key, value=value, system=True)

    def move(
        self, study: StudyState, number: int, source: TrialState, target: TrialState, **fields: Any
    ) -> None:
        """Add a transition. It needs `why`, and `epoch` if either end is running."""
        move = {"study": study.id, "trial": number, "from": str(source), "to": str(target)}
        self._add({"op": "transition", **move, **fields})

    def draw(self, params: Mapping[str, Any], space: Space, note: Note | None = None) -> Record:
        """The fields that record parameter values, and what their sampler noted."""
        fields: Record = {"params": _encode_params(params), "distributions": self.describe(space)}
        if note is not None:
            fields |= {"sampler": note.sampler, "note": encode_members(note.content)}
            fields |= {"fidelity": note.fidelity, "partial": note.partial or None}
        return fields


def _encode_params(params: Mapping[str, Any]) -> Mapping[str, Any]:
    values = params.values()
    finite_floats = set(map(type, values)) == {float} and all(map(math.isfinite, values))
    return dict(params) if finite_floats else encode_members(params)
