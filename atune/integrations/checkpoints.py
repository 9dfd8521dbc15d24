"""One training's checkpoints and reports, for the callbacks of Lightning and Transformers."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from weakref import WeakSet

from atune.integrations import rewinding
from atune.integrations.copies import is_copy, is_left_over
from atune.integrations.directions import Declared, check_trainer
from atune.integrations.torch_state import checksum, from_all_ranks, is_plain
from atune.model.errors import TrialPruned, UsageError
from atune.model.trial import FrozenTrial, rerun_of
from atune.runners.protocol import CannotStart
from atune.runners.trial import Trial
from atune.storage import files
from atune.storage.folders import locate

Paths = Sequence[str | None]

# Beside a checkpoint after which the training had nothing left to do.
_LAST = ".last"
_SET_AGAIN = "a start hook has changed the loaded weights {!r}. Do that where you build the model"
# The trials for which a callback has begun to report.
_TRAINED: WeakSet[Trial] = WeakSet()


def is_live(trial: object) -> bool:
    """Whether a training that starts now is a study's. Any other needs no checkpoint."""
    if isinstance(trial, FrozenTrial):
        rerun_of(trial).end()
    return isinstance(trial, Trial) and not is_left_over(trial)


def _has_trained(trial: Trial) -> bool:
    return trial in _TRAINED or (is_copy(trial) and any(trial._facts == t._facts for t in _TRAINED))


def _checksums(model: Any) -> dict[str, int]:
    learning = ((name, it) for name, it in model.named_parameters() if it.requires_grad)
    return {name: checksum(it) for name, it in learning if is_plain(it)}


class Training:
    """One call of a framework's training loop. Every rank makes the same calls.

    With a reason that it `cannot_resume`, each attempt starts from the beginning.
    """

    def __init__(
        self,
        trial: Trial,
        metric: str | Sequence[str],
        declared: Declared,
        cannot_resume: str | None = None,
    ) -> None:
        self._trial, self._names = trial, [metric] if isinstance(metric, str) else list(metric)
        check_trainer(self._names, trial.study.directions, declared)
        if cannot_resume and (trial._facts.may_pause or trial._facts.may_fork):
            raise CannotStart(cannot_resume)
        if _has_trained(trial):
            raise CannotStart(
                "a trial has one curve and one checkpoint, so its callback can follow only one "
                "training. For folds or stages, leave it out and report each one's score yourself"
            )
        _TRAINED.add(trial)
        self.trial_folder, start = trial.folder, None if cannot_resume else trial.checkpoint
        # Each attempt has its own, so that none writes over what the journal refers to.
        self.folder = self.trial_folder / f"attempt-{trial._facts.epoch}"
        if start and self._is_own(start.reference) and os.path.exists(start.reference + _LAST):
            start = trial._owner.earlier_checkpoint()
        self.step = start.step if start else 0
        self.start: str | None = start.reference if start else None
        self._needed = [self.start]
        self._generators = rewinding.at_start(trial)

    @property
    def params(self) -> dict[str, Any]:
        return self._trial.params

    @property
    def resumes_itself(self) -> bool:
        """And not the trial that it was forked from."""
        return self.start is not None and self._is_own(self.start)

    @property
    def is_repeat(self) -> bool:
        """Whether the trial has run before, with or without a checkpoint to show for it."""
        return self._trial._facts.epoch > 1

    @property
    def is_fork(self) -> bool:
        """Whether it starts from another trial's checkpoint."""
        return self.start is not None and not self._is_own(self.start)

    def _is_own(self, reference: str) -> bool:
        return Path(reference).is_relative_to(self.trial_folder)

    def relocated(self, saved: Any) -> Any:
        """The paths in a checkpoint's state, as they are now that the study may have moved."""
        if isinstance(saved, dict):
            return {self.relocated(key): self.relocated(it) for key, it in saved.items()}
        root = self.trial_folder.parents[self._trial.replicate is not None]
        path = locate(saved, root) if isinstance(saved, str) else None
        return str(path) if path else saved

    def needs(self, others: Paths) -> None:
        """The checkpoint that it started from refers to `others`."""
        self._needed += others

    def refuse(self, reason: str | None) -> None:
        """If any rank has a reason why the checkpoint will not do, train again from the start."""
        if reason := next(filter(None, from_all_ranks(reason)), None):
            self._trial._owner.abandon_checkpoint(reason)
            raise UsageError(f"the trial cannot go on from its checkpoint: {reason}")

    def note_loaded(self, model: Any) -> None:
        """Before the hooks that start a training."""
        self._loaded = _checksums(model) if self.start else {}

    def check_loaded(self, model: Any) -> None:
        """After them. One that draws or scales the first weights would undo the training."""
        if self.start:
            now = _checksums(model)
            changed = [name for name, it in self._loaded.items() if now.get(name, it) != it]
            self.refuse(_SET_AGAIN.format(changed[0]) if changed else None)

    def check_ranks(self) -> None:
        trials = from_all_ranks((self._trial._facts.study, self._trial.number))
        if len(set(trials)) > 1:
            raise CannotStart(
                "the ranks of this training each hold another trial. Start them with torchrun, "
                "or set RANK, WORLD_SIZE and MASTER_ADDR for each before it calls optimize"
            )

    def values_in(self, metrics: Mapping[str, Any], prefix: str = "") -> list[float]:
        keys = [name if name in metrics else prefix + name for name in self._names]
        if missing := [name for name, k in zip(self._names, keys, strict=True) if k not in metrics]:
            raise CannotStart(f"there is no metric {missing[0]!r}, only {sorted(metrics)}")
        return [float(metrics[key]) for key in keys]

    def report(
        self, values: list[float], path: Path, is_last: bool, is_main: bool, others: Paths
    ) -> None:
        """Once this rank has saved its part of `path`, which refers to `others`."""
        self.step += 1
        generators = from_all_ranks(self._generators)  # It also waits for every rank's part.
        if is_main:
            rewinding.save(generators, self.folder)
        self._generators = None  # They are saved once.
        if any(from_all_ranks(is_main and self._report(values, path, is_last, others))):
            raise TrialPruned

    def _report(self, values: list[float], path: Path, is_last: bool, others: Paths) -> bool:
        if is_last:
            Path(f"{path}{_LAST}").touch()
        files.sync_tree(path, up_to=self.trial_folder)
        self._trial.report(values, self.step, checkpoint=str(path))
        # A fork may start from any step. A trial that is lost has another owner for its files.
        if not (self._trial._facts.may_fork or self._trial._owner.is_lost()):
            self._remove_all_but([*self._needed, str(path), *others])
        self._needed = [str(path), *others]
        return self._trial._owner.commit_to_stop()

    def _remove_all_but(self, needed: Paths) -> None:
        kept = {name for each in needed if each for name in (each, each + _LAST)}
        for attempt in range(1, self._trial._facts.epoch + 1):
            for path in self.trial_folder.glob(f"attempt-{attempt}/checkpoint-*"):
                if str(path) not in kept:
                    files.remove_tree(path)
