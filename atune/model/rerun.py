"""What an objective gets from a finished trial, so that the study's files stay as they are.

A reader who asks a snapshot for its `checkpoint` wants the study's. An objective must get none, or
it would skip its training. Only an objective calls `suggest_*`, and that tells the two apart. An
objective that reads the checkpoint first is refused, and the journal says which ones do.
"""

import logging
import tempfile
from functools import cached_property

from atune.model.checkpoint import Checkpoint
from atune.model.errors import UsageError


class Rerun:
    """The state of one snapshot as an objective's trial. None of it is recorded."""

    def __init__(self, number: int) -> None:
        self._number = number
        self.end()

    def end(self) -> None:
        """The training needs no checkpoint of ours, so readers can have the study's again."""
        self._has_begun = False
        # The study's checkpoint, if it was read before the run began. The run may resume from it.
        self._lent: Checkpoint | None = None
        self._reported: Checkpoint | None = None
        self._has_reported = False

    @cached_property
    def scratch(self) -> "tempfile.TemporaryDirectory[str]":
        return tempfile.TemporaryDirectory(prefix="atune-scratch-")

    def checkpoint(self, saved: Checkpoint | None) -> Checkpoint | None:
        if self._has_reported or self._has_begun:
            return self._reported
        self._lent = saved
        return saved

    def suggest(self, may_resume: bool, exposed: str | None) -> None:
        """`may_resume` says that the objective may have been the one to read the checkpoint.

        `exposed` is a checkpoint of the study's at a path that the objective chose itself.
        """
        if exposed:
            raise UsageError(
                f"trial {self._number} saved {exposed!r} outside trial.folder, and running it "
                "again could overwrite that. Use study.reproduce, which protects such files, or "
                "atune.FixedTrial(params, number=...) with a number that no trial has"
            )
        if self._has_reported:  # It may be the next call of the objective.
            self.end()
        if self._lent and may_resume:
            raise self._cannot_resume()
        if self._lent and not self._has_begun:  # By a reader, or by some other function.
            logging.getLogger("atune").warning(
                "the checkpoint of trial %d was read before its first parameter. A function that "
                "resumes from it has the trained model, and trains no further",
                self._number,
            )
        self._has_begun = True

    def report(self, step: int, reference: str | None) -> None:
        if self._lent and not self._has_reported and step > self._lent.step:
            raise self._cannot_resume()
        self._has_reported = True
        if reference is not None:
            self._reported = Checkpoint(step, str(reference))

    def _cannot_resume(self) -> UsageError:
        return UsageError(
            f"the checkpoint of trial {self._number} was read before its first parameter, and an "
            "objective that resumes from it would skip its training or replace the study's files. "
            "To train from the start, pass a fresh study.best_trial and call suggest_* before "
            "reading trial.checkpoint, or pass atune.FixedTrial(trial.params, seed=trial.seed)"
        )
