"""A trial's log: its start, and a bounded end, in files that are named by where they begin.

`atune.log` has the first bytes, and `atune.log.N` those from byte N on. Only the last two of
these are kept, so a reader never sees a file change other than by growing or going.
"""

import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from atune.model.errors import StorageError
from atune.storage import files

FILE_BYTES = 2**21
_KEPT_ENDS = 2
_FLUSH_SECONDS = 0.2
# A secret is looked for in whole lines. Of a longer line, the end waits for what follows.
_LONGEST_LINE, _LONGEST_SECRET = 2**16, 2**13
_COLOUR_OR_CURSOR = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_PIECE = re.compile(r"(.+\.log)(?:\.([1-9]\d{0,17}))?")


def log_name(rank: int = 0) -> str:
    """The trial writes in the same folder, and may have an `output.log` of its own."""
    return f"atune-rank-{rank}.log" if rank else "atune.log"


class LogWriter:
    """One run's output. Nothing is made until there is some, and no fault of it fails a trial."""

    def __init__(self, path: Callable[[], Path], heading: str, hide: Callable[[str], str]) -> None:
        """`heading` is written only after an earlier run's output."""
        self._locate, self._heading, self._hide = path, heading, hide
        self._path: Path | None = None
        self._start = self._size = 0
        self._lines = bytearray()
        # The unfinished line of each stream. A buffer may have ended within a secret.
        self._open: dict[object, bytes] = {}
        self._flushed_at = 0.0

    def add(self, stream: object, data: bytes) -> None:
        data = self._open.get(stream, b"") + data
        end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        if len(data) - end > _LONGEST_LINE:
            data = self._hidden(data)
            end = max(0, len(data) - _LONGEST_SECRET)
        self._lines += data[:end]
        self._open[stream] = data[end:]

    def flush(self, is_last: bool = False) -> None:
        """Call it often. Each write closes the file, which shows it to other hosts on NFS."""
        now = time.monotonic()
        is_due = now >= self._flushed_at + _FLUSH_SECONDS or len(self._lines) >= FILE_BYTES
        if not (is_due or is_last):
            return
        if is_last:
            self._lines += b"\n".join(filter(None, self._open.values()))
            self._open.clear()
        data, self._lines, self._flushed_at = self._lines, bytearray(), now
        if data:
            with suppress(OSError, StorageError):
                self._append(self._hidden(bytes(data)))

    def _hidden(self, data: bytes) -> bytes:
        return os.fsencode(self._hide(os.fsdecode(data)))

    def _append(self, data: bytes) -> None:
        if self._path is None:
            self._path = self._locate()
            if pieces := _pieces(self._path):
                self._start, self._size = pieces[-1][0], pieces[-1][1].stat().st_size
                data = f"\n--- {self._heading} ---\n".encode() + data
        while data:
            if self._size >= FILE_BYTES:
                self._start, self._size = self._start + self._size, 0
                for _, old in [each for each in _pieces(self._path) if each[0]][: 1 - _KEPT_ENDS]:
                    old.unlink(missing_ok=True)
            name = f"{self._path}.{self._start}" if self._start else str(self._path)
            with open(name, "ab") as file:
                files.share(file.fileno(), name, like=str(self._path.parent))
                written = file.write(data[: FILE_BYTES - self._size])
            self._size, data = self._size + written, data[written:]


def logs_in(folder: Path) -> list[Path]:
    """A trial's logs: one, or one for each replicate or rank."""
    found = [*folder.glob("atune*.log"), *folder.glob("replicate-*/atune*.log")]
    return sorted(found, key=lambda path: (path.parent != folder, len(str(path)), path))


def read_log(path: Path, offset: int = 0) -> Iterator[tuple[int, bytes]]:
    """What is left of a log from `offset` on: each piece, and the offset at which it ends.

    A line takes the place of what was dropped.
    """
    for start, piece in _pieces(path):
        # A link in a shared folder could lead to the reader's own private files.
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        with suppress(OSError), open(os.open(piece, flags), "rb") as file:
            file.seek(max(0, offset - start))
            if data := file.read(FILE_BYTES):
                gap = f"\n[... {start - offset} bytes left out ...]\n" if start > offset else ""
                offset = max(start, offset) + len(data)
                yield offset, gap.encode() + data


def plain_line(line: bytes) -> str:
    """Without colours, and of a progress bar only its last state."""
    text = line.rstrip(b"\r").rpartition(b"\r")[2].decode(errors="replace")
    return _COLOUR_OR_CURSOR.sub("", text).expandtabs()


def last_lines(path: Path, most_bytes: int) -> list[str]:
    """The end of a log. If that is not all of it, the first line says so."""
    offset = 0
    with suppress(OSError, IndexError):
        start, piece = _pieces(path)[-1]
        offset = max(0, start + piece.lstat().st_size - most_bytes)
    data = b"".join(data for _, data in read_log(path, offset)).removesuffix(b"\n")
    lines = list(map(plain_line, data.split(b"\n")))
    return ["[... earlier lines: see atune logs ...]", *(lines[1:] or lines)] if offset else lines


def _pieces(path: Path) -> list[tuple[int, Path]]:
    matches = ((_PIECE.fullmatch(each.name), each) for each in path.parent.glob(f"{path.name}*"))
    return sorted((int(match[2] or 0), each) for match, each in matches if match)
