"""Calling an objective outside any study, with parameters that are given."""

import logging
import tempfile
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from atune.model.distributions import (
    CategoricalDistribution,
    Distribution,
    FloatDistribution,
    IntDistribution,
    in_own_type,
)
from atune.model.errors import UsageError
from atune.model.plain import reals, scalar

Choice = TypeVar("Choice")


class GivenParams:
    """The methods of a `Trial`, answered from `params`. Nothing is recorded, and nothing stops."""

    __slots__ = ()
    params: Mapping[str, Any]

    def suggest_float(
        self, name: str, low: float, high: float, *, step: float | None = None, log: bool = False
    ) -> float:
        return float(self.suggest(name, FloatDistribution(low, high, log, step)))

    def suggest_int(
        self, name: str, low: int, high: int, *, step: int = 1, log: bool = False
    ) -> int:
        value: int = self.suggest(name, IntDistribution(low, high, log, step))
        return value

    def suggest_categorical(self, name: str, choices: Sequence[Choice]) -> Choice:
        value = scalar(self._given(name), f"the value of {name!r}")
        plain = CategoricalDistribution(list(choices))
        if (index := plain.index_of_equal(value)) is None:
            known = list(plain.choices)
            raise UsageError(f"the value {value!r} of {name!r} is not one of the choices {known}")
        return list(choices)[index]  # As it was given, which matters for a member of an enum.

    def suggest(self, name: str, distribution: Distribution) -> Any:
        if isinstance(distribution, CategoricalDistribution):
            return self.suggest_categorical(name, distribution.choices)
        if type(value := scalar(self._given(name), f"the value of {name!r}")) not in (int, float):
            raise UsageError(f"the value {value!r} of {name!r} is not a number")
        if not (distribution.growth or distribution.contains(value)):
            text = "the value %r of %r lies outside %s"
            logging.getLogger("atune").warning(text, value, name, distribution)
        return in_own_type(value, distribution)

    def report(self, value: Any, step: int, *, checkpoint: str | None = None) -> None:
        pass

    def should_prune(self) -> bool:
        return False

    def set_user_attr(self, key: str, value: Any) -> None:
        pass

    def record_constraints(self, values: Any) -> None:
        pass

    def record_file(self, path: Any) -> None:
        pass

    def record_cost(self, cost: float) -> None:
        pass

    def _given(self, name: str) -> Any:
        if name not in self.params:
            raise UsageError(f"this trial has no value for {name!r}, only for {list(self.params)}")
        return self.params[name]


class FixedTrial(GivenParams):
    """A trial with these values, for a test of an objective or a last training from the start."""

    checkpoint = fidelity = replicate = None

    def __init__(self, params: Mapping[str, Any], number: int = 0, *, seed: int = 0) -> None:
        self.params, self.number, self.seed = dict(params), number, seed
        self.user_attrs: dict[str, Any] = {}
        self.constraints: tuple[float, ...] = ()

    def __deepcopy__(self, memo: object) -> "FixedTrial":
        """As for a live trial: a library's clone shares the folder and the attributes."""
        return self

    def __getstate__(self) -> dict[str, Any]:
        """A copy may outlive this object's folder, and so gets its own."""
        return {name: it for name, it in vars(self).items() if name != "_scratch"}

    def __repr__(self) -> str:
        return f"FixedTrial({self.params})"

    @property
    def folder(self) -> Path:
        """A temporary folder, which ends with this object."""
        return Path(self._scratch.name)

    @cached_property
    def _scratch(self) -> "tempfile.TemporaryDirectory[str]":
        return tempfile.TemporaryDirectory(prefix="atune-")

    def set_user_attr(self, key: str, value: Any) -> None:
        self.user_attrs[key] = value

    def record_constraints(self, values: Any) -> None:
        self.constraints = reals(values, "a constraint")
