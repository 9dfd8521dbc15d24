"""The first release still reads and writes a journal that has every later field and record."""

import json
import os
import subprocess
import sys

import pytest

from atune.audit import verify
from tests.journal.reading import golden
from tests.support import need_program, run_atune
from tools.goldens.files import ROOT

RELEASE = "e95871f"


def test_the_first_release_verifies_replays_audits_and_appends(tmp_path):
    command = [need_program("git"), "archive", RELEASE, "atune"]
    archive = subprocess.run(command, cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"commit {RELEASE} is not at hand")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=tmp_path, check=True)
    (path := tmp_path / "j.jsonl").write_bytes(golden("studies/published"))
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path)}}

    def released(*arguments):
        done = run_atune(*arguments, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert "0.1.0" in released("--version")
    assert verify(path).head.hash in released("verify", path)
    released("audit", path, "--rederive")
    script = "import atune; s = atune.load_study('study', 'j.jsonl'); s.tell(s.ask(), 0.125)"
    subprocess.run([sys.executable, "-c", script], check=True, **options)
    [study] = json.loads(released("replay", path, "--json"))["studies"]
    assert [it["state"] for it in study["trials"]] == ["complete", "pruned", "complete", "complete"]
    result = verify(path)
    assert result.sound and [each.status for each in result.signatures] == ["unchecked"]
