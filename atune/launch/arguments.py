"""What a program is told of its trial: arguments and environment variables."""

import difflib
import json
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from atune.model.errors import UsageError
from atune.study.trial import Trial

VARIABLES = (
    *("ATUNE_TRIAL_NUMBER", "ATUNE_SEED", "ATUNE_REPLICATE", "ATUNE_FIDELITY"),
    *("ATUNE_CHECKPOINT", "ATUNE_CHECKPOINT_STEP"),
)
# `${name}` is a shell's, and `{{name}}` stands for `{name}`.
_PLACEHOLDER = re.compile(r"(?<!\$)\{(\{[^{}]+\}|[^{}]+)\}")


def variables(trial: Trial) -> dict[str, str]:
    """Each is empty where it does not apply, so that none is left over from another trial."""
    step, reference = trial.checkpoint or (None, None)
    values = (trial.number, trial.seed, trial.replicate, trial.fidelity, reference, step)
    return {k: "" if v is None else str(v) for k, v in zip(VARIABLES, values, strict=True)}


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def command_line(template: Sequence[str], params: Mapping[str, Any], trial: Trial) -> list[str]:
    """Fill the placeholders in, and append `--name=value` for each parameter that has none."""
    texts = variables(trial) | {name: as_text(value) for name, value in params.items()}

    def fill(match: re.Match[str]) -> str:
        is_escaped = match[1].startswith("{") and match[1][1:-1] in texts
        return match[1] if is_escaped else texts.get(match[1], match[0])

    placed = placeholders(template)
    appended = [f"--{name}={texts[name]}" for name in params if name not in placed]
    return [_PLACEHOLDER.sub(fill, argument) for argument in template] + appended


def placeholders(template: Sequence[str]) -> set[str]:
    return {name for argument in template for name in _PLACEHOLDER.findall(argument)}


def literal_parts(argument: str) -> list[str]:
    """What lies around the placeholders."""
    return _PLACEHOLDER.split(argument)[::2]


def check_placeholders(template: Sequence[str], names: Collection[str]) -> None:
    """Braces around anything else are the program's own, unless they look like a slip."""
    placed = placeholders(template)
    unplaced = sorted({*names, *VARIABLES} - placed)
    for unknown in sorted(filter(str.isidentifier, placed - {*names, *VARIABLES})):
        for meant in difflib.get_close_matches(unknown, unplaced, 1, cutoff=0.8):
            raise UsageError(f"the command has {{{unknown}}}: did you mean {{{meant}}}?")
