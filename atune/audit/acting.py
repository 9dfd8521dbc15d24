"""Acting on a study from outside, always by appending. None of it needs the study's code."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from atune.host.secrets import without_secrets
from atune.journal.draft import Draft
from atune.journal.state import StudyState
from atune.model.budget import Budget
from atune.model.clock import SystemClock
from atune.model.errors import Conflict, UsageError
from atune.model.plain import text, whole
from atune.model.states import FAILED, RUNNING, WAITING, TrialState
from atune.storage.kinds import StorageLike, as_storage
from atune.storage.live import LiveJournal
from atune.study.queueing import CANCELLED, add_rerun, enqueuing
from atune.study.worker import Worker


class Action(NamedTuple):
    """The trial that was acted on or added, as it now is. `line` is None if nothing was written."""

    study: str
    number: int
    state: TrialState
    line: int | None
    # The enqueued names that no trial of the study has asked for so far.
    unknown_names: tuple[str, ...] = ()


def enqueue(
    storage: StorageLike,
    params: Mapping[str, Any],
    study: str | None = None,
    *,
    skip_if_exists: bool = False,
) -> Action:
    """Add a waiting trial that uses these values. The sampler draws any others."""
    return _act(storage, study, enqueuing(params, {}, skip_if_exists, Budget()))


def enqueue_for(
    storage: StorageLike,
    params_for: Callable[[StudyState], Mapping[str, Any]],
    study: str | None,
    skip_if_exists: bool,
) -> Action:
    """As `enqueue`, with values that depend on the study."""

    def build(draft: Draft, found: StudyState) -> int:
        return enqueuing(params_for(found), {}, skip_if_exists, Budget())(draft, found)

    return _act(storage, study, build)


def cancel(
    storage: StorageLike, number: int, study: str | None = None, *, reason: str | None = None
) -> Action:
    """Fail a trial that has not finished. If it is running, its result will be refused."""
    error = CANCELLED if reason is None else f"{CANCELLED}: {_recordable(reason)}"

    def build(draft: Draft, found: StudyState) -> int:
        trial = found.trial(whole(number, "a trial number"))
        if trial.state.is_finished():
            raise Conflict(f"trial {number} is {trial.state} already: it can only be set aside")
        epoch = trial.epoch if trial.state is RUNNING else None
        fields = {"epoch": epoch, "why": "cancelled", "error": error, "error_type": "Cancelled"}
        draft.move(found, trial.number, trial.state, FAILED, **fields)
        return trial.number

    return _act(storage, study, build)


def requeue(storage: StorageLike, number: int, study: str | None = None) -> Action:
    """Have a trial run again: a running one under its own number, a finished one as a new trial."""

    def build(draft: Draft, found: StudyState) -> int:
        trial = found.trial(whole(number, "a trial number"))
        if trial.state is RUNNING:
            draft.move(found, trial.number, RUNNING, WAITING, epoch=trial.epoch, why="requeued")
            return trial.number
        if not trial.state.is_finished():
            raise Conflict(f"trial {number} is {trial.state}: a worker can already take it")
        return add_rerun(draft, found, trial)

    return _act(storage, study, build)


def set_aside(storage: StorageLike, number: int, reason: str, study: str | None = None) -> Action:
    """Mark a finished trial as invalid. Its history stays; samplers and the best trial skip it."""
    if not (why := _recordable(reason)).strip():
        raise UsageError("setting a trial aside needs a reason")

    def build(draft: Draft, found: StudyState) -> int:
        trial = found.trial(whole(number, "a trial number"))
        draft.add("set_aside", study=found.id, trial=trial.number, why=why)
        return trial.number

    return _act(storage, study, build)


def _recordable(reason: str) -> str:
    return without_secrets(text(reason, "the reason"))


def _act(
    storage: StorageLike, name: str | None, build: Callable[[Draft, StudyState], int]
) -> Action:
    journal = LiveJournal(as_storage(storage), SystemClock())
    worker = Worker(journal)

    def build_durably(draft: Draft) -> int:
        before = len(draft.records)
        number = build(draft, draft.state.study_named(name))
        draft.sync = len(draft.records) > before
        return number

    number = worker.write(build_durably)
    with journal.read() as state:
        study = state.study_named(name)
    trial, line = study.trial(number), None if worker.id is None else journal.head.line
    unknown = [key for key in trial.extras.fixed if study.kinds and key not in study.kinds]
    return Action(study.config.name, number, trial.state, line, tuple(unknown))
