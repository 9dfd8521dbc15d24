"""A metric that goes against its study would have the best trials pruned, so it is refused."""

from collections.abc import Mapping, Sequence

from atune.model.errors import UsageError
from atune.runners.protocol import CannotStart

# By metric: whether more of it is better, and the user's setting that says so.
Declared = Mapping[str, tuple[bool, str]]


def check_direction(
    metric: str, own: str | None, study: str | None, source: str = "", error: type = UsageError
) -> None:
    """`own` is the metric's direction, if that is known, and `source` is what says so."""
    if study and own and own != study:
        raise error(
            f"{metric!r} is a metric to {own}{source}, and the study's direction is {study}, "
            f"so the best trials would be pruned. Report a metric to {study}, or "
            f"create the study with direction={own!r}"
        )


def check_trainer(metrics: Sequence[str], study: Sequence[str], declared: Declared) -> None:
    for metric, direction in zip(metrics, study, strict=False):
        # Transformers goes by the same ending. scikit-learn has `neg_log_loss`.
        is_loss = metric.endswith("loss") and not ("neg" in metric or metric.startswith("-"))
        if known := declared.get(metric) or (is_loss and (False, "its name")):
            own = "maximize" if known[0] else "minimize"
            check_direction(metric, own, direction, f" by {known[1]}", CannotStart)
