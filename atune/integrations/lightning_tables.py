"""A trial's rows in each `CSVLogger`. A new logger starts another file, or deletes the old one."""

import csv
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from atune.integrations.lightning_builtins import csv_loggers

Rows = list[dict[str, str]]
# The folders of the trials whose rows a writer has had. Trials may share one logger.
_SERVED: WeakKeyDictionary[Any, set[Path]] = WeakKeyDictionary()


class Tables:
    """Made as training starts. What is logged before that, each run logs for itself."""

    def __init__(self, trainer: Any, trial_folder: Path, saved: list[Rows]) -> None:
        self._writers = [it.experiment for it in csv_loggers(trainer) if trainer.is_global_zero]
        self._earlier = dict(zip(self._writers, saved, strict=False))
        for writer in self._writers:
            if trial_folder not in (served := _SERVED.setdefault(writer, set())):
                served.add(trial_folder)
                writer.metrics += self._earlier.get(writer, [])
        self._starts = {writer: len(_rows_of(writer)) for writer in self._writers}

    def saved(self) -> list[Rows]:
        return [
            [*self._earlier.get(writer, []), *_rows_of(writer)[start:]]
            for writer, start in self._starts.items()
        ]


def _rows_of(writer: Any) -> Rows:
    writer.save()
    if not writer._fs.isfile(writer.metrics_file_path):
        return []
    with writer._fs.open(writer.metrics_file_path, "r", newline="") as file:
        return [{name: it for name, it in row.items() if it} for row in csv.DictReader(file)]
