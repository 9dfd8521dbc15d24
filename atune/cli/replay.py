"""atune replay"""

import click

from atune.audit.replaying import Replay, replay
from atune.cli.output import journal_argument, json_option, print_json, say, study_option, warn
from atune.cli.study_json import study_json
from atune.cli.study_text import print_summary, print_trials
from atune.journal.state import StudyState


@click.command("replay")
@journal_argument
@study_option
@click.option("--at", type=int, metavar="SEQ", help="As it was after this line.")
@json_option
def command(journal: str, name: str | None, at: int | None, as_json: bool) -> None:
    """Show each study's trials, their counts, and the best one or the front.

    JOURNAL may be in use, compressed with gzip, or - for standard input. Nothing is written.
    """
    result = replay(journal, at, partial=True)
    if result.damage and name not in (None, *result.state.named):
        raise result.damage
    state = result.state
    studies = list(state.named.values()) if name is None else [state.study_named(name)]
    (_print_json if as_json else _print_text)(result, studies)
    if result.damage:
        warn(f"shown is the sound part, up to seq {result.head.seq}")
        raise result.damage
    if at is not None and at != result.head.seq:
        warn(f"seq {at} is inside a commit, so shown is the state at seq {result.head.seq}")
    if torn := result.torn:
        warn(
            f"from line {torn.line} on, {torn.lines} line(s) are no whole commit and do not count. "
            "That is no damage: the next writer seals them"
        )


def _print_json(result: Replay, studies: list[StudyState]) -> None:
    torn, damage = result.torn, result.damage
    print_json(
        {
            "head": result.head._asdict(),
            "studies": (study_json(result.state, study, study.trials) for study in studies),
            "torn": torn and {"line": torn.line, "lines": torn.lines},
            "damage": damage and {"case": damage.case, "line": damage.line},
        }
    )


def _print_text(result: Replay, studies: list[StudyState]) -> None:
    for study in studies:
        if study.trials:
            print_trials(study, study.trials)
            say()
        print_summary(result.state, study)
        say()
    if not studies:
        say("the journal holds no study")
    say(f"head: seq {result.head.seq}, hash {result.head.hash}")
