"""Acting as this process exits, and telling whether it does so on purpose."""

import sys
import threading
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any

# In a multiprocessing child, the frame that calls its target and works out its exit code.
_bootstrap: list[FrameType] = []


def at_exit(action: Callable[[], None]) -> Any:
    """Unlike atexit, this also runs in a multiprocessing child, and never in a fork.

    The result has a `cancel` method.
    """
    from multiprocessing import process, util

    main = sys._current_frames().get(threading.main_thread().ident or 0)
    code = process.BaseProcess._bootstrap.__code__  # type: ignore[attr-defined]
    _bootstrap[:] = [frame for frame, _ in traceback.walk_stack(main) if frame.f_code is code][:1]
    return util.Finalize(None, action, exitpriority=100)


def is_crashing() -> bool:
    """For an `at_exit` action: whether an exception is what ends the process."""
    unhandled = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
    if (error := sys.exception() or unhandled) is not None:
        return not isinstance(error, SystemExit)
    # Newer Pythons swallow a child's exception before they run its exit actions.
    return any(frame.f_locals.get("exitcode") == 1 for frame in _bootstrap)
