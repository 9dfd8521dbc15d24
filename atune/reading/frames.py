"""A data frame of trials on which code for Optuna's works. Importing this needs pandas."""

import copy
from collections.abc import Sequence
from enum import IntEnum
from typing import Any

import numpy as np
import pandas

from atune.model.states import TrialState

# Optuna has no such columns, and a sound trial may leave them empty.
_OPTIONAL = ("worker", "parent_number", "error", "set_aside")


class TrialFrame(pandas.DataFrame):  # type: ignore[misc]
    @property
    def _constructor(self) -> type["TrialFrame"]:
        return TrialFrame

    def dropna(self, **options: Any) -> Any:
        """By default it passes over the optional columns, or it would leave no row."""
        needed = [name for name in self.columns if name not in _OPTIONAL]
        if needed and options.get("axis", 0) in (0, "index") and options.get("subset") is None:
            options["subset"] = needed
        return super().dropna(**options)


class StateColumn(pandas.arrays.StringArray):  # type: ignore[misc]
    """Optuna's column holds "COMPLETE". Ours equals that too, but pandas looks cells up by hash."""

    @classmethod
    def of(cls, states: Sequence[TrialState]) -> "StateColumn":
        # Before pandas 3 the constructor takes no `dtype`, and since then it defaults to Arrow.
        with pandas.option_context("mode.string_storage", "python"):
            return cls(np.array(states, dtype=object))

    def __eq__(self, other: object) -> Any:
        return super().__eq__(other.name if isinstance(other, IntEnum) else other)

    def __ne__(self, other: object) -> Any:
        return super().__ne__(other.name if isinstance(other, IntEnum) else other)

    def isin(self, values: Any) -> Any:
        """`query` calls it too."""
        words = [*values, *filter(None, map(TrialState._spelt_as, values))]
        return super().isin(np.array(words, dtype=object))

    def map(self, mapper: Any, na_action: Any = None) -> Any:
        if isinstance(given := mapper, dict):
            mapper = copy.copy(given)
            for word, result in given.items():
                mapper.setdefault(TrialState._spelt_as(word) or word, result)
        return super().map(mapper, na_action=na_action)
