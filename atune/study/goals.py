"""The two limits that depend on results: a budget's `target` and its `patience`."""

from operator import le

from atune.journal.ranking import leaders_so_far
from atune.journal.state import StudyState
from atune.model.budget import Budget
from atune.model.pareto import Tier

GOALS = ("target", "patience")


def met_goal(study: StudyState, budget: Budget) -> str | None:
    """It costs what has finished since the last call, and with several objectives their front."""
    if on_target(study, budget) is not None:
        return "target"
    if budget.patience is not None and leaders_so_far(study).since_gain >= budget.patience:
        return "patience"
    return None


def on_target(study: StudyState, budget: Budget) -> int | None:
    """The number of a feasible complete trial that is at least as good as the target."""
    if (bars := budget.target_losses(study.config.signs)) is None:
        return None
    standings = leaders_so_far(study).standings
    for tier, losses, number in standings if len(bars) > 1 else standings[:1]:
        if tier == Tier() and all(map(le, losses, bars)):
            return number
    return None


def why_met(study: StudyState, budget: Budget, goal: str) -> str:
    """For a run that did nothing: what stops it, and how to go on."""
    if goal == "target":
        number = on_target(study, budget)
        return (
            f"trial {number} has reached the target, {budget.target}. Set a new target to continue"
        )
    count = leaders_so_far(study).since_gain
    return (
        f"the last {count} trials gave no new best, and the patience is {budget.patience}. "
        "Raise it to continue"
    )
