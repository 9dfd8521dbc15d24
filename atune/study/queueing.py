"""Enqueuing a trial, and what becomes of its values."""

import difflib
import logging
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from atune.host.secrets import refuse_secrets
from atune.journal.carried import is_carried
from atune.journal.draft import Draft
from atune.journal.entry import RANGELESS, TrialEntry
from atune.journal.state import StudyState
from atune.journal.values import encode_members, encode_value
from atune.model.budget import Budget
from atune.model.distributions import Distribution, can_hold, exact_key
from atune.model.errors import BudgetExhausted, UsageError
from atune.model.plain import scalar, user_key
from atune.model.states import FAILED
from atune.runners.trial import checked_attr
from atune.samplers.asking import enqueued_value

# How the error of a cancelled trial begins.
CANCELLED = "cancelled"
_RERUN_OF = "atune:rerun_of"
_Key = frozenset[tuple[str, object]]


def enqueuing(
    params: Mapping[str, Any], user_attrs: Mapping[str, Any], skip_if_exists: bool, budget: Budget
) -> Callable[[Draft, StudyState], int]:
    """Check the arguments now, and return what builds the commit."""
    for what, given in [("params", params), ("user_attrs", user_attrs)]:
        if not isinstance(given, Mapping):
            raise UsageError(f"{what} must map names to values, not {given!r}")
    fixed = {
        user_key(name, "the parameter name"): scalar(value, f"the enqueued value of {name!r}")
        for name, value in params.items()
    }
    refuse_secrets(fixed.values(), "an enqueued value")
    attrs = [checked_attr(key, value) for key, value in user_attrs.items()]

    def build(draft: Draft, study: StudyState) -> int:
        for name, value in fixed.items():
            if study.kinds.get(name) in ("float", "int") and type(value) not in (int, float):
                raise UsageError(f"the enqueued value {value!r} of {name!r} is not a number")
        if skip_if_exists and (number := _enqueued(study).get(_key(fixed))) is not None:
            return number
        if limit := budget.binding_limit(len(study.trials), study.fidelity, draft.time):
            raise BudgetExhausted(
                f"the budget given to this Study object ({limit}) allows no more trials"
            )
        number = draft.create(study, why="enqueue", fixed=encode_members(fixed))
        for key, value in attrs:
            draft.add(
                "trial_attr", study=study.id, trial=number, key=key, value=encode_value(value)
            )
        draft.sync = True
        return number

    return build


def add_rerun(draft: Draft, study: StudyState, trial: TrialEntry) -> int:
    """Add a waiting trial with the parameters of a finished one."""
    fixed = encode_members({**trial.extras.fixed, **trial.params()[0]})
    number = draft.create(study, why=f"rerun of trial {trial.number}", fixed=fixed)
    draft.mark(study, number, _RERUN_OF, trial.number)
    return number


def has_unfinished_rerun(study: StudyState) -> bool:
    numbers = (number for each in study.open.values() for number in each)
    return any(_RERUN_OF in study.trials[number].extras.system_attrs for number in numbers)


def failed_for_rerun(study: StudyState) -> list[TrialEntry]:
    """The study's own failed trials, less those that are unwanted or have a successor."""
    succeeded = {t.extras.system_attrs.get(_RERUN_OF, t.extras.replaces) for t in study.trials}
    return [
        trial
        for trial in study.trials
        if trial.state is FAILED
        and (trial.extras.error or "").partition(":")[0] != CANCELLED
        and trial.extras.set_aside is None
        and not (trial.number in succeeded or is_carried(trial))
    ]


def use_enqueued(draft: Draft, study: StudyState, trial: TrialEntry) -> None:
    """For a trial that is told: whoever enqueued it knows its values, and need not ask for them."""
    fixed, proposed = trial.extras.fixed, trial.drawn()[1]
    unused = [name for name in fixed if name not in trial.used]
    known = {name: latest_distribution(study, name) for name in unused if name not in proposed}
    space = {k: each for k, each in known.items() if each and can_hold(each, fixed[k])}
    params = {name: enqueued_value(name, fixed[name], each) for name, each in space.items()}
    drawn = draft.draw(params, space) | {"view": trial.view} if space else {}
    if used := [name for name in unused if name in proposed or name in space]:
        draft.add_to(study, trial, "params", **drawn, used=used)
    # A made-up range would fix the name's kind for good, and 32 may yet turn out to be a choice.
    if rangeless := {name: fixed[name] for name in unused if name not in used}:
        value = encode_value(rangeless)
        draft.add_to(study, trial, "trial_attr", key=RANGELESS, value=value, system=True)


def latest_distribution(study: StudyState, name: str) -> Distribution | None:
    if name not in study.kinds:
        return None
    spaces = (trial.space() for trial in reversed(study.trials))
    found = (space[name] for space in spaces if name in space)
    return next((each for each in found if each.kind == study.kinds[name]), None)


def warn_of_unused(trial: TrialEntry) -> None:
    """For a trial that has ended. Only now is a misspelt name told apart from a new one."""
    if trial.extras.parent is not None:  # A fork may take another branch than its parent.
        return
    for name in trial.extras.fixed:
        if name not in trial.used:
            drawn = [each for each in trial.used if each not in trial.extras.fixed]
            meant = difflib.get_close_matches(name, drawn, 1)
            logging.getLogger("atune").warning(
                "trial %d never asked for %r, so no sampler learns from that enqueued value%s",
                trial.number,
                name,
                f". Did you mean {meant[0]!r}?" if meant else "",
            )


def _key(fixed: Mapping[str, Any]) -> _Key:
    return frozenset((name, exact_key(value)) for name, value in fixed.items())


class _Enqueued(NamedTuple):
    seen: int
    first: dict[_Key, int]


def _enqueued(study: StudyState) -> dict[_Key, int]:
    """The first trial enqueued with each set of values. Each call costs only what is new."""
    seen, index = study.caches.get(_Enqueued) or _Enqueued(0, {})
    for number in study.enqueued[seen:]:
        index.setdefault(_key(study.trials[number].extras.fixed), number)
    study.caches.put(_Enqueued(len(study.enqueued), index))
    return index
