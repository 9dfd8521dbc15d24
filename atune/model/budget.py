"""The three limits on a study."""

import math
from dataclasses import astuple, dataclass
from datetime import datetime

from atune.model.errors import UsageError
from atune.model.plain import real, whole


@dataclass(frozen=True)
class Budget:
    """Independent limits on the whole study, over all workers. The first to bind applies.

    `trials` counts trial records, `fidelity` counts reported steps, and `deadline` is a
    `datetime` or seconds since 1970 on the study's clock.
    """

    trials: int | None = None
    fidelity: float | None = None
    deadline: datetime | float | None = None

    def __post_init__(self) -> None:
        if self.trials is not None:
            object.__setattr__(self, "trials", whole(self.trials, "the trial limit", least=0))
        if isinstance(self.deadline, datetime):
            object.__setattr__(self, "deadline", self.deadline.timestamp())
        for name in ("fidelity", "deadline"):
            if getattr(self, name) is not None:
                limit = real(getattr(self, name), name)
                if not limit >= 0:
                    raise UsageError(f"{name} must be at least 0, not {limit}")
                object.__setattr__(self, name, None if limit == math.inf else limit)

    def tightened(self, other: "Budget") -> "Budget":
        """The lower of each limit."""
        pairs = zip(astuple(self), astuple(other), strict=True)
        return Budget(*(min((x for x in pair if x is not None), default=None) for pair in pairs))

    def is_overdue(self, now_micros: int) -> bool:
        return isinstance(self.deadline, float) and now_micros >= self.deadline * 1e6

    def binding_limit(self, trials: int, fidelity: int, now_micros: int) -> str | None:
        """The name of a limit that forbids one more trial, if any does."""
        if self.is_overdue(now_micros):
            return "deadline"
        if self.fidelity is not None and fidelity >= self.fidelity:
            return "fidelity"
        if self.trials is not None and trials >= self.trials:
            return "trials"
        return None
