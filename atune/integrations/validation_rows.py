"""Letting a training carry on from a checkpoint only if it is scored on the same rows as before.

If the data has been split anew, the model has trained on most of them. This only watches the
batches go by: to read a data set would move its files and generators, and so change the training.
"""

import logging
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from atune.integrations.batches import Batches
from atune.integrations.same_rows import Field, changed_fields, is_equal
from atune.integrations.torch_state import from_all_ranks
from atune.model.errors import UsageError

_CHANGED = (
    "the validation data is not recognized as the checkpoint's, so the model may be scored on rows "
    "that it has trained on. Seed the split, and do not shuffle the validation data"
)
_UNSTEADY = "the validation rows differ each time. Do not shuffle them or draw them anew"
_UNSEEN = "the callback sees no validation rows that it can read, so it cannot check the split"
_OPT_OUT = "If the split is fixed, you can give the callback check_split=False"


class ValidationRows:
    """Of one attempt. `history` goes into each checkpoint, and comes from the one before."""

    def __init__(self, history: Mapping[str, Any] | None, is_on: bool) -> None:
        saved = history or {}
        self._is_on, self._is_first, self._has_warned = is_on, True, False
        # Of each data set in the last validation.
        self._last: dict[str, Any] | None = saved.get("last") if is_on else None
        # Fields that have been the same in two validations in a row, that have differed, and that
        # have differed at a resume.
        self._steady, self._noisy, self._jumped = map(set, saved.get("fields", [(), (), ()]))
        self.begin()

    @property
    def history(self) -> dict[str, Any]:
        fields = [sorted(each) for each in (self._steady, self._noisy, self._jumped)]
        return {"last": self._last, "fields": fields}

    def begin(self) -> None:
        self._batches: dict[str, Batches] = defaultdict(Batches)

    def watch(self, batch: Any, data_set: str = "") -> None:
        if self._is_on:
            self._batches[data_set].add(batch)

    def end(self) -> None:
        """After a validation, on every rank. It raises unless the rows are the checkpoint's."""
        if not self._is_on:
            return
        now = self._gathered()
        if self._last is not None:
            # Each by itself, or a fixed data set would vouch for one that was split anew.
            names = sorted(self._last.keys() & now.keys())
            doubts = [self._doubt(name, self._last[name], *now[name]) for name in names]
            if doubt := next(filter(None, doubts or [_UNSEEN]), None):
                self._object(doubt)
        # What changes only at a resume is no noise: it may be a mask that picks the rows.
        if (self._jumped & self._steady) - self._noisy:
            raise UsageError(f"{_CHANGED}. {_OPT_OUT}")
        self._last = {
            name: {field: vars(it) for field, it in fields.items()}
            for name, (fields, _) in now.items()
        }
        self._is_first = False
        self.begin()

    def _doubt(
        self, name: str, saved: Mapping[str, Any], now: dict[str, Field], rows: dict[str, Any]
    ) -> str | None:
        then = {field: Field(**it) for field, it in saved.items()}
        changed = changed_fields(then, now, rows)
        if self._is_first:
            self._jumped |= {name + field for field in changed or ()}
        else:  # Only within an attempt, because a seeded collator starts again in each.
            for field in then.keys() & now.keys():
                is_steady = is_equal(then[field], now[field])
                (self._steady if is_steady else self._noisy).add(name + field)
        if changed is not None:
            return None
        return _UNSEEN if not now else _CHANGED if self._is_first else _UNSTEADY

    def _object(self, doubt: str) -> None:
        if self._is_first:
            raise UsageError(f"{doubt}. {_OPT_OUT}")
        if not self._has_warned:
            logging.getLogger("atune").warning(
                "this trial could not resume: %s. %s", doubt, _OPT_OUT
            )
        self._has_warned = True

    def _gathered(self) -> dict[str, tuple[dict[str, Field], dict[str, Any]]]:
        """For each data set, its fields and all their numbers. It is the same on every rank."""
        ranks = from_all_ranks(
            {name: (it.numbers(), it.sizes) for name, it in self._batches.items()}
        )
        names = {name for rank in ranks for name in rank}
        return {name: _joined([rank[name] for rank in ranks if name in rank]) for name in names}


def _joined(ranks: list[tuple[Any, Counter[str]]]) -> tuple[dict[str, Field], dict[str, Any]]:
    batches: dict[str, list[Any]] = defaultdict(list)
    sizes: Counter[str] = Counter()
    for numbers, rank_sizes in ranks:
        sizes += rank_sizes
        for field, arrays in numbers.items():
            batches[field] += arrays
    fields = {field: Field.of(each, sizes[field], len(ranks)) for field, each in batches.items()}
    return fields, {field: np.concatenate(each) for field, each in batches.items()}
