"""Taking the objective out of a user's script, without letting the script run its study."""

import importlib.util
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from contextvars import ContextVar
from importlib.machinery import SourceFileLoader
from pathlib import Path

from atune.model.errors import UsageError
from atune.runners.protocol import Objective

_is_loading = ContextVar("is_loading", default=False)


class _FarEnough(BaseException):
    """Whatever the script defines for its study, it has defined by now."""


def is_loading() -> bool:
    """If so, a study that is opened must be one in memory."""
    return _is_loading.get()


def stop_if_loading() -> None:
    if is_loading():
        raise _FarEnough


def load_objective(place: str, arguments: Sequence[str] = ()) -> Objective:
    """`place` is "train.py:objective". The script runs as a module, up to its first trial."""
    file, _, name = place.rpartition(":")
    if not os.path.isfile(file):
        raise UsageError(f"give the objective as FILE:NAME: there is no file {file or place!r}")
    # Under its own name it would be imported again, and whole, by an isolated trial.
    path = Path(file).resolve()
    loader = SourceFileLoader(f"atune_script_{path.stem}", str(path))
    spec = importlib.util.spec_from_loader(loader.name, loader)
    assert spec
    module = sys.modules[loader.name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(path.parent))
    sys.argv[:] = [file, *arguments]
    token = _is_loading.set(True)
    try:
        with suppress(_FarEnough):
            loader.exec_module(module)
    except (Exception, SystemExit) as error:
        raise UsageError(f"cannot load {file}: {type(error).__name__}: {error}") from None
    finally:
        _is_loading.reset(token)
    import cloudpickle

    cloudpickle.register_pickle_by_value(module)
    if not callable(objective := getattr(module, name, None)):
        raise UsageError(f"{file} defines no function {name!r} before it runs its first trial")
    return objective  # type: ignore[no-any-return]
