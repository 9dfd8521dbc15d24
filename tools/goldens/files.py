"""Every blessed file, as the code would write it today."""

import gzip
import json
import logging
import re
from functools import cache
from pathlib import Path
from typing import Any

from click.testing import CliRunner

from atune.cli import main
from tools.goldens.recovery import cases
from tools.goldens.schema import schema
from tools.goldens.studies import STORIES, told
from tools.goldens.vectors import vectors

ROOT = Path(__file__).parents[2]
GOLDEN, SPEC = ROOT / "golden", ROOT / "journal_spec"
# A larger journal is kept packed, and compared unpacked: versions of zlib pack differently.
_MAX_PLAIN_BYTES = 2**20


def golden_files() -> list[Path]:
    return sorted(GOLDEN.glob("*/*.json*"))


def read(path: Path) -> bytes:
    return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


def replay_path(journal: Path) -> Path:
    return journal.with_name(journal.name.partition(".jsonl")[0] + ".replay.json")


@cache
def journals() -> dict[Path, bytes]:
    logging.disable(logging.WARNING)  # Stories fail trials on purpose.
    try:
        found = {f"studies/{name}": told(tell) for name, tell in STORIES.items()}
        found |= {f"recovery/{name}": content for name, content in cases().items()}
    finally:
        logging.disable(logging.NOTSET)
    return {
        GOLDEN / f"{name}.jsonl{'.gz' if len(content) > _MAX_PLAIN_BYTES else ''}": content
        for name, content in found.items()
    }


def replayed(journal: bytes | Path) -> bytes:
    """What `atune replay --json` makes of a journal, which its messages call JOURNAL."""
    if isinstance(journal, Path):
        name, argument, piped = str(journal), str(journal), None
    else:
        name, argument, piped = "standard input", "-", journal
    result = CliRunner().invoke(main, ["replay", argument, "--json"], piped, catch_exceptions=False)
    outcome = {
        "status": result.exit_code,
        "stderr": result.stderr.replace(name, "JOURNAL").splitlines(),
        "stdout": json.loads(result.stdout or "null"),
    }
    return _json_file(outcome, depth=5)


def spec_files() -> dict[Path, bytes]:
    return {
        SPEC / "schema.json": _json_file(schema(), depth=4),
        SPEC / "seed_vectors.json": _json_file(vectors(), depth=2),
        SPEC / "records.md": _with_examples((SPEC / "records.md").read_text("utf-8")).encode(),
    }


def expected_files() -> dict[Path, bytes]:
    replays = {replay_path(path): replayed(content) for path, content in journals().items()}
    return journals() | replays | spec_files()


def _with_examples(page: str) -> str:
    """Under each record's heading, the golden line that shows the most of its fields."""
    sound = [
        c for path, c in journals().items() if path.match("studies/*") or "sealed" in path.name
    ]
    lines = [line for content in sound for line in content.split(b"\n") if line.endswith(b'"}')]

    def fill(match: re.Match[str]) -> str:
        examples = [line for line in lines if f',"op":"{match[2]}",'.encode() in line[:50]]
        best = max(examples, key=lambda line: len(json.loads(line).keys() - {"more"}))
        return f"{match[1]}{best.decode()}\n```"

    return re.sub(r"(### `(\w+)`\n.*?```json\n).*?```", fill, page, flags=re.DOTALL)


def _json_file(value: Any, depth: int) -> bytes:
    return (_indented(value, depth, "\n") + "\n").encode()


def _indented(value: Any, depth: int, newline: str) -> str:
    """JSON that is broken into lines only where it is long, and only down to `depth`."""
    flat, inner = json.dumps(value), newline + "  "
    if not depth or len(flat) < 80 or not isinstance(value, list | dict):
        return flat
    if isinstance(value, list):
        items = [_indented(item, depth - 1, inner) for item in value]
    else:
        items = [f"{json.dumps(k)}: {_indented(v, depth - 1, inner)}" for k, v in value.items()]
    return flat[0] + inner + f",{inner}".join(items) + newline + flat[-1]
