"""atune verify"""

import shlex
import sys
from collections import defaultdict
from typing import Any

import click

from atune.audit.signing import MOST_CHECKED
from atune.audit.topics.integrity import foreign_findings, show_redaction
from atune.audit.verifying import Verification, verify
from atune.cli import BROKEN
from atune.cli.output import (
    cited,
    journal_argument,
    json_option,
    print_json,
    say,
    until_closed,
    warn,
)
from atune.journal.words import count_of

_FILE_WORDS = {
    "same": "{path} is the file that {trial} recorded",
    "changed": "{path} has changed since {trial} recorded it",
    "missing": "{path}, which {trial} recorded, is missing or cannot be read",
    "unknown": "{path} is not a file that any trial recorded",
}
_FAILED_WORDS = {
    "bad": "BAD: {count} malformed, forged, or made for other content",
    "mismatch": "BAD: {count} for a head that this journal does not have. It was rewritten, "
    "or converted to another lock mode",
    "unchecked": "{count} not checked: {why}",
}


@click.command("verify")
@journal_argument
@click.option(
    "--expect-head",
    metavar="HASH",
    help=(
        "A head hash that you saved earlier. Fail unless the journal is unchanged up to that "
        "record. Records added after it are allowed."
    ),
)
@click.option(
    "--files",
    "checks_files",
    is_flag=True,
    help=(
        "Check that the files given to trial.record_file are unchanged. With FILE arguments, show "
        "which trial recorded each one."
    ),
)
@click.option(
    "--signers",
    metavar="FILE",
    help=(
        "An allowed_signers file, in ssh-keygen's format. Fail unless one of its keys has signed "
        "the journal."
    ),
)
@json_option
@click.argument("given", nargs=-1, metavar="[FILE]...")
def command(
    journal: str,
    expect_head: str | None,
    checks_files: bool,
    signers: str | None,
    given: tuple[str, ...],
    as_json: bool,
) -> None:
    """Check that a journal is not damaged or edited.

    It checks the hash, format and consistency of every line. It then prints the head: the sequence
    number (seq) and hash of the last record, which depends on all earlier records.

    Hashes alone cannot show that lines were removed from the end, or that someone rewrote the file
    and computed new hashes. To detect that, use --expect-head or --signers.
    """
    if given and not checks_files:
        raise click.UsageError(
            "give one journal. To check which trials recorded the other files, add --files"
        )
    result = verify(journal, expect_head, files=given or checks_files, signers=signers)
    with until_closed(sys.stdout):
        print_json(_json(result)) if as_json else _print_text(result, journal)
    if checks_files and not result.files:
        warn("no trial has recorded a file")
    if result.expected and not result.expected_line:
        cause = "lines were removed from its end, it was rewritten, or it is another journal"
        if result.damage or result.foreign:
            cause = "it has no hashes" if result.foreign else "it may come after the damage"
        warn(f"the head {result.expected} is not in this journal: {cause}")
    if fault := result.signature_fault:
        none = ": it was never signed, was cut before its signature, or was rewritten"
        warn(fault if result.signatures or result.damage or result.foreign else fault + none)
    if result.unsigned:
        warn(f"only the part up to line {result.signed and result.signed.signed_line} is signed")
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
        "redactions": [head._asdict() | {"line": line} for head, line in result.redactions],
        "signatures": [each._asdict() for each in result.signatures],
        "signed_seq": result.signed and result.signed.signed_seq,
        "unsigned": result.unsigned and result.unsigned._asdict(),
        "foreign": foreign and {k: v for k, v in vars(foreign).items() if k != "lines"},
    }


def _print_text(result: Verification, journal: str) -> None:
    for finding in foreign_findings(result.foreign) if result.foreign else ():
        say(finding.text + cited(finding.lines))
    if damage := result.damage:
        say(f"damaged: the first bad line is {damage.line} ({damage.case})")
    if head := result.head:
        say(f"the hashes, the format and the rules are valid up to line {result.head_line}")
        say(f"{'head before the damage' if damage else 'head'}: seq {head.seq}, hash {head.hash}")
    if torn := result.torn:
        say(
            f"an incomplete write of {torn.lines} line(s) follows, which is "
            f"harmless{cited([torn.line])}"
        )
    for kind, line in result.origins:
        say(
            f"data came from another file, by {kind}: edits made before that cannot be "
            f"detected{cited([line])}"
        )
    for source, line in result.redactions:
        say(show_redaction(source) + cited([line]))
    for path, status, study, number in result.files:
        say(_FILE_WORDS[status].format(path=path, trial=f"trial {number} of study {study}"))
    if result.expected_line:
        say(
            f"the expected head is at line {result.expected_line}: everything up to there is "
            "unchanged"
        )
    _print_signatures(result)
    _print_unsigned(result, journal)


def _print_signatures(result: Verification) -> None:
    failed = defaultdict(list)
    for line, status, seq, signed_line, signer, key in result.signatures:
        part = f"up to line {signed_line} (seq {seq})"
        if status == "good":
            say(f"signed by {signer} {part}, with the key {key}{cited([line])}")
        elif status == "not allowed":
            say(f"NOT an allowed signer: the key {key}, which signs {part}{cited([line])}")
        else:
            failed[status].append(line)
    why = f"only the last {MOST_CHECKED} are" if result.checks_signers else "add --signers FILE"
    for status, lines in failed.items():
        count = count_of(len(lines), "signature")
        say(_FAILED_WORDS[status].format(count=count, why=why) + cited(lines))


def _print_unsigned(result: Verification, journal: str) -> None:
    if not (signed := result.signed):
        return
    if not (unsigned := result.unsigned):
        if not result.damage:
            say("nothing but signatures has been added since")
        return
    say(
        f"NOT SIGNED: {count_of(unsigned.records, 'record')} from line {unsigned.first_line} on. "
        "Anyone could have added that part, and other commands use it: it may contain a new best "
        "trial, or mark a signed one as invalid"
    )
    for name in unsigned.other_best:
        say(f"the unsigned part changes the best trial of study {name}")
    say(f"to see what is signed: atune replay {shlex.quote(journal)} --at {signed.signed_seq}")
