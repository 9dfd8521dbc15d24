"""atune replay"""

import shutil
import sys
from contextlib import suppress
from datetime import datetime, time, timedelta
from typing import TYPE_CHECKING, Any

import click

from atune.cli.output import (
    cited,
    journal_argument,
    json_option,
    print_json,
    say,
    study_option,
    until_closed,
    warn,
)
from atune.cli.study_text import print_summary, print_trials, trial_line
from atune.journal.state import JournalState, StudyState
from atune.journal.words import show_time
from atune.model.clock import SystemClock, to_datetime, to_micros
from atune.model.states import TrialState
from atune.reading.replaying import JournalHead, Replay, replay
from atune.reading.selecting import Selection
from atune.reading.study_json import study_json, trial_json

if TYPE_CHECKING:
    from atune.reading.following import Update


def _position(text: str) -> int | datetime:
    """A seq, or a time: local unless it names a zone, and the latest such if it has no date."""
    if text.isdecimal():
        return int(text)
    with suppress(ValueError, OverflowError):
        if ":" in text[:3]:
            clock = time.fromisoformat(f"0{text}" if text[1:2] == ":" else text)
            now = to_datetime(SystemClock().now_micros()).astimezone(clock.tzinfo)
            moment = datetime.combine(now.date(), clock)
            moment -= timedelta(days=moment.astimezone() > now)
        else:
            moment = datetime.fromisoformat(text)
        # Times are shown to the millisecond, and one that is pasted back must include its line.
        return moment.astimezone() + timedelta(microseconds=999)
    raise ValueError(
        f"{text!r} is neither a sequence number nor a time such as 03:00 or '2026-01-31 03:00'"
    )


@click.command("replay")
@journal_argument
@study_option
@click.option(
    "--at",
    type=_position,
    metavar="SEQ|TIME",
    help=(
        "Show the study as it was after the record with this sequence number (seq), or at a time "
        "such as 03:00 or 2026-01-31T03:00+01:00."
    ),
)
@click.option("--follow", is_flag=True, help="Keep showing new results until Ctrl-C.")
@click.option(
    "--state",
    "states",
    multiple=True,
    type=click.Choice([state.value for state in TrialState]),
    help="Show only trials in this state.",
)
@click.option(
    "--worker",
    "workers",
    multiple=True,
    metavar="WHO",
    help="Show only trials that last ran on this worker id, worker name, host or Slurm job.",
)
@click.option(
    "--sort",
    metavar="KEY",
    help=(
        "Sort by value (best first), time (longest first), finished, number, a metric or a "
        "parameter."
    ),
)
@click.option("--reverse", is_flag=True, help="Reverse the order.")
@click.option(
    "--top",
    type=click.IntRange(0),
    metavar="N",
    help="Show only the best N trials, or the first N with --sort.",
)
@click.option(
    "--what-if",
    "schedulers",
    multiple=True,
    metavar="NAME[:KEY=VALUE,...]",
    help=(
        "Simulate this scheduler (pruner) on the recorded learning curves, and show what it would "
        "have stopped and saved. Give several to compare them."
    ),
)
@json_option
def command(
    journal: str,
    name: str | None,
    at: int | datetime | None,
    follow: bool,
    schedulers: tuple[str, ...],
    as_json: bool,
    **chosen: Any,
) -> None:
    """List the trials, and the best trial or Pareto front.

    JOURNAL may be in use by workers, compressed with gzip, or - for standard input. It is not
    changed.
    """
    selection = Selection(**chosen)
    if schedulers:
        if follow or selection != Selection():
            raise click.UsageError("--what-if can only be combined with --study, --at and --json")
        _what_if(journal, name, at, schedulers, as_json)
        return
    if follow:
        if at is not None or journal == "-":
            raise click.UsageError("--follow needs a file, and cannot be combined with --at")
        with suppress(KeyboardInterrupt):
            _follow(journal, name, selection, as_json)
        return
    result = replay(journal, at, partial=True)
    studies = result.chosen(name)
    with until_closed(sys.stdout):
        if as_json:
            _print_json(result, studies, selection)
        else:
            _print_studies(result.state, studies, selection)
            if isinstance(at, datetime):
                say(f"as of {show_time(to_micros(at))}{cited([result.line(result.head.seq)])}")
            say(
                f"{result.foreign.kind}, which has no hashes to check"
                if result.foreign
                else _head(result.head)
            )
    _warn(result, at)


def _what_if(
    journal: str, name: str | None, at: int | datetime | None, flags: tuple[str, ...], as_json: bool
) -> None:
    # A plain replay needs no scheduler's code.
    from atune.audit.what_ifs import what_ifs
    from atune.cli.what_if_text import print_answers, scheduler_from

    result, answers = what_ifs(journal, [scheduler_from(flag) for flag in flags], name, at)
    with until_closed(sys.stdout):
        if as_json:
            where = {"head": result.head._asdict(), "torn": result.torn, "damage": result.damage}
            print_json(where | {"what_if": answers})
        else:
            print_answers(flags, answers)
    _warn(result, at)


def _warn(result: Replay, at: int | datetime | None) -> None:
    # The recovery goldens of format 1 hold the words of the first and the last warning.
    if result.damage:
        warn(f"shown is the sound part, up to seq {result.head.seq}")
        raise result.damage
    if isinstance(at, int) and at != result.head.seq:
        warn(
            f"seq {at} is inside a commit (records written together), so this is the state at seq "
            f"{result.head.seq}"
        )
    if isinstance(at, datetime) and not result.state.studies:
        warn(
            "nothing was written by then. Imported trials count from the time of the import. To "
            "see their original times, run `atune audit --only best`"
        )
    if torn := result.torn:
        warn(
            f"from line {torn.line} on, {torn.lines} line(s) are no whole commit and do not count. "
            "That is no damage: the next writer seals them"
        )


def _head(head: JournalHead) -> str:
    return f"head: seq {head.seq}, hash {head.hash}"


def _print_json(result: Replay, studies: list[StudyState], selection: Selection) -> None:
    state = result.state
    listings = [(study, selection.trials(state, study)) for study in studies]
    print_json(
        {
            "head": result.head._asdict(),
            "studies": (study_json(state, *listing) for listing in listings),
            "torn": result.torn,
            "damage": result.damage,
        }
    )


def _print_studies(state: JournalState, studies: list[StudyState], selection: Selection) -> None:
    for study in studies:
        if trials := selection.trials(state, study):
            print_trials(study, trials, selection.is_ranked)
            say()
        elif study.trials and selection.top != 0:
            say("no trial matches the filters")
        print_summary(state, study)
        say()
    if not studies:
        say("the journal holds no study")


def _follow(journal: str, name: str | None, selection: Selection, as_json: bool) -> None:
    from atune.reading.following import follow  # A plain replay needs none of the writer's code.

    for count, update in enumerate(follow(journal)):
        named = update.state.named
        if not count and name not in (None, *named):
            warn(f"there is no study {name!r} yet: the journal holds {list(named)}")
        studies = [study for key, study in named.items() if name in (None, key)]
        if sys.stdout.isatty() and not as_json:
            _redraw(update, studies, selection)
            continue
        for study in studies:
            changed = [study.trials[number] for number in update.changed[study.config.name]]
            for trial in selection.kept(update.state, changed):
                if as_json:
                    where = {"head": update.head._asdict(), "study": study.config.name}
                    print_json(where | {"trial": trial_json(update.state, study, trial)})
                else:
                    say(trial_line(study, trial))
        sys.stdout.flush()


def _redraw(update: "Update", studies: list[StudyState], selection: Selection) -> None:
    click.clear()
    rows = max(3, shutil.get_terminal_size().lines // max(1, len(studies)) - 14)
    for study in studies:
        if trials := selection.trials(update.state, study):
            print_trials(study, trials[:rows] if selection.is_ranked else trials[-rows:])
        print_summary(update.state, study)
    say(f"{_head(update.head)}; Ctrl-C ends this")
    sys.stdout.flush()
