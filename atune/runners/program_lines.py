"""Cutting a program's output into lines, as a terminal would show them."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

# Of a longer line, only the end is kept.
MAX_LINE_BYTES = 2**16
_ENDING = re.compile(rb"(\r++\n?|\n)")
_UP = b"\x1b[A"
# Colours, moves of the cursor, and the backspaces that Keras prints.
_ESCAPE = re.compile(r"\x1b\[[0-?]*+[ -/]*+[@-~]|\x08")


class Line(NamedTuple):
    text: str
    is_stderr: bool
    # Whether it follows or ends in a bare carriage return, like a bar or a line beside one.
    is_redrawn: bool
    # Whether it ends in one, or by moving the cursor up as a nested bar does.
    is_overwritten: bool
    # Which read brought the last of its text. A bar's line may be ended long after that.
    arrival: int


class Splitter:
    """For one stream. It leaves blank lines out."""

    def __init__(self, is_stderr: bool) -> None:
        self._is_stderr, self._rest, self._follows_return = is_stderr, b"", False
        self._arrival = 0

    def feed(self, data: bytes, arrival: int) -> Iterator[Line]:
        if not (self._rest.endswith(b"\r") or data.startswith((b"\r", b"\n"))):
            self._arrival = arrival
        *pieces, rest = _ENDING.split(self._rest + data)
        if pieces and not rest and pieces[-1].endswith(b"\r"):  # It may be half of a CRLF.
            *pieces, text, _ = pieces
            rest = text + b"\r"
        self._rest = rest[-MAX_LINE_BYTES:]
        for piece, ending in zip(pieces[::2], pieces[1::2], strict=True):
            returns = ending.endswith(b"\r")
            is_redrawn, self._follows_return = returns or self._follows_return, returns
            if (line := _ESCAPE.sub("", os.fsdecode(piece[-MAX_LINE_BYTES:]))).strip():
                is_overwritten = returns or piece.endswith(_UP)
                yield Line(line, self._is_stderr, is_redrawn, is_overwritten, self._arrival)
            self._arrival = arrival

    def finish(self) -> Iterator[Line]:
        return self.feed(b" " if self._rest.endswith(b"\r") else b"\n", self._arrival)
