"""The options that describe a study, which `run` and `ask` share."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import click

from atune.cli.output import journal_file_argument
from atune.cli.settings import Settings, read_table, settings_of
from atune.cli.values import choice, component_flag, hydra_choice, parameter_flag
from atune.model.config import StudyConfig
from atune.model.errors import JournalNotFound, NotAJournal, NotFound, UsageError
from atune.study.handle import Study
from atune.study.opening import create_study, load_study


def _checked(kind: str) -> Callable[[str], str]:
    """The text is kept, because what a choice means depends on the style."""

    def check(text: str) -> str:
        parameter_flag(kind, text)
        return text

    return check


_KINDS = {
    "float": ("NAME=LOW:HIGH[:log|:STEP]", "A float parameter and its range."),
    "int": ("NAME=LOW:HIGH[:log|:STEP]", "An integer parameter and its range."),
    "choice": ("NAME=A,B,...", "A categorical parameter and its choices."),
}
_COMPONENT: dict[str, Any] = {"type": component_flag, "metavar": "NAME[:KEY=VALUE,...]"}
_OPTIONS = [
    journal_file_argument,
    click.option(
        "-c",
        "--config",
        type=click.Path(),
        help="Read settings from this TOML file. Options given here override it.",
    ),
    *(
        click.option(f"--{kind}", multiple=True, type=_checked(kind), metavar=form, help=what)
        for kind, (form, what) in _KINDS.items()
    ),
    click.option(
        "--switch",
        multiple=True,
        metavar="NAME",
        help=(
            "A boolean parameter. The program gets --NAME if it is true, and nothing if it is "
            "false."
        ),
    ),
    click.option("--study", "name", metavar="NAME", help="The study's name."),
    click.option("--seed", type=int, help="The study's random seed."),
    click.option(
        "--direction",
        multiple=True,
        type=click.Choice(["minimize", "maximize"]),
        help="Which way to optimize. Give it once for each objective. By default, minimize.",
    ),
    click.option(
        "--sampler", **_COMPONENT, help="The sampler, such as Auto or Tpe. By default, Random."
    ),
    click.option(
        "--scheduler", **_COMPONENT, help="The scheduler (pruner), such as Auto:max_resource=81."
    ),
    click.option(
        "-n",
        "--trials",
        type=int,
        help="The total number of trials in the study, counting all workers and earlier runs.",
    ),
    click.option(
        "--patience",
        type=int,
        metavar="COUNT",
        help="Stop after this many finished trials in a row without a new best.",
    ),
    click.option(
        "--target",
        multiple=True,
        type=float,
        metavar="VALUE",
        help="Stop when a trial reaches this value. Give it once for each objective.",
    ),
]


def study_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def settings_from(config: str | None, **options: Any) -> Settings:
    table = read_table(config)
    read = hydra_choice if (options.get("style") or table.get("style")) == "hydra" else choice
    parameters = [
        parameter_flag(kind, text, read) for kind in _KINDS for text in options.pop(kind, ())
    ]
    if len(dict(parameters)) < len(parameters):
        raise click.UsageError("a parameter is given twice")
    flags = {key: value for key, value in options.items() if value not in (None, ())}
    return settings_of(table, flags | {"space": dict(parameters)})


def stored_config(journal: str, settings: Settings) -> StudyConfig | None:
    """None if the study is yet to be created, as it may be in an empty file."""
    with suppress(JournalNotFound, NotAJournal, NotFound):
        return load_study(settings.study.get("name"), journal).config
    return None


def open_study(journal: str, settings: Settings, check: Callable[[list[str]], None]) -> Study:
    """`check` is shown the parameters' names before anything is written."""
    space, switches = settings.study["space"] or {}, settings.program["switches"]
    # A study's space may be left out, but a program must be told its switches each time.
    if space.keys() <= {*switches}:
        advice = "give the parameters with --float, --int, --choice or --config"
        try:
            known = load_study(settings.study.get("name"), journal).config.space
        except (JournalNotFound, NotFound) as error:
            if not space:
                raise UsageError(f"{error}. To start a study, {advice}") from None
        else:
            if known and all(known.get(name) == space[name] for name in space):
                space = dict(known)
        if not space:
            raise UsageError(
                f"this study has no declared search space. Start a new study, and {advice}"
            )
    check(list(space))
    arguments: dict[str, Any] = settings.study | {"space": space}
    return create_study(storage=journal, **arguments)
