"""Taking the objective out of a user's script, without letting the script run its study."""

import importlib.util
import os
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from atune.host import dry_run
from atune.model.errors import UsageError
from atune.runners.protocol import Objective


class _FarEnough(BaseException):
    """The script has defined all that its study needs. The argument is what it would optimize."""


def stop_if_loading(func: object = None) -> None:
    if dry_run.is_loading():
        raise _FarEnough(func)


def load_objective(place: str, arguments: Sequence[str], uses_optuna: bool) -> Objective:
    """Run a script up to its first trial. From then on this process changes no journal.

    `place` is "train.py:objective", or "train.py" for what it would optimize as a main program.
    """
    file, _, name = (place, "", "") if os.path.isfile(place) else place.rpartition(":")
    if not os.path.isfile(file):
        raise UsageError(f"give the objective as FILE or FILE:NAME: no file {file or place!r}")
    path = Path(file).resolve()
    # Under its own name it would be imported again, and whole, by an isolated trial.
    loader = SourceFileLoader(f"atune_script_{path.stem}" if name else "__main__", str(path))
    module, objective = _module_for(loader, path), None
    sys.argv[:] = [file, *arguments]
    has_optuna = uses_optuna and importlib.util.find_spec("optuna")
    try:
        with dry_run.loading(), _optuna_held_back() if has_optuna else ExitStack():
            loader.exec_module(module)
    except _FarEnough as stop:
        objective = stop.args[0]
    except (Exception, SystemExit) as error:
        raise UsageError(f"cannot load {file}: {type(error).__name__}: {error}") from None
    if name:
        import cloudpickle

        cloudpickle.register_pickle_by_value(module)
        if not callable(objective := getattr(module, name, None)):
            raise UsageError(
                f"{file} defines no function {name!r} before it runs its first trial. "
                f"If its main program makes the objective, leave out :{name}"
            )
    if objective is None:
        raise UsageError(f"{file} does not call optimize: give the objective as {file}:NAME")
    return objective  # type: ignore[no-any-return]


def _module_for(loader: SourceFileLoader, path: Path) -> ModuleType:
    """It can import its siblings, and also its package, as under `python -m package.train`."""
    spec = importlib.util.spec_from_loader(loader.name, loader)
    assert spec
    module = sys.modules[loader.name] = importlib.util.module_from_spec(spec)
    root = next(each for each in path.parents if not (each / "__init__.py").exists())
    module.__package__, module.__spec__ = ".".join(path.parent.relative_to(root).parts), None
    sys.path[:0] = map(str, dict.fromkeys([root, path.parent]))
    return module


def _optuna_held_back() -> ExitStack:
    """Optuna's studies are kept in memory, and stop at their first trial as atune's do."""
    from unittest.mock import patch

    optuna = importlib.import_module("optuna")

    def optimize(study: object, func: object, *arguments: Any, **keywords: Any) -> None:
        stop_if_loading(func)

    patches, memory = ExitStack(), optuna.storages.InMemoryStorage()
    patches.enter_context(patch("optuna.storages.get_storage", lambda storage: memory))
    patches.enter_context(patch("optuna.Study.optimize", optimize))
    patches.enter_context(patch("optuna.Study.ask", lambda *_, **__: stop_if_loading()))
    return patches
