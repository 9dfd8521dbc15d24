"""A model's saved state."""

from typing import NamedTuple


class Checkpoint(NamedTuple):
    """Where a trial can carry on from. The reference is the objective's own text."""

    step: int
    reference: str
