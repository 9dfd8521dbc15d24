"""atune verify"""

from typing import Any

import click

from atune.audit.topics.integrity import foreign_findings
from atune.audit.verifying import Verification, verify
from atune.cli import BROKEN
from atune.cli.output import cited, journal_argument, json_option, print_json, say, warn

_FILE_WORDS = {
    "same": "{path} is the file that {trial} recorded",
    "changed": "{path} has changed since {trial} recorded it",
    "missing": "{path}, which {trial} recorded, is missing or cannot be read",
    "unknown": "{path} is not a file that any trial recorded",
}


@click.command("verify")
@journal_argument
@click.option(
    "--expect-head",
    metavar="HASH",
    help="A head printed earlier. The journal must still hold it, however it has grown.",
)
@click.option(
    "--files",
    "checks_files",
    is_flag=True,
    help="Check the files that trials recorded, or say which trial recorded each FILE.",
)
@json_option
@click.argument("given", nargs=-1, metavar="[FILE]...")
def command(
    journal: str, expect_head: str | None, checks_files: bool, given: tuple[str, ...], as_json: bool
) -> None:
    """Check the chain, the schema and the rules of every line, and print the head.

    The chain has no key. Only a head kept elsewhere shows a cut tail or a rewritten past.
    """
    if given and not checks_files:
        raise click.UsageError("give one journal. To look files up in it, add --files")
    result = verify(journal, expect_head, files=given or checks_files)
    print_json(_json(result)) if as_json else _print_text(result)
    if checks_files and not result.files:
        warn("no trial has recorded a file")
    if result.expected and not result.expected_line:
        cause = "its end was cut, its past was rewritten, or it is another journal"
        if result.damage or result.foreign:
            cause = "it has no chain" if result.foreign else "it may lie beyond the damage"
        warn(f"the head {result.expected} is not in this journal: {cause}")
    if result.damage:
        raise result.damage
    if not result.sound:
        raise click.exceptions.Exit(BROKEN)


def _json(result: Verification) -> dict[str, Any]:
    foreign = result.foreign
    return {
        "sound": result.sound,
        "chain_verified": not foreign and not result.damage,
        "head": result.head and result.head._asdict() | {"line": result.head_line},
        "expected": result.expected and {"hash": result.expected, "line": result.expected_line},
        "torn": result.torn,
        "damage": result.damage,
        "origins": [{"kind": kind, "line": line} for kind, line in result.origins],
        "files": [check._asdict() | {"path": str(check.path)} for check in result.files],
        "foreign": foreign and {k: v for k, v in vars(foreign).items() if k != "lines"},
    }


def _print_text(result: Verification) -> None:
    for finding in foreign_findings(result.foreign) if result.foreign else ():
        say(finding.text + cited(finding.lines))
    if damage := result.damage:
        say(f"damaged: the first bad line is {damage.line} ({damage.case})")
    if head := result.head:
        say(f"chain, schema and rules hold up to line {result.head_line}")
        say(f"{'head of the sound part' if damage else 'head'}: seq {head.seq}, hash {head.hash}")
    if torn := result.torn:
        say(f"a torn tail of {torn.lines} line(s) follows, which is no damage{cited([torn.line])}")
    for kind, line in result.origins:
        say(f"content came by {kind}: the chain cannot vouch for it before that{cited([line])}")
    for path, status, study, number in result.files:
        say(_FILE_WORDS[status].format(path=path, trial=f"trial {number} of study {study}"))
    if result.expected_line:
        say(f"the expected head is at line {result.expected_line}: all up to there is unchanged")
