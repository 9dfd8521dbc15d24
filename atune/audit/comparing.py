"""`diff`: where two runs diverge, and why."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from atune.journal.entry import TrialEntry
from atune.journal.state import StudyState
from atune.journal.view import StudyView
from atune.journal.words import (
    show_component,
    show_distribution,
    show_members,
    show_numbers,
    show_values,
)
from atune.model.distributions import exact_key
from atune.reading.opening import JournalPath
from atune.reading.replaying import Replay, replay

_UNEXPLAINED = "the journals do not show why: try `atune audit --rederive` on each"


@dataclass(frozen=True)
class Difference:
    """The first trial that differs. `a` and `b` show what does, and `why` explains `cause`.

    The causes are seed, space, sampler, scheduler, enqueued, directions, view, platform,
    objective, progress, set aside, length and unknown.
    """

    number: int
    a: str
    b: str
    cause: str
    why: str
    line_a: int | None
    line_b: int | None


class _Side(NamedTuple):
    replayed: Replay
    study: StudyState
    trial: TrialEntry

    def about(self, key: str) -> Any:
        return self.replayed.state.workers[self.trial.worker].about.get(key)

    def component(self, role: str) -> str:
        return show_component(self.about(role)) if self.about(role) else "not recorded"

    @property
    def was_sampled(self) -> bool:
        """By atune. An imported trial has no view, or one that is later than its parameters."""
        trial = self.trial
        return trial.view is not None and all(draw.seq > trial.view for draw in trial.draws[:1])


# A possible cause, and what it is on each side.
_Candidate = tuple[str, Any, Any]


def diff(
    a: JournalPath, b: JournalPath, study: str | None = None, study_b: str | None = None
) -> Difference | None:
    """None if the two studies have the same trials. `study_b` is `study` unless it is given."""
    runs = [_run(a, study), _run(b, study if study_b is None else study_b)]
    for trials in zip(*(each.trials for _, each in runs), strict=False):
        one, other = (_Side(*run, trial) for run, trial in zip(runs, trials, strict=True))
        if found := _parameters(one, other) or _outcome(one, other):
            return found
    counts = [len(each.trials) for _, each in runs]
    if counts[0] == counts[1]:
        return None
    number = min(counts)
    line_a, line_b = (
        replayed.line(each.trials[number].moves[0]) if number < len(each.trials) else None
        for replayed, each in runs
    )
    shown_a, shown_b = (f"{count} trials" for count in counts)
    return Difference(number, shown_a, shown_b, "length", "one run has more trials", line_a, line_b)


def _run(path: JournalPath, name: str | None) -> tuple[Replay, StudyState]:
    replayed = replay(path)
    return replayed, replayed.state.study_named(name)


def _parameters(one: _Side, other: _Side) -> Difference | None:
    ours, theirs = (side.trial.params()[0] or side.trial.extras.fixed for side in (one, other))
    # A trial that has not completed may only not have got as far as asking for the rest.
    both_complete = one.trial.state == other.trial.state == "complete"
    names = [n for n in ours if n in theirs and exact_key(ours[n]) != exact_key(theirs[n])]
    if not names and both_complete:
        names = sorted(ours.keys() ^ theirs.keys())
    if not names:
        return None
    cause, why = _first_cause(_draw_candidates(one, other, names)) or ("unknown", _UNEXPLAINED)
    a, b = (
        show_members({n: p[n] for n in names if n in p}) or "not asked for" for p in (ours, theirs)
    )
    seqs = [
        next((d.seq for d in side.trial.draws if names[0] in d.layout.space), side.trial.moves[0])
        for side in (one, other)
    ]
    return Difference(one.trial.number, a, b, cause, why, *_lines(one, other, seqs))


def _lines(one: _Side, other: _Side, seqs: list[int]) -> tuple[int | None, int | None]:
    return one.replayed.line(seqs[0]), other.replayed.line(seqs[1])


def _draw_candidates(one: _Side, other: _Side, names: list[str]) -> Iterator[_Candidate]:
    """What a draw depends on, the most basic first."""
    sides = one, other

    def fixed(side: _Side) -> str:
        values = side.trial.extras.fixed
        return show_members({name: values[name] for name in names if name in values}) or "nothing"

    forked = any(side.trial.extras.parent is not None for side in sides)
    if not forked:
        yield "enqueued", fixed(one), fixed(other)
    spaces = [side.trial.space() for side in sides]
    for name in names:
        a, b = (
            f"{name}: {show_distribution(s[name])}" if name in s else f"no {name}" for s in spaces
        )
        yield "space", a, b
    if not all(side.was_sampled for side in sides):
        return  # An import records no seed, sampler or view.
    yield "seed", one.study.config.seed, other.study.config.seed
    yield "sampler", one.component("sampler"), other.component("sampler")
    if forked:
        yield "scheduler", one.component("scheduler"), other.component("scheduler")
    if forked or not one.component("sampler").startswith("Random("):
        a, b = (show_values(side.study.config.directions) for side in sides)
        yield "directions", a, b
        yield from _view_candidates(one, other)
    for key in ("versions", "platform"):
        yield "platform", show_members(one.about(key) or {}), show_members(other.about(key) or {})


def _view_candidates(one: _Side, other: _Side) -> Iterator[_Candidate]:
    views = [StudyView(side.replayed.state, side.study, side.trial.view) for side in (one, other)]
    a, b = (
        f"finished {show_numbers(view.finished(), 1000)}, "
        f"set aside {show_numbers(view.set_aside)}, "
        f"under way {show_numbers({p.number for p in view.pending} - {one.trial.number})}"
        for view in views
    )
    yield "view", a, b
    for pair in zip(*(view.finished() for view in views), strict=False):
        yield "view", f"trial {pair[0]} finished first", f"trial {pair[1]} finished first"
        a, b = (f"trial {pair[0]} gave {view.objective_value(pair[0])}" for view in views)
        yield "view", a, b
    a, b = (f"the parameters {sorted(view.known_space)}" for view in views)
    yield "space", a, b


def _outcome(one: _Side, other: _Side) -> Difference | None:
    sides, number = (one, other), one.trial.number
    curve_a, curve_b = one.trial.curve(), other.trial.curve()
    for step in (step for step in curve_a if step in curve_b):
        if repr(curve_a[step]) != repr(curve_b[step]):
            a, b = (f"{show_values(curve[step])} at step {step}" for curve in (curve_a, curve_b))
            seqs = [max(r.seq for r in side.trial.reports if r.step == step) for side in sides]
            return Difference(number, a, b, *_objective(one, other), *_lines(one, other, seqs))
    a, b = map(_ending, sides)
    if a == b:
        return _set_aside(one, other)
    states = {side.trial.state for side in sides}
    if not all(state.is_finished() for state in states):
        cause, why = "progress", "it is unfinished in at least one run"
    elif "pruned" in states and "failed" not in states and curve_a.keys() != curve_b.keys():
        cause, why = _pruning(one, other)
    else:
        cause, why = _objective(one, other)
    seqs = [side.trial.moves[-2] for side in sides]
    return Difference(number, a, b, cause, why, *_lines(one, other, seqs))


def _set_aside(one: _Side, other: _Side) -> Difference | None:
    """Equal results do not count equally if one was set aside."""
    sides, number = (one, other), one.trial.number
    reasons = [side.trial.extras.set_aside for side in sides]
    if reasons.count(None) != 1:
        return None
    a, b = (_ending(one) if why is None else f"set aside: {why}" for why in reasons)
    seqs = [{n: seq for seq, n in s.study.set_aside}.get(number, s.trial.moves[-2]) for s in sides]
    why = "its result was set aside in only one run"
    return Difference(number, a, b, "set aside", why, *_lines(one, other, seqs))


def _ending(side: _Side) -> str:
    trial = side.trial
    facts = [trial.state, show_values(trial.objective_value() or ())]
    if trial.state == "pruned" and (last := trial.last_report()):
        facts.append(f"at step {last.step}")
    if trial.extras.constraints:
        facts.append(f"with constraints {show_values(trial.extras.constraints)}")
    return " ".join(filter(None, facts))


def _pruning(one: _Side, other: _Side) -> tuple[str, str]:
    if not (one.about("scheduler") and other.about("scheduler")):
        return "unknown", "its reports agree, and at least one run does not record what pruned it"
    found = _first_cause([("scheduler", one.component("scheduler"), other.component("scheduler"))])
    return found or (
        "view",
        "its reports agree, so the scheduler compared it with different trials",
    )


def _objective(one: _Side, other: _Side) -> tuple[str, str]:
    why = "the same parameters gave another result"
    a, b = one.study.config.seed, other.study.config.seed
    # Only atune's own workers, which name their sampler, give the objective a seed.
    if a != b and one.about("sampler") and other.about("sampler"):
        why += f", under the seeds {a} and {b}"
    return "objective", why


def _first_cause(candidates: Iterable[_Candidate]) -> tuple[str, str] | None:
    """The first that differs between the runs, and how."""
    return next(((name, f"{a} in A, {b} in B") for name, a, b in candidates if a != b), None)
