"""atune explain"""

import json
import shlex
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import click

from atune.analysis.advice import Advice, advise
from atune.analysis.importances import objective_index
from atune.analysis.next_space import Parameter
from atune.cli.output import (
    journal_argument,
    json_option,
    print_json,
    print_table,
    say,
    study_option,
)
from atune.cli.values import choice, hydra_choice
from atune.journal.state import StudyState
from atune.journal.words import count_of, shortened, show_distribution
from atune.model.distributions import CategoricalDistribution, Distribution, distribution_to_plain
from atune.reading.replaying import replay
from atune.runners.program_arguments import as_text

_MEANING = (
    "A share is how much the result varies when that parameter alone is drawn again, "
    "as a part of the sum over all."
)
_WIDEST = 60


@click.command("explain")
@journal_argument
@study_option
@click.option(
    "--objective", metavar="NAME|INDEX", help="The objective to explain. By default, the first."
)
@json_option
def command(journal: str, name: str | None, objective: str | None, as_json: bool) -> None:
    """Show which parameters matter and where to search next.

    It estimates each parameter's importance and whether more trials would help, and suggests a
    search space for the next study.
    """
    state = replay(journal).state
    study = state.study_named(name)
    names = study.config.metric_names or ()
    by_index = objective is None or (objective.isdecimal() and objective not in names)
    index = objective_index(study, int(objective or 0) if by_index else str(objective))
    advice = advise(state, study, index)
    if as_json:
        print_json(_plain(study, index, advice))
        return
    title = f"study {study.config.name}"
    if len(study.config.signs) > 1:
        title += f", objective {names[index] if names else index}"
    say(f"{title}: {count_of(advice.importances.trials, 'trial')} used")
    for sentence in advice.sentences:
        say(sentence)
    if advice.importances.shares:
        say()
        good = [f"best {len(advice.good_trials)} trials", "searched"] if advice.parameters else []
        print_table(["parameter", "share", "likely", *good], _rows(advice), keep=3)
        say(_MEANING)
    if advice.parameters:
        _print_next_space(advice)


def _rows(advice: Advice) -> Iterator[list[str]]:
    """A parameter with several branches has a further row for each."""
    branches = {name: [*own] for name, own in groupby(advice.parameters, lambda each: each.name)}
    for share in advice.importances.shares:
        cells = [share.name, f"{share.share:.0%}", f"{share.low:.0%} to {share.high:.0%}"]
        own = branches.get(share.name, [])
        if len(own) > 1:
            yield [*cells, "", ""]
            yield from ([shortened(f"  {b.branch}", _WIDEST), "", "", *_ranges(b)] for b in own)
        else:
            yield cells + (_ranges(own[0]) if own else [])


def _ranges(parameter: Parameter) -> list[str]:
    texts = _good(parameter), show_distribution(parameter.searched)
    return [shortened(text, _WIDEST) for text in texts]


def _good(parameter: Parameter) -> str:
    if isinstance(parameter.searched, CategoricalDistribution):
        return ", ".join(map(repr, parameter.good))
    shown = (f"{each:.4g}" if isinstance(each, float) else str(each) for each in parameter.good)
    return " to ".join(dict.fromkeys(shown))


def _print_next_space(advice: Advice) -> None:
    say()
    say("Next space, in an objective:")
    for line in advice.next_space_code.split("\n"):
        say(f"    {line}")
    say()
    if (flags := _flags(advice)) is None:
        say("There are no options for atune run, which cannot give each branch its own range.")
        return
    say("Next space, for atune run, which gives every trial every parameter:")
    say(f"    {shlex.join(flags)}")


def _flags(advice: Advice) -> list[str] | None:
    """None if a name keeps several ranges."""
    wanted = [(each.name, each.next) for each in advice.parameters if each.next]
    if len(dict(wanted)) < len(wanted):
        return None
    return [word for each in wanted for word in _flag(*each)]


def _flag(name: str, distribution: Distribution) -> tuple[str, str]:
    if "=" in name or name.startswith('"') or not name.isprintable():
        name = _quoted(name)
    if isinstance(distribution, CategoricalDistribution):
        return "--choice", f"{name}={','.join(map(_word, distribution.choices))}"
    parts = [repr(distribution.low), repr(distribution.high)]
    if distribution.log:
        parts.append("log")
    elif distribution.step != (1 if distribution.kind == "int" else None):
        parts.append(repr(distribution.step))
    return f"--{distribution.kind}", f"{name}={':'.join(parts)}"


def _word(value: Any) -> str:
    """Text goes without quotes only if every style of `run` reads it back as that text."""
    if not isinstance(value, str):
        return as_text(value)
    plain = value and all(c.isalnum() or c in "_-./+" for c in value)
    return value if plain and choice(value) == value == hydra_choice(value) else _quoted(value)


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=not text.isprintable())


def _plain(study: StudyState, objective: int, advice: Advice) -> dict[str, Any]:
    ahead = advice.outlook
    return {
        "study": study.config.name,
        "objective": objective,
        **vars(advice.importances),
        "sentences": advice.sentences,
        "good_trials": advice.good_trials,
        "parameters": [
            vars(each)
            | {
                "searched": distribution_to_plain(each.searched),
                "next": each.next and distribution_to_plain(each.next),
            }
            for each in advice.parameters
        ],
        "more_trials": ahead and {"chance": ahead.chance, "gain": ahead.gain},
        "next_space_code": advice.next_space_code,
        "next_space_flags": _flags(advice),
    }
