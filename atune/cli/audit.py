"""atune audit"""

import sys
from collections.abc import Sequence
from itertools import groupby
from typing import Any

import click

from atune.audit.auditing import TOPICS, Audit, audit
from atune.audit.findings import Finding
from atune.cli import BROKEN
from atune.cli.output import (
    cited,
    journal_argument,
    json_option,
    print_json,
    say,
    study_option,
    until_closed,
)

_MARKS = {"note": "-", "unknown": "?", "warning": "!", "broken": "X"}
# In an audit of everything, a topic shows this many findings of each level.
_MOST_SHOWN = 12
_LISTS = "within_rounding", "differences", "mismatches", "unchecked"


@click.command("audit")
@journal_argument
@study_option
@click.option(
    "--only",
    "topics",
    multiple=True,
    type=click.Choice(TOPICS),
    help="Show only this topic, with all of its findings.",
)
@click.option(
    "--rederive",
    is_flag=True,
    help=(
        "Recompute every decision of the built-in samplers and schedulers, and compare it with "
        "what the journal records."
    ),
)
@json_option
def command(
    journal: str, name: str | None, topics: tuple[str, ...], rederive: bool, as_json: bool
) -> None:
    """Report failures, stuck trials, lost work and damage.

    Each finding names the journal lines that it is based on, and starts with a mark: "-" for a
    fact, "?" for something unknown, "!" for a warning, and "X" for damage or forged data. An "X"
    makes the exit status 1.
    """
    result = audit(journal, name, topics=topics or TOPICS, rederive=rederive)
    with until_closed(sys.stdout):
        if as_json:
            print_json(_json(result))
        else:
            _print_text(result.findings, bool(topics))
    if result.replayed.damage:
        raise result.replayed.damage
    if not result.sound:
        raise click.exceptions.Exit(BROKEN)


def _json(result: Audit) -> dict[str, Any]:
    replayed = result.replayed
    rederived = [
        vars(each)
        | {key: [d._asdict() for d in vars(each)[key]] for key in _LISTS}
        | {"verdict": each.verdict}
        for each in result.rederived
    ]
    return {
        "sound": result.sound,
        "head": None if replayed.foreign else replayed.head._asdict(),
        "damage": replayed.damage,
        "findings": result.findings,
        "rederived": rederived,
    }


def _print_text(findings: Sequence[Finding], in_full: bool) -> None:
    for (study, topic), group in groupby(findings, lambda f: (f.study, f.topic)):
        say(topic if study is None else f"{topic} of study {study}")
        _print_findings(list(group), in_full=in_full or topic not in TOPICS)
    if not findings:
        say("nothing was found")


def _print_findings(findings: list[Finding], in_full: bool) -> None:
    for _, run in groupby(findings, lambda finding: finding.level):
        shown: list[Finding | int] = list(run)
        if not in_full and len(shown) > _MOST_SHOWN + 1:
            shown[_MOST_SHOWN // 2 : -_MOST_SHOWN // 2] = [len(shown) - _MOST_SHOWN]
        for each in shown:
            if isinstance(each, int):
                say(f"    ({each} more: --only {findings[0].topic} shows them)")
            else:
                say(f"  {_MARKS[each.level]} {each.text}{cited(each.lines)}")
