"""Limits on what a gzip file or a pipe may deliver, since neither shows its size beforehand."""

import io
from typing import Any

from atune.model.errors import StorageError

MAX_BYTES = 16 * 2**30
MAX_DATABASE_BYTES = 4 * 2**30
# A database may be longer than its header says, if its file was grown ahead of need.
MAX_PADDING_BYTES = 32 * 2**20
# gzip shrinks a journal about 5 to 40 times, and repeated junk 300 to 1,000 times.
MAX_EXPANSION, STRETCH_BYTES = 200, 32 * 2**20
MAX_IDLE_BYTES = 2**20
MAX_JUNK_LINES, BLANK_LINES_A_RECORD = 100_000, 3
# Twice the longest line that the format allows.
MAX_JUNK_BYTES = 256 * 2**20

# Every record of ours has the first, and every one of Optuna's the second.
_RECORD_KEYS = (b'"hash":', b'"op_code"')
_SHORTEST_RECORD_BYTES = 64


def past_limit(name: str, how: str) -> StorageError:
    return StorageError(
        f"{name} is past a limit on gzip files and pipes: {how}. "
        "If you trust the file, unpack or save it to a plain file, and give that"
    )


class Packed(io.RawIOBase):
    """The bytes of a gzip file, weighed against what they unpack to."""

    def __init__(self, stream: Any, name: str) -> None:
        self._stream, self._name = stream, name
        # A reader may start again, so `_taken` is the furthest position so far.
        self._position = self._taken = self._allowed = 0
        self._stretch_start = self._stretch_bytes = 0

    def expect(self, fresh_bytes: int) -> None:
        """Python's gzip skips padding and empty members for ever, within a single read."""
        self._allowed = self._taken + 2 * fresh_bytes + MAX_IDLE_BYTES

    def note(self, fresh_bytes: int) -> None:
        """Each stretch is judged alone, so a long sound start buys nothing for what follows."""
        self._stretch_bytes += fresh_bytes
        if self._stretch_bytes >= STRETCH_BYTES:
            if self._stretch_bytes > MAX_EXPANSION * (self._taken - self._stretch_start):
                how = f"what it unpacks to is longer than {MAX_EXPANSION} times its packed size"
                raise past_limit(self._name, how)
            self._stretch_start, self._stretch_bytes = self._taken, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (self._position if whence == io.SEEK_CUR else 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        if self._position > MAX_BYTES:
            raise past_limit(self._name, f"it has more than {MAX_BYTES:,} bytes")
        if self._position > self._allowed:
            how = f"more than {MAX_IDLE_BYTES:,} of its bytes unpack to nothing"
            raise past_limit(self._name, how)
        self._stream.seek(self._position)
        data = self._stream.read(len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        self._taken = max(self._taken, self._position)
        return len(data)


class LineLimits:
    """Counts junk without parsing it, so that no reader spends time on more than a little."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._size = self._junk_lines = self._junk_bytes = 0

    def check(self, fresh: bytes) -> None:
        keys = sum(map(fresh.count, _RECORD_KEYS))
        records = min(keys, 1 + len(fresh) // _SHORTEST_RECORD_BYTES)
        # A copy may have blank lines throughout, so each record excuses a few.
        lines = fresh.split(b"\n")[:-1]
        blank = list(map(bytes.strip, lines)).count(b"")
        junk_lines = len(lines) - records - min(blank, BLANK_LINES_A_RECORD * records)
        self._junk_lines = max(0, self._junk_lines + junk_lines)
        self._junk_bytes = 0 if records else self._junk_bytes + len(fresh)
        self._size += len(fresh)
        for count, limit, what in (
            (self._junk_lines, MAX_JUNK_LINES, "lines that hold no record"),
            (self._junk_bytes, MAX_JUNK_BYTES, "bytes in a row that hold no record"),
            (self._size, MAX_BYTES, "bytes"),
        ):
            if count > limit:
                raise past_limit(self._name, f"it has more than {limit:,} {what}")


class DatabaseLimits:
    """SQLite needs a database as a file, so these bound the copy that is made on disk."""

    def __init__(self, name: str, header: bytes) -> None:
        # By sqlite.org/fileformat.html, where a page size of 1 stands for 65,536.
        page_bytes, pages = int.from_bytes(header[16:18]), int.from_bytes(header[28:32])
        stated = pages * (2**16 if page_bytes == 1 else page_bytes)
        if stated > MAX_DATABASE_BYTES:
            raise past_limit(name, f"it is a database of more than {MAX_DATABASE_BYTES:,} bytes")
        self._name, self._room = name, stated + MAX_PADDING_BYTES

    def check(self, fresh: bytes) -> None:
        self._room -= len(fresh)
        if self._room < 0:
            how = f"more than {MAX_PADDING_BYTES:,} bytes follow the last page of its database"
            raise past_limit(self._name, how)
