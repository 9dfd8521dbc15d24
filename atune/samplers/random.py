"""Random search."""

from dataclasses import dataclass
from typing import Any, ClassVar

from atune.model.distributions import Space
from atune.samplers.protocol import Request
from atune.seeding.streams import sampler_words
from atune.seeding.values import draw


@dataclass
class Random:
    """Draws each parameter from its own stream, so adding one moves no other.

    The same seed gives the same study for any number of workers.
    """

    version: ClassVar[int] = 1
    ignores_history: ClassVar[bool] = True

    def sample(self, request: Request) -> dict[str, Any]:
        return draw_at_random(request, request.space)


def draw_at_random(request: Request, space: Space) -> dict[str, Any]:
    """What `Random` gives this trial for `space`. Other samplers use it where they know nothing."""
    words = sampler_words(request.view.config.seed, request.number, tuple(space))
    return dict(zip(space, map(draw, words, space.values()), strict=True))
