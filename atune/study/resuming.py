"""Which checkpoint a run of the objective starts from.

Nobody can tell a last step in advance, so a trial may be paused or killed there. Resumed from that
checkpoint, its loop would be empty, and the code after the loop would have nothing to work with.
Resumed from the one before, it does its last step again and ends as if it had never stopped.
"""

from collections import Counter
from collections.abc import Iterator

from atune.journal.entry import TrialEntry
from atune.journal.state import StudyState
from atune.model.trial import Checkpoint
from atune.storage.folders import Folders


def starting_point(
    study: StudyState, trial: TrialEntry, replicate: int | None, known_step: int, folders: Folders
) -> Checkpoint | None:
    """The latest checkpoint if steps lie beyond it, which is so up to `known_step`.

    Otherwise it is the one before, unless that is lost, which would cost more than one interval.
    """
    latest = trial.checkpoint(replicate)
    if latest is None or latest.step < known_step or latest == trial.inherited(replicate):
        return latest
    earlier = (
        each for each in saved_checkpoints(study, trial, replicate) if each.step < latest.step
    )
    before = next(earlier, None)
    return before if before == earlier_checkpoint(study, trial, replicate, folders) else latest


def has_steps_left(trial: TrialEntry, replicate: int | None, known_step: int, is_own: bool) -> bool:
    """Whether that is certain. `is_own` says that `known_step` was set for this very trial.

    What holds for other trials may not for one whose integers or choices set its length.
    """
    step = (trial.checkpoint(replicate) or (0,))[0]
    same_length = is_own or all(each.kind == "float" for each in trial.space().values())
    dropped = [report.step for _, report in trial.extras.dropped if report.replicate == replicate]
    reached = max(dropped, default=0)
    return step < max(reached, known_step if same_length else 0)


def earlier_checkpoint(
    study: StudyState, trial: TrialEntry, replicate: int | None, folders: Folders
) -> Checkpoint | None:
    """The nearest before the latest that was neither overwritten nor deleted. None is the start."""
    latest, *earlier = dict.fromkeys(saved_checkpoints(study, trial, replicate))
    uses = Counter(each.reference for each in (latest, *earlier))
    are_files = folders.exists(latest.reference)
    for each in earlier:
        is_deleted = are_files and not folders.exists(each.reference)
        if each.step < latest.step and uses[each.reference] == 1 and not is_deleted:
            return each
    return None


def saved_checkpoints(
    study: StudyState, trial: TrialEntry, replicate: int | None
) -> Iterator[Checkpoint]:
    """A trial's checkpoints from the latest back, and then its ancestors' up to each fork."""
    fork: Checkpoint | None = None
    while True:
        for report in reversed(trial.reports):
            in_time = fork is None or report.step < fork.step
            if in_time and report.replicate == replicate and report.checkpoint is not None:
                yield Checkpoint(report.step, report.checkpoint)
        if (fork := trial.inherited(replicate)) is None:
            return
        yield fork
        if trial.extras.parent is None:
            return
        trial = study.trials[trial.extras.parent]
