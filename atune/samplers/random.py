"""Random search."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from atune.model.distributions import Space
from atune.model.spelling import knows_optunas_settings
from atune.samplers.protocol import Request
from atune.seeding.streams import SAMPLER, Stream, sampler_words, trial_seed
from atune.seeding.values import draw


@knows_optunas_settings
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


def joint_stream(request: Request, key: str) -> Stream:
    """This trial's stream for a draw of several parameters. No parameter can have its name."""
    return Stream(trial_seed(request.view.config.seed, request.number, SAMPLER), f"atune:{key}")


def completed_at_random(request: Request, params: Mapping[str, Any]) -> dict[str, Any]:
    """A value for each name that was asked for: the one in `params`, or else a random one."""
    rest = {name: each for name, each in request.space.items() if name not in params}
    drawn = draw_at_random(request, rest) if rest else {}
    return {name: params[name] if name in params else drawn[name] for name in request.space}
