"""Removing the checkpoints in trials' folders that nothing needs any more."""

import math
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from atune.journal.entry import TrialEntry
from atune.journal.ranking import leaders, standing
from atune.journal.state import JournalState, StudyState
from atune.model.errors import UsageError
from atune.model.plain import whole
from atune.model.trial import Checkpoint
from atune.reading.opening import JournalPath
from atune.reading.replaying import replay
from atune.runners.recorded_files import recorded_files
from atune.schedulers.pbt import Pbt
from atune.schedulers.protocol import Traits
from atune.storage import files
from atune.storage.folders import MODELS_SUFFIX, Folders
from atune.study.components import built_in
from atune.study.resuming import saved_checkpoints


class Unneeded(NamedTuple):
    """A checkpoint's file or folder, and how many bytes it holds."""

    study: str
    number: int
    step: int
    path: Path
    size: int


def unneeded_checkpoints(
    path: JournalPath, study: str | None = None, *, keep: int = 1
) -> list[Unneeded]:
    """What `clean` would remove. The `keep` best trials of each study count as leading."""
    keep, replayed = whole(keep, "keep", least=1), replay(path)
    if replayed.foreign:
        raise UsageError(f"{replayed.file} is another tuner's file, and its trials have no folders")
    state = replayed.state
    folders = {each: Folders.of(replayed.file, state, each) for each in state.named.values()}
    needed = {
        _real(f"{reference}{suffix}")
        for each, its in folders.items()
        for checkpoint in _needed(state, each, keep)
        for reference in (checkpoint.reference, its.locate(checkpoint.reference))
        if reference and "\0" not in checkpoint.reference
        for suffix in ("", MODELS_SUFFIX)
    }
    trials = (trial for each in folders for trial in each.trials)
    needed |= {_real(file) for trial in trials for file, _ in recorded_files(trial, replayed.file)}
    above_needed = {parent for each in needed for parent in each.parents}
    found: dict[Path, Unneeded] = {}
    for each in replayed.chosen(study):
        for number, step, file in _in_own_folders(each, folders[each]):
            real = _real(file)
            if real not in above_needed and needed.isdisjoint((real, *real.parents)):
                found[file] = Unneeded(each.config.name, number, step, file, _size(file))
    return [each for file, each in found.items() if found.keys().isdisjoint(file.parents)]


def clean(
    path: JournalPath,
    study: str | None = None,
    *,
    keep: int = 1,
    only: Iterable[Unneeded] | None = None,
) -> list[Unneeded]:
    """Remove the unneeded checkpoints, or of those `only` the ones that were shown before."""
    found = unneeded_checkpoints(path, study, keep=keep)
    if only is not None:
        shown = {each.path for each in only}
        found = [each for each in found if each.path in shown]
    for each in found:
        with files.as_storage_errors("remove", str(each.path)):
            files.remove_tree(each.path)
    return found


def _needed(state: JournalState, study: StudyState, keep: int) -> Iterator[Checkpoint]:
    """A checkpoint may refer to an earlier one, so a trial that is needed keeps its whole line."""
    unfinished = [study.trials[n] for numbers in study.open.values() for n in numbers]
    ranked = sorted(filter(None, (standing(study, trial) for trial in study.trials)))
    leading = [study.trials[each.number] for each in (*leaders(study), *ranked[:keep])]
    width = study.config.seed_protocol.width
    first = _first_step_to_fork(state, study, unfinished)
    donors = [t for t in study.trials if any(each.step >= first for each in _reported(t))]
    for trial in (*unfinished, *leading, *donors):
        for replicate in range(width) if width > 1 else [None]:
            yield from saved_checkpoints(study, trial, replicate)
    for trial in study.trials:
        yield from trial.extras.inherited


def _first_step_to_fork(
    state: JournalState, study: StudyState, unfinished: list[TrialEntry]
) -> float:
    """From which step on a finished trial may yet be forked. Infinite if none can be."""
    scheduler = state.workers[study.binder].about.get("scheduler", {"name": "Never"})
    kind = None if scheduler.get("custom") else built_in("scheduler", scheduler["name"])
    if not unfinished or (kind and not Traits.of(kind).forks):
        return math.inf
    if kind is not Pbt:
        return 0
    # The round before the slowest member's, since a fork may go one checkpoint back.
    interval: int = scheduler["settings"]["interval_steps"]
    slowest = min((trial.checkpoint() or (0,))[0] for trial in unfinished)
    return (slowest // interval - 1) * interval


def _reported(trial: TrialEntry) -> Iterator[Checkpoint]:
    reports = (*trial.reports, *(report for _, report in trial.extras.dropped))
    return (Checkpoint(r.step, r.checkpoint) for r in reports if r.checkpoint is not None)


def _in_own_folders(study: StudyState, folders: Folders) -> Iterator[tuple[int, int, Path]]:
    """Finished trials' checkpoints that lie inside their own folder, with no link on the way."""
    root = _real(folders.root)
    for trial in study.trials:
        for step, reference in _reported(trial) if trial.state.is_finished() else ():
            for file in map(folders.locate, (reference, reference + MODELS_SUFFIX)):
                if not (file and os.path.lexists(file)):
                    continue
                is_inside = _real(file.parent).is_relative_to(root / str(trial.number))
                if is_inside and file.name != "..":
                    yield trial.number, step, file


def _real(path: str | Path) -> Path:
    return Path(os.path.realpath(path))


def _size(path: Path) -> int:
    members = path.rglob("*") if path.is_dir() and not path.is_symlink() else [path]
    return sum(each.lstat().st_size for each in members if not each.is_dir())
