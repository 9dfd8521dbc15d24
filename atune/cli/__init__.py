"""The `atune` command: parse, call, print."""

import logging
import os
import pkgutil
import sys
from typing import Any

import click

from atune.cli.output import warn
from atune.model import errors
from atune.version import __version__

# The commands by task, as the help and the manual list them. Each is loaded when it is called.
GROUPS = {
    "Run a study": {
        "run": "run:command",
        "ask": "ask:command",
        "tell": "tell:command",
    },
    "Look at a study": {
        "replay": "replay:command",
        "history": "history:command",
        "logs": "logs:command",
        "explain": "explain:command",
        "diff": "diff:command",
        "report": "report:command",
        "serve": "serve:command",
        "export": "export:command",
    },
    "Check and prove results": {
        "verify": "verify:command",
        "audit": "audit:command",
        "reproduce": "reproduce:command",
        "sign": "sign:command",
        "redact": "redact:command",
    },
    "Change trials": {
        "enqueue": "acting:enqueue_command",
        "cancel": "acting:cancel_command",
        "requeue": "acting:requeue_command",
        "set-aside": "acting:set_aside_command",
    },
    "Manage files and locks": {
        "import": "import_:command",
        "convert": "convert:command",
        "repair": "repair:command",
        "clean": "clean:command",
        "unlock": "unlock:command",
    },
}
COMMANDS = {name: place for group in GROUPS.values() for name, place in group.items()}

SOUND, BROKEN, WRONG_CALL = 0, 1, 2
INTERRUPTED = 130  # As a shell reports SIGINT.
_WRONG_CALLS = (
    errors.UsageError,
    errors.NotFound,
    errors.Conflict,
    errors.BudgetExhausted,
    errors.MissingExtra,
    errors.JournalNotFound,
    errors.NotAJournal,
    errors.NewerFormat,
)


def load_command(name: str) -> click.Command:
    command: click.Command = pkgutil.resolve_name(f"atune.cli.{COMMANDS[name]}")
    return command


def summary(name: str) -> str:
    """The first paragraph of a command's help, whole. click would cut it to fit one line."""
    return " ".join((load_command(name).help or "").partition("\n\n")[0].split())


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return load_command(cmd_name) if cmd_name in COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for title, names in GROUPS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), summary(name)) for name in names])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            try:
                return super().invoke(ctx)
            finally:
                sys.stdout.flush()
        except (KeyboardInterrupt, click.Abort):  # A prompt turns Ctrl-C into Abort.
            ctx.exit(INTERRUPTED)
        except errors.AtuneError as error:
            warn(str(error))
            ctx.exit(WRONG_CALL if isinstance(error, _WRONG_CALLS) else BROKEN)
        except OSError as error:
            # Python would flush the same output again as it exits, and complain.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            if isinstance(error, BrokenPipeError):  # As under `head`, which is no fault.
                ctx.exit(SOUND)
            warn(str(error))
            ctx.exit(BROKEN)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="atune")
def main() -> None:
    """atune is a hyper-parameter tuner.

    It stores each study in a journal: an append-only file that many workers can share, and in which
    later edits can be detected.

    Run `atune COMMAND --help` for a command's options. The exit status is 0 for success, 1 for a
    damaged journal or another failure, 2 for wrong arguments or a missing file, and 130 after
    Ctrl-C.
    """
    logging.basicConfig(format="atune: %(message)s")
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
