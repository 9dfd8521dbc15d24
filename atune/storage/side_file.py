"""A disposable file beside a journal, with what a worker has derived from it up to some line.

A first line names the release, and has the checksum of the second. That one is JSON, and has the
sizes and the checksum of the arrays that follow it. Nothing in the file is ever run or imported.
"""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256
from typing import Any, NamedTuple

import orjson

from atune.journal.lines import SUFFIX_BYTES, Head, suffix
from atune.storage import files
from atune.storage.cursor import anchor
from atune.storage.protocol import Readable
from atune.version import __version__

_KIND = f"atune-summary/{__version__}/{sys.byteorder}".encode()


class SideFile(NamedTuple):
    head: Head
    content: Any
    arrays: Sequence[bytes]
    size: int


def read_side_file(path: str, journal: Readable) -> SideFile | None:
    """None unless it is whole, from this release, and tied to a line that the journal holds."""
    with suppress(OSError, ValueError, TypeError):
        if not os.path.isfile(path):
            return None
        with open(path, "rb") as file:
            first_line = file.readline(200)
            if not first_line.startswith(_KIND) or first_line != _vouching(line := file.readline()):
                return None
            (seq, line_hash, *place), sizes, digest, content = orjson.loads(line)
            head = Head(seq, line_hash.encode(), *place)
            if journal.read(anchor(head), SUFFIX_BYTES, False).data != suffix(head.hash):
                return None
            if (size := file.tell() + sum(sizes)) != os.fstat(file.fileno()).st_size:
                return None
            arrays = list(map(file.read, sizes))
        return SideFile(head, content, arrays, size) if _digest(arrays) == digest else None
    return None


def write_side_file(
    path: str, journal: str, head: Head, content: Any, arrays: Sequence[bytes] = ()
) -> int:
    """Replace it atomically, and return its size."""
    place, sizes = [head.seq, head.hash.decode(), *head[2:]], list(map(len, arrays))
    line = orjson.dumps([place, sizes, _digest(arrays), content]) + b"\n"
    parts = [_vouching(line), line, *arrays]
    files.replace(path, parts, like=journal)
    return sum(map(len, parts))


def _vouching(line: bytes) -> bytes:
    return b"%b %b\n" % (_KIND, sha256(line).hexdigest().encode())


def _digest(arrays: Sequence[bytes]) -> str:
    digest = sha256()
    for each in arrays:
        digest.update(each)
    return digest.hexdigest()
