"""`history`: one trial's whole life."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from atune.audit.events import Event, event, trials_concerned
from atune.journal.carried import carried_mark
from atune.journal.commits import Line
from atune.journal.entry import Report, TrialEntry
from atune.journal.provenance import trial_provenance
from atune.journal.records import Record
from atune.journal.snapshots import freeze
from atune.journal.state import JournalState, StudyState
from atune.journal.values import decode_members
from atune.journal.view import StudyView
from atune.journal.words import Who
from atune.model.errors import Damage, NotFound
from atune.model.plain import whole
from atune.model.states import PAUSED, PRUNED, RUNNING
from atune.model.trial import FrozenTrial, Values
from atune.reading.attempts import Attempts
from atune.reading.opening import JournalPath, opened
from atune.reading.replaying import Replay, read
from atune.reading.source import Source
from atune.seeding.streams import objective_seed

_ORIGINS = {
    "repair": "unknown",
    "sample": "sampled",
    "enqueue": "enqueued",
    "fork": "forked",
    "replace": "replacement",
}
# The key under which `origin` records are gathered, beside those of (study, trial).
_IMPORTS = -1, -1


@dataclass(frozen=True)
class AttemptHistory:
    """One claim of a trial. `outcome` is the state that it led to, or "running"."""

    epoch: int
    who: Who
    device: str | None
    line: int | None
    started_micros: int
    outcome: str
    why: str | None
    end_line: int | None
    ended_micros: int | None
    # If its worker died, the last sign of life. The attempt ended only when that was noticed.
    last_heard_micros: int | None


@dataclass(frozen=True)
class Knowledge:
    """What the sampler saw: the study as it was after `line`. The lists hold trial numbers."""

    seq: int
    line: int | None
    sampler: Mapping[str, Any] | None
    finished: list[int]
    # Finished too, but no sampler learns from them.
    failed: list[int]
    set_aside: list[int]
    running: list[int]
    paused: list[int]


@dataclass(frozen=True)
class Pruning:
    """The scheduler's decision that ended a trial. `rivals` had reported at that step by then."""

    line: int | None
    reason: str
    evidence: Mapping[str, Any]
    step: int | None
    values: Values | None
    rivals: list[int]


@dataclass(frozen=True)
class History:
    study: str
    metric_names: tuple[str, ...] | None
    trial: FrozenTrial
    # "sampled", "enqueued", "forked", "replacement", "imported", "carried", or what else it says.
    origin: str
    # For a carried trial, the `file`, `study` and `trial` that it came from, as far as known.
    carried_from: Mapping[str, Any] | None
    # What the objective got as `trial.seed`: one for each replicate of a fan that has ended.
    seeds: list[int]
    # The trials that it was forked from or replaces, nearest first.
    ancestors: list[int]
    attempts: list[AttemptHistory]
    # The `git`, `packages` and `hardware` of its last attempt, as far as they were recorded.
    provenance: Mapping[str, Any]
    knowledge: Knowledge | None
    pruning: Pruning | None
    # Why it was set aside as invalid, if it was.
    set_aside: str | None
    events: list[Event]
    # What the journal cannot say about this trial.
    unknown: list[str]
    # If set, all of the above is from the sound part before it.
    damage: Damage | None


def history(
    path: JournalPath,
    number: int | Literal["best"],
    study: str | None = None,
    *,
    partial: bool = False,
) -> History:
    """All that the journal says of one trial. Damage is raised, unless `partial` is set."""
    with opened(path) as source:
        if number == "best":
            number = _found(read(source), study).study(study).best_trial.number
        number = whole(number, "a trial number")
        replayed, records = _gather(source, number)
    found = _found(replayed.checked(partial), study, number).state.study_named(study)
    trial = found.trial(number)
    # An import's `origin` follows its trials.
    imported = any(origin["seq"] > trial.moves[0] for origin in records[_IMPORTS])
    return _history(replayed, found, trial, records[found.id, number], imported)


def trial_events(path: JournalPath, study: str | None = None) -> dict[int, list[Event]]:
    """The events of every trial, by number, in one pass that keeps them all in memory."""
    with opened(path) as source:
        replayed, records = _gather(source, None)
    found = replayed.checked().state.study_named(study)
    numbers = range(len(found.trials))
    return {n: [event(replayed, record, n) for record in records[found.id, n]] for n in numbers}


def _gather(source: Source, only: int | None) -> tuple[Replay, dict[tuple[int, int], list[Record]]]:
    records: dict[tuple[int, int], list[Record]] = defaultdict(list)

    def observe(state: JournalState, lines: Sequence[Line]) -> None:
        for record, *_ in lines:
            if only is None or only in record.values():
                for number in trials_concerned(record):
                    if only in (None, number):
                        records[record["study"], number].append(record)
            if record["op"] == "origin" and record["kind"] != "repair":
                records[_IMPORTS].append(record)

    return read(source, observe), records


def _found(replayed: Replay, study: str | None, number: int = 0) -> Replay:
    """What seems to be missing may lie beyond damage, which is then the better message."""
    try:
        replayed.state.study_named(study).trial(number)
    except NotFound as error:
        raise replayed.damage or error from None
    return replayed


def _history(
    replayed: Replay, study: StudyState, trial: TrialEntry, records: list[Record], imported: bool
) -> History:
    own = [record for record in records if record["trial"] == trial.number]
    creation = next(record for record in own if record["op"] in ("create", "import"))
    imported |= creation["op"] == "import" or replayed.foreign is not None
    attempts, knowledge = _attempts(replayed, own), _knowledge(replayed, study, trial, own)
    seeded = knowledge is not None
    if imported and knowledge and knowledge.sampler is None:
        # The import set this view, to keep the parameters of a trial that it put back in the queue.
        knowledge, seeded = None, "sampler" in replayed.state.workers[trial.worker].about
    if study.config.seed_protocol.width > 1:
        seeds = [replicate.seed for replicate in trial.extras.replicates]
    else:  # Only atune's own workers hand out seeds, and they always record a view.
        seeds = [objective_seed(study.config.seed, trial.seed_of())] if seeded else []
    gaps = {
        "who ran it": not any(attempt.who.host for attempt in attempts),
        "what its sampler knew": knowledge is None,
        "its seed": not seeds,
        "why it was pruned": trial.state == "pruned" and all(r["op"] != "decision" for r in own),
        "why it failed": trial.state == "failed" and trial.extras.error is None,
    }
    unknown, mark = [], carried_mark(trial)
    origin = "imported" if imported else _ORIGINS.get(creation["why"]) or creation["why"]
    if mark:
        origin = "carried"
        unknown = ["who ran it and what its sampler knew are recorded only where it came from"]
    elif imported:
        unknown = [f"an imported history does not record {what}" for what in gaps if gaps[what]]
        unknown.append("a line that has no time of its own is shown with the last one before it")
    elif trial.draws and knowledge is None:
        unknown = [
            "its parameters were not drawn by atune, so its seed and what the sampler knew are "
            "not recorded"
        ]
    if trial.unconfirmed and trial.draws:
        unknown.append("its worker has not said which of the offered parameters it used")
    return History(
        study=study.config.name,
        metric_names=study.config.metric_names,
        trial=freeze(replayed.state, study, trial),
        origin=origin,
        carried_from={k: v for k, v in mark.items() if k != "key"} if mark else None,
        seeds=seeds,
        ancestors=_ancestors(study, trial),
        attempts=attempts,
        knowledge=knowledge,
        provenance=trial_provenance(replayed.state, trial),
        pruning=_pruning(replayed, study, trial, records),
        set_aside=trial.extras.set_aside,
        events=[event(replayed, record, trial.number) for record in records],
        unknown=unknown,
        damage=replayed.damage,
    )


def _attempts(replayed: Replay, records: list[Record]) -> list[AttemptHistory]:
    # Each is seen as it begins and as it ends. An import's own time is no attempt of ours.
    found = {each.epoch: each for each in map(Attempts().see, records) if each and each.epoch}
    return [
        AttemptHistory(
            epoch=each.epoch,
            who=Who.of(replayed.state.workers[each.worker]),
            device=each.device,
            line=replayed.line(each.claim_seq),
            started_micros=each.started_micros,
            outcome=each.state,
            why=each.why,
            end_line=each.end_seq and replayed.line(each.end_seq),
            ended_micros=each.ended_micros,
            last_heard_micros=each.heard_micros if each.retry else None,
        )
        for each in found.values()
    ]


def _knowledge(
    replayed: Replay, study: StudyState, trial: TrialEntry, records: list[Record]
) -> Knowledge | None:
    if trial.view is None or replayed.foreign:
        return None
    draw = next(record for record in records if record["op"] == "params" and "view" in record)
    view = StudyView(replayed.state, study, trial.view)
    failed = {n for n in view.finished() if study.trials[n].state == "failed"}
    others = [pending for pending in view.pending if pending.number != trial.number]
    return Knowledge(
        seq=trial.view,
        line=replayed.line(trial.view),
        sampler=replayed.state.workers[draw["worker"]].about.get("sampler"),
        finished=sorted({*view.finished()} - failed - view.set_aside.keys()),
        failed=sorted(failed),
        set_aside=sorted(view.set_aside),
        running=[pending.number for pending in others if pending.state is RUNNING],
        paused=[pending.number for pending in others if pending.state is PAUSED],
    )


def _pruning(
    replayed: Replay, study: StudyState, trial: TrialEntry, records: list[Record]
) -> Pruning | None:
    decisions = [record for record in records if record["op"] == "decision"]
    if trial.state is not PRUNED or not decisions:
        return None
    decision = decisions[-1]
    if decision["action"] != "prune" and decision.get("prunes") != trial.number:
        return None

    def seen(each: TrialEntry) -> list[Report]:
        return [report for report in each.reports_at(decision["view"]) if report.replicate is None]

    step, values = seen(trial)[-1][1:3] if seen(trial) else (None, None)
    rivals = [t.number for t in study.trials if any(r.step == step for r in seen(t)) and t != trial]
    evidence = decode_members(decision.get("evidence", {}))
    return Pruning(
        replayed.line(decision["seq"]), decision["reason"], evidence, step, values, rivals
    )


def _ancestors(study: StudyState, trial: TrialEntry) -> list[int]:
    numbers = []
    while earlier := [n for n in (trial.extras.replaces, trial.extras.parent) if n is not None]:
        numbers.append(earlier[0])
        trial = study.trials[earlier[0]]
    return numbers
