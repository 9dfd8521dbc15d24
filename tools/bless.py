"""Bless a deliberate change of the format: python -m tools.bless, then read `git diff`.

It writes golden/, with the block of each script in tools/parity/manifest.toml, and in journal_spec/
the schema, the seed vectors and the examples in records.md.
To add a golden, add a function to tools/goldens/studies.py or an entry to recovery.py there.
"""

import gzip
from pathlib import Path

from tools.goldens.files import ROOT, expected_files, golden_files, read
from tools.parity.pins import PINS, pin_files


def main() -> None:
    wanted = expected_files() | pin_files()
    for path in {*golden_files(), *PINS.glob("*")} - wanted.keys():
        print("removed", path.relative_to(ROOT))
        path.unlink()
    for path, content in wanted.items():
        if not path.exists() or read(path) != content:
            print("wrote", path.relative_to(ROOT))
            write(path, content)


def write(path: Path, content: bytes) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(gzip.compress(content, mtime=0) if path.suffix == ".gz" else content)


if __name__ == "__main__":
    main()
