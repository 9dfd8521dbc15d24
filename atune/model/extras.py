"""Optional dependencies, imported on first use."""

import importlib
from typing import Any

from atune.model.errors import MissingExtra


def import_extra(module: str, extra: str = "", least: tuple[int, ...] = ()) -> Any:
    """The named module, at version `least` or later, or a message that says how to install it."""
    advice = f'In a clone of atune, run: pip install ".[{extra}]"'
    advice = advice if extra else f"Run: pip install --upgrade {module}"
    try:
        found = importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtra(f"this needs {error.name}, which is not installed. {advice}") from None
    if least and tuple(map(int, found.__version__.split(".")[: len(least)])) < least:
        raise MissingExtra(
            f"this needs {module} {'.'.join(map(str, least))} or later, "
            f"and {found.__version__} is installed. {advice}"
        )
    return found
