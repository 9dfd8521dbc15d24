"""The sampler that needs no choosing. What it does follows from the study:

the prior or the middle ──> a spread ──> a model of all trials ──> in turn with one of those near
                                                                    the best, once there are many
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from atune.host.secrets import refuse_secrets
from atune.journal.view import StudyView
from atune.model.errors import UsageError
from atune.model.plain import scalar, user_key
from atune.model.spelling import knows_optunas_settings
from atune.model.states import FAILED
from atune.model.trial import FrozenTrial
from atune.samplers.auto import start
from atune.samplers.auto.choice import choose
from atune.samplers.branches import branches_at
from atune.samplers.cube import Cube, cube_of, has_one_value
from atune.samplers.gaussian_process import on_one_thread
from atune.samplers.protocol import Proposal, Request
from atune.samplers.tpe import completed_by_tpe
from atune.samplers.untried import Tried

_START_TRIALS = 6
# Past these, the models would cost more than they give.
_MAX_NAMES, _MAX_OBJECTIVES, _MAX_RESULTS_OF_SEVERAL = 100, 4, 200
_SPREAD = "trials are spread evenly until there are results to learn from"
_BY_TPE = "good trials are dense here and others are not, by Tpe, which suits a study this large"


@knows_optunas_settings
@dataclass(frozen=True)
class Auto:
    """Bayesian optimisation that serves any study, and fits itself to it.

    `prior` is a configuration that is believed to be good. It may leave names out.
    """

    prior: Mapping[str, Any] | None = field(default=None, hash=False)

    version: ClassVar[int] = 1
    libraries: ClassVar[tuple[str, ...]] = ("numpy", "scipy")
    avoids_repeats: ClassVar[bool] = True
    spacing: ClassVar[float] = 0.02

    def __post_init__(self) -> None:
        if self.prior is None:
            return
        if not isinstance(self.prior, Mapping):
            raise UsageError(f"prior of Auto must map names to values, not {self.prior!r}")
        prior = {
            user_key(name, "the parameter name"): scalar(value, f"the prior's value of {name!r}")
            for name, value in self.prior.items()
        }
        refuse_secrets(prior.values(), "the prior")
        object.__setattr__(self, "prior", prior)

    def sample(self, request: Request) -> Proposal:
        prior, space = self.prior or {}, request.space
        if prior and self._tries_prior(request, prior):
            given = start.middle(space) | start.prior_in(prior, space)
            return Proposal(given, {"reason": "it is the prior", "prior": prior})
        params, reason = self._choose(request)
        rest = {name: each for name, each in space.items() if name not in params}
        return Proposal({**start.spread(request, rest), **params}, {"reason": reason})

    def after_trial(self, view: StudyView, trial: FrozenTrial) -> None:
        note = view.note(trial.number, type(self).__name__)
        if note and "prior" in note.content and trial.state is not FAILED:
            start.warn_of_misfits(note.content["prior"], trial)

    def _tries_prior(self, request: Request, prior: Mapping[str, Any]) -> bool:
        if not request.first:
            return request.note is not None and "prior" in request.note.content
        return not request.params and start.is_prior_due(request, type(self).__name__, prior)

    def _choose(self, request: Request) -> tuple[Mapping[str, Any], str]:
        """Values for those of the names that it knows anything of, and why."""
        if request.number == 0 and not self.prior:
            return start.middle(request.space), "the middle of each range comes first"
        cube, objectives = _cube(request), len(request.view.config.signs)
        if request.number < _START_TRIALS or cube.space.keys().isdisjoint(request.space):
            return {}, _SPREAD
        is_long = objectives > 1 and len(request.view.columns) > _MAX_RESULTS_OF_SEVERAL
        if is_long or objectives > _MAX_OBJECTIVES or len(cube) > _MAX_NAMES:
            return completed_by_tpe(request, {}), _BY_TPE
        with on_one_thread():
            if not (choice := choose(request, cube, self.prior or {})):
                return {}, _SPREAD
        if request.leeway:
            request.leeway.is_unbounded = True
        return Tried(request, spacing=self.spacing).first(choice.proposals), choice.reason


def _cube(request: Request) -> Cube:
    """The names that trials have had, less those that the objective seems to have dropped."""
    view, branches = request.view, branches_at(request.view)
    conditional = {name for name, rule in branches.rules.items() if rule}
    wanted = {*request.space, *view.known_space, *conditional}
    had = set().union(*view.columns.name_sets, *(trial.params for trial in view.latest_pending))
    space = {**branches.space, **view.known_space, **request.space}
    return cube_of({k: space[k] for k in sorted(wanted & had) if not has_one_value(space[k])})
