"""The learning rate that a fork's own schedule has at the step where the fork starts.

Most of PyTorch's schedules work each rate out from the last. From its parent's rate, a fork with
another warm-up would end above or below its own rate, and stay there.
"""

import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from atune.integrations.torch_state import plain, torch

_LIBRARY = torch.optim.lr_scheduler
# Of the first rate. A share below this may be only rounding, and is no ground for a ratio.
_LEAST_SHARE = 1e-6


class Schedules:
    """Make it before a checkpoint is loaded."""

    def __init__(self, schedulers: Sequence[Any]) -> None:
        counting = filter(_counts_steps, schedulers)
        self._fresh = {it: (it.state_dict(), _rates(it)) for it in counting}

    @contextmanager
    def changing(self, schedulers: Sequence[Any]) -> Iterator[None]:
        """Around the change from a parent's settings to the fork's.

        What else has moved a rate, such as a plateau or a hook, still counts.
        """
        known = [it for it in schedulers if it in self._fresh and not self._has_grown(it)]
        parents = [(it, _shares(it), _course(it.state_dict())) for it in known]
        yield
        for scheduler, theirs, course in parents:
            rates = _rates(scheduler)
            if type(scheduler) is _LIBRARY.LambdaLR:  # Its state does not show its functions.
                own = [function(scheduler.last_epoch) for function in scheduler.lr_lambdas]
            else:
                if not _has_formula(scheduler) and _course(scheduler.state_dict()) != course:
                    self._repeat(scheduler)
                own = _shares(scheduler)
            _set_rates(scheduler, [*map(_moved, rates, _firsts(scheduler), theirs, own)])

    def _has_grown(self, scheduler: Any) -> bool:
        """Whether fine-tuning has added a group, and sets its rate."""
        return len(scheduler.optimizer.param_groups) != len(self._fresh[scheduler][1])

    def _repeat(self, scheduler: Any) -> None:
        is_chain = isinstance(scheduler, _LIBRARY.ChainedScheduler)
        steps = (scheduler._schedulers[0] if is_chain else scheduler).last_epoch
        state, rates = self._fresh[scheduler]
        scheduler.load_state_dict(state)
        _set_rates(scheduler, rates)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # That the optimizer has not stepped.
            for _ in range(int(steps)):
                scheduler.step()


def _counts_steps(scheduler: Any) -> bool:
    """And does not go by a score, nor leave the rate to its optimizer, as Adafactor's does."""
    step = getattr(type(scheduler), "step", None)
    is_torchs = getattr(step, "__module__", None) == _LIBRARY.__name__
    if not is_torchs or isinstance(scheduler, _LIBRARY.ReduceLROnPlateau):
        return False
    return all(group.get("initial_lr") is not None for group in scheduler.optimizer.param_groups)


def _has_formula(scheduler: Any) -> bool:
    """A subclass may have left its parent's."""
    return "_get_closed_form_lr" in vars(type(scheduler))


def _course(state: Any) -> Any:
    """A schedule's state without its rates, which a fork only scales."""
    if isinstance(state, dict):
        return {k: _course(it) for k, it in state.items() if k not in ("base_lrs", "_last_lr")}
    return [*map(_course, state)] if isinstance(state, list) else plain(state)


def _shares(scheduler: Any) -> list[float]:
    """Of each group's first rate."""
    rates = scheduler._get_closed_form_lr() if _has_formula(scheduler) else scheduler.get_last_lr()
    pairs = zip(rates, _firsts(scheduler), strict=True)
    return [float(rate) / first if first else 1 for rate, first in pairs]


def _moved(rate: float, first: float, theirs: float, own: float) -> float:
    if math.isclose(theirs, own):
        return rate
    return rate * own / theirs if theirs > _LEAST_SHARE else first * own


def _firsts(scheduler: Any) -> list[float]:
    groups = scheduler.optimizer.param_groups
    return [*map(float, getattr(scheduler, "base_lrs", [it["initial_lr"] for it in groups]))]


def _rates(scheduler: Any) -> list[float]:
    return [float(group["lr"]) for group in scheduler.optimizer.param_groups]


def _set_rates(scheduler: Any, rates: Sequence[float]) -> None:
    for group, rate in zip(scheduler.optimizer.param_groups, rates, strict=True):
        is_tensor = isinstance(group["lr"], torch.Tensor)  # A compiled optimizer holds on to it.
        group["lr"] = group["lr"].fill_(rate) if is_tensor else rate
