"""The variables in `.env` files, which a program may read without our environment showing it."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

_NAMES = (".env", ".env.local")
_MOST_BYTES = 2**20
_ASSIGNMENT = re.compile(
    r"""^[ \t]*(?:export[ \t]+)?([\w.-]+)[ \t]*=[ \t]*(?:"((?:\\.|[^"\\])*)"|'([^']*)'|(.*))""",
    re.MULTILINE,
)
_COMMENT = re.compile(r"(?:\s#.*|\s*)$")


def variables_in_env_files(command: Sequence[str]) -> list[tuple[str, str]]:
    """Of the files that `command` names, and of the nearest to its files and the working folder."""
    paths = [Path(argument.rpartition("=")[2]) for argument in command]
    files = [path for path in paths if os.path.isfile(path)]
    found = {path for path in files if path.suffix == ".env" or path.name.startswith(".env")}
    for start in {Path(), *(path.parent for path in files)}:
        with suppress(OSError):  # The working folder may be gone.
            found.update(_nearest(start.resolve()))
    return [pair for path in sorted(found) for pair in _variables(path)]


def _nearest(start: Path) -> Iterator[Path]:
    for name in _NAMES:
        paths = (folder / name for folder in (start, *start.parents))
        # A virtual environment or a pipe may have such a name too.
        yield from islice(filter(os.path.isfile, paths), 1)


def _variables(path: Path) -> Iterator[tuple[str, str]]:
    text = ""
    with suppress(OSError), open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
        text = file.read(_MOST_BYTES)
    for name, double, single, bare in _ASSIGNMENT.findall(text):
        yield name, double or single or _COMMENT.sub("", bare)
        if "\\" in double:
            yield name, re.sub(r"\\(.)", lambda it: "\n" if it[1] == "n" else it[1], double)
