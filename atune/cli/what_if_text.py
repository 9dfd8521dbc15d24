"""`atune replay --what-if`: its schedulers from their flags, and its answers in words."""

from collections.abc import Iterator, Sequence

import click

from atune.audit.what_ifs import Range, WhatIf, Winner
from atune.cli.output import print_table, say
from atune.cli.settings import settings_of
from atune.cli.values import component_flag
from atune.journal.words import count_of, rounded, show_seconds, show_trials
from atune.schedulers.protocol import Scheduler

# A front can be long, and --json has all of it.
_MOST_SHOWN = 5


def scheduler_from(flag: str) -> Scheduler:
    try:
        table = component_flag(flag)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--what-if") from None
    scheduler: Scheduler = settings_of({}, {"scheduler": table}).study["scheduler"]
    return scheduler


def print_answers(flags: Sequence[str], answers: Sequence[WhatIf]) -> None:
    first = answers[0]
    say(
        f"study {first.study!r}: {count_of(first.trials, 'trial')}; {_best(first.recorded_winners)}"
    )
    for flag, answer in zip(flags, answers, strict=True):
        say()
        say(f"With {flag}:")
        for line in (*_saving(answer), *_winner(answer), *_unknown(answer), *answer.notes):
            say(f"  {line}")
    if len(answers) > 1:
        say()
        header = ["scheduler", f"{first.unit} saved", "winner", "cut curves", "best"]
        print_table(header, map(_row, flags, answers))


def _row(flag: str, answer: WhatIf) -> list[str]:
    fate = "survives" if answer.winner_survives else "stopped"
    fate += "" if answer.winner_is_certain else " (not certain)"
    saved = _amount(answer.saved, answer.recorded)
    return [
        flag,
        saved,
        fate if answer.recorded_winners else "",
        str(len(answer.cuts)),
        _named(answer.winners),
    ]


def _amount(saved: Range, whole: int) -> str:
    ends = [saved.most] if saved.least in (None, saved.most) else [saved.least or 0, saved.most]
    shares = f" ({' to '.join(f'{end / whole:.0%}' for end in ends)})" if whole else ""
    return f"{'at most ' if saved.least is None else ''}{' to '.join(map(str, ends))}{shares}"


def _saving(answer: WhatIf) -> Iterator[str]:
    cost = "; below 0, it costs more" if (answer.saved.least or 0) < 0 else ""
    amount = _amount(answer.saved, answer.recorded)
    yield f"It saves {amount} of {answer.recorded} {answer.unit}{cost}."
    if answer.recorded_seconds is None or answer.saved_seconds is None:
        yield "The time saved is not known, because the reports have no times."
    else:
        saved, whole = show_seconds(answer.saved_seconds), show_seconds(answer.recorded_seconds)
        yield f"That is {'at most ' if answer.cuts else ''}{saved} of the workers' {whole}."
    new = sum(stop.is_new for stop in answer.stops)
    sooner = "" if new == len(answer.stops) else f", {new} of them sooner than recorded"
    yield f"It stops {count_of(len(answer.stops), 'trial')}{sooner}."


def _winner(answer: WhatIf) -> Iterator[str]:
    before = {winner.number: winner for winner in answer.recorded_winners}
    doubt = "" if answer.winner_is_certain else ", as far as the recorded values show"
    if before and answer.winner_survives:
        yield f"{'The winner' if len(before) == 1 else 'The whole front'} survives{doubt}."
    lost = [stop for stop in answer.stops if stop.is_new and stop.number in before]
    for stop in lost[:_MOST_SHOWN]:
        who = "The winner" if len(before) == 1 else "On the front"
        fate = "left paused" if stop.state == "paused" else stop.state
        yield (
            f"{who}, {_named([before[stop.number]])}, is {fate} at step {stop.step}"
            f"{'' if stop.is_certain else doubt}: {stop.reason}."
        )
    if more := [stop.number for stop in lost[_MOST_SHOWN:]]:
        yield f"Of the front, it also stops {show_trials(more)}."
    if answer.winners != answer.recorded_winners:
        yield f"Instead, {_best(answer.winners)}."


def _unknown(answer: WhatIf) -> Iterator[str]:
    if not answer.cuts:
        return
    first, certain = answer.cuts[0], sum(stop.is_certain for stop in answer.stops)
    where = "before any report" if first.step is None else f"at step {first.step}"
    yield (
        f"Not known: it would have continued {show_trials([c.number for c in answer.cuts])}, "
        "beyond the last recorded step. Such a trial might have won."
    )
    yield (
        f"The first is trial {first.number}, which was {first.state} {where}. Later decisions "
        f"lack the missing values, so {certain} of the {len(answer.stops)} stops are certain."
    )
    if answer.saved_bounds != answer.saved:
        bounds = _amount(answer.saved_bounds, answer.recorded)
        yield f"If those values would have changed later decisions, the saving is {bounds}."


def _best(winners: Sequence[Winner]) -> str:
    if not winners:
        return "no feasible trial has a value"
    return f"{'the best is' if len(winners) == 1 else 'the front is'} {_named(winners)}"


def _named(winners: Sequence[Winner]) -> str:
    if len(winners) > _MOST_SHOWN:
        return show_trials([winner.number for winner in winners])
    return "; ".join(
        f"trial {winner.number} with {', '.join(map(rounded, winner.values))}"
        + ("" if winner.state == "complete" else " (not complete)")
        for winner in winners
    )
