"""The list of examples, and what an entry must say."""

import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tools.goldens.files import ROOT

MANIFEST = Path(__file__).with_name("manifest.toml")
# It rounds once where the spec rounds twice, so arms that differ in it differ in the last bit.
_FUSED = re.compile(r"\b(fma[fl]?|mul_add|sumprod)\b")


class ManifestError(ValueError):
    pass


@dataclass(frozen=True)
class Example:
    name: str
    script: Path
    reader: Path | None
    unpaired: str
    platform: str


def load(manifest: Path = MANIFEST, root: Path = ROOT) -> list[Example]:
    entries = tomllib.loads(manifest.read_text("utf-8"))
    return [_example(name, entry, root) for name, entry in entries.items()]


def _example(name: str, entry: dict[str, Any], root: Path) -> Example:
    if unknown := sorted(entry.keys() - {"arms", "unpaired", "platform"}):
        raise ManifestError(f"{name} has the unknown key {unknown[0]}")
    arms, reason = [root / arm for arm in entry.get("arms", [])], entry.get("unpaired", "").strip()
    if len(arms) not in (1, 2):
        raise ManifestError(f"{name} needs one or two arms")
    if len(arms) == 1 and not reason:
        raise ManifestError(f"{name} has one arm, and must say why in `unpaired`")
    if len(arms) == 2 and reason:
        raise ManifestError(f"{name} has two arms, and so is not unpaired")
    if missing := [arm for arm in arms if not arm.is_file()]:
        raise ManifestError(f"the arm {missing[0]} of {name} does not exist")
    script, reader = arms[0], arms[1] if len(arms) == 2 else None
    # An example is one file, and a reader is all the modules in its folder.
    for source in [script, *(sorted(reader.parent.glob(f"*{reader.suffix}")) if reader else ())]:
        if found := _FUSED.search(source.read_text("utf-8")):
            raise ManifestError(
                f"{source.name}, in an arm of {name}, fuses a multiply-add: {found[0]}"
            )
    return Example(name, script, reader, reason, entry.get("platform", ""))
