"""The `atune` command: parse, call, print."""

import logging
import os
import pkgutil
import sys
from typing import Any

import click

from atune.model import errors
from atune.model.printable import printable
from atune.version import __version__

# Where each command is. It is loaded when called.
COMMANDS = {
    "replay": "replay:command",
    "history": "history:command",
    "verify": "verify:command",
    "audit": "audit:command",
    "diff": "diff:command",
    "explain": "explain:command",
    "export": "export:command",
    "report": "report:command",
    "serve": "serve:command",
    "logs": "logs:command",
    "reproduce": "reproduce:command",
    "sign": "sign:command",
    "redact": "redact:command",
    "repair": "repair:command",
    "enqueue": "acting:enqueue_command",
    "cancel": "acting:cancel_command",
    "requeue": "acting:requeue_command",
    "set-aside": "acting:set_aside_command",
    "clean": "clean:command",
    "run": "run:command",
    "ask": "ask:command",
    "tell": "tell:command",
    "convert": "convert:command",
    "import": "import_:command",
    "unlock": "unlock:command",
}

SOUND, BROKEN, WRONG_CALL = 0, 1, 2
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


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = pkgutil.resolve_name(f"atune.cli.{COMMANDS[cmd_name]}")
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            try:
                return super().invoke(ctx)
            finally:
                sys.stdout.flush()
        except errors.AtuneError as error:
            click.echo(f"atune: {printable(str(error))}", err=True)
            ctx.exit(WRONG_CALL if isinstance(error, _WRONG_CALLS) else BROKEN)
        except OSError as error:
            # Python would flush the same output again as it exits, and complain.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            if isinstance(error, BrokenPipeError):  # As under `head`, which is no fault.
                ctx.exit(SOUND)
            click.echo(f"atune: {printable(str(error))}", err=True)
            ctx.exit(BROKEN)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="atune")
def main() -> None:
    """Read and look after the journal of a hyper-parameter study.

    Exit status: 0 sound, 1 damage or a broken promise, 2 a wrong call or no such file.
    """
    logging.basicConfig(format="atune: %(message)s")
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
