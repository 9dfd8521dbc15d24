"""`create_study` and `load_study`."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from atune.host import dry_run
from atune.host.secrets import refuse_secret_choices
from atune.journal.state import JournalState, StudyState
from atune.model.budget import Budget
from atune.model.clock import Clock, SystemClock
from atune.model.config import SeedProtocol, StudyConfig
from atune.model.distributions import Space
from atune.model.errors import AtuneError, ConfigMismatch, UsageError
from atune.model.plain import whole
from atune.model.spelling import knows_optunas
from atune.samplers.protocol import Sampler
from atune.schedulers.protocol import Scheduler
from atune.storage.kinds import StorageLike, as_storage, is_named_as_database
from atune.storage.live import LiveJournal
from atune.storage.reopening import free_with, open_journal
from atune.study import components
from atune.study.failover import Failover, Requeue
from atune.study.handle import Study
from atune.study.session import Options, Session

_REQUEUE = Requeue()


@knows_optunas("study_name", "load_if_exists", "pruner")
def create_study(
    name: str | None = None,
    storage: StorageLike = None,
    *,
    seed: int | None = None,
    direction: str | None = None,
    directions: Sequence[str] | None = None,
    space: Space | None = None,
    metric_names: Sequence[str] | None = None,
    resource_unit: str | None = None,
    seed_protocol: SeedProtocol | None = None,
    sampler: Sampler | None = None,
    scheduler: Scheduler | None = None,
    budget: Budget | None = None,
    n_jobs: int = 1,
    failover: Failover | None = _REQUEUE,
    clock: Clock | None = None,
) -> Study:
    """Open a study, creating it and its journal if need be. Safe in a race.

    `storage` is a path, a storage object, or None for memory. A new path that ends in .db,
    .sqlite or .sqlite3 makes a SQLite database. For a study that exists, an omitted
    argument takes what is stored, and a different configuration is an error.
    """
    if storage is None and isinstance(name, str) and _looks_like_storage(name):
        raise UsageError("the first argument is the study's name: give a journal as storage=")
    if direction is not None and directions is not None:
        raise UsageError("give direction or directions, not both")
    arguments = {
        "name": name,
        "seed": seed,
        "directions": directions if direction is None else [direction],
        "space": space,
        "metric_names": metric_names,
        "resource_unit": resource_unit,
        "seed_protocol": seed_protocol,
    }
    given: dict[str, Any] = {key: value for key, value in arguments.items() if value is not None}
    options = _options(sampler, scheduler, budget, n_jobs, failover, clock)
    if storage is not None and dry_run.is_on():
        with suppress(AtuneError, OSError):  # One that would have to be made stays in memory.
            return _open(LiveJournal(as_storage(storage), options.clock), name, options, given)
        storage = None
    place = as_storage(storage)
    if not (place.path and os.path.exists(place.path)):
        _check_new(given, options)  # So that a wrong call leaves no file behind.
    place.create()
    journal = open_journal(place, options.clock)
    with journal.read() as state:
        is_new = _find(state, name) is None
    if is_new:
        session = Session(journal, _check_new(given, options), None, options)
        if session.create_study(lambda draft: _find(draft.state, name) is None):
            return _handle(session)
    return _open(journal, name, options, given)


@knows_optunas("study_name", "pruner")
def load_study(
    name: str | None = None,
    storage: StorageLike = None,
    *,
    sampler: Sampler | None = None,
    scheduler: Scheduler | None = None,
    budget: Budget | None = None,
    n_jobs: int = 1,
    failover: Failover | None = _REQUEUE,
    clock: Clock | None = None,
) -> Study:
    """Open a study that exists. The name can be left out if the journal holds only one."""
    if storage is None:
        raise UsageError("load_study needs storage=, the path of a journal")
    options = _options(sampler, scheduler, budget, n_jobs, failover, clock)
    if dry_run.is_on():  # The reader may have only a copy of the journal, under another name.
        return create_study(name, storage)
    return _open(open_journal(as_storage(storage), options.clock), name, options, {})


def _looks_like_storage(name: str) -> bool:
    """Taken as a name, it would give a study in memory, and nothing would be saved."""
    return "://" in name or name.lower().endswith(".jsonl") or is_named_as_database(name)


def _options(
    sampler: Sampler | None,
    scheduler: Scheduler | None,
    budget: Budget | None,
    n_jobs: int,
    failover: Failover | None,
    clock: Clock | None,
) -> Options:
    if budget is not None and not isinstance(budget, Budget):
        raise UsageError(f"budget must be an atune.Budget, not {budget!r}")
    if failover is not None and not isinstance(failover, Failover):
        raise UsageError(f"failover must be Requeue(), Replace() or None, not {failover!r}")
    if n_jobs != -1:
        whole(n_jobs, "n_jobs", least=1)
    return Options(sampler, scheduler, clock or SystemClock(), budget or Budget(), n_jobs, failover)


def _find(state: JournalState, name: str | None) -> StudyState | None:
    return (
        state.study_named(name) if name in state.named or (name is None and state.named) else None
    )


def _check_new(given: Mapping[str, Any], options: Options) -> StudyConfig:
    config = StudyConfig(**given)
    refuse_secret_choices(config.space or {})
    options.budget.target_losses(config.signs)
    for role in components.DEFAULTS:
        if (component := getattr(options, role)) is not None:
            components.describe(role, component)
    components.check(config, options.sampler, options.scheduler)
    return config


def _check_same(stored: StudyConfig, given: Mapping[str, Any]) -> None:
    for key, value in given.items():
        # Names are checked against the count of directions, which may itself be what differs.
        others: dict[str, Any] = {"metric_names": None} if key == "directions" else {}
        asked = getattr(replace(stored, **{key: value}, **others), key)
        if asked != getattr(stored, key):
            raise ConfigMismatch(
                f"study {stored.name!r} was created with {key}={getattr(stored, key)!r}, not "
                f"{asked!r}. Leave {key} out to continue that study, or choose another name or "
                "journal"
            )


def _open(
    journal: LiveJournal, name: str | None, options: Options, given: Mapping[str, Any]
) -> Study:
    with journal.read() as state:
        study = state.study_named(name)
    _check_same(study.config, given)
    session = Session(journal, study.config, study.id, options)
    if session.components.is_changed:
        # The worker's own record says what it uses, so that alone is the commit.
        session.worker.write(lambda draft: setattr(draft, "sync", True))
    return _handle(session)


def _handle(session: Session) -> Study:
    free_with(session)
    return Study(session)
