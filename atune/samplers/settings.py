"""Checks of a sampler's or a scheduler's settings, and of the study that it is to serve."""

from atune.model.config import StudyConfig
from atune.model.errors import UsageError
from atune.model.plain import real, whole


def check_count(owner: object, name: str, least: int, most: int = 10**6) -> None:
    """Refuse a setting that is no whole number from `least` to `most`."""
    what = f"{name} of {type(owner).__name__}"
    count = whole(getattr(owner, name), what, least)
    if count > most:
        raise UsageError(f"{what} must be at most {most}, not {count}")
    object.__setattr__(owner, name, count)


def check_share(owner: object, name: str, least: float = 0.0) -> None:
    """Refuse a setting that is no number from `least` to 1."""
    what = f"{name} of {type(owner).__name__}"
    share = real(getattr(owner, name), what)
    if not least <= share <= 1:
        raise UsageError(f"{what} must lie from {least:g} to 1, not {share}")
    object.__setattr__(owner, name, share)


def check_one_objective(sampler: object, config: StudyConfig) -> None:
    if (count := len(config.directions)) > 1:
        raise UsageError(
            f"{type(sampler).__name__} supports only one objective, and this study has {count}. "
            "Use atune.samplers.Auto(), atune.samplers.Tpe() or atune.samplers.Nsga2()"
        )
