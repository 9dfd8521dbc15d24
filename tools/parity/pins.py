"""Each example's block as a golden, with the platform on which it is exact if that matters."""

import json
import tempfile
from pathlib import Path

from atune.host.identity import describe_software
from tools.goldens.files import GOLDEN
from tools.parity.arms import run_example
from tools.parity.manifest import Example, load

PINS = GOLDEN / "blocks"
_LIBRARIES = ("numpy", "scipy")


def this_platform() -> dict[str, str]:
    found = describe_software(_LIBRARIES)
    about = {key: found["platform"][key] for key in ("system", "machine", "libc", "cpu_features")}
    return about | {name: found["versions"][name] for name in _LIBRARIES}


def pinned_block(example: Example) -> str:
    return (PINS / f"{example.name}.txt").read_text().removesuffix("\n")


def why_not_comparable(example: Example) -> str | None:
    """Why the pinned block need not hold on this platform."""
    if not example.platform:
        return None
    there, here = json.loads((PINS / f"{example.name}.platform").read_text()), this_platform()
    others = [f"{key} {there[key]} (here {here[key]})" for key in here if there[key] != here[key]]
    return f"{example.platform}, and it was pinned with {', '.join(others)}" if others else None


def pin_files() -> dict[Path, bytes]:
    """Every pin, as the examples would give it here and today."""
    files = {}
    with tempfile.TemporaryDirectory() as folder:
        for example in load():
            files[f"{example.name}.txt"] = run_example(
                example, Path(folder, f"{example.name}.jsonl")
            )
            if example.platform:
                files[f"{example.name}.platform"] = json.dumps(this_platform())
    return {PINS / name: f"{text}\n".encode() for name, text in files.items()}
