"""`write_report`: the page with all its data in it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from atune.analysis.charts_table import Table
from atune.analysis.charts_values import comparison
from atune.audit.auditing import audit
from atune.audit.writing import output
from atune.journal.state import StudyState
from atune.model.errors import Damage, UsageError
from atune.model.printable import readable
from atune.reading.opening import JournalPath
from atune.reading.replaying import Replay
from atune.storage.cursor import collector_paused
from atune.web.content import advice_content, findings_content, journal_content, study_content
from atune.web.diary import Diary
from atune.web.packing import pack
from atune.web.page import page
from atune.web.stories import stories

# Histories are most of a page, so they are unpacked only when asked for, so many at a time.
_TRIALS_IN_A_PACK = 100


@dataclass(frozen=True)
class WrittenReport:
    trials: int
    # If set, the page says so, and covers the sound part before it.
    damage: Damage | None


def write_report(
    path: JournalPath | Sequence[JournalPath],
    out: JournalPath,
    study: str | None = None,
    *,
    partial: bool = False,
) -> WrittenReport:
    """Write the page for every study, or the one named. `out` is "-" for standard output.

    Given several journals, it also compares their studies. Damage is raised, unless `partial`
    asks for the sound part before it.
    """
    paths = [path] if isinstance(path, str | os.PathLike) else list(path)
    if not paths or paths.count("-") > 1:
        raise UsageError("a report needs a journal, and can read standard input only once")
    # The journals are freed before the collector runs again, or it would search them all.
    with output(out, *paths) as stream, collector_paused():
        html, written = _report(paths, study, partial)
        stream.write(html)
    return written


def _report(
    paths: Sequence[JournalPath], study: str | None, partial: bool
) -> tuple[bytes, WrittenReport]:
    journals, studies, tables, damage = list[Any](), list[Any](), [], None
    for each, name in zip(paths, _names(paths), strict=True):
        audited = audit(each, study, observe=(diary := Diary()))
        replayed = audited.replayed.checked(partial)
        damage, place = damage or replayed.damage, replayed.file or name
        for chosen in replayed.chosen(study):
            tables.append(table := Table(replayed.state, chosen))
            slow = {
                "advice": advice_content(replayed.state, chosen),
                "findings": findings_content(audited.findings, chosen.config.name, place),
            }
            title = chosen.config.name if len(paths) == 1 else f"{name}: {chosen.config.name}"
            studies.append(
                {"title": readable(title), "journal": len(journals), "slow": pack(slow)}
                | {"study": pack(study_content(table, diary))}
                | {"stories": _stories(replayed, chosen, diary)}
            )
        findings = findings_content(audited.findings, None, place)
        journals.append(journal_content(replayed, name) | {"findings": findings})
    titles = [each["title"] for each in studies]
    compared = pack(comparison(tables, titles) if len(paths) > 1 else None)
    data = {"journals": journals, "studies": studies, "comparison": compared}
    written = WrittenReport(sum(len(table.numbers) for table in tables), damage)
    return page(data | {"packSize": _TRIALS_IN_A_PACK}), written


def _stories(replayed: Replay, study: StudyState, diary: Diary) -> list[str]:
    numbers = range(len(study.trials))
    return [
        pack(stories(replayed, study, numbers[start : start + _TRIALS_IN_A_PACK], diary))
        for start in numbers[::_TRIALS_IN_A_PACK]
    ]


def _names(paths: Sequence[JournalPath]) -> list[str]:
    """Each file's name, with no more of its folders than it takes to tell them apart."""
    parts = [
        ["standard input"] if path == "-" else os.path.abspath(os.path.expanduser(path)).split("/")
        for path in paths
    ]
    depths = range(1, max(map(len, parts)) + 1)
    tries = (["/".join(each[-depth:]) for each in parts] for depth in depths)
    return next(names for names in tries if len(set(names)) == len(set(map(tuple, parts))))
