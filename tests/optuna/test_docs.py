"""The page for Optuna users, and its example, run as they stand."""

import subprocess
import sys

import pytest

import atune
from tests.docs_support import run_page
from tests.support import ROOT


@pytest.mark.slow
def test_the_code_on_the_page_runs(tmp_path):
    # The dashboard's block serves for ever. It has a test of its own, on a free port.
    printed = run_page("docs/optuna.md", tmp_path, skip=["run_server"])
    assert "10 {'x': 2.0} Optuna journal" in printed
    assert len(atune.replay(tmp_path / "imported.jsonl").study().trials) == 30


def test_the_migration_example_finishes_the_old_study(journal):
    subprocess.run([sys.executable, ROOT / "examples" / "migrate.py", journal], check=True)
    trials = atune.replay(journal).study().trials
    assert [trial.state for trial in trials] == ["complete"] * 40
    assert [trial.params["depth"] for trial in trials[:8]] == list(range(1, 9))
