"""What the manifest's loader refuses."""

import pytest

from tools.goldens.files import ROOT
from tools.parity.manifest import ManifestError, load

PAIRED = 'arms = ["a.py", "reader/main.mjs"]'


@pytest.fixture
def loaded(tmp_path):
    (tmp_path / "reader").mkdir()

    def load_entry(entry, sources=()):
        files = {"a.py": "fmax(x * y + z)", "reader/main.mjs": "", "m.toml": f"[a]\n{entry}"}
        for name, text in (files | dict(sources)).items():
            (tmp_path / name).write_text(text)
        return load(tmp_path / "m.toml", tmp_path)[0]

    return load_entry


def test_an_example_has_two_arms_or_a_reason(loaded):
    assert loaded(PAIRED).reader.name == "main.mjs"
    assert loaded('arms = ["a.py"]\nunpaired = "why"').reader is None


@pytest.mark.parametrize(
    ("entry", "why"),
    [
        ('arms = ["a.py"]', "must say why"),
        ('arms = ["a.py"]\nunpaired = " "', "must say why"),
        (PAIRED + '\nunpaired = "why"', "is not unpaired"),
        ("", "one or two arms"),
        (PAIRED.replace("a.py", "b.py"), "does not exist"),
        (PAIRED + "\ntolerance = 1e-9", "unknown key tolerance"),
    ],
)
def test_a_wrong_entry_is_refused(loaded, entry, why):
    with pytest.raises(ManifestError, match=why):
        loaded(entry)


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("a.py", "math.fma(x, y, z)"),
        ("a.py", "from math import fma as f"),
        ("reader/main.mjs", "x.mul_add(y, z)"),
        ("reader/imported.mjs", "fma(x, y, z)"),
    ],
)
def test_a_fused_multiply_add_in_either_arm_is_refused(loaded, name, source):
    with pytest.raises(ManifestError, match="fuses a multiply-add"):
        loaded(PAIRED, {name: source})


def test_every_example_is_in_the_table_and_each_with_a_block_in_the_manifest():
    scripts = set((ROOT / "examples").glob("*.py"))
    table = (ROOT / "examples/README.md").read_text("utf-8")
    assert [script.name for script in scripts if f"]({script.name})" not in table] == []
    with_block = {script for script in scripts if "parity_block" in script.read_text("utf-8")}
    assert {example.script for example in load()} == with_block
