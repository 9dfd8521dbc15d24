"""Reading a program's result from a file that it writes. The file is never changed."""

import json
import os
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from hashlib import sha256
from typing import Any, BinaryIO

from atune.model.errors import UsageError
from atune.runners import program_arguments as arguments
from atune.runners.program_numbers import read_value
from atune.runners.trial import Trial

MAX_RESULT_BYTES = 2**24
_ADVICE = "Put {ATUNE_FOLDER} or {ATUNE_TRIAL_NUMBER} in its path, and have the program write there"
_MISSING = object()
_KINDS: dict[type, str] = {list: "a list", dict: "an object"}


class BadResultFile(Exception):
    """The file holds no result of this run. It fails its trial."""


@dataclass(frozen=True)
class ResultFile:
    """`path` may hold placeholders. Without `keys`, an object is asked for `metric_names`."""

    path: str
    keys: Sequence[str] = ()
    metric_names: Sequence[str] = ()

    @property
    def is_shared(self) -> bool:
        """Whether two trials may have the same path. They can have the same parameters."""
        return arguments.placeholders([self.path]).isdisjoint(arguments.UNIQUE_VARIABLES)

    def check_jobs(self, jobs: int) -> None:
        if self.is_shared and jobs > 1:
            raise UsageError(f"{jobs} programs at once would share {self.path}. {_ADVICE}")

    @contextmanager
    def reserved(self, journal: str) -> Iterator[None]:
        """Keep a shared path from other workers, by a lock in the folder that they all see."""
        with ExitStack() as held:
            if self.is_shared:
                import filelock  # It is slow to load.

                path = os.fsencode(os.path.realpath(os.path.expanduser(self.path)))
                name = f".atune-result-{sha256(path).hexdigest()[:16]}.lock"
                folder = os.path.dirname(os.path.realpath(journal))
                try:
                    held.enter_context(filelock.FileLock(os.path.join(folder, name), timeout=0))
                except filelock.Timeout:
                    raise UsageError(f"another worker is using {self.path}. {_ADVICE}") from None
            yield

    def path_for(self, trial: Trial) -> str:
        return arguments.filled(os.path.expanduser(self.path), arguments.placeholder_texts(trial))

    def expect(self, trial: Trial, hide: Callable[[str], str]) -> Callable[[], list[float]]:
        """Call it before the program starts, and what it returns once the program has ended."""
        path, before = self.path_for(trial), None
        with suppress(OSError, ValueError), _open(path) as file:
            before = _version(file)

        def read() -> list[float]:
            try:
                return self._values(_parsed(_text(path, before)), hide)
            except OSError as error:
                raise BadResultFile(f"cannot read {path}: {error.strerror}") from None
            except ValueError as error:
                raise BadResultFile(f"{path} {error}") from None

        return read

    def _values(self, content: Any, hide: Callable[[str], str]) -> list[float]:
        keys = self.keys
        if isinstance(content, dict) and not keys:
            keys = self.metric_names or list(content) * (len(content) == 1)
            if not keys:
                raise ValueError(f"needs --result-key, to choose among {_listed(content, hide)}")
        if keys and isinstance(content, str):
            raise ValueError(f"is not a JSON object, so it has no key {keys[0]!r}")
        found = [_at(content, key) for key in keys]
        for key, item in zip(keys, found, strict=True):
            if item is _MISSING:
                known = f": it has {_listed(content, hide)}" if isinstance(content, dict) else ""
                raise ValueError(f"has no key {key!r}{known}")
        items = found or (content if isinstance(content, list) and content else [content])
        return [_number(item, hide) for item in items]


def _open(path: str) -> BinaryIO:
    """A named pipe must not block us."""
    return open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK))


def _version(file: BinaryIO) -> tuple[int, ...]:
    """It changes with any write. The file is open because only then does NFS ask its server."""
    status = os.fstat(file.fileno())
    if not stat.S_ISREG(status.st_mode):
        raise ValueError("is not a regular file")
    return status.st_ino, status.st_size, status.st_mtime_ns


def _text(path: str, before: tuple[int, ...] | None) -> str:
    with _open(path) as file:
        if _version(file) == before:
            raise ValueError("is left from earlier: this run of the program did not write it")
        if len(content := file.read(MAX_RESULT_BYTES + 1)) > MAX_RESULT_BYTES:
            raise ValueError("is larger than a result file may be, 16 MiB")
    return content.decode(json.detect_encoding(content), errors="replace").strip()


def _parsed(text: str) -> Any:
    """JSON, or else the words of one line."""
    if not text:
        raise ValueError("is empty")
    try:
        return json.loads(text, parse_int=float)
    except (ValueError, RecursionError) as error:
        if text.startswith(("{", "[")):
            raise ValueError(f"is not valid JSON: {error}") from None
    # They may be a curve, or be appended by one trial after another.
    if len(text.splitlines()) > 1:
        raise ValueError("has several lines, and is not JSON")
    with suppress(ValueError):
        return list(map(read_value, text.split()))
    return text


def _at(content: Any, path: str) -> Any:
    """A key as it stands, or else a path such as `history.val_loss.-1`. Keys may hold dots."""
    parts = path.split(".")
    for count in range(len(parts), 0, -1):
        item, rest = _item(content, ".".join(parts[:count])), parts[count:]
        if item is not _MISSING and rest:
            item = _at(item, ".".join(rest))
        if item is not _MISSING:
            return item
    return _MISSING


def _item(content: Any, key: str) -> Any:
    if isinstance(content, list):
        with suppress(ValueError, IndexError):
            return content[int(key)]
    return content.get(key, _MISSING) if isinstance(content, dict) else _MISSING


def _number(item: Any, hide: Callable[[str], str]) -> float:
    if isinstance(item, float):
        return item
    if not isinstance(item, str):
        kind = _KINDS.get(type(item)) or json.dumps(item)
        raise ValueError(f"has {kind} where a number should be")
    try:
        return read_value(item)
    except ValueError as error:
        raise ValueError(f"holds {hide(item)[:80]!r}, which {error}") from None


def _listed(content: dict[str, Any], hide: Callable[[str], str]) -> str:
    return hide(", ".join(content))[:300] or "no keys"
