"""An Optuna storage that keeps its studies in an atune journal."""

import copy
import threading
import uuid
import warnings
from bisect import bisect_left
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from operator import attrgetter
from typing import Any

from atune.host.identity import describe_software
from atune.host.secrets import value_without_secrets
from atune.journal.draft import Draft
from atune.journal.entry import TrialEntry
from atune.journal.state import JournalState, StudyState
from atune.journal.study_rules import live_study
from atune.journal.values import encode_floats
from atune.model.config import StudyConfig
from atune.model.errors import NotFound, UsageError
from atune.model.extras import import_extra
from atune.model.plain import real, text, whole
from atune.model.states import RUNNING, WAITING
from atune.reading.optuna import writes
from atune.storage.kinds import StorageLike, as_storage
from atune.storage.live import LiveJournal
from atune.study.claims import Claim
from atune.study.failover import Failover, Requeue
from atune.study.session import Options, Session

import_extra("optuna", "optuna", least=(4, 3))

# ruff: noqa: E402
from optuna.distributions import (
    BaseDistribution,
    check_distribution_compatibility,
    json_to_distribution,
)
from optuna.exceptions import DuplicatedStudyError, UpdateFinishedTrialError
from optuna.storages import BaseStorage
from optuna.storages._heartbeat import BaseHeartbeat
from optuna.study import StudyDirection
from optuna.study._frozen import FrozenStudy
from optuna.trial import FrozenTrial, TrialState

from atune.optuna.frozen import Trials, param_from, stored, template_from, thaw

_REQUEUE = Requeue()
_DIRECTIONS = {name: StudyDirection(code) for code, name in writes.DIRECTIONS.items()}

_Write = Callable[[Draft, StudyState, TrialEntry], object]


# `ask` says this of any storage that has Optuna's heartbeat hooks. Ours watches asked trials too.
warnings.filterwarnings("ignore", "Heartbeat of storage is supposed to be used with Study.optimize")


class _Thread(threading.local):
    """Where Optuna's `optimize` stands in one thread, as its heartbeat hooks have told us."""

    is_about_to_claim = has_claimed = False


class Storage(BaseStorage, BaseHeartbeat):
    """Pass it as `storage=` to Optuna. The journal at `path` is created if need be.

    `failover` says what becomes of a dead worker's trials, as in `atune.create_study`.
    """

    def __init__(self, path: StorageLike, failover: Failover | None = _REQUEUE) -> None:
        if failover is not None and not isinstance(failover, Failover):
            raise UsageError(f"failover must be Requeue(), Replace() or None, not {failover!r}")
        self._options = Options(failover=failover)
        place = as_storage(path)
        place.create()
        self._journal = LiveJournal(place, self._options.clock)
        self._sessions: dict[int, Session] = {}
        self._thread = _Thread()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._journal.storage, self._options.failover)

    def __repr__(self) -> str:
        return f"atune.optuna.Storage({self._journal.storage.name!r})"

    def create_new_study(
        self, directions: Sequence[StudyDirection], study_name: str | None = None
    ) -> int:
        name = f"no-name-{uuid.uuid4()}" if study_name is None else study_name
        config = StudyConfig(name, directions=tuple(each.name.lower() for each in directions))

        session = Session(self._journal, config, None, self._options, _describe_worker)
        if not session.create_study(lambda draft: name not in draft.state.named):
            raise DuplicatedStudyError(f"a study named {name!r} exists already")
        self._sessions.setdefault(session.worker.study_id, session)
        return session.worker.study_id

    def delete_study(self, study_id: int) -> None:
        self._write_study(study_id, lambda draft, study: draft.add("delete_study", study=study.id))

    def set_study_user_attr(self, study_id: int, key: str, value: Any) -> None:
        attr = _attr(key, value, system=False)
        self._write_study(study_id, lambda draft, study: writes.set_attr(draft, study, None, *attr))

    def set_study_system_attr(self, study_id: int, key: str, value: Any) -> None:
        attr = _attr(key, value, system=True)
        self._write_study(study_id, lambda draft, study: writes.set_attr(draft, study, None, *attr))

    def get_study_id_from_name(self, study_name: str) -> int:
        with self._latest() as state:
            if study_name not in state.named:
                raise KeyError(f"there is no study {study_name!r} in {self._journal.storage.name}")
            return state.named[study_name].id

    def get_study_name_from_id(self, study_id: int) -> str:
        with self._latest() as state:
            return live_study(state, study_id).config.name

    def get_study_directions(self, study_id: int) -> list[StudyDirection]:
        with self._latest() as state:
            return _directions(live_study(state, study_id))

    def get_study_user_attrs(self, study_id: int) -> dict[str, Any]:
        with self._latest() as state:
            return dict(thaw(live_study(state, study_id).user_attrs))

    def get_study_system_attrs(self, study_id: int) -> dict[str, Any]:
        with self._latest() as state:
            return _system_attrs(live_study(state, study_id))

    def get_all_studies(self) -> list[FrozenStudy]:
        with self._latest() as state:
            return [
                FrozenStudy(
                    name,
                    direction=None,
                    directions=_directions(study),
                    user_attrs=thaw(study.user_attrs),
                    system_attrs=_system_attrs(study),
                    study_id=study.id,
                )
                for name, study in state.named.items()
            ]

    def create_new_trial(self, study_id: int, template_trial: FrozenTrial | None = None) -> int:
        template = None if template_trial is None else template_from(template_trial)

        def start(draft: Draft, study: StudyState, why: str) -> int:
            return writes.start_trial(draft, study, draft.state.next_trial_id, why)

        def add(draft: Draft, study: StudyState) -> int:
            assert template is not None
            number = writes.add_trial(draft, study, draft.state.next_trial_id, template)
            if template.state is RUNNING:  # It runs elsewhere, so our death says nothing of it.
                draft.add("detach", study=study.id, trial=number, epoch=1)
            draft.sync = True
            return number

        with self._latest() as state:
            session = self._session(live_study(state, study_id))
            number = self._claim(session, start) if template is None else session.worker.commit(add)
            assert number is not None
            with session.worker.read() as study:
                return study.trials[number].id

    def set_trial_param(
        self,
        trial_id: int,
        param_name: str,
        param_value_internal: float,
        distribution: BaseDistribution,
    ) -> None:
        name = text(param_name, "a name")
        param = param_from(name, param_value_internal, distribution)
        # Choices that are tuples come back as lists, so like is compared with like.
        original = param.range.original
        given = json_to_distribution(original) if original else distribution

        def write(draft: Draft, study: StudyState, trial: TrialEntry) -> None:
            if (first := Trials.of(study).first_distribution(name)) is not None:
                check_distribution_compatibility(first, given)
            writes.set_param(draft, study, trial, name, param)

        self._write_trial(trial_id, write)

    def set_trial_state_values(
        self, trial_id: int, state: TrialState, values: Sequence[float] | None = None
    ) -> bool:
        target = writes.STATES[state]
        given = None if values is None else [real(value, "a value") for value in values]

        def claim(draft: Draft, study: StudyState, why: str) -> int | None:
            trial = _unfinished(study.trials[number])
            if trial.state is not WAITING:
                return None
            writes.set_state(draft, study, trial, RUNNING, given, why)
            return number

        def move(draft: Draft, study: StudyState) -> bool:
            trial, draft.sync = study.trials[number], True
            if (epoch := _lost_epoch(session, study, number)) is None:
                writes.set_state(draft, study, _unfinished(trial), target, given, "told")
            elif target.is_finished():
                late = {"to": target.value, "values": given and encode_floats(given)}
                draft.add("late", study=study.id, trial=number, epoch=epoch, **late)
            return epoch is None

        with self._latest(fresh=False):
            study, found = self._find(trial_id)
            session, number = self._session(study), found.number
            if target is RUNNING:
                return self._claim(session, claim) is not None
            if not session.worker.commit(move):
                raise _lost(number)
            if attempt := session.attempts.get(number):
                session.let_go(attempt)
            return True

    def set_trial_intermediate_value(
        self, trial_id: int, step: int, intermediate_value: float
    ) -> None:
        report = whole(step, "a step"), real(intermediate_value, "a reported value")
        self._write_trial(trial_id, lambda d, study, t: writes.set_report(d, study, t, *report))

    def set_trial_user_attr(self, trial_id: int, key: str, value: Any) -> None:
        attr = _attr(key, value, system=False)
        self._write_trial(trial_id, lambda d, study, t: writes.set_attr(d, study, t, *attr))

    def set_trial_system_attr(self, trial_id: int, key: str, value: Any) -> None:
        attr = _attr(key, value, system=True)
        self._write_trial(trial_id, lambda d, study, t: writes.set_attr(d, study, t, *attr))

    def get_trial_id_from_study_id_trial_number(self, study_id: int, trial_number: int) -> int:
        with self._latest() as state:
            trials = live_study(state, study_id).trials
            if not 0 <= trial_number < len(trials):
                raise KeyError(f"study {study_id} has no trial {trial_number}")
            return trials[trial_number].id

    def get_trial(self, trial_id: int) -> FrozenTrial:
        with self._latest():
            study, trial = self._find(trial_id)
            return Trials.of(study).one(trial)

    def get_all_trials(
        self, study_id: int, deepcopy: bool = True, states: Container[TrialState] | None = None
    ) -> list[FrozenTrial]:
        with self._latest() as state:
            trials = Trials.of(live_study(state, study_id)).select(states)
        return copy.deepcopy(trials) if deepcopy else trials

    def get_n_trials(
        self, study_id: int, state: tuple[TrialState, ...] | TrialState | None = None
    ) -> int:
        if state is not None:
            return super().get_n_trials(study_id, state)
        with self._latest() as latest:
            return len(live_study(latest, study_id).trials)

    def get_best_trial(self, study_id: int) -> FrozenTrial:
        with self._latest() as state:
            study = live_study(state, study_id)
            if len(study.config.directions) > 1:
                raise RuntimeError("a study with several objectives has no single best trial")
            if (best := Trials.of(study).best()) is None:
                raise ValueError("No trials are completed yet.")
            return best

    def remove_session(self) -> None:
        with self._journal.exclusive():
            for session in self._sessions.values():
                session.monitor.stop_if_idle()

    def get_heartbeat_interval(self) -> int | None:
        """Before a claim, so that `optimize` calls the next hook. After it, we beat ourselves."""
        has_claimed, self._thread.has_claimed = self._thread.has_claimed, False
        return None if has_claimed else 60

    def _get_stale_trial_ids(self, study_id: int) -> list[int]:
        """A worker is about to look for its next trial, which may be a dead worker's."""
        self._thread.is_about_to_claim = True
        with self._latest(fresh=False) as state:
            _fail_over_the_dead(self._session(live_study(state, study_id)))
        return []

    def record_heartbeat(self, trial_id: int) -> None:
        """Never called: see `get_heartbeat_interval`."""

    def get_heartbeat_stale_trial_callback(self) -> None:
        return None

    get_failed_trial_callback = get_heartbeat_stale_trial_callback  # Its name in Optuna 4.

    @contextmanager
    def _latest(self, fresh: bool = True) -> Iterator[JournalState]:
        try:
            with self._journal.read(fresh) as state:
                yield state
        except NotFound as error:  # There is no such study, or it was deleted.
            raise KeyError(str(error)) from None

    def _session(self, study: StudyState) -> Session:
        if study.id not in self._sessions:
            place = self._journal, study.config, study.id
            self._sessions[study.id] = Session(*place, self._options, _describe_worker)
        return self._sessions[study.id]

    def _claim(
        self, session: Session, build: Callable[[Draft, StudyState, str], int | None]
    ) -> int | None:
        """`build` is told why, and starts a trial and returns its number, or else None."""
        optimizing = self._thread.is_about_to_claim

        def claiming(draft: Draft, study: StudyState) -> int | None:
            draft.sync = not optimizing  # The caller may keep the number: never give it again.
            return build(draft, study, "optimize" if optimizing else "ask")

        _fail_over_the_dead(session)
        session.monitor.start(until_exit=True)
        if (number := session.worker.commit(claiming)) is not None:
            self._thread.is_about_to_claim, self._thread.has_claimed = False, optimizing
            with session.worker.read() as study:
                session.hold(Claim(number, study.trials[number].epoch), ahead=optimizing)
        return number

    def _find(self, trial_id: int) -> tuple[StudyState, TrialEntry]:
        with (
            self._journal.read() as state,
            self._journal.read(trial_id >= state.next_trial_id) as now,
        ):
            studies = list(now.named.values())
        for study in reversed(studies):
            trials = study.trials
            if trials and trial_id <= trials[-1].id:
                # Ids rise by one or more, so a recent trial is found among the last few.
                lowest = max(0, len(trials) - 1 - (trials[-1].id - trial_id))
                trial = trials[bisect_left(trials, trial_id, lowest, key=attrgetter("id"))]
                if trial.id == trial_id:
                    return study, trial
        raise KeyError(f"there is no trial with id {trial_id}")

    def _write_study(self, study_id: int, write: Callable[[Draft, StudyState], object]) -> None:
        def build(draft: Draft, study: StudyState) -> None:
            write(draft, study)
            draft.sync = True

        with self._latest() as state:
            self._session(live_study(state, study_id)).worker.commit(build)

    def _write_trial(self, trial_id: int, write: _Write) -> None:
        def build(draft: Draft, study: StudyState) -> None:
            trial = _unfinished(study.trials[found.number])
            if _lost_epoch(session, study, trial.number) is not None:
                raise _lost(trial.number)
            write(draft, study, trial)

        with self._latest(fresh=False):
            study, found = self._find(trial_id)
            session = self._session(study)
            session.worker.commit(build)


def _describe_worker(timeout: float) -> dict[str, Any]:
    """Optuna samples and prunes, so this worker names no sampler and changes no stored one."""
    return {"timeout": timeout} | describe_software(["optuna"])


def _fail_over_the_dead(session: Session) -> None:
    if not session.monitor.is_on:  # While it is on, it does so in the background.
        session.monitor.check_all()


def _lost_epoch(session: Session, study: StudyState, number: int) -> int | None:
    """The epoch of our claim on a trial, if that attempt was ended by someone else."""
    attempt = session.attempts.get(number)
    return None if attempt is None or attempt.stands(study) else attempt.epoch


def _directions(study: StudyState) -> list[StudyDirection]:
    return [_DIRECTIONS[direction] for direction in study.config.directions]


def _system_attrs(study: StudyState) -> dict[str, Any]:
    names = study.config.metric_names
    return {**({writes.METRIC_NAMES: list(names)} if names else {}), **thaw(study.system_attrs)}


def _attr(key: str, value: Any, system: bool) -> tuple[str, Any, bool]:
    value = stored(value, f"attribute {key!r}")
    # Optuna's samplers read their system attributes back, and need them as they were.
    key = text(key, "a key")
    if not system:
        [(key, value)] = value_without_secrets({key: value}).items()
    return key, value, system


def _unfinished(trial: TrialEntry) -> TrialEntry:
    if trial.state.is_finished():
        raise UpdateFinishedTrialError(f"trial {trial.number} has finished, and cannot change")
    return trial


def _lost(number: int) -> UpdateFinishedTrialError:
    return UpdateFinishedTrialError(
        f"trial {number} is no longer this worker's: another worker ended it, or considered this "
        "worker dead"
    )
