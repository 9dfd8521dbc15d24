"""The translation of an Optuna journal that is being written, made a few lines at a time."""

import io
import sys
from datetime import UTC

from atune.model.errors import JournalChanged
from atune.reading.optuna import writes
from atune.reading.optuna.calls import Call, Op
from atune.reading.optuna.files import journal_reading, name_the_tuner
from atune.reading.optuna.lines import entries_of
from atune.reading.optuna.numbering import Numbering
from atune.reading.optuna.translation import foreign_of, translation_of
from atune.reading.source import Foreign
from atune.storage.protocol import Chunk, Readable


class NeedsTheWhole(Exception):
    """A line is damaged or names the metrics, and so may change what earlier lines mean."""


class GrowingTranslation:
    """It is read as an atune journal. `catch_up` adds the file's new whole lines to it."""

    def __init__(self, file: Readable, name: str) -> None:
        self._file, self._name, self._reading = file, name, journal_reading(UTC)
        self._numbering = Numbering(self._reading)
        self._offset, self._lines, self._last = 0, 0, b""
        self._take_lines()
        name_the_tuner(self._reading)
        self._translation = translation_of(self._reading, name)
        self._translation.run()

    def catch_up(self) -> Foreign:
        self._take_lines()
        for call in self._reading.calls:
            if call.op is Op.STUDY_SYSTEM_ATTR and writes.METRIC_NAMES in call.content:
                raise NeedsTheWhole
        self._translation.run()
        return foreign_of(self._reading, self._translation)

    def read(self, offset: int, limit: int, careful: bool) -> Chunk:
        return Chunk(bytes(self._translation.content[offset : offset + limit]), settled=True)

    def _take_lines(self) -> None:
        data = self._file.read(self._offset - len(self._last), sys.maxsize, careful=False).data
        if not data.startswith(self._last):
            raise JournalChanged(f"{self._name} was shortened or rewritten")
        lines = io.BytesIO(data[len(self._last) : data.rfind(b"\n") + 1]).readlines()
        entries = list(entries_of(lines, self._reading, self._lines + 1))
        if not all(isinstance(entry, Call) for entry in entries):
            raise NeedsTheWhole
        self._numbering.run(entries, learning=False)
        self._offset += sum(map(len, lines))
        self._lines += len(lines)
        self._last = lines[-1] if lines else self._last
