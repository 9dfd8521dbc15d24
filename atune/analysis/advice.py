"""What to do after a study, in sentences."""

from dataclasses import dataclass

from atune.analysis.importances import Importances, importances
from atune.journal.state import JournalState, StudyState


@dataclass(frozen=True)
class Advice:
    importances: Importances
    sentences: list[str]
    next_space_code: str


def advise(state: JournalState, study: StudyState, objective: int | str = 0) -> Advice:
    found = importances(state, study, objective)
    leading = [f"{each.name} matters most, with {each.share:.0%}." for each in found.shares[:1]]
    return Advice(found, [*leading, *filter(None, [found.caveat])], "")
