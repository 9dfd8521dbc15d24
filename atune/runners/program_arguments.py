"""What a program is told of its trial: arguments and environment variables."""

import difflib
import json
import math
import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

from atune.host.secrets import named_secrets
from atune.model.errors import UsageError
from atune.runners.trial import Trial

VARIABLES = (
    *("ATUNE_TRIAL_NUMBER", "ATUNE_SEED", "ATUNE_REPLICATE", "ATUNE_FIDELITY"),
    *("ATUNE_CHECKPOINT", "ATUNE_CHECKPOINT_STEP", "ATUNE_FOLDER"),
)
# No two trials of a study have the same value for one of these.
UNIQUE_VARIABLES = ("ATUNE_TRIAL_NUMBER", "ATUNE_FOLDER")
# `${name}` is a shell's, and `{{name}}` stands for `{name}`.
_PLACEHOLDER = re.compile(r"(?<!\$)\{(\{[^{}]+\}|[^{}]+)\}")
# Hydra names it by the second, so trials that start together would read each other's files.
_RUN_FOLDER = "hydra.run.dir"
# What Hydra reads as text without quotes.
_HYDRA_WORD = re.compile(r"(?!(?i:true|false|null|inf|nan)\Z)[A-Za-z_][\w./-]*", re.ASCII)


def variables(trial: Trial) -> dict[str, str]:
    """Each is empty where it does not apply, so that none is left over from another trial."""
    step, reference = trial.checkpoint or (None, None)
    values: tuple[object, ...] = (trial.number, trial.seed, trial.replicate, trial.fidelity)
    values += (reference, step, trial.folder)
    return {k: "" if v is None else str(v) for k, v in zip(VARIABLES, values, strict=True)}


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _joined(name: str, value: Any) -> list[str]:
    return [f"--{name}={as_text(value)}"]


def _spaced(name: str, value: Any) -> list[str]:
    """argparse takes whatever begins with a dash for an option, unless it is a plain decimal."""
    text = as_text(value)
    if text.startswith("-") and isinstance(value, int | float) and math.isfinite(value):
        return [f"--{name}", format(Decimal(text), "f") + (".0" if "e+" in text else "")]
    return _joined(name, value) if text.startswith("-") else [f"--{name}", text]


def _override(name: str, value: Any) -> list[str]:
    """A choice cannot be a list, so text that spells one in JSON stands for it."""
    if isinstance(value, str) and value.startswith("[") and "{" not in value:
        with suppress(ValueError, RecursionError):
            return [f"{name}={_for_hydra(json.loads(value))}"]
    return [f"{name}={_for_hydra(value)}"]


def _for_hydra(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_for_hydra, value))}]"
    if not isinstance(value, str):
        return repr(value) if isinstance(value, float) else as_text(value)
    if _HYDRA_WORD.fullmatch(value):
        return value
    # Within quotes, backslashes are escapes only before a quote, which may be the closing one.
    escaped = re.sub(
        r"""(\\++)('|\Z)?""", lambda run: run[1] * (run[2] is not None) + run[0], value
    )
    return "'" + escaped.replace("'", "\\'") + "'"


STYLES: Mapping[str, Callable[[str, Any], list[str]]] = {
    "equals": _joined,
    "space": _spaced,
    "hydra": _override,
}


def command_line(
    template: Sequence[str], trial: Trial, style: str, switches: Collection[str]
) -> list[str]:
    """Fill the placeholders in, and append each parameter that has none."""
    params, placed = trial.params, placeholders(template)
    texts = placeholder_texts(trial)

    def spelled(name: str) -> list[str]:
        if name in switches and style != "hydra":  # Hydra has no bare flags.
            return [f"--{name}"] if params[name] else []
        return STYLES[style](name, params[name])

    alone = {f"{{{name}}}": spelled(name) for name in switches}
    given = [word for each in template for word in alone.get(each, [filled(each, texts)])]
    added = [word for name in params if name not in placed for word in spelled(name)]
    if style == "hydra" and not any(f"{_RUN_FOLDER}=" in word for word in given + added):
        added += _override(_RUN_FOLDER, str(trial.folder / "hydra"))
    return given + added


def placeholder_texts(trial: Trial) -> dict[str, str]:
    return variables(trial) | {name: as_text(value) for name, value in trial.params.items()}


def filled(template: str, texts: Mapping[str, str]) -> str:
    def fill(match: re.Match[str]) -> str:
        is_escaped = match[1].startswith("{") and match[1][1:-1] in texts
        return match[1] if is_escaped else texts.get(match[1], match[0])

    return _PLACEHOLDER.sub(fill, template)


def placeholders(template: Sequence[str]) -> set[str]:
    return {name for argument in template for name in _PLACEHOLDER.findall(argument)}


def possible_secrets(template: Sequence[str]) -> list[str]:
    """A program that fails often repeats its arguments, and any that is no file may be a secret."""
    given = [value for argument in template[1:] for value in _values(argument)]
    given += named_secrets(template[1:])
    literal = (part for text in given for part in _PLACEHOLDER.split(text)[::2])
    return [part for part in literal if not os.path.exists(part)]


def _values(argument: str) -> list[str]:
    """What is no option's name, in `VALUE`, `-xVALUE`, `--name=VALUE` or `--set=name=VALUE`."""
    assigned = argument.partition("=")[2]
    bare = "" if argument.startswith("--") else argument[2 * argument.startswith("-") :]
    return [bare, assigned, assigned.partition("=")[2]]


def check_placeholders(
    template: Sequence[str], names: Collection[str], what: str = "the command"
) -> None:
    """Braces around anything else are the program's own, unless they look like a slip."""
    placed = placeholders(template)
    unplaced = sorted({*names, *VARIABLES} - placed)
    for unknown in sorted(filter(str.isidentifier, placed - {*names, *VARIABLES})):
        for meant in difflib.get_close_matches(unknown, unplaced, 1, cutoff=0.8):
            raise UsageError(f"{what} has {{{unknown}}}: did you mean {{{meant}}}?")
