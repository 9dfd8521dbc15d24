"""What a resumed trial or a fork does with each value that its checkpoint has."""

from enum import Enum, IntFlag, auto
from typing import Any, NamedTuple

from atune.integrations.state.index import Role
from atune.integrations.state.nodes import ORDER, WHOLE, Absent, Key
from atune.integrations.state.pickles import Digest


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
    # Training has changed it more than once, or together with a best score that trials share.
    RUNNING = auto()


class History(NamedTuple):
    """Of one value in one run: its outlines at first, after the start hooks, and now."""

    built: Any
    begun: Any
    reached: Any
    cause: int = 0
    # If either of the first two is a reference, the values that its object had then.
    contents: tuple[Any, Any] = (None, None)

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
    # It is left as other trials have it, which is right if the training goes on to change it.
    BORROW = auto()
    UNSAVED = "training has changed {}, which cannot be saved"
    UNLIKE = "training has changed {}, which each run begins otherwise, as if shared or random"
    GONE = "training has set {} to the path of a file that is gone"
    UNCLEAR = "a start hook sets {}, and this fork cannot tell if that allows for its progress"
    UNSURE = "only the set-up of this fork's parent has set {}, which may be tuned"
    STALE = "training has set {} once, and other trials have set it otherwise since"
    COPIED = (
        "{} still equals a parameter of this fork's parent. If it is a copy, set it again in each "
        "epoch. If it is a number that only happens to be equal, keep it as a tensor"
    )


def for_a_resume(then: History, now: History, key: Key, role: Role) -> Choice:
    if choice := _if_shared(then, now, key, role):
        return choice
    if _is_unlike(then, now) and role is Role.OWN:
        return Choice.LEAVE if now.reached == then.reached else Choice.UNLIKE
    # A name or a folder is better new.
    is_text = isinstance(then.reached, str) and isinstance(now.begun, str)
    is_set_again = then.cause == Cause.START_HOOKS and now.begun != now.built
    return Choice.LEAVE if is_text and is_set_again else Choice.TAKE


def for_a_fork(then: History, now: History, key: Key, role: Role, is_tuned: bool) -> Choice:
    """Its set-up and its best score are its own. If it `is_tuned`, the objective has set it."""
    if then.cause & Cause.SCORE and not then.cause & Cause.TRAINING:
        return Choice.LEAVE
    if not then.has_moved:
        if now.reached not in (now.built, Absent) or then.reached == now.reached:
            return Choice.LEAVE
        return Choice.WAIT if then.cause & Cause.FIRST_USE else after_waiting(then, now)
    if not is_tuned and (choice := _if_shared(then, now, key, role)):
        # It may be a best loss that trials share, or a rate that follows from a parameter.
        are_floats = all(type(it) is float for it in (then.built, then.reached, now.built))
        is_unclear = are_floats and (key == WHOLE or then.reached < then.built)
        return Choice.UNLIKE if is_unclear else choice
    is_whole = isinstance(then.built, Digest) and role is Role.OWN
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


def is_unsaved(outline: Any) -> bool:
    return isinstance(outline, Digest) and outline.text is None


def _is_unlike(then: History, now: History) -> bool:
    """Whether this run began with another value, and has not set it since."""
    return bool(now.built == now.begun) and _began_otherwise(then, now)


def _began_otherwise(then: History, now: History) -> bool:
    """Both before and after the start hooks, which may reset what another trial has left."""
    pairs = zip(
        (then.built, then.begun), then.contents, (now.built, now.begun), now.contents, strict=True
    )
    return all((old, in_old) != (new, in_new) for old, in_old, new, in_new in pairs)


def _if_shared(then: History, now: History, key: Key, role: Role) -> Choice | None:
    """Such as a count, or a log to which every trial adds. What others have done must stay."""
    first = then.built if key == WHOLE else (then.contents[0] or {}).get(WHOLE, then.reached)
    has_grown = _length(then.reached) > _length(first)
    is_new_entry = isinstance(key, tuple) and then.built is Absent
    is_log = has_grown or is_new_entry or key == ORDER
    # Each run's start hook may make it from the one before.
    if key == WHOLE and then.built is now.built is Absent:
        return Choice.LEAVE if _length(now.begun) > _length(then.begun) > 0 else None
    if not (_began_otherwise(then, now) and (role is Role.OUTER or is_log)):
        return None
    is_own = not is_log and _is_set_once(then, now) and now.reached != then.reached
    return Choice.BORROW if is_own else Choice.LEAVE


def _is_set_once(then: History, now: History) -> bool:
    """And is no count, to which others have added since."""
    steps = then.built, then.reached, now.reached
    is_count = all(type(it) is int for it in steps) and steps[0] < steps[1] < steps[2]
    is_set = then.cause & (Cause.TRAINING | Cause.FIRST_USE)
    return bool(is_set) and not (is_count or then.cause & (Cause.SCORE | Cause.RUNNING))


def _length(outline: Any) -> int:
    return len(outline) if type(outline) is list else getattr(outline, "length", 0)
