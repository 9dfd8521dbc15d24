"""The options that describe a program, which `run` and `reproduce` share."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import click

from atune.runners.program import Program
from atune.runners.program_arguments import STYLES

_PROGRAM_OPTIONS = (
    click.option(
        "--style",
        type=click.Choice(list(STYLES)),
        help="Pass parameters as --NAME=VALUE (the default), as --NAME VALUE, or as NAME=VALUE.",
    ),
    click.option(
        "--metric",
        multiple=True,
        metavar="REGEX",
        help=r"A pattern that finds the result in the program's output: 'val_loss=(\S+)', or "
        r"'epoch (\d+).*val_loss=(\S+)' for intermediate values too. "
        "Give it once for each objective.",
    ),
    click.option(
        "--result-file",
        metavar="PATH",
        help=(
            "Read the result from this file, which contains a number or JSON, such as "
            "out/{ATUNE_TRIAL_NUMBER}.json."
        ),
    ),
    click.option(
        "--result-key",
        multiple=True,
        metavar="KEY",
        help=(
            "The key of the result in a JSON result file, such as eval.loss. Give it once for "
            "each objective."
        ),
    ),
)


def program_options(function: Any) -> Any:
    """How a program gets its parameters, and gives its result."""
    for option in reversed(_PROGRAM_OPTIONS):
        function = option(function)
    return function


def with_metric_names(program: Program, names: Sequence[str] | None) -> Program:
    """A result file is asked for the study's metrics, unless it was given keys."""
    if not program.result_file:
        return program
    return replace(program, result_file=replace(program.result_file, metric_names=names or ()))
