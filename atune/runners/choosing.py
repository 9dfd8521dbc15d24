"""Which runner serves an objective."""

from atune.model.errors import UsageError
from atune.runners.inline import Inline
from atune.runners.protocol import Objective, Runner


def runner_for(func: Objective | Runner, isolate: bool, study: object) -> Runner:
    if isinstance(func, Runner):
        return func
    if not callable(func):
        raise UsageError(f"the objective must be a function of a trial, not {func!r}")
    if not isolate:
        return Inline(func)
    from atune.runners.isolated import Isolated

    return Isolated(func, shared=study)
