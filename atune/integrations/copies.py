"""A trial that a library has pickled with its callback: to another process, or into a model."""

import logging

from atune.model.errors import StorageError
from atune.runners.messages import Remote
from atune.runners.trial import Trial


def is_copy(trial: Trial) -> bool:
    return isinstance(trial._owner, Remote)


def is_left_over(trial: Trial) -> bool:
    """Whether it is a copy of one that has ended, as in a saved model that is trained further."""
    try:
        return is_copy(trial) and trial._owner.is_lost()
    except StorageError as error:
        log = logging.getLogger("atune")
        log.warning("the callback of trial %d does nothing: %s", trial.number, error)
        return True
