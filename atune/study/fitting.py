"""Checking a trial from elsewhere, and fitting it to this study's objectives, kinds and seeds."""

import math
from collections.abc import Mapping
from hashlib import sha256
from typing import Any, NamedTuple

import orjson

from atune.journal.trial_rules import MAX_STEP
from atune.journal.values import encode_floats, encode_members
from atune.model.aggregates import aggregate
from atune.model.config import StudyConfig
from atune.model.distributions import CategoricalDistribution, Distribution, Space, can_hold
from atune.model.errors import UsageError
from atune.model.plain import RESERVED_PREFIX, plain, reals, scalar, user_key, whole
from atune.model.states import COMPLETE, TrialState
from atune.model.trial import Background, FrozenTrial, Replicate, Values, background_of
from atune.samplers.asking import enqueued_value


class Fitted(NamedTuple):
    """A finished trial as this study can hold it."""

    given: FrozenTrial
    background: Background | None
    state: TrialState
    params: dict[str, Any]
    space: Space
    # Values that no range of their name's kind can hold. They are shown, and teach nothing.
    rangeless: dict[str, Any]
    values: Values | None
    reports: list[tuple[int, Values]]
    replicates: list[Replicate]
    constraints: Values
    user_attrs: dict[str, Any]
    # Equal for the same result of the same trial, whenever and from whichever copy it is read.
    digest: str


def fitted(trial: FrozenTrial, config: StudyConfig, known: dict[str, Distribution]) -> Fitted:
    """`known` has a distribution of each name's kind in this study, and gains the new names."""
    try:
        return _fitted(trial, config, known)
    except UsageError as error:
        raise UsageError(f"trial {trial.number} cannot be carried over: {error}") from None


def _fitted(trial: FrozenTrial, config: StudyConfig, known: dict[str, Distribution]) -> Fitted:
    state, background = TrialState(trial.state), background_of(trial)
    count, places = _objectives(config, background)

    def objectives(given: Any) -> Values:
        if len(values := reals(given, "a value")) != count:
            raise UsageError(f"it has {len(values)} value(s), for {count} objective(s)")
        return tuple(values[place] for place in places)

    if state is COMPLETE and trial.values is None and background is None:
        raise UsageError("it is complete, and has no values")
    values = None if trial.values is None else objectives(trial.values)
    reports = [(_step(step), objectives(each)) for step, each in trial.intermediates]
    given = {
        user_key(name, "the parameter name"): scalar(trial.params[name], "a parameter")
        for name in (background.order if background else trial.params)
    }
    result = encode_floats(values or (reports[-1][1] if reports else ()))
    identity = [whole(trial.number, "its number"), str(state), encode_members(given), result]
    digest = sha256(orjson.dumps(identity, option=orjson.OPT_SORT_KEYS)).hexdigest()[:32]
    width = config.seed_protocol.width
    runs = trial.replicates if width > 1 else ()
    replicates = [Replicate(i, seed, objectives(each)) for i, seed, each in runs if i < width]
    if state is COMPLETE and width > 1:
        values = _aggregate(config, replicates)
    attrs = plain(trial.user_attrs, "a user attribute") if trial.user_attrs else {}
    stand_ins = background.rangeless if background else ()
    ranges = {name: each for name, each in trial.distributions.items() if name not in stand_ins}
    return Fitted(
        trial,
        background,
        state,
        *_parameters(given, ranges, known),
        values,
        reports,
        replicates,
        reals(trial.constraints, "a constraint"),
        # Those of our own say how it came into the other journal.
        {key: value for key, value in attrs.items() if not key.startswith(RESERVED_PREFIX)},
        digest,
    )


def _objectives(config: StudyConfig, background: Background | None) -> tuple[int, list[int]]:
    """How many values the trial has, and the place of each of ours: by name, or else in order."""
    places = list(range(len(config.directions)))
    if background is None:
        return len(places), places
    theirs = background.directions
    if config.metric_names and {*config.metric_names} <= {*(names := background.metric_names)}:
        places = list(map(names.index, config.metric_names))
    elif len(theirs) != len(places):
        raise UsageError(
            f"its study has {len(theirs)} objective(s), and this one has {len(places)}"
        )
    if tuple(theirs[place] for place in places) != config.directions:
        raise UsageError(
            f"its study's direction was {', '.join(theirs)}, and this one's is "
            f"{', '.join(config.directions)}, so their values do not measure the same thing"
        )
    return len(theirs), places


def _aggregate(config: StudyConfig, replicates: list[Replicate]) -> Values:
    protocol = config.seed_protocol
    if len(replicates) < protocol.width:
        raise UsageError(
            f"it ran under {len(replicates) or 1} seed(s), and would win by luck over trials that "
            f"run under {protocol.width}. Enqueue the best parameters instead"
        )
    return aggregate(protocol.aggregate, [each.values for each in replicates], config.signs)


def _step(given: Any) -> int:
    if (step := whole(given, "a step", least=0)) > MAX_STEP:
        raise UsageError(f"a step must be at most 2**53, not {step}")
    return step


def _parameters(
    given: Mapping[str, Any], drawn_from: Space, known: dict[str, Distribution]
) -> tuple[dict[str, Any], Space, dict[str, Any]]:
    params, space, rangeless = {}, {}, {}
    for name, value in given.items():
        if (own := drawn_from.get(name)) is not None:
            if not (isinstance(own, Distribution) and can_hold(own, value)):
                raise UsageError(f"{name!r} is {value!r}, which cannot come from {own!r}")
            if known.setdefault(name, own).kind == own.kind:
                params[name], space[name] = enqueued_value(name, value, own), own
                continue
        if name in known and (converted := _converted(name, value, known[name])):
            params[name], space[name] = converted[0], known[name]
        else:
            rangeless[name] = value
    return params, space, rangeless


def _converted(name: str, value: Any, target: Distribution) -> tuple[Any] | None:
    """The equal value of `target`'s kind, in a tuple because None is a choice."""
    if isinstance(target, CategoricalDistribution):
        place = target.index_of_equal(value)
        return None if place is None else (target.at(place),)
    if not can_hold(target, value) or not -math.inf < value < math.inf:
        return None
    converted = enqueued_value(name, value, target)
    return (converted,) if type(converted) is {"int": int, "float": float}[target.kind] else None
