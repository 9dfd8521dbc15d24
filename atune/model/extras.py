"""Optional dependencies, imported on first use."""

import importlib
from typing import Any

from atune.model.errors import MissingExtra


def import_extra(module: str, extra: str) -> Any:
    """The named module, or one message with the command that installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtra(
            f"this needs {error.name}, which is not installed. "
            f'In a clone of atune, run: pip install ".[{extra}]"'
        ) from None
