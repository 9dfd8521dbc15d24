"""The statements that give an objective's globals their values, such as `EPOCHS = 10`.

Their text is code, whereas their values may differ from run to run, as a time or an argument does.
"""

import ast
import linecache
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any


def assignments(names: set[str], namespace: Mapping[str, Any]) -> list[str]:
    """Each name's, from the file or else from the latest cell of the notebook that assigns it."""
    if isinstance(file := namespace.get("__file__"), str):
        sources = ["".join(linecache.getlines(file))]
    else:
        sources = [*reversed(namespace.get("_ih", ()))]  # IPython's history of input.
    return [
        next(filter(None, (_assigned_in(source).get(name) for source in sources)), "")
        for name in sorted(names)
    ]


@lru_cache(maxsize=1024)
def _assigned_in(source: str) -> dict[str, str]:
    found: dict[str, str] = {}
    with suppress(SyntaxError, ValueError, RecursionError):
        for statement in _statements(ast.parse(source).body):
            text = ast.unparse(statement)
            targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
            for node in (node for target in targets for node in ast.walk(target)):
                if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                    found[node.id] = found.get(node.id, "") + text
    return found


def _statements(body: list[ast.stmt]) -> Iterator[ast.Assign | ast.AnnAssign]:
    for statement in body:
        if isinstance(statement, ast.If):
            yield from _statements(statement.body + statement.orelse)
        elif isinstance(statement, ast.Assign | ast.AnnAssign):
            yield statement
