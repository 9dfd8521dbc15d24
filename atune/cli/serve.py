"""atune serve"""

import logging
import shlex
import socket
import sys

import click

from atune.cli.output import journal_file_argument, say, warn
from atune.host.identity import user_name


@click.command("serve")
@journal_file_argument
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=0,
    metavar="N",
    help="The port to listen on. By default, any free port.",
)
def command(journal: str, port: int) -> None:
    """Show a live dashboard in the browser.

    JOURNAL is a journal or a folder of journals, and is not changed. The server listens on
    localhost only, until Ctrl-C.

    It prints two lines. The first is the dashboard's address, which includes a token: anyone who
    has the token and can reach the port can read the journals. The second is an ssh command that
    forwards the port to another machine.
    """
    from atune.web.server import LOOPBACK, Site, listen  # Or `atune --help` would load it all.

    # Several pages that ask at once are no trouble.
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    server = listen(site := Site(journal), port)
    port, login = server.effective_port, f"{user_name()}@{socket.gethostname()}"
    say(f"http://{LOOPBACK}:{port}/?token={site.token}")
    say(f"ssh -L {port}:{LOOPBACK}:{port} -N {shlex.quote(login)}")
    sys.stdout.flush()
    warn("open the address. From another machine, run the ssh line there first. Ctrl-C stops")
    server.run()
