"""Write docs/commands.md from the commands' own help: python -m tools.reference"""

import inspect
import re
from collections.abc import Iterable
from pathlib import Path

import click

from atune.cli import GROUPS, load_command, summary

PAGE = Path(__file__).parent.parent / "docs/commands.md"

# Where the manual says more about each command.
GUIDES = {
    "run": "any-program.md",
    "ask": "any-program.md",
    "tell": "any-program.md",
    "replay": "forensics.md",
    "history": "forensics.md",
    "logs": "forensics.md",
    "explain": "explain.md",
    "diff": "forensics.md",
    "report": "reports.md",
    "serve": "reports.md",
    "export": "reports.md",
    "verify": "forensics.md",
    "audit": "forensics.md",
    "reproduce": "proof.md",
    "sign": "proof.md",
    "redact": "proof.md",
    "enqueue": "forensics.md#acting-on-a-study",
    "cancel": "forensics.md#acting-on-a-study",
    "requeue": "forensics.md#acting-on-a-study",
    "set-aside": "forensics.md#acting-on-a-study",
    "import": "optuna.md#import-a-study",
    "convert": "sqlite.md#converting",
    "repair": "forensics.md",
    "clean": "studies.md#a-trials-folder",
    "unlock": "shared-filesystems.md#stuck-locks",
}

OPENING = """\
<!-- Written by `python -m tools.reference`. Change the commands' help or that script. -->
# Commands

`atune COMMAND --help`, or `-h`, prints a command's section of this page, and `atune --version` the
version. `python -m atune` is the same program. Results go to standard output; progress, warnings
and errors go to standard error.

{groups}

## Exit status

| Status | Means |
|---|---|
| 0 | Success. Failed trials, an incomplete last line and differences in `diff` are not errors. |
| 1 | The journal is damaged, a check or the storage failed, or the trials of `run` keep failing. |
| 2 | The arguments are wrong, the action is refused, or the file is missing or not a journal. |
| 130 | Ctrl-C interrupted the command. For `replay --follow` and `serve`, Ctrl-C gives 0. |

[Errors](errors.md) gives the status of each error.

## Shell completion

| Shell | Add to its start-up file |
|---|---|
| bash | `eval "$(_ATUNE_COMPLETE=bash_source atune)"` |
| zsh | `eval "$(_ATUNE_COMPLETE=zsh_source atune)"` |
| fish | `_ATUNE_COMPLETE=fish_source atune \\| source` |
"""


def page() -> str:
    groups = "\n\n".join(group_table(title, names) for title, names in GROUPS.items())
    sections = [section(name) for names in GROUPS.values() for name in names]
    return "\n".join([OPENING.format(groups=groups), *sections])


def group_table(title: str, names: Iterable[str]) -> str:
    rows = [
        f"| [`{name}`](#{name}) | {summary(name)} | [guide]({GUIDES[name]}) |" for name in names
    ]
    return "\n".join([f"| {title} | What it does | More |", "|---|---|---|", *rows])


def section(name: str) -> str:
    command = load_command(name)
    context = click.Context(command, info_name=name, help_option_names=[])
    usage = " ".join(["atune", name, *command.collect_usage_pieces(context)])
    parts = [f"## {name}", f"```text\n{usage}\n```"]
    parts += map(paragraph, inspect.cleandoc(command.help).split("\n\n"))
    options = [p for p in command.params if isinstance(p, click.Option)]
    if rows := [option_row(option, context) for option in options]:
        parts.append("\n".join(["| Option | Effect |", "|---|---|", *rows]))
    return "\n\n".join(parts) + "\n"


def paragraph(text: str) -> str:
    """click keeps the lines of a paragraph that begins with a backspace."""
    return f"```text{text[1:]}\n```" if text.startswith("\b") else text


def option_row(option: click.Option, context: click.Context) -> str:
    spelling, effect = option.get_help_record(context)
    effect = re.sub(r" {2,}", " ", effect) + (" [can be repeated]" if option.multiple else "")
    cells = (f"`{spelling}`", effect)
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
