"""What a resumed trial or a fork does with each value that its checkpoint has."""

from enum import Enum, IntFlag, auto
from typing import Any, NamedTuple

from atune.integrations.state.index import Role
from atune.integrations.state.nodes import WHOLE, Absent, Key
from atune.integrations.state.pickles import SCALARS, Digest


class Cause(IntFlag):
    """What has changed a value."""

    START_HOOKS = auto()
    # The sanity check or the first batch, which fill caches.
    FIRST_USE = auto()
    TRAINING = auto()
    # It has become the reported metric, as a best score does.
    SCORE = auto()
    # What a resume has shown of the last start hooks: they set it as at first, or by the progress.
    RESET = auto()
    DERIVED = auto()


class History(NamedTuple):
    """Of one value in one run: its outlines at first, after the start hooks, and now."""

    built: Any
    begun: Any
    reached: Any
    cause: int = 0

    @property
    def has_moved(self) -> bool:
        """Otherwise it is part of the set-up, which each run does again."""
        return bool(self.cause & (Cause.TRAINING | Cause.SCORE))


class Choice(Enum):
    """Those with a text are reasons why the checkpoint will not do."""

    TAKE = auto()
    LEAVE = auto()
    # A fork takes it after its first batch, unless that has set it.
    WAIT = auto()
    UNSAVED = "training has changed {}, which cannot be saved"
    UNLIKE = "training has changed {}, which each run begins otherwise, as if shared or random"
    GONE = "training has set {} to the path of a file that is gone"
    UNCLEAR = "a start hook sets {}, and this fork cannot tell if that allows for its progress"
    UNSURE = "only the set-up of this fork's parent has set {}, which may be tuned"


def for_a_resume(then: History, now: History, key: Key, role: Role) -> Choice:
    if _is_shared(then, now, key, role):
        return Choice.LEAVE
    if _is_unlike(then, now) and role is Role.OWN:
        return Choice.LEAVE if now.reached == then.reached else Choice.UNLIKE
    # A name or a folder is better new.
    is_text = isinstance(then.reached, str) and isinstance(now.begun, str)
    is_set_again = then.cause == Cause.START_HOOKS and now.begun != now.built
    return Choice.LEAVE if is_text and is_set_again else Choice.TAKE


def for_a_fork(then: History, now: History, key: Key, role: Role) -> Choice:
    """Its set-up and its best score are its own."""
    if then.cause & Cause.SCORE and not then.cause & Cause.TRAINING:
        return Choice.LEAVE
    if not then.has_moved:
        if now.reached not in (now.built, Absent) or then.reached == now.reached:
            return Choice.LEAVE
        return Choice.WAIT if then.cause & Cause.FIRST_USE else after_waiting(then, now)
    # An objective's closure may hold a tuned number.
    is_variable = key == WHOLE and type(then.built) is type(now.built) is float
    if _is_shared(then, now, key, role) and not is_variable:
        return Choice.LEAVE
    is_whole = isinstance(then.built, Digest) and key == WHOLE and role is Role.OWN
    return Choice.UNLIKE if is_whole and _is_unlike(then, now) else Choice.TAKE


def after_waiting(then: History, now: History) -> Choice:
    """For what the parent's set-up has set, and the fork's has had its chance to."""
    if now.reached != now.built:
        return Choice.LEAVE
    are_numbers = all(type(it) in (int, float) for it in (then.built, then.reached))
    return Choice.UNSURE if are_numbers and then.built else Choice.TAKE


def without_a_value(then: History, now: History) -> Choice:
    """The user's own code may have loaded it, or a hook may have made it again."""
    is_loaded = then.has_moved and now.begun not in (then.begun, now.built)
    return Choice.LEAVE if is_loaded or now.reached == then.reached else Choice.UNSAVED


def after_last_hooks(then: History, now: History) -> Choice:
    """For a fork's value that training moves, and the hooks that see the progress have set."""
    if type(now.begun) is not float or now.begun == then.begun:
        return Choice.TAKE
    if now.begun == then.reached or then.cause & Cause.DERIVED:
        return Choice.LEAVE
    return Choice.TAKE if then.cause & Cause.RESET else Choice.UNCLEAR


def carried(value: Any, old: Any, new: Any) -> Any:
    """What has come to `value` from the outline `old`, had it begun at `new`."""
    if old == new:
        return value
    if all(type(it) is list for it in (value, old, new)) and len(value) == len(old) == len(new):
        return [*map(carried, value, old, new)]
    if type(new) in SCALARS and type(value) in SCALARS and value == old:
        return new
    are_numbers = isinstance(value, float) and all(type(it) in (int, float) for it in (old, new))
    # A ramp that was scaled would overshoot its end.
    return value * (new / old) if are_numbers and old and 0 <= value / old < 1 else value


def is_unsaved(outline: Any) -> bool:
    return isinstance(outline, Digest) and outline.text is None


def _is_unlike(then: History, now: History) -> bool:
    """Whether this run began with another value, and has not set it since."""
    return bool(then.built != now.built == now.begun != then.begun)


def _is_shared(then: History, now: History, key: Key, role: Role) -> bool:
    """Such as a log to which every trial adds. Others' entries must stay."""
    has_grown = key == WHOLE and _length(then.reached) > _length(then.built)
    is_new_entry = isinstance(key, tuple) and then.built is Absent
    is_log = role is Role.OWN and (has_grown or is_new_entry)
    began_otherwise = then.built != now.built and then.begun != now.begun
    return bool(began_otherwise and (role is Role.OUTER or is_log))


def _length(outline: Any) -> int:
    return len(outline) if type(outline) is list else getattr(outline, "length", 0)
