"""A metric that goes against its study would have the best trials pruned, so it is refused."""

import re
from collections.abc import Mapping, Sequence

from atune.model.errors import UsageError
from atune.runners.protocol import CannotStart

# By metric: whether more of it is better, and the user's setting that says so.
Declared = Mapping[str, tuple[bool, str]]

_MORE = "acc|accuracy|auc|auroc|f1|precision|recall|iou|miou|dice|bleu|rouge.|r2|psnr|ssim|reward"
_LESS = "[a-z]*loss|err|error|mse|rmse|mae|mape|nll|perplexity|ppl|wer|cer"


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
        if known := declared.get(metric) or _by_name(metric):
            own = "maximize" if known[0] else "minimize"
            check_direction(metric, own, direction, f" by {known[1]}", CannotStart)


def _by_name(metric: str) -> tuple[bool, str] | None:
    """By its last word, as Transformers does for a loss. scikit-learn has `neg_log_loss`."""
    words = re.findall(r"[a-z0-9]+", metric.lower())
    if not words or re.search(r"neg|minus|^-|1-", metric.lower()):
        return None
    is_more, is_less = (re.fullmatch(each, words[-1]) for each in (_MORE, _LESS))
    return (bool(is_more), "its name") if is_more or is_less else None
