"""A study as a person reads it: the table of trials, then what they come to."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from atune.cli.output import print_table, say, show
from atune.journal.entry import TrialEntry
from atune.journal.ranking import feasible_leaders, is_unmeasured, ranked_values
from atune.journal.state import JournalState, StudyState
from atune.journal.words import count_of, shortened, show_seconds, show_time
from atune.model.pareto import violation
from atune.model.states import COMPLETE
from atune.reading.study import NONE_COMPLETE, describe_counts, how_far, why_no_result

_TERMINAL_ROWS = 200
# Past this many names, a column for each would be mostly blank and grow with trials squared.
_PARAMETER_COLUMNS = 60
_FRONT_ROWS = 20


def print_trials(study: StudyState, trials: Sequence[TrialEntry], ranked: bool = False) -> None:
    """A terminal gets the latest of very many trials or, if they are `ranked`, the first."""
    if sys.stdout.isatty() and len(trials) > _TERMINAL_ROWS:
        end = "first" if ranked else "last"
        say(f"(the {end} {_TERMINAL_ROWS} of {len(trials)} trials; pipe the output to see all)")
        trials = trials[:_TERMINAL_ROWS] if ranked else trials[-_TERMINAL_ROWS:]
    labels = study.config.value_labels
    # A value that was enqueued or carried over may have a name that no trial has drawn.
    given = (_params(trial) for trial in trials if trial.extras.fixed or trial.rangeless())
    known = set(study.kinds).union(*given)
    names = sorted(known) if len(known) <= _PARAMETER_COLUMNS else None
    noted = any(_note(study, trial) for trial in trials)

    def row(trial: TrialEntry) -> list[str]:
        params, values = _params(trial), ranked_values(trial)
        cells = [str(trial.number), trial.state.value]
        cells += map(show, values) if values else ["-"] * len(labels)
        cells += [_note(study, trial) or "-"] if noted else []
        if names is None:
            cells.append(" ".join(f"{name}={show(value)}" for name, value in params.items()))
        else:
            cells += [show(params[name]) if name in params else "-" for name in names]
        seconds = trial.duration_seconds()
        return [*cells, "-" if seconds is None else show_seconds(seconds)]

    header = ["number", "state", *labels, *(["note"] if noted else [])]
    header += [*(["params"] if names is None else names), "time"]
    print_table(header, map(row, trials), keep=2 + len(labels))


def print_summary(state: JournalState, study: StudyState) -> None:
    config, standings = study.config, feasible_leaders(study)
    binder = state.workers[study.binder].about
    goals = ", ".join(map(" ".join, zip(config.directions, config.value_labels, strict=True)))
    uses = [f"{role} {binder[role]['name']}" for role in ("sampler", "scheduler") if role in binder]
    uses = [use for use in uses if use != "scheduler Never"]
    seed = [] if state.known_seed(study) is None else [f"seed {config.seed}"]
    say(f"study {config.name}: {', '.join([goals, *seed, *uses])}")
    count = count_of(len(study.trials), "trial")
    say(f"{count}: {describe_counts(study)}" if study.trials else "no trials")
    if standings and standings[0].tier.incomplete:
        say(NONE_COMPLETE)
    if not standings:
        if study.trials:
            say(why_no_result(study))
    elif len(config.directions) > 1:
        say(f"front: {count_of(len(standings), 'trial')}")
        for standing in standings[:_FRONT_ROWS] if sys.stdout.isatty() else standings:
            say(f"  {_result(study, study.trials[standing.number])}")
        if sys.stdout.isatty() and len(standings) > _FRONT_ROWS:
            say(f"  (and {len(standings) - _FRONT_ROWS} more; pipe the output to see all)")
    else:
        _print_winner(study, study.trials[standings[0].number])


def _print_winner(study: StudyState, trial: TrialEntry) -> None:
    say(f"best: {_result(study, trial)}")
    for name, value in sorted(trial.values_by_name().items()):
        say(f"  {name} = {value!r}")
    if trial.finished_micros is not None:
        say(f"  finished {show_time(trial.finished_micros)}")


def trial_line(study: StudyState, trial: TrialEntry) -> str:
    """Where a trial stands now, in one line."""
    last = trial.last_report()
    values = trial.objective_value() or (last.values if last else ())
    parts = [f"trial {trial.number}", trial.state.value, *map(show, values)]
    parts += [f"at step {last.step}"] if last and not trial.values else []
    parts += [f"{name}={show(value)}" for name, value in trial.params()[0].items()]
    return "  ".join(filter(None, [f"{study.config.name}:", *parts, _note(study, trial)]))


def _params(trial: TrialEntry) -> Mapping[str, Any]:
    return trial.values_by_name() or trial.extras.fixed


def _result(study: StudyState, trial: TrialEntry) -> str:
    pairs = zip(study.config.value_labels, ranked_values(trial) or (), strict=True)
    values = ", ".join(f"{label} {value!r}" for label, value in pairs)
    remark = "" if trial.state is COMPLETE else f" ({how_far(trial)})"
    return f"trial {trial.number}{remark}, {values}"


def _note(study: StudyState, trial: TrialEntry) -> str:
    extras = trial.extras
    notes = [
        extras.set_aside is not None and f"set aside: {shortened(extras.set_aside, 60)}",
        extras.error and shortened(extras.error, 60),
        violation(extras.constraints) and "infeasible",
        is_unmeasured(study, trial) and ranked_values(trial) and "no constraints recorded",
        extras.retries and f"retries: {extras.retries}",
    ]
    return "; ".join(str(note) for note in notes if note)
