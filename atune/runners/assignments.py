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
            names = [node for node in ast.walk(statement) if isinstance(node, ast.Name)]
            read, text = {it.id for it in names if type(it.ctx) is ast.Load}, ast.unparse(statement)
            # One that builds on the old value may follow the study, and add its result.
            for name in {it.id for it in names} - read:
                found[name] = found.get(name, "") + text
    return found


def _statements(body: list[ast.stmt]) -> Iterator[ast.Assign | ast.AnnAssign]:
    for statement in body:
        match statement:
            case ast.Assign() | ast.AnnAssign():
                yield statement
            case ast.If():
                yield from _statements(statement.body + statement.orelse)
            # IPython's history holds a `%%time` cell as a call with its text.
            case ast.Expr(
                ast.Call(
                    ast.Attribute(attr="run_cell_magic"),
                    [ast.Constant("time" | "capture"), _, ast.Constant(str(cell))],
                )
            ):
                yield from _statements(ast.parse(cell).body)
