"""Words that people bring from Optuna: each one works, or says what to write instead."""

from collections.abc import Callable
from enum import IntEnum, StrEnum
from functools import wraps
from typing import Any, NoReturn, ParamSpec, Self, TypeVar

from atune.model.errors import UsageError

P = ParamSpec("P")
T = TypeVar("T")

_INSTEAD = {
    "study_name": "write name=",
    "load_if_exists": "leave it out, since create_study opens a study that exists",
    "pruner": "write scheduler=, such as atune.schedulers.Median() or Asha()",
    "catch": "leave it out, since any exception fails only its own trial",
    "gc_after_trial": "write callbacks=[lambda study, trial: gc.collect()]",
    "deepcopy": "leave it out, since snapshots cannot change",
    "attrs": "select from the columns of the whole table",
    "multi_index": "leave it out, since the columns have one level",
    "fixed_distributions": "give space= to create_study, or call trial.suggest(name, distribution)",
    "skip_if_finished": "catch atune.Conflict",
}
_SETTINGS_INSTEAD = {
    "seed": "give seed= to create_study, which seeds the sampler, the scheduler and trial.seed",
    "constraints_func": "call trial.record_constraints([...]) in the objective",
    "min_early_stopping_rate": "raise min_resource",
    **dict.fromkeys(
        ("multivariate", "group", "constant_liar", "independent_sampler"),
        "leave it out, since atune's samplers handle that automatically",
    ),
}
_OPTUNAS_VIEW = (
    "optuna.load_study(study_name=NAME, storage=atune.optuna.Storage(JOURNAL)) "
    "for Optuna's plots and importances"
)
_MEMBERS_INSTEAD = {
    "_is_multi_objective": _OPTUNAS_VIEW,
    "suggest_uniform": "suggest_float(name, low, high)",
    "suggest_loguniform": "suggest_float(name, low, high, log=True)",
    "suggest_discrete_uniform": "suggest_float(name, low, high, step=q)",
    "set_constraint": "record_constraints([...])",
    "datetime_start": "a finished trial's created_at_millis or duration",
    "datetime_complete": "a finished trial's finished_at_millis or duration",
    "last_step": "a finished trial's last_intermediate.step",
    "set_metric_names": "create_study(metric_names=[...])",
    "pruner": "scheduler",
}
_OPTUNAS_NUMBERS = {
    "RUNNING": 0,
    "COMPLETE": 1,
    "PRUNED": 2,
    "FAILED": 3,
    "WAITING": 4,
    "MINIMIZE": 1,
    "MAXIMIZE": 2,
}
# With these values, a keyword asks for what atune does anyway.
_HARMLESS: dict[str, Callable[[Any], bool]] = {
    "load_if_exists": bool,
    "catch": lambda value: True,
    "deepcopy": lambda value: True,
    "pruner": lambda value: value is None,
    "gc_after_trial": lambda value: not value,
}


def knows_optunas(*keywords: str) -> Callable[[Callable[P, T]], Callable[P, T]]:
    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        @wraps(function)
        def call(*arguments: P.args, **given: P.kwargs) -> T:
            for keyword in filter(given.__contains__, keywords):
                value = given.pop(keyword)
                if keyword == "study_name" and not arguments and "name" not in given:
                    given["name"] = value
                elif not (keyword in _HARMLESS and _HARMLESS[keyword](value)):
                    raise UsageError(f"atune has no {keyword}=: {_INSTEAD[keyword]}")
            return function(*arguments, **given)

        return call

    return decorate


def knows_optunas_settings(cls: type[T]) -> type[T]:
    """For a sampler or scheduler. Apply it after `dataclass`, which writes `__init__`."""
    original = cls.__init__

    @wraps(original)
    def __init__(self: T, *arguments: Any, **given: Any) -> None:
        for keyword in filter(given.__contains__, _SETTINGS_INSTEAD):
            raise UsageError(f"{cls.__name__} has no {keyword}=: {_SETTINGS_INSTEAD[keyword]}")
        original(self, *arguments, **given)

    cls.__init__ = __init__  # type: ignore[assignment]
    return cls


def no_such_member(owner: object, name: str) -> NoReturn:
    """To serve as `__getattr__`."""
    hint = f": use {_MEMBERS_INSTEAD[name]}" if name in _MEMBERS_INSTEAD else ""
    message = f"{type(owner).__name__!r} object has no attribute {name!r}{hint}"
    raise AttributeError(message, name=name, obj=owner)


def not_a_list(study: object) -> NoReturn:
    """To serve as `__iter__`. Optuna's plots take what is not their own study for a list."""
    raise TypeError(f"a study is not iterable: use its trials, or {_OPTUNAS_VIEW}")


class SharedWord(StrEnum):
    """Equal to its text, and to Optuna's member of its name, and to that one's name and number."""

    __hash__, __repr__ = str.__hash__, str.__repr__

    def __eq__(self, other: object) -> bool:
        if type(other) is type(self):
            return self is other
        if type(other) is int:
            return _OPTUNAS_NUMBERS.get(self._name_) == other
        return str.__eq__(self, other) is True or self._spelt_as(other) is self

    def __ne__(self, other: object) -> bool:
        return not self == other

    @classmethod
    def _spelt_as(cls, other: object) -> Self | None:
        name = other.name if isinstance(other, IntEnum) else other
        return cls._member_map_.get(name) if isinstance(name, str) else None  # type: ignore[return-value]
