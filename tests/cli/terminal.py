"""Run a command on a real pseudo-terminal."""

import contextlib
import os
import pty
import subprocess
import termios


def on_terminal(command, columns=80):
    """All that the command printed, with its escape sequences."""
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, columns))
    environment = {k: v for k, v in os.environ.items() if k not in ("COLUMNS", "LINES")}
    environment["TERM"] = "xterm"
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=environment):
        os.close(theirs)
        printed = b""
        with contextlib.suppress(OSError):  # Linux ends a terminal's output with EIO.
            while more := os.read(ours, 65536):
                printed += more
    os.close(ours)
    return printed.decode()
