"""Names the objective and digests its source, so that an audit can see it change."""

import inspect
from hashlib import sha256
from typing import Any

from atune.model.plain import storable


def fingerprint(objective: Any) -> dict[str, str]:
    function = getattr(objective, "func", objective)  # Look inside a functools.partial.
    if not inspect.isroutine(function):
        function = type(function)
    fields = {"objective": storable(getattr(function, "__qualname__", "objective"), 200)}
    try:
        source = inspect.getsource(function)
    except (OSError, TypeError):
        return fields
    return fields | {"code": sha256(source.encode(errors="replace")).hexdigest()[:16]}
