"""`write_report`: one page that holds its data, style and scripts, and can reach nothing else."""

import json
import os
from base64 import b64encode
from dataclasses import dataclass
from hashlib import sha256
from importlib.resources import files
from string import Template
from typing import Any

from atune.audit.auditing import Audit, audit
from atune.audit.report.diary import Diary
from atune.audit.report.overview import overview
from atune.audit.report.stories import TRIALS_IN_A_PACK, story_packs
from atune.audit.report.timeline import short_name, timeline
from atune.audit.writing import output
from atune.journal.words import Who, show_numbers
from atune.model.errors import Damage
from atune.model.printable import printable
from atune.reading.opening import JournalPath
from atune.version import __version__

# They share one scope, and the last starts the page.
_SCRIPTS = ("text", "scales", "plot", "charts", "table", "history", "page")


@dataclass(frozen=True)
class WrittenReport:
    trials: int
    # If set, the page says so, and covers the sound part before it.
    damage: Damage | None


def write_report(
    path: JournalPath, out: JournalPath, study: str | None = None, *, partial: bool = False
) -> WrittenReport:
    """Write the page for every study, or the one named. `out` is "-" for standard output.

    Damage is raised, unless `partial` asks for the sound part before it.
    """
    with output(out, path) as stream:
        diary = Diary()
        audited = audit(path, study, observe=diary)
        replayed = audited.replayed.checked(partial)
        stream.write(_page(_data(path, audited, diary, study)).encode())
    return WrittenReport(sum(len(each.trials) for each in replayed.chosen(study)), replayed.damage)


def _data(path: JournalPath, audited: Audit, diary: Diary, study: str | None) -> dict[str, Any]:
    replayed, damage = audited.replayed, audited.replayed.damage
    # A page is passed around, and where its maker keeps the journal is not part of the study.
    place = os.path.abspath(os.path.expanduser(path))
    name = "standard input" if path == "-" else os.path.basename(place)
    return {
        "version": __version__,
        "file": printable(name),
        "head": None if replayed.foreign else replayed.head._asdict(),
        "foreign": replayed.foreign and replayed.foreign.kind,
        "damage": damage and printable(str(damage).replace(place, name)),
        "workers": [
            {"short": short_name(who), "full": printable(str(who))}
            for who in map(Who.of, replayed.state.workers)
        ],
        "packSize": TRIALS_IN_A_PACK,
        "findings": [
            {
                "study": finding.study,
                "topic": finding.topic,
                "level": finding.level,
                "text": printable(finding.text.replace(place, name)),
                "lines": show_numbers(finding.lines, 4) if finding.lines else None,
                "trials": finding.trials,
            }
            for finding in audited.findings
        ],
        "studies": [
            overview(replayed.state, each)
            | {
                "timeline": timeline(replayed.state, each, diary),
                "stories": story_packs(replayed, each, diary),
            }
            for each in replayed.chosen(study)
        ],
    }


def _page(data: dict[str, Any]) -> str:
    style, script = _asset("page.css"), "\n".join(_asset(f"{name}.js") for name in _SCRIPTS)
    # With no "<" in it, no text can end the element that holds the data.
    inert = json.dumps(data, allow_nan=False, separators=(",", ":")).replace("<", "\\u003c")
    return Template(_asset("page.html")).substitute(
        data=inert, style=style, script=script, style_hash=_hash(style), script_hash=_hash(script)
    )


def _asset(name: str) -> str:
    return (files(__package__) / "assets" / name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    return f"sha256-{b64encode(sha256(text.encode()).digest()).decode()}"
