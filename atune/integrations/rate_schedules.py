"""The learning rate that a fork's own schedule has at the step where the fork starts.

Most of PyTorch's schedules work each rate out from the last. From its parent's rate, a fork with
another warm-up would end above or below its own rate, and stay there.
"""

import math
import warnings
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from atune.integrations.torch_state import plain, torch

_LIBRARY = torch.optim.lr_scheduler
# Of the first rate. A share below this may be only rounding, and is no ground for a ratio.
_LEAST_SHARE = 1e-6

# For each group of weights, its rate over its first rate.
Shares = list[float]


class Schedules:
    """Make it before a checkpoint is loaded."""

    def __init__(self, schedulers: Sequence[Any]) -> None:
        self._schedulers = [*filter(counts_steps, schedulers)]
        self._fresh = {it: (it.state_dict(), _rates(it)) for it in self._schedulers}

    def saved(self) -> dict[int, Shares]:
        """What the schedules' functions give, since their states do not hold the functions."""
        return {k: _by_function(it) for k, it in enumerate(self._schedulers) if _has_functions(it)}

    @contextmanager
    def changing(self, schedulers: Sequence[Any], saved: Mapping[int, Shares]) -> Iterator[None]:
        """Around the change of those `schedulers` from a parent's settings to the fork's.

        What else has moved a rate, such as a plateau or a hook, still counts.
        """
        parents = [
            (it, saved.get(index) or _shares(it), _course(it.state_dict()))
            for index, it in enumerate(self._schedulers)
            # Fine-tuning may have added a group, whose rate it sets by the others'.
            if it in schedulers and len(it.optimizer.param_groups) == len(self._fresh[it][1])
        ]
        yield
        for scheduler, theirs, course in parents:
            rates = _rates(scheduler)
            if _has_functions(scheduler):
                own = _by_function(scheduler)
            else:
                if not _has_formula(scheduler) and _course(scheduler.state_dict()) != course:
                    self._repeat(scheduler)
                own = _shares(scheduler)
            _set_rates(scheduler, [*map(_moved, rates, _firsts(scheduler), theirs, own)])

    def _repeat(self, scheduler: Any) -> None:
        steps, (state, rates) = steps_of(scheduler), self._fresh[scheduler]
        scheduler.load_state_dict(state)
        _set_rates(scheduler, rates)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # That the optimizer has not stepped.
            for _ in range(steps):
                scheduler.step()


def counts_steps(scheduler: Any) -> bool:
    """And does not go by a score, nor leave the rate to its optimizer, as Adafactor's does."""
    step = getattr(type(scheduler), "step", None)
    is_torchs = getattr(step, "__module__", None) == _LIBRARY.__name__
    if not is_torchs or isinstance(scheduler, _LIBRARY.ReduceLROnPlateau):
        return False
    return all(group.get("initial_lr") is not None for group in scheduler.optimizer.param_groups)


def steps_of(scheduler: Any) -> int:
    is_chain = isinstance(scheduler, _LIBRARY.ChainedScheduler)
    return steps_of(scheduler._schedulers[0]) if is_chain else int(scheduler.last_epoch)


def stretch(scheduler: Any, factor: float) -> None:
    """Its count, for a fork that takes more or fewer steps to the same place."""
    if hasattr(scheduler, "last_epoch"):
        scheduler.last_epoch = round(scheduler.last_epoch * factor)
    for part in getattr(scheduler, "_schedulers", ()):
        stretch(part, factor)


def _has_functions(scheduler: Any) -> bool:
    return type(scheduler).get_lr is _LIBRARY.LambdaLR.get_lr


def _by_function(scheduler: Any) -> Shares:
    return [float(function(scheduler.last_epoch)) for function in scheduler.lr_lambdas]


def _has_formula(scheduler: Any) -> bool:
    """A subclass with its own `get_lr` has left its parent's."""
    owner = next(kind for kind in type(scheduler).__mro__ if "get_lr" in vars(kind))
    return "_get_closed_form_lr" in vars(owner)


def _course(state: Any) -> Any:
    """A schedule's state without its rates, which a fork only scales."""
    if isinstance(state, dict):
        return {k: _course(it) for k, it in state.items() if k not in ("base_lrs", "_last_lr")}
    return [*map(_course, state)] if isinstance(state, list) else plain(state)


def _shares(scheduler: Any) -> Shares:
    """By formula where there is one, since its last rates include what else has moved them."""
    parts = getattr(scheduler, "_schedulers", ())
    if isinstance(scheduler, _LIBRARY.SequentialLR):
        return _shares(parts[bisect_right(scheduler._milestones, scheduler.last_epoch)])
    if isinstance(scheduler, _LIBRARY.ChainedScheduler) and all(map(_has_formula, parts)):
        return [*map(math.prod, zip(*map(_shares, parts), strict=True))]
    rates = scheduler._get_closed_form_lr() if _has_formula(scheduler) else scheduler.get_last_lr()
    pairs = zip(rates, _firsts(scheduler), strict=True)
    return [float(rate) / first if first else 1 for rate, first in pairs]


def _moved(rate: float, first: float, theirs: float, own: float) -> float:
    if math.isclose(theirs, own):
        return rate
    if theirs <= _LEAST_SHARE:
        return first * own
    if theirs < 1 and rate > first * theirs > 0:
        # A hook's warm-up has overwritten the start of the decay, and would have in the fork too.
        part = max(math.log(rate / first, theirs), 0)
        return rate * math.pow(max(own, 0) / theirs, part)
    return rate * own / theirs


def _firsts(scheduler: Any) -> list[float]:
    groups = scheduler.optimizer.param_groups
    return [*map(float, getattr(scheduler, "base_lrs", [it["initial_lr"] for it in groups]))]


def _rates(scheduler: Any) -> list[float]:
    return [float(group["lr"]) for group in scheduler.optimizer.param_groups]


def _set_rates(scheduler: Any, rates: Sequence[float]) -> None:
    for group, rate in zip(scheduler.optimizer.param_groups, rates, strict=True):
        is_tensor = isinstance(group["lr"], torch.Tensor)  # A compiled optimizer holds on to it.
        group["lr"] = group["lr"].fill_(rate) if is_tensor else rate
