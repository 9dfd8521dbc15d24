"""atune serve"""

import getpass
import logging
import shlex
import socket
import sys

import click

from atune.cli.output import say, warn


@click.command("serve")
@click.argument("journal", type=click.Path(readable=False))
@click.option(
    "--port", type=click.IntRange(0, 65535), default=0, metavar="N", help="By default, a free one."
)
def command(journal: str, port: int) -> None:
    """Show a journal, or a folder of them, as a live page.

    It listens on loopback until Ctrl-C, and only reads. The first line that it prints is the
    address, with a token that lets its holder read the journals. The second opens a tunnel to it
    from another machine.
    """
    from atune.web.server import LOOPBACK, Site, listen  # Or `atune --help` would load it all.

    # Several pages that ask at once are no trouble.
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    server = listen(site := Site(journal), port)
    port, login = server.effective_port, f"{getpass.getuser()}@{socket.gethostname()}"
    say(f"http://{LOOPBACK}:{port}/?token={site.token}")
    say(f"ssh -L {port}:{LOOPBACK}:{port} -N {shlex.quote(login)}")
    sys.stdout.flush()
    warn("open the address. From another machine, run the ssh line there first. Ctrl-C stops")
    server.run()
