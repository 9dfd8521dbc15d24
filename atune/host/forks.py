"""What a forked child must let go of: its parent's locks, pipes and identity."""

import os
import weakref
from typing import Protocol


class ForkAware(Protocol):
    def after_fork(self) -> None: ...


_watching: weakref.WeakSet[ForkAware] = weakref.WeakSet()
# Stands for this process. Comparing with it is cheaper than asking the kernel for the pid.
here = object()


def tell_of_forks(owner: ForkAware) -> None:
    """Call `owner.after_fork()` in every child forked while it lives."""
    _watching.add(owner)


def _in_child() -> None:
    global here
    here = object()
    for owner in list(_watching):
        owner.after_fork()


os.register_at_fork(after_in_child=_in_child)
