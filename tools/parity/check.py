"""The parity check: python -m tools.parity.check. It needs Node 20 or later.

It holds each example's block against its pin and against the Node reader's, and the Node reader's
replay of every example and golden against atune's.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from difflib import unified_diff
from itertools import islice
from pathlib import Path
from typing import Any

import atune
from tools.goldens.files import GOLDEN, golden_files, replay_path, replayed
from tools.parity.arms import READER, read_with_node, run_example
from tools.parity.blocks import BlockError, differences
from tools.parity.manifest import Example, load
from tools.parity.pins import pinned_block, why_not_comparable

GOLDEN_JOURNALS = [path for path in golden_files() if ".jsonl" in path.name]


def disagreements(
    reading: dict[str, Any], expected: dict[str, Any], blocks: Sequence[str]
) -> list[str]:
    """Where the Node reader's account of a journal is not atune's replay, or atune's blocks."""
    found = list(reading["draws"]["wrong"])
    if reading["status"] != expected["status"]:
        found.append(f"status {reading['status']} is not {expected['status']}")
    # As text, which keeps apart what == confuses: 1 and 1.0, 0.0 and -0.0, the order of members.
    texts = [
        json.dumps(each, indent=0).split("\n") for each in (expected["stdout"], reading["replay"])
    ]
    if texts[0] != texts[1]:
        found.append("\n".join(islice(unified_diff(*texts, "atune", "node", lineterm=""), 30)))
    if len(reading["blocks"]) != len(blocks):
        found.append(f"{len(reading['blocks'])} blocks are not {len(blocks)}")
    for pair in zip(reading["blocks"], blocks, strict=False):
        found += differences(*pair)
    return found


def blocks_of(journal: Path, expected: dict[str, Any]) -> list[str]:
    studies = atune.replay(journal, partial=True).studies if expected["stdout"] else []
    return list(map(atune.parity_block, studies))


def check_pair(example: Example, journal: Path, block: str) -> list[str]:
    assert example.reader
    [reading] = read_with_node([journal], example.reader)
    return disagreements(reading, json.loads(replayed(journal)), [block])


def check_goldens(journals: Sequence[Path]) -> dict[Path, list[str]]:
    found = {}
    for journal, reading in zip(journals, read_with_node(journals), strict=True):
        expected = json.loads(replay_path(journal).read_text())
        found[journal] = disagreements(reading, expected, blocks_of(journal, expected))
    return found


def check_vectors(*vectors: Path) -> list[str]:
    done = subprocess.run(["node", READER, "vectors", *vectors], stdout=subprocess.PIPE)
    return json.loads(done.stdout)["wrong"]


def verdicts(folder: Path) -> Iterator[tuple[str, list[str] | str]]:
    """Each check's name, and what it found wrong or else why it was skipped."""
    for example in load():
        name, journal = example.name, folder / f"{example.name}.jsonl"
        try:
            block, elsewhere = run_example(example, journal), why_not_comparable(example)
            yield f"{name}, pinned", elsewhere or differences(block, pinned_block(example))
            yield f"{name}, paired", example.unpaired or check_pair(example, journal, block)
        except BlockError as error:
            yield name, [str(error)]
    wrong = check_goldens(GOLDEN_JOURNALS)
    named = [f"{path.relative_to(GOLDEN)}: {each}" for path in wrong for each in wrong[path]]
    yield f"{len(wrong)} golden journals", named
    yield "seed vectors", check_vectors()


def main() -> int:
    status = 0
    with tempfile.TemporaryDirectory() as folder:
        for name, found in verdicts(Path(folder)):
            if isinstance(found, str):
                print(f"skipped  {name}: {found}")
            else:
                print(f"{'DIFFERS' if found else 'equal':8} {name}", *found, sep="\n  ")
                status |= bool(found)
    return status


if __name__ == "__main__":
    sys.exit(main())
