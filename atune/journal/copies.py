"""Copies of a state. They share the studies that nobody uses, so many studies cost little."""

from dataclasses import fields
from operator import attrgetter
from typing import TypeVar

from atune.journal.caches import Caches
from atune.journal.state import APPENDED, JournalState, StudyState

T = TypeVar("T")

_FIELDS = {cls: attrgetter(*(spec.name for spec in fields(cls))) for cls in APPENDED}


def copy_of(state: JournalState) -> JournalState:
    """Either can be folded further, and the other stays as it is."""
    twin = _copy(state)
    twin.writer_version, twin.workers = state.writer_version, [*map(_copy, state.workers)]
    twin.studies = [each if each.idle_in else copy_study(each) for each in state.studies]
    for study in twin.studies:
        study.idle_in += 1
    twin.named = {name: twin.studies[study.id] for name, study in state.named.items()}
    return twin


def own_study(state: JournalState, study_id: int) -> StudyState:
    """The study, as an object that may be changed and whose caches may be filled."""
    if (study := state.studies[study_id]).idle_in > 1:
        study = state.studies[study_id] = copy_study(study)
        state.named = {name: state.studies[each.id] for name, each in state.named.items()}
    study.idle_in = 0
    return study


def copy_study(study: StudyState) -> StudyState:
    twin = _copy(study)
    twin.trials, twin.caches, twin.idle_in = [*map(_copy, study.trials)], Caches(), 0
    twin.open = {state: [*numbers] for state, numbers in study.open.items()}
    twin.counts = {**study.counts}
    return twin


def _copy(part: T) -> T:
    twin = type(part)(*_FIELDS[type(part)](part))
    for name in APPENDED[type(part)]:
        container = getattr(part, name)
        setattr(twin, name, {**container} if isinstance(container, dict) else container[:])
    return twin
