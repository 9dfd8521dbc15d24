"""`add_trials`: finished trials of other studies join this one, each of them once.

They go in over many commits, and each commit leaves out what the study has by then. So a run that
was killed half-way is completed by the next, and workers that race add every trial once, in order.
"""

import logging
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import orjson

from atune.host.secrets import refuse_secret_choices, refuse_secrets, value_without_secrets
from atune.journal.carried import CARRIED, carried_key, is_carried
from atune.journal.draft import Draft
from atune.journal.entry import RANGELESS
from atune.journal.lines import MAX_LINE_BYTES
from atune.journal.ranking import is_unmeasured, leaders_so_far
from atune.journal.records import Record
from atune.journal.state import StudyState
from atune.journal.study_rules import check_kinds
from atune.journal.values import encode_floats, encode_members
from atune.model.clock import MICROS_RANGE
from atune.model.config import StudyConfig
from atune.model.distributions import Space, can_hold
from atune.model.errors import BudgetExhausted, UsageError
from atune.model.plain import storable
from atune.model.states import COMPLETE, RUNNING, TrialState
from atune.model.trial import Background, FrozenTrial, background_of
from atune.storage.cursor import collector_paused
from atune.study.fitting import Fitted, fitted
from atune.study.queueing import latest_distribution
from atune.study.worker import Worker

# A commit ends at either of these, so that other workers wait for the lock only briefly.
_COMMIT_TRIALS, _COMMIT_BYTES = 1000, 2**21
# What a line needs beside the fields that are measured.
_LINE_SLACK_BYTES = 2**20

log = logging.getLogger("atune")


class _Ready(NamedTuple):
    key: str
    trial: Fitted
    # The fields of its `import` record that no state of the journal changes, and their size.
    fields: Record
    size: int
    set_aside: str | None


class _Index(NamedTuple):
    seen: int
    numbers: dict[str, int]


def carry(worker: Worker, trials: Iterable[Any], space: Space | None, limit: int | None) -> int:
    """Returns how many this call added. All are checked before the first is written."""
    if not isinstance(trials, Iterable) or isinstance(trials, str | bytes):
        raise UsageError("add_trials takes a list, such as atune.replay(path).study().trials")
    given = list(map(_frozen, trials))
    finished = [trial for trial in given if TrialState(trial.state).is_finished()]
    with collector_paused():
        with worker.read(fresh=True) as study:
            config, wanted = study.config, {**(study.config.space or {})}
            wanted |= StudyConfig(space=space).space or {}
            check_kinds(study, wanted)
            foreign = [t for t in finished if not _is_own(study, worker.journal.id, t)]
            names = dict.fromkeys(name for trial in foreign for name in trial.params)
            known = {k: d for k in names if (d := wanted.get(k) or latest_distribution(study, k))}
        ready = _made_ready([fitted(trial, config, known) for trial in foreign])
        with worker.read(fresh=True) as study:
            numbers = _numbers(study)
            new = [each for each in ready if each.key not in numbers]
            invalid = [each for each in ready if each.set_aside and each.key in numbers]
            if limit is not None and 0 < len(new) == len(ready) > limit - len(study.trials):
                raise BudgetExhausted(
                    f"{len(new)} carried trials would bring the study to "
                    f"{len(new) + len(study.trials)}, and its budget is {limit}. They count toward "
                    "the total: raise it, or carry fewer"
                )
        commits = (partial(_add_all, batch, limit) for batch in _batches([*invalid, *new]))
        added = [each for build in commits for each in worker.commit(build)]
    with worker.read() as study:
        numbers = _numbers(study)
        if left := sum(each.key not in numbers for each in new):
            log.warning("the budget of %d trials leaves no room to carry %d more", limit, left)
    if added or not finished:
        _tell(added, len(given) - len(finished), wanted)
    return len(added)


def warn_of_carried_constraints(study: StudyState) -> None:
    """For the end of a run: an objective that records none can never beat a trial that did."""
    if not (study.carried and study.constrained_seq and study.finished):
        return
    last, leaders = study.trials[study.finished[-1]], leaders_so_far(study).standings
    is_shut_out = last.state is COMPLETE and not is_carried(last) and is_unmeasured(study, last)
    if is_shut_out and leaders and is_carried(study.trials[leaders[0].number]):
        log.warning(
            "trial %d recorded no constraints and carried trials did, so it cannot be the best. "
            "Call trial.record_constraints, with [0] if none applies any more",
            last.number,
        )


def _frozen(trial: Any) -> FrozenTrial:
    if isinstance(trial, FrozenTrial):
        return trial
    if (optuna := sys.modules.get("optuna")) and isinstance(trial, optuna.trial.FrozenTrial):
        from atune.reading.optuna.objects import from_optuna  # It needs Optuna.

        return from_optuna(trial)
    raise UsageError(
        f"a trial to add is a FrozenTrial, atune's or Optuna's, not {type(trial).__name__}"
    )


def _is_own(study: StudyState, journal_id: str, trial: FrozenTrial) -> bool:
    """Whether it was read from this very study, or from a copy made while it held the trial."""
    background = background_of(trial)
    if not background or (background.journal_id, trial.study) != (journal_id, study.id):
        return False
    if trial.number >= len(study.trials):
        return False
    return study.trials[trial.number].created_micros == background.created_micros


def _source(background: Background) -> tuple[str | None, str]:
    return background.place.journal if background.place else None, background.study


def _made_ready(trials: Sequence[Fitted]) -> list[_Ready]:
    """Less repeats. The rules for secrets are applied once to all, since each use is slow."""
    for name, distribution in dict.fromkeys(item for t in trials for item in t.space.items()):
        refuse_secret_choices({name: distribution})
    values = (value for t in trials for part in (t.params, t.rangeless) for value in part.values())
    refuse_secrets(dict.fromkeys(values), "a carried parameter")
    places = dict.fromkeys(_source(t.background) for t in trials if t.background)
    shown = {p: value_without_secrets([_text(each) for each in p]) for p in places}
    texts = [
        [t.user_attrs, _text(t.given.error), _text(t.background and t.background.set_aside)]
        for t in trials
    ]
    ready: dict[str, _Ready] = {}
    repeats: Counter[str] = Counter()
    for trial, (attrs, error, set_aside) in zip(trials, value_without_secrets(texts), strict=True):
        mark: Record = {"key": trial.digest}
        if background := trial.background:
            file, study = shown[_source(background)]
            mark = {"key": background.key or trial.digest, "file": file, "study": study}
        else:  # Trials that are made by hand may be repeated measurements, under one number.
            mark["key"] += f".{repeats[trial.digest]}" if repeats[trial.digest] else ""
            repeats[trial.digest] += 1
        mark["trial"] = int(trial.given.number) if trial.given.number >= 0 else None
        fields = _fields(trial, {k: v for k, v in mark.items() if v is not None}, attrs, error)
        size = len(orjson.dumps([fields, encode_members(trial.params)]))
        if size > MAX_LINE_BYTES - _LINE_SLACK_BYTES:
            raise UsageError(
                f"trial {trial.given.number} is too large to carry over: with its reports and "
                f"attributes it has {size:,} bytes, and the limit is 15 MiB"
            )
        size += 200 * len(trial.replicates)
        if set_aside or mark["key"] not in ready:
            ready[mark["key"]] = _Ready(mark["key"], trial, fields, size, set_aside)
    return list(ready.values())


def _text(given: object) -> str | None:
    return None if given is None else storable(str(given), sys.maxsize)


def _fields(trial: Fitted, mark: Record, attrs: Record, error: str | None) -> Record:
    system = {CARRIED: mark} | ({RANGELESS: trial.rangeless} if trial.rangeless else {})
    background, finished_millis = trial.background, trial.given.finished_at_millis
    started = background.started_micros if background else trial.given.created_at_millis * 1000
    finished = background.finished_micros if background else (finished_millis or 0) * 1000
    times = {"started": started, "finished": finished}
    return {
        "values": trial.values and encode_floats(trial.values),
        "reports": [[step, encode_floats(values)] for step, values in trial.reports] or None,
        "constraints": encode_floats(trial.constraints) or None,
        "user_attrs": encode_members(attrs) or None,
        "system_attrs": encode_members(system),
        "error": error,
    } | {name: int(time) for name, time in times.items() if time and int(time) in MICROS_RANGE}


def _numbers(study: StudyState) -> dict[str, int]:
    """The number of each carried trial, by its key. Each call costs only what is new."""
    seen, numbers = study.caches.get(_Index) or _Index(0, {})
    for trial in study.trials[seen:] if study.carried else ():
        if key := carried_key(trial):
            numbers.setdefault(key, trial.number)
    return study.caches.put(_Index(len(study.trials), numbers)).numbers


def _batches(ready: Sequence[_Ready]) -> Iterator[Sequence[_Ready]]:
    start = size = 0
    for end, each in enumerate(ready, 1):
        size += each.size
        if end == len(ready) or end - start == _COMMIT_TRIALS or size >= _COMMIT_BYTES:
            yield ready[start:end]
            start, size = end, 0


def _add_all(
    batch: Sequence[_Ready], limit: int | None, draft: Draft, study: StudyState
) -> list[Fitted]:
    numbers, added, before = _numbers(study), [], len(draft.records)
    for each in batch:
        if (number := numbers.get(each.key)) is None:
            if limit is not None and draft.trial_count(study) >= limit:
                continue
            number = _add(draft, study, each)
            added.append(each.trial)
        elif study.trials[number].extras.set_aside is not None:
            continue
        if each.set_aside:
            draft.add("set_aside", study=study.id, trial=number, why=each.set_aside)
    draft.sync = len(draft.records) > before
    return added


def _add(draft: Draft, study: StudyState, ready: _Ready) -> int:
    trial, fields = ready.trial, ready.fields
    if trial.params:
        fields = draft.draw(trial.params, trial.space) | {"used": list(trial.params)} | fields
    cost = trial.background.cost if trial.background else None
    if not (cost or trial.replicates):
        return draft.create(study, "import", state=trial.state.value, **fields)
    # Only a running trial takes replicates, and only its last move a cost.
    ending = {name: fields[name] for name in ("values", "error")} | {"cost": cost}
    start = {k: v for k, v in fields.items() if k not in (*ending, "started", "finished")}
    number = draft.create(study, "import", state=RUNNING.value, **start)
    for index, seed, values in trial.replicates:
        ended = {"index": index, "seed": seed, "values": encode_floats(values)}
        draft.add("replicate", study=study.id, trial=number, epoch=1, **ended)
    draft.move(study, number, RUNNING, trial.state, epoch=1, why="carried", **ending)
    return number


def _tell(added: Sequence[Fitted], unfinished: int, space: Space) -> None:
    log.info("carried %d trial(s) over", len(added))
    if unfinished:
        log.warning("%d trial(s) have not finished, and are not carried over", unfinished)
    outside = Counter(
        name
        for trial in added
        for name, value in (*trial.params.items(), *trial.rangeless.items())
        if (each := space.get(name)) and not (can_hold(each, value) and each.contains(value))
    )
    for name, count in outside.items():
        text = "%d carried trial(s) have a value of %r outside %s, and can still be the best"
        log.warning(text, count, name, space[name])
