"""Run the code on a page of the docs, as a reader would.

Fences marked `python` or `sh` are run. Give any other its own mark, such as `text` or `console`.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

from tests.support import ROOT

_FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
_COMMANDS = {"python": [sys.executable, "-c"], "sh": ["sh", "-ec"]}


def code_blocks(page):
    """The mark and text of each fence of a page, such as "docs/optuna.md"."""
    return _FENCE.findall((ROOT / page).read_text(encoding="utf-8"))


def run_page(page, folder, skip=()):
    """Run a page's blocks in order, in `folder`, and return all that they printed.

    Python blocks that follow each other share a process, and so their names. A block that holds
    any of the texts in `skip` is left out; each text must be found, so that none goes stale.
    """
    blocks = [(mark, code) for mark, code in code_blocks(page) if mark in _COMMANDS]
    for text in skip:
        assert any(text in code for _, code in blocks), f"no block of {page} holds {text!r}"
    scripts = []
    for mark, code in blocks:
        if any(text in code for text in skip):
            continue
        if scripts and scripts[-1][0] == mark:
            scripts[-1][1] += code
        else:
            scripts.append([mark, code])
    assert scripts, f"{page} has no code to run"
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    printed = ""
    for mark, code in scripts:
        done = subprocess.run(
            [*_COMMANDS[mark], code],
            cwd=folder,
            env=os.environ | {"PATH": path},
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert done.returncode == 0, f"{code}\n{done.stdout}\n{done.stderr}"
        printed += done.stdout
    return printed
