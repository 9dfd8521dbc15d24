"""Write docs/commands.md from the commands' own help: python -m tools.reference"""

import inspect
import re
from pathlib import Path

import click

from atune.cli import main as atune

PAGE = Path(__file__).parent.parent / "docs/commands.md"

# The page that explains each group of commands.
TOPICS = {
    "[Forensics](forensics.md)": "replay history logs verify audit diff repair",
    "[Proving a study](proof.md)": "reproduce sign redact",
    "[Acting on a study](forensics.md#acting-on-a-study)": "enqueue cancel requeue set-aside",
    "[What mattered](explain.md)": "explain",
    "[Reports and exports](reports.md)": "export report",
    "[A trial's folder](studies.md#a-trials-folder)": "clean",
    "[Any program](any-program.md)": "run ask tell",
    "[SQLite](sqlite.md#converting)": "convert",
    "[Importing a study](optuna.md#import-a-study)": "import",
    "[Stuck locks](shared-filesystems.md#stuck-locks)": "unlock",
}

OPENING = """\
<!-- Written by `python -m tools.reference`. Change the commands' help or that script. -->
# Commands

`atune COMMAND --help`, or `-h`, prints a command's section of this page, and `atune --version` the
version. `python -m atune` is the same program. Results go to standard output; progress, warnings
and errors go to standard error.

| Commands | Explained in |
|---|---|
{topics}

## Exit status

| Status | Means |
|---|---|
| 0 | Sound. Failed trials, a torn last line and a difference that `diff` finds are not faults. |
| 1 | Damage, a forgery, storage that fails, or a `run` whose trials keep failing. |
| 2 | A wrong or refused call, no such file, or a file that is no journal. |

[Errors](errors.md) gives the status of each error.

## Shell completion

| Shell | Add to its start-up file |
|---|---|
| bash | `eval "$(_ATUNE_COMPLETE=bash_source atune)"` |
| zsh | `eval "$(_ATUNE_COMPLETE=zsh_source atune)"` |
| fish | `_ATUNE_COMPLETE=fish_source atune \\| source` |
"""


def page() -> str:
    topics = [
        f"| {', '.join(f'[`{name}`](#{name})' for name in names.split())} | {topic} |"
        for topic, names in TOPICS.items()
    ]
    sections = [section(name) for names in TOPICS.values() for name in names.split()]
    return "\n".join([OPENING.format(topics="\n".join(topics)), *sections])


def section(name: str) -> str:
    command = atune.get_command(click.Context(atune), name)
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
    effect = re.sub(r" {2,}", " ", effect) + (" [repeats]" if option.multiple else "")
    cells = (f"`{spelling}`", effect)
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
