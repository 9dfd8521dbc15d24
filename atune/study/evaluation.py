"""From an attempt to its outcome: one run of the objective, or several for a fan of seeds."""

import logging
from collections.abc import Callable

from atune.journal.draft import Draft
from atune.journal.entry import TrialEntry
from atune.journal.state import StudyState
from atune.journal.values import encode_floats
from atune.model.aggregates import aggregate
from atune.model.config import StudyConfig
from atune.model.printable import printable
from atune.model.states import COMPLETE, PRUNED, WAITING
from atune.model.trial import Values
from atune.runners import outcome
from atune.runners.outcome import Outcome
from atune.runners.trial import Trial
from atune.seeding.streams import objective_seed
from atune.study.attempt import Attempt
from atune.study.run import Home, Run, at_fidelity, verdict_on

# Runs the objective once. An outcome of `waiting` says that the worker was interrupted.
Call = Callable[[Trial], Outcome]
# No empty loop explains these, and a second run could cost as much again.
_FINAL = ("time limit", "crashed", "exited")


def evaluate(attempt: Attempt, config: StudyConfig, home: Home, call: Call) -> Outcome:
    if config.seed_protocol.width == 1:
        return verdict_on(attempt) if attempt.verdict else _run(Run(attempt, home), call)
    while turns := _next_round(attempt):
        for index, boundary in turns:
            # A verdict on a replicate's last report, or from before a death, spares the rest.
            if attempt.verdict:
                return verdict_on(attempt)
            run = Run(attempt, home, index, boundary)
            ended = _run(run, call)
            if ended.state is PRUNED and run.told_to_stop and not attempt.verdict:
                if run.at_boundary or not run.last:
                    continue
                ended = outcome.returned(run.last[1], len(config.signs), "fidelity")
            if attempt.lost:
                return outcome.released("lost")
            if ended.state is not COMPLETE or not ended.values:
                return ended._replace(error=ended.error and f"replicate {index}: {ended.error}")
            _end_replicate(attempt, index, ended.values)
    if attempt.lost:
        return outcome.released("lost")
    with attempt.worker.read() as study:
        rows = [replicate.values for replicate in study.trials[attempt.number].extras.replicates]
    values = aggregate(config.seed_protocol.aggregate, rows, config.signs)
    return at_fidelity(attempt, outcome.returned(values, len(values), "returned"))


def _run(run: Run, call: Call) -> Outcome:
    ended = call(run.trial())
    run.catch_up()
    if ended.state is not WAITING and ended.why not in _FINAL and (how := run.go_back(ended)):
        log = logging.getLogger("atune")
        log.warning("trial %d runs again %s", run.attempt.number, printable(how))
        del ended
        return _run(run, call)
    return run.conclude(ended)


def _next_round(attempt: Attempt) -> list[tuple[int, int | None]]:
    """The replicates that run next, each with the step at which it makes way for the others."""
    with attempt.worker.read() as study:
        trial, scheduler = study.trials[attempt.number], attempt.components.pausing
        done = {replicate.index for replicate in trial.extras.replicates}
        left = [i for i in range(study.config.seed_protocol.width) if i not in done]
        boundary = scheduler.boundary(attempt.worker.view(), trial.number) if scheduler else None
        # Once a replicate has ended, the fan's own curve can grow no further than that one's.
        if attempt.lost or boundary is None or done:
            return [] if attempt.lost else [(index, None) for index in left]
        steps = {index: (trial.checkpoint(index) or (0,))[0] for index in left}
        behind = [index for index in left if steps[index] < boundary]
        # If they stopped at different steps there was nothing to judge: let them draw level.
        level = max(steps.values(), default=0)
        level += all(step == level for step in steps.values())
        return [(i, boundary) for i in behind] or [(i, level) for i in left if steps[i] < level]


def _end_replicate(attempt: Attempt, index: int, values: Values) -> None:
    cost, attempt.cost = attempt.cost, None

    def write(draft: Draft, study: StudyState, trial: TrialEntry) -> None:
        seed = objective_seed(study.config.seed, trial.seed_of(), index)
        fields = {"index": index, "seed": seed, "values": encode_floats(values), "cost": cost}
        draft.add_to(study, trial, "replicate", **fields)
        draft.sync = True

    attempt.write(write)
