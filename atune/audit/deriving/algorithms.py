"""A worker's sampler or scheduler, built again, and how far its answers here can be trusted."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from atune.audit.deriving.outcomes import Unchecked
from atune.host.identity import describe_software
from atune.journal.state import StudyState
from atune.model.config import StudyConfig
from atune.model.distributions import Space
from atune.samplers.protocol import Traits
from atune.study import components
from atune.version import __version__

# A stranger's journal must not hang its reader. These are far above real use.
MOST_PARAMETERS, MOST_CHOICES, MOST_OBJECTIVES = 500, 10_000, 50
_MOST = {"popsize": 2_000, "population_size": 10_000}
_MOST_FIDELITY_RATIO = 100_000
_RELEASE = re.compile(r"[0-9]{1,4}(\.[0-9]{1,4}){1,3}((a|b|rc|\.post|\.dev)[0-9]{1,4})?")


class Algorithm(NamedTuple):
    component: Any
    # How the worker's platform differs from this one. Its record may lie, so this never excuses
    # what rounding cannot explain.
    platform: str
    same_release: bool
    # Which release to install instead of this one.
    advice: str


class Algorithms:
    """Workers with equal settings share one component, and so its cache."""

    def __init__(self) -> None:
        self._components: dict[str, Any] = {}
        self._algorithms: dict[tuple[str, int, int], Algorithm] = {}

    def of(self, role: str, about: Mapping[str, Any], study: StudyState) -> Algorithm:
        if (key := (role, about["worker"], study.id)) not in self._algorithms:
            component = self._component(role, about, study)
            self._algorithms[key] = _algorithm(component, about)
        return self._algorithms[key]

    def _component(self, role: str, about: Mapping[str, Any], study: StudyState) -> Any:
        if (description := about.get(role)) is None:
            raise Unchecked(f"its worker recorded no {role}, as with an import or Optuna's API")
        if description.get("custom"):
            raise Unchecked(f"the {role} {description['name']} is not built into atune")
        if (key := repr((role, study.id, description))) not in self._components:
            # First, since another version's settings may not fit.
            cls: Any = components.built_in(role, description["name"])
            if cls and description.get("version") != cls.version:
                raise Unchecked(
                    f"it was decided by version {description.get('version')!r:.20} of "
                    f"{cls.__name__}, and this atune has version {cls.version}: {_advice(about)}"
                )
            component = components.rebuild(role, description)
            if _is_too_large(component, study.config):
                raise Unchecked(f"the settings of {description['name']} are too large to run")
            components.check(study.config, component)
            self._components[key] = component
        return self._components[key]


def check_size(space: Space) -> None:
    choices = sum(len(getattr(each, "choices", ())) for each in space.values())
    if len(space) > MOST_PARAMETERS or choices > MOST_CHOICES:
        raise Unchecked("its search space is too large to recompute safely")


def _advice(about: Mapping[str, Any]) -> str:
    """The reader may paste it into a shell, so nothing but a release's number is shown."""
    release = about.get("versions", {}).get("atune")
    if isinstance(release, str) and _RELEASE.fullmatch(release) and release != __version__:
        return f"install atune {release} to derive it"
    return "its worker did not record a different release"


def _is_too_large(component: Any, config: StudyConfig) -> bool:
    if (traits := Traits.of(component)).sets_fidelity:
        top, bottom = traits.max_resource or 1, traits.min_resource
        if top > _MOST_FIDELITY_RATIO * bottom:
            return True
    too_large = any((getattr(component, name, 0) or 0) > most for name, most in _MOST.items())
    return too_large or len(config.directions) > MOST_OBJECTIVES


def _algorithm(component: Any, about: Mapping[str, Any]) -> Algorithm:
    here = describe_software(Traits.of(component).libraries)
    pairs = {
        name: (about.get(part, {}).get(name), value)
        for part in here
        for name, value in here[part].items()
    }
    # Between releases, an algorithm's own version says whether it changed.
    same_release = pairs.pop("atune")[0] == __version__
    shown = [
        f"{name} {'not recorded' if there is None else there!s:.60} there, {ours} here"
        for name, (there, ours) in pairs.items()
        if there != ours
    ]
    return Algorithm(component, "; ".join(shown), same_release, _advice(about))
