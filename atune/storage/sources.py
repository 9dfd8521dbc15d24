"""Open a journal only to read it: a file that may be in use, a gzip copy or a pipe."""

import gzip
import io
import os
import stat
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any

from atune.model.errors import AtuneError, StorageError
from atune.storage.file import FileStorage, file_status
from atune.storage.protocol import Chunk, Readable

_GZIP_MAGIC = b"\x1f\x8b"


@contextmanager
def open_source(path: str | os.PathLike[str]) -> Iterator[tuple[Readable, str]]:
    """The bytes at `path`, or on standard input for "-", and what to call them in messages."""
    name = "standard input" if path == "-" else os.path.abspath(os.path.expanduser(path))
    try:
        with ExitStack() as stack:
            stream: Any
            if path == "-":
                stream = stack.enter_context(_Spool(sys.stdin.buffer))
            elif stat.S_ISREG(file_status(name).st_mode):
                stream = stack.enter_context(open(name, "rb"))
            else:
                stream = stack.enter_context(_Spool(stack.enter_context(open(name, "rb"))))
            compressed = stream.read(len(_GZIP_MAGIC)) == _GZIP_MAGIC
            stream.seek(0)
            if compressed:
                yield _Stream(gzip.GzipFile(fileobj=stream), name), name
            elif isinstance(stream, _Spool) or not os.path.exists(os.path.realpath(name)):
                yield _Stream(stream, name), name
            else:
                yield FileStorage(name).connect(), name
    except (AtuneError, BrokenPipeError):
        raise
    except OSError as error:
        raise StorageError(f"cannot read {name}: {error.strerror or error}") from None


class _Stream:
    def __init__(self, stream: Any, name: str) -> None:
        self._stream, self._name = stream, name

    def read(self, offset: int, limit: int, careful: bool) -> Chunk:
        try:
            self._stream.seek(offset)
            return Chunk(self._stream.read(limit), settled=True)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise StorageError(f"{self._name} is a broken gzip file: {error}") from None


class _Spool(io.BufferedIOBase):
    """A pipe that can be read again. It is drained only as far as it is read."""

    def __init__(self, pipe: IO[bytes]) -> None:
        self._pipe, self._size, self._position = pipe, 0, 0
        self._kept = tempfile.SpooledTemporaryFile(64 * 2**20)  # noqa: SIM115

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset
        return offset

    def read(self, size: int | None = -1) -> bytes:
        assert size is not None and size >= 0
        self._kept.seek(self._size)
        while self._size < self._position + size and (more := self._pipe.read(2**16)):
            self._size += self._kept.write(more)
        self._kept.seek(self._position)
        data = self._kept.read(size)
        self._position += len(data)
        return data

    def close(self) -> None:
        self._kept.close()
        super().close()
