"""The default scheduler."""

from dataclasses import dataclass
from typing import ClassVar

from atune.journal.view import StudyView


@dataclass
class Never:
    """Never intervenes."""

    version: ClassVar[int] = 1

    def judge(self, view: StudyView, number: int) -> None:
        return None
