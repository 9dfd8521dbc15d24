"""What a check of one record can come to. Each holds why, and None is an exact match."""

from typing import NamedTuple, TypeAlias


class Rounded(Exception):
    """It matches within rounding."""


class Unchecked(Exception):
    """It cannot be derived here."""


class Differs(Exception):
    """It is further off, but a last bit could have turned a choice or steered an optimiser."""

    def __init__(self, why: str, size: float) -> None:
        super().__init__(why)
        self.size = size


class Forged(Exception):
    """No platform's rounding explains it."""


Outcome: TypeAlias = Rounded | Unchecked | Differs | Forged | None

_BEST_FIRST = type(None), Rounded, Unchecked, Differs, Forged


class Checked(NamedTuple):
    outcome: Outcome
    # Whether the answer was one that only one worker may have.
    scarce: bool


def worst(*outcomes: Outcome) -> Outcome:
    def rank(outcome: Outcome) -> tuple[int, float]:
        return _BEST_FIRST.index(type(outcome)), getattr(outcome, "size", 0.0)

    return max(outcomes, key=rank, default=None)


def is_match(outcome: Outcome) -> bool:
    return outcome is None or isinstance(outcome, Rounded)
