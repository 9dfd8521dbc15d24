"""Bless a deliberate change of the format: python -m tools.bless, then read `git diff`.

It writes golden/, with the block of each script in tools/parity/manifest.toml, and in journal_spec/
the schema, the seed vectors and the examples in records.md.
To add a golden, add a function to tools/goldens/studies.py or an entry to recovery.py there.
It refuses to change a frozen golden. At a release, --freeze makes all the present ones so.
"""

import gzip
import sys
from pathlib import Path

from tools.goldens.files import ROOT, expected_files, golden_files, read, replay_path, replayed
from tools.goldens.frozen import broken_by, freeze, frozen
from tools.parity.pins import PINS, pin_files


def main() -> None:
    wanted = expected_files()
    for path in frozen().keys() - wanted.keys():  # No story writes it now, but it is still read.
        wanted |= {path: read(path), replay_path(path): replayed(path)}
    if broken := broken_by(wanted):
        names = ", ".join(path.name for path in broken)
        sys.exit(f"frozen goldens would change: {names}. See golden/README.md")
    if "--freeze" in sys.argv[1:]:
        freeze(wanted, [path for path in wanted if ".jsonl" in path.name])
    wanted |= pin_files()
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
