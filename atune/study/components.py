"""A worker's sampler and scheduler: as a journal records them, and back again."""

import dataclasses
from collections.abc import Mapping
from functools import cached_property
from types import ModuleType
from typing import Any, TypeVar, cast

from atune import samplers, schedulers
from atune.host.identity import describe_software
from atune.host.secrets import refuse_secrets, value_without_secrets
from atune.journal.entry import Note
from atune.model.config import StudyConfig
from atune.model.errors import UsageError
from atune.model.plain import plain
from atune.samplers.protocol import FiniteSampler, Sampler
from atune.samplers.protocol import Traits as SamplerTraits
from atune.schedulers.protocol import Assignment, Decision, PausingScheduler, Scheduler
from atune.schedulers.protocol import Traits as SchedulerTraits

Answer = TypeVar("Answer", Decision, Assignment)

PACKAGES: dict[str, ModuleType] = {"sampler": samplers, "scheduler": schedulers}
_METHODS = {"sampler": "sample", "scheduler": "judge"}
DEFAULTS = {"sampler": {"name": "Random"}, "scheduler": {"name": "Never"}}


class Components:
    """One that is not given is the `stored` one. Each is made on first use."""

    def __init__(
        self,
        config: StudyConfig,
        sampler: Sampler | None,
        scheduler: Scheduler | None,
        stored: Mapping[str, Any],
    ) -> None:
        self._config, self._given = config, {"sampler": sampler, "scheduler": scheduler}
        given = {role: describe(role, it) for role, it in self._given.items() if it is not None}
        self._described = {role: stored.get(role, DEFAULTS[role]) for role in DEFAULTS} | given
        self.is_default_sampler = sampler is None and self._described["sampler"]["name"] == "Random"
        self.is_changed = any(stored.get(role) != it for role, it in given.items())

    @cached_property
    def sampler(self) -> Sampler:
        return cast("Sampler", self._load("sampler"))

    @cached_property
    def scheduler(self) -> Scheduler:
        return cast("Scheduler", self._load("scheduler"))

    @cached_property
    def sampler_traits(self) -> SamplerTraits:
        return SamplerTraits.of(self.sampler if self._can_load("sampler") else None)

    @cached_property
    def scheduler_traits(self) -> SchedulerTraits:
        return SchedulerTraits.of(self.scheduler if self._can_load("scheduler") else None)

    @cached_property
    def pausing(self) -> PausingScheduler | None:
        return cast("PausingScheduler", self.scheduler) if self.scheduler_traits.pauses else None

    @cached_property
    def judges_by_direction(self) -> bool:
        """Whether reports are ranked as results are. A user's scheduler may have its own rule."""
        described = self._described["scheduler"]
        return not described.get("custom") and described["name"] != "Never"

    @cached_property
    def finite(self) -> FiniteSampler | None:
        return cast("FiniteSampler", self.sampler) if self.sampler_traits.is_finite else None

    def check(self) -> None:
        """Raise now, and not in mid-trial, if the sampler or scheduler cannot be had."""
        check(self._config, self.sampler, self.scheduler)

    def describe_worker(self, timeout: float) -> dict[str, Any]:
        software = describe_software(
            self.sampler_traits.libraries + self.scheduler_traits.libraries
        )
        return {"binds": self._config.name, "timeout": timeout} | self._described | software

    def _load(self, role: str) -> object:
        given = self._given[role]
        component = rebuild(role, self._described[role]) if given is None else given
        self._described[role] = describe(role, component)
        check(self._config, **{role: component})
        return component

    def _can_load(self, role: str) -> bool:
        """A handle that only enqueues or tells need not have someone else's own sampler."""
        return self._given[role] is not None or not self._described[role].get("custom")


def describe(role: str, component: object) -> dict[str, Any]:
    cls = type(component)
    if isinstance(component, type) or not hasattr(component, _METHODS[role]):
        raise UsageError(
            f"{role} must be an object with a {_METHODS[role]}() method, such as "
            f"atune.{role}s.{DEFAULTS[role]['name']}(), not {component!r}"
        )
    settings = {}
    if dataclasses.is_dataclass(component):
        names = [spec.name for spec in dataclasses.fields(component) if spec.init and spec.repr]
        settings = {name: _setting(getattr(component, name)) for name in names}
    if _is_built_in(role, component):
        return {"name": cls.__name__, "version": vars(cls)["version"], "settings": settings}
    return {"name": cls.__name__, "custom": True, "settings": value_without_secrets(settings)}


def recordable(scheduler: object, answer: Answer) -> Answer:
    """A built-in's answer is left alone, so that an audit derives it in any environment."""
    if not isinstance(answer, Decision | Assignment) or _is_built_in("scheduler", scheduler):
        return answer
    if isinstance(answer, Assignment):
        refuse_secrets(answer.params.values(), "a fork's parameter")
        refuse_secrets([repr(plain(answer.plan, "a plan"))], "a plan")
    evidence = value_without_secrets(plain(answer.evidence, "a decision's evidence"))
    return dataclasses.replace(
        answer, reason=value_without_secrets(answer.reason), evidence=evidence
    )


def check_note(sampler: object, note: Note | None) -> None:
    """A note goes back to its sampler, so a secret in it cannot be hidden."""
    if note and not _is_built_in("sampler", sampler):
        refuse_secrets([repr(note.content)], f"the note of {note.sampler}")


def rebuild(role: str, description: Mapping[str, Any]) -> Any:
    """The built-in that `description` names. No other code is ever loaded for a journal."""
    name = description["name"]
    if description.get("custom") or (cls := built_in(role, name)) is None:
        raise UsageError(
            f"this study last ran with the {role} {name!r}, which is not built into this atune. "
            f"Pass {role}= when you open it"
        )
    try:
        return cls(**description.get("settings", {}))
    except TypeError as error:
        raise UsageError(f"the stored settings of {name} do not fit this atune: {error}") from None


def check(config: StudyConfig, sampler: object = None, scheduler: object = None) -> None:
    """Let a sampler and a scheduler refuse a study that they cannot serve."""
    traits = SamplerTraits.of(sampler)
    for refuse in filter(None, (traits.check, SchedulerTraits.of(scheduler).check)):
        refuse(config)
    if traits.sets_fidelity and not isinstance(scheduler, schedulers.Never | None):
        raise UsageError(
            f"{type(sampler).__name__} decides itself how far each trial goes, so it takes no "
            f"scheduler. With {type(scheduler).__name__}, use a sampler such as Tpe"
        )
    if traits.is_finite and SchedulerTraits.of(scheduler).forks:
        raise UsageError(
            f"{type(sampler).__name__} ends the study after its last grid point, which leaves "
            f"{type(scheduler).__name__} no trial to fork into. Use a sampler such as Sobol"
        )


def built_in(role: str, name: str) -> type | None:
    """The built-in algorithms are the package's public classes that have a `version`."""
    package = PACKAGES[role]
    found = getattr(package, name) if name in package.__all__ else None
    return found if isinstance(found, type) and hasattr(found, "version") else None


def _is_built_in(role: str, component: object) -> bool:
    return built_in(role, type(component).__name__) is type(component)


def _setting(value: Any) -> Any:
    try:
        return plain(value, "a setting")
    except UsageError:
        return f"<{type(value).__name__}>"
