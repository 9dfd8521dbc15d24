"""Letting a training carry on from a checkpoint only if it is scored on the same rows as before.

If the data has been split anew, the model has trained on most of them. Rows that are shuffled,
augmented or batched otherwise differ too, so those are read again as the checkpoint's were read.
That is the last resort, because it moves a data set's own files and generators.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from numbers import Integral
from typing import Any

import numpy as np

from atune.integrations import torch_state
from atune.integrations.batches import Batches
from atune.integrations.same_rows import Summary, are_same, summary

_CHANGED = (
    "the validation data is not recognized as the checkpoint's, so the model may be scored on rows "
    "that it has trained on. Seed the split, and keep the validation batches the same each time. "
    "Trials in threads share the global generators, so give n_jobs with isolate=True"
)
_UNSEEN = "the callback sees no validation rows that it can read, so it cannot check the split"
_OPT_OUT = "If the split is fixed, you can give the callback check_split=False"
# Of a sampler. A loader's own `batch_size` has no effect once it is made.
_SETTINGS = ("batch_size", "epoch")

# It goes through the loaders again, and yields each batch after the name of its data set.
Read = Callable[[], Iterable[tuple[str, Any]]]


class ValidationRows:
    """Of one attempt. `history` goes into each checkpoint, and comes from the one before."""

    def __init__(
        self, history: Mapping[str, Any] | None, is_on: bool, refuse: Callable[[str], None]
    ) -> None:
        self._refuse = refuse
        self.history, self._is_on, self._is_first = history if is_on else None, is_on, True
        self._passes: dict[str, _Pass] = {}

    def forget(self) -> None:
        """The passes so far belong to no report."""
        self._passes = {}

    def begin(self, name: str, loaders: Sequence[Any], read: Read) -> None:
        """Before a pass over `loaders` draws anything. It replaces an earlier one of that name."""
        if self._is_on:
            self._passes[name] = _Pass(loaders, read)

    def watch(self, name: str, data_set: str, batch: Any) -> None:
        if name in self._passes:
            self._passes[name].batches[data_set].add(batch)

    def end(self) -> None:
        """After a validation, on every rank. It raises unless the rows are the checkpoint's."""
        if not self._is_on:
            return
        now = {name: each.gathered() for name, each in self._passes.items()}
        if self._is_first:
            self._check(self.history, now)
        self.history, self._is_first = now, False
        self.forget()

    @property
    def is_unchecked(self) -> bool:
        """Whether it has resumed, and has not validated since."""
        return self._is_first and self.history is not None

    def _check(self, then: Mapping[str, Any] | None, now: Mapping[str, Any]) -> None:
        seen = [it["in_order"] for each in now.values() for it in each["rows"].values()]
        if not (seen and all(seen)):
            if then is not None:
                self._refuse(f"{_UNSEEN}. {_OPT_OUT}")
            log = logging.getLogger("atune")
            log.warning("this trial could not resume: %s. %s", _UNSEEN, _OPT_OUT)
        elif then is not None:
            # A user's callback may evaluate further data sets now and then.
            names = sorted(then.keys() & now.keys())
            if not (names and all(self._passes[it].repeats(then[it], now[it]) for it in names)):
                self._refuse(f"{_CHANGED}. {_OPT_OUT}")


class _Pass:
    """Over one or more data sets, on one rank."""

    def __init__(self, loaders: Sequence[Any], read: Read) -> None:
        self._read, self._samplers = read, list(torch_state.samplers_of(loaders))
        self._generators = torch_state.generators_of(loaders)
        self._random = torch_state.random_state(self._generators)
        # A loader keeps its persistent workers here, and draws their seed only as it starts them.
        self._loaders = [getattr(each, "base_dataloader", each) for each in loaders]
        self._had_workers = [getattr(each, "_iterator", None) is not None for each in self._loaders]
        self.batches: dict[str, Batches] = defaultdict(Batches)

    def gathered(self) -> dict[str, Any]:
        """It is the same on every rank."""
        states = torch_state.from_all_ranks((self._random, self._settings()))
        return {
            "states": states,
            "had_workers": self._had_workers,
            "rows": _summaries(self.batches),
        }

    def repeats(self, then: Mapping[str, Any], now: Mapping[str, Any]) -> bool:
        if _all_same(then["rows"], now["rows"]):
            return True
        again: dict[str, Batches] = defaultdict(Batches)
        with self._as_before(then):
            for data_set, batch in self._read():
                again[data_set].add(batch)
        return _all_same(then["rows"], _summaries(again))

    @contextmanager
    def _as_before(self, then: Mapping[str, Any]) -> Iterator[None]:
        with ExitStack() as undo:
            ours = torch_state.random_state(self._generators), self._settings()
            undo.callback(self._restore, *ours)
            self._restore(*torch_state.of_this_rank(then["states"]))
            for loader, had_workers in zip(self._loaders, then["had_workers"], strict=False):
                if getattr(loader, "persistent_workers", False) and not had_workers:
                    undo.callback(setattr, loader, "_iterator", loader._iterator)
                    loader._iterator = None
            yield

    def _settings(self) -> list[dict[str, int]]:
        return [
            {key: int(it[key]) for key in _SETTINGS if isinstance(it.get(key), Integral)}
            for it in (getattr(sampler, "__dict__", {}) for sampler in self._samplers)
        ]

    def _restore(self, random: Mapping[str, Any], settings: list[dict[str, int]]) -> None:
        torch_state.set_random_state(random, self._generators)
        for sampler, has, saved in zip(self._samplers, self._settings(), settings, strict=False):
            for key in has.keys() & saved.keys():
                setattr(sampler, key, saved[key])


def _all_same(then: Mapping[str, Summary], now: Mapping[str, Summary]) -> bool:
    return all(name in now and are_same(it, now[name]) for name, it in then.items())


def _summaries(batches: Mapping[str, Batches]) -> dict[str, Summary]:
    parts: dict[str, dict[str, list[Any]]] = {}
    for rank in torch_state.from_all_ranks({name: it.numbers() for name, it in batches.items()}):
        for data_set, fields in rank.items():
            joined = parts.setdefault(data_set, defaultdict(list))
            for field, numbers in fields.items():
                joined[field].append(numbers)
    return {
        data_set: summary({field: np.concatenate(each) for field, each in fields.items()})
        for data_set, fields in parts.items()
    }
