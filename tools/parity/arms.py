"""Running an example, and the Node reader."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tools.parity.blocks import last_block
from tools.parity.manifest import Example

READER = Path(__file__).with_name("reader") / "main.mjs"
# The order of BLAS's sums, and so their last bit, may depend on how many threads share them.
_ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OPENBLAS", "MKL", "OMP")}


def run_example(example: Example, journal: Path) -> str:
    """The block that the example prints, having written `journal`."""
    return last_block(_output(sys.executable, example.script, journal))


def read_with_node(journals: Sequence[Path], reader: Path = READER) -> list[dict[str, Any]]:
    return list(map(json.loads, _output("node", reader, "read", *journals).splitlines()))


def _output(*command: str | Path) -> str:
    # As bytes, so that no line end is translated. Errors go to the caller's stderr.
    return subprocess.check_output(command, env=os.environ | _ONE_THREAD, timeout=600).decode()
