"""A rival model of the loss: a sum of a few steps, each at a threshold of one parameter.

A Gaussian process can follow a jump only by bending sharply everywhere. With few trials beyond a
second jump, it then takes that one for a bend in the first parameter.
"""

import numpy as np

from atune.journal.columns import Floats
from atune.samplers.gaussian_process import Mask

_MOST_STEPS, _TRIALS_A_STEP = 8, 8


class Steps:
    """`errors` has each trial's error when the steps' heights are fitted without it."""

    def __init__(self, points: Floats, targets: Floats, categorical: Mask) -> None:
        cuts = [
            (axis, cut)
            for axis, values in enumerate(map(np.unique, points.T))
            for cut in (values if categorical[axis] else (values[1:] + values[:-1]) / 2)
        ]
        self._axes = np.array([axis for axis, _ in cuts], np.intp)
        self._cuts, self._categorical = np.array([cut for _, cut in cuts]), categorical
        sides = self._sides(points)
        chosen = _chosen(sides, targets, min(_MOST_STEPS, len(points) // _TRIALS_A_STEP))
        self._axes, self._cuts = self._axes[chosen], self._cuts[chosen]
        design = np.column_stack([np.ones(len(points)), sides[:, chosen]])
        inverse = np.linalg.pinv(design)
        self._heights = inverse @ targets
        leverages = (design * inverse.T).sum(axis=1)
        # A step that holds up a single trial would not be there without that trial.
        alone = leverages > 1 - 1e-9
        left = (targets - design @ self._heights) / np.where(alone, 1.0, 1 - leverages)
        self.errors = np.where(alone, targets - targets.mean(), left)

    def at(self, points: Floats) -> Floats:
        values: Floats = self._heights[0] + self._sides(points) @ self._heights[1:]
        return values

    def _sides(self, points: Floats) -> Floats:
        values = points[:, self._axes]
        is_choice = self._categorical[self._axes]
        return np.where(is_choice, values == self._cuts, values > self._cuts).astype(np.float64)


def _chosen(sides: Floats, targets: Floats, most: int) -> list[int]:
    """One by one, the column that explains most of what those before it have left."""
    sides, chosen = sides - sides.mean(axis=0), list[int]()
    for _ in range(most if sides.size else 0):
        sizes = np.einsum("ij,ij->j", sides, sides)
        gains = (targets @ sides) ** 2 / np.maximum(sizes, 1e-6)
        if gains[best := int(gains.argmax())] < 1e-9:
            break
        chosen.append(best)
        sides -= np.outer(sides[:, best], sides[:, best] @ sides / sizes[best])
    return chosen
