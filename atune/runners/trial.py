"""The live trial that an objective is given."""

import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import Enum
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from atune.host.secrets import refuse_secrets, value_without_secrets, without_secrets
from atune.journal.trial_rules import MAX_STEP
from atune.journal.values import interned
from atune.model.distributions import (
    CategoricalDistribution,
    Distribution,
    FloatDistribution,
    IntDistribution,
    Space,
    exact_key,
)
from atune.model.errors import UsageError
from atune.model.plain import plain, real, reals, scalar, storable, text, user_key, whole
from atune.model.spelling import no_such_member
from atune.model.trial import Checkpoint
from atune.runners import messages
from atune.runners.messages import Owner, Proxy, Remote
from atune.seeding.streams import objective_seed

Choice = TypeVar("Choice")


class Facts(NamedTuple):
    """What does not change while an objective runs."""

    # The ids of the journal and of the study.
    study: tuple[str, int]
    study_seed: int
    # The trial number from which the seed is derived.
    seed_of: int
    objectives: int
    may_pause: bool
    may_fork: bool
    number: int
    epoch: int
    replicate: int | None
    fidelity: int | None
    # For the environment of a process that is started for this run.
    variables: tuple[tuple[str, str], ...] = ()


class Trial:
    """One running trial. It checks what it is given, and passes that on to its owner.

    If another worker has taken the trial over, nothing here raises: writes are dropped, and
    `should_prune()` says to stop.
    """

    def __init__(self, owner: Owner, facts: Facts, study: object = None) -> None:
        self._given, self._facts, self._home = owner, facts, messages.owners
        self._study = study
        self._key = None if isinstance(owner, Remote) else self._home.add(owner)
        self.number = facts.number
        # Which run of a fan this is, from 0. None in a study without fans.
        self.replicate = facts.replicate
        # The step to train to, under a multi-fidelity sampler; for an enqueued trial, the last.
        self.fidelity = facts.fidelity
        self._has_suggested = self._has_read_checkpoint = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Trial, (self._remote(), self._facts)

    def __deepcopy__(self, memo: object) -> "Trial":
        """Libraries clone their callbacks, and each clone must still report to this trial."""
        return self

    def __repr__(self) -> str:
        return f"Trial(number={self.number}, params={self.params})"

    if not TYPE_CHECKING:
        __getattr__ = no_such_member

    @property
    def _trial_id(self) -> int:
        """Optuna's callback for Lightning reads it."""
        return self.number

    @property
    def _owner(self) -> Owner:
        if self._home is not messages.owners:  # We are in a forked child.
            self._given, self._key, self._home = self._remote(), None, messages.owners
        return self._given

    def _remote(self, may_stand_in: bool = True) -> Owner:
        if self._key is None:
            return self._given
        owner: Owner = self._home.remote(
            self._key, self._given.stand_in() if may_stand_in else None
        )
        return owner

    @property
    def study(self) -> Any:
        """The `Study` that runs it. In another process, an object that asks that one."""
        if self._study is not None and self._home is messages.owners and self._key is not None:
            return self._study
        return Proxy(self._owner.ask_study, self._owner.ask_study("methods"))

    @property
    def folder(self) -> Path:
        """A folder beside the journal for this trial's files, made on first use."""
        return Path(self._owner.folder())

    @property
    def seed(self) -> int:
        """A 32-bit seed for the objective's own randomness, the same in every attempt and fork."""
        return objective_seed(self._facts.study_seed, self._facts.seed_of, self.replicate)

    @property
    def params(self) -> dict[str, Any]:
        """The values suggested so far, those of the declared space and, after `ask`, enqueued."""
        return self._owner.params()

    @property
    def distributions(self) -> Space:
        return self._owner.distributions()

    @property
    def user_attrs(self) -> Mapping[str, Any]:
        return self._owner.user_attrs()

    @property
    def checkpoint(self) -> Checkpoint | None:
        """The step and reference to carry on from, if there is one."""
        self._has_read_checkpoint = True
        return self._owner.checkpoint()

    def suggest_float(
        self, name: str, low: float, high: float, *, step: float | None = None, log: bool = False
    ) -> float:
        value: float = self._suggest(name, FloatDistribution, low, high, log, step)
        return value

    def suggest_int(
        self, name: str, low: int, high: int, *, step: int = 1, log: bool = False
    ) -> int:
        value: int = self._suggest(name, IntDistribution, low, high, log, step)
        return value

    def suggest_categorical(self, name: str, choices: Sequence[Choice]) -> Choice:
        refused = (set, frozenset, str, bytes)
        listed = isinstance(choices, Iterable) and not isinstance(choices, refused)
        # In a list, which no cache takes: to a cache, (1,) and (True,) are the same.
        given = list(choices) if listed else choices
        members = [choice for choice in given if _is_enum_member(name, choice)] if listed else ()
        value: Choice = self._suggest(name, CategoricalDistribution, given)
        for member in members:
            if exact_key(scalar(member, "a choice")) == exact_key(scalar(value, "a choice")):
                return member
        return value

    def _suggest(self, name: str, kind: Callable[..., Distribution], *arguments: Any) -> Any:
        try:
            try:
                distribution = _checked(kind, *arguments)
            except TypeError:  # What can change in place cannot be a cache key.
                distribution = interned(kind(*arguments))
        except UsageError as error:
            raise UsageError(f"parameter {name!r}: {error}") from None
        return self._value_of(name, distribution)

    def suggest(self, name: str, distribution: Distribution) -> Any:
        """A value from any distribution. Asking for a name again gives the same value."""
        if not isinstance(distribution, Distribution):
            raise UsageError(f"{name!r} needs a distribution, not {distribution!r}")
        return self._value_of(name, distribution)

    def _value_of(self, name: str, distribution: Distribution) -> Any:
        owner = self._given if self._home is messages.owners else self._owner  # Spares a call.
        if self._has_read_checkpoint and not self._has_suggested:
            owner.note_checkpoint_first()
        self._has_suggested = True
        return owner.suggest(name, distribution)

    def report(self, value: Any, step: int, *, checkpoint: str | None = None) -> None:
        """Record the value, or one for each objective, after `step` units of the resource.

        `checkpoint` names a state, already durable, from which the trial can carry on.
        """
        values, objectives = reals(value, "a report"), self._facts.objectives
        if len(values) != objectives:
            raise UsageError(f"a report has {len(values)} values for {objectives} objective(s)")
        if (step := whole(step, "step", least=0)) > MAX_STEP:
            raise UsageError(f"step must be at most 2**53, not {step}")
        if checkpoint is not None:
            checkpoint = text(_path_as_text(checkpoint), "checkpoint")
            refuse_secrets([checkpoint], "the checkpoint reference")
        self._owner.report(step, values, checkpoint)

    def should_prune(self) -> bool:
        """Whether to stop here, by raising `TrialPruned`. The scheduler may only be pausing it."""
        return self._owner.should_stop()

    def set_user_attr(self, key: str, value: Any) -> None:
        self._owner.set_attr(*checked_attr(key, value))

    def record_constraints(self, values: Any) -> None:
        """Each value is satisfied at 0 or below. A later call replaces an earlier one.

        In a fan, each constraint keeps the largest value that any replicate gave it.
        """
        self._owner.set_constraints(reals(values, "a constraint"))

    def record_file(self, path: str | os.PathLike[str]) -> None:
        """Record a file's size and SHA-256, or those of each file in a folder, as they are now."""
        from atune.runners.recorded_files import contents_under

        for name, content in contents_under(path):
            refuse_secrets([text(name, "the path")], "the path")
            self._owner.record_file(name, content)

    def record_cost(self, cost: float) -> None:
        """What this trial cost, in any unit, for a sampler that weighs cost against value."""
        if not 0 < (cost := real(cost, "cost")) < math.inf:
            raise UsageError(f"cost must be above 0 and finite, not {cost}")
        self._owner.set_cost(cost)


def checked_attr(key: str, value: Any) -> tuple[str, Any]:
    key = without_secrets(user_key(key, "the attribute key"))
    [(key, value)] = value_without_secrets({key: plain(value, f"attribute {key!r}")}).items()
    return key, value


@lru_cache(maxsize=4096, typed=True)
def _checked(kind: Callable[..., Distribution], *arguments: Any) -> Distribution:
    """Objectives ask for the same ranges in every trial, so each is checked once."""
    if not all(each is None or isinstance(each, int | float) for each in arguments):
        raise TypeError
    return interned(kind(*arguments))


def _is_enum_member(name: str, choice: Any) -> bool:
    """Whether it is a member of an enum, which is stored by value but given back as itself."""
    if choice is None or isinstance(choice, (str, int, float)) or hasattr(choice, "tolist"):
        return isinstance(choice, Enum)
    raise UsageError(
        f"parameter {name!r}: a choice must be None, a bool, a number or a string, not "
        f"{storable(repr(choice), 200)}. Keep such things in a dict and choose among names: "
        f"table[trial.suggest_categorical({name!r}, list(table))]"
    )


def _path_as_text(reference: Any) -> Any:
    return os.fspath(reference) if isinstance(reference, os.PathLike) else reference
