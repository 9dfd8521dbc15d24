"""A study's configuration, fixed when the study is created."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from atune.model.aggregates import AGGREGATES
from atune.model.distributions import Distribution, Space
from atune.model.errors import UsageError
from atune.model.frozen import FrozenDict
from atune.model.plain import text, user_key, whole
from atune.model.spelling import SharedWord

SIGNS = {"minimize": 1.0, "maximize": -1.0}


class Direction(SharedWord):
    MINIMIZE = "minimize"
    MAXIMIZE = "maximize"


@dataclass(frozen=True)
class SeedProtocol:
    """Run each configuration under `width` seeds, and rank it by their aggregate.

    A scheduler sees the aggregate curve of the first `watched` replicates.
    """

    width: int = 1
    aggregate: str = "mean"
    watched: int = 1

    def __post_init__(self) -> None:
        for name in ("width", "watched"):
            object.__setattr__(self, name, whole(getattr(self, name), name, least=1))
        if self.watched > self.width:
            raise UsageError(f"watched ({self.watched}) is greater than width ({self.width})")
        if self.aggregate not in AGGREGATES:
            raise UsageError(f"aggregate must be one of {AGGREGATES}, not {self.aggregate!r}")


@dataclass(frozen=True)
class StudyConfig:
    name: str = "study"
    seed: int = 0
    directions: tuple[str, ...] = ("minimize",)
    space: Space | None = None
    metric_names: tuple[str, ...] | None = None
    resource_unit: str = "steps"
    seed_protocol: SeedProtocol = SeedProtocol()

    def __post_init__(self) -> None:
        checked = {
            "name": text(self.name, "a study's name"),
            "seed": whole(self.seed, "seed", least=0),
            "directions": _texts(self.directions, "directions", Direction._spelt_as),
            "space": None if self.space is None else _space(self.space),
            "resource_unit": text(self.resource_unit, "resource_unit"),
        }
        if self.metric_names is not None:
            checked["metric_names"] = _texts(self.metric_names, "metric_names")
        for name, value in checked.items():
            object.__setattr__(self, name, value)
        if self.seed >= 2**64:
            raise UsageError(f"seed must be below 2**64, not {self.seed}")
        if not self.directions or not set(self.directions) <= SIGNS.keys():
            raise UsageError(
                f"each direction must be 'minimize' or 'maximize', not {list(self.directions)}"
            )
        names = self.metric_names
        if names is not None and not len(names) == len(set(names)) == len(self.directions):
            raise UsageError(
                f"metric_names needs one distinct name for each of the {len(self.directions)} "
                f"directions, not {list(names)}"
            )
        if not isinstance(self.seed_protocol, SeedProtocol):
            raise UsageError(f"seed_protocol must be a SeedProtocol, not {self.seed_protocol!r}")

    @cached_property
    def signs(self) -> tuple[float, ...]:
        """What to multiply each objective by so that lower is better."""
        return tuple(SIGNS[direction] for direction in self.directions)

    @property
    def value_labels(self) -> tuple[str, ...]:
        """What to call each objective in output."""
        count = len(self.directions)
        unnamed = ("value",) if count == 1 else tuple(f"value_{i}" for i in range(count))
        return self.metric_names or unnamed


def _texts(
    values: object, what: str, spelt: Callable[[object], str | None] = lambda value: None
) -> tuple[str, ...]:
    if not isinstance(values, list | tuple):
        raise UsageError(f"{what} must be a list, not {values!r}")
    return tuple(text(spelt(value) or value, f"each of {what}") for value in values)


def _space(space: Space) -> Space:
    if not hasattr(space, "items"):
        raise UsageError(f"space must map names to distributions, not {space!r}")
    for name, distribution in space.items():
        user_key(name, "the parameter name")
        if not isinstance(distribution, Distribution):
            raise UsageError(f"space[{name!r}] must be a distribution, not {distribution!r}")
    return FrozenDict(space)
