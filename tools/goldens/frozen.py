"""The goldens of released formats, which stand for what users have stored and so never change."""

import json
from dataclasses import fields
from hashlib import sha256
from pathlib import Path

from atune import FrozenTrial
from tools.goldens.files import GOLDEN, replay_path

# Each frozen journal's name, and a digest of its bytes and of what it means.
FROZEN = GOLDEN / "frozen.json"


def frozen() -> dict[Path, str]:
    return {GOLDEN / name: digest for name, digest in json.loads(FROZEN.read_text()).items()}


def frozen_files() -> set[Path]:
    return {*frozen(), *map(replay_path, frozen())}


def digest(journal: bytes, replay: bytes) -> str:
    """Messages may be reworded and keys added. The status, the head and the trials stay."""
    outcome = json.loads(replay)
    printed = outcome["stdout"] or {"head": None, "studies": []}
    trials = [
        [study["name"], study["directions"], *(trial[field.name] for field in fields(FrozenTrial))]
        for study in printed["studies"]
        for trial in study["trials"]
    ]
    meaning = json.dumps([outcome["status"], printed["head"], trials]).encode()
    return sha256(journal + meaning).hexdigest()[:32]


def broken_by(files: dict[Path, bytes]) -> list[Path]:
    """The frozen journals that would differ, or read differently, if `files` were written."""
    return [
        path
        for path, pinned in frozen().items()
        if digest(files[path], files[replay_path(path)]) != pinned
    ]


def freeze(files: dict[Path, bytes], journals: list[Path]) -> None:
    pinned = {
        str(path.relative_to(GOLDEN)): digest(files[path], files[replay_path(path)])
        for path in sorted(journals)
    }
    FROZEN.write_text(json.dumps(pinned, indent=2) + "\n")
