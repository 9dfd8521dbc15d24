"""Before which trial the commit, a package or the hardware changed, and what the results did."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from atune.audit.findings import Case, Finding
from atune.journal.entry import TrialEntry
from atune.journal.provenance import Change, flattened, provenance_at, provenance_seq
from atune.journal.words import rounded
from atune.model.states import COMPLETE

# Each comparison fits a model, so only the latest changes get one.
_MOST_COMPARED = 10
_MOST_NAMED = 8

Flat = dict[str, str]


def provenance_changes(case: Case) -> Iterator[Finding]:
    known, changes = _by_trial(case), defaultdict[TrialEntry, list[Change]](list)
    latest: Flat = {}
    told: set[tuple[str, frozenset[str]]] = set()
    previous = None
    for trial, flat in known.items():
        for what, value in flat.items() if flat is not previous else ():
            # Workers that differ take turns, and that is one change.
            pair = what, frozenset((latest.setdefault(what, value), value))
            if latest[what] != value and pair not in told:
                told.add(pair)
                changes[trial].append(Change(what, latest[what], value))
            latest[what] = value
        previous = flat
    compared = [*changes][-_MOST_COMPARED:]
    for trial, found in changes.items():
        named = [*map(str, found[:_MOST_NAMED])]
        named += [f"so did {len(found) - _MOST_NAMED} more"] if len(found) > _MOST_NAMED else []
        text = f"before trial {trial.number}, {', and '.join(named)}"
        evidence: dict[str, Any] = {"what": "provenance", "changes": [c._asdict() for c in found]}
        if trial in compared:
            said, evidence["shifted"] = _results(case, known, found[0])
            text += f". {said}"
        yield case.found("warning", text, [trial.moves[0]], [trial.number], **evidence)


def _by_trial(case: Case) -> dict[TrialEntry, Flat]:
    """Trials that have the same provenance share one dict."""
    state, shared, found = case.replayed.state, dict[tuple[int, int], Flat](), {}
    for trial in case.study.trials:
        worker = state.workers[trial.worker]
        if worker.provenance and (seq := provenance_seq(state, trial)):
            key = worker.id, sum(since <= seq for since, _ in worker.provenance)
            if key not in shared:
                shared[key] = flattened(provenance_at(worker, seq))
            found[trial] = shared[key]
    return found


def _results(case: Case, known: dict[TrialEntry, Flat], change: Change) -> tuple[str, bool | None]:
    """A sentence, and whether any objective has shifted."""
    from atune.analysis.shifts import LEAST_TRIALS, shift_between  # It needs scipy.

    complete = [t for t in known if t.state is COMPLETE and t.extras.set_aside is None]
    before, after = ([t for t in complete if known[t].get(change.what) == it] for it in change[1:])
    shifts = {
        label: shift
        for objective, label in enumerate(case.study.config.value_labels)
        if (shift := shift_between(before, after, objective))
    }
    if not shifts:
        return f"It takes {LEAST_TRIALS} complete trials on each side to compare the results", None
    if clear := [f"{name} by {s.size:+.3g}" for name, s in shifts.items() if s.is_clear]:
        return f"The results shifted there, for similar parameters: {', '.join(clear)}", True
    margins = ", ".join(f"{rounded(float(f'{s.margin:.2g}'))} in {k}" for k, s in shifts.items())
    return (
        f"No shift is seen in the results, though one smaller than {margins} could be missed",
        False,
    )
