"""The recipe in examples/slurm, on a real Slurm."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import atune
from tests.cluster.harness import unshare
from tests.support import ROOT, need_program, records, run_atune

pytestmark = pytest.mark.slow

# In place of the example's `sleep`, so that each job stays in mid-trial until it is let go.
SLEEP = """#!/bin/sh
[ -f go ] || touch "held.$SLURM_ARRAY_TASK_ID.${SLURM_RESTART_COUNT:-0}"
until [ -f go ]; do /bin/sleep 0.1; done
"""


def test_a_job_array_finishes_its_study_through_scancel_and_requeue(tmp_path):
    if os.geteuid() != 0:
        pytest.skip("Slurm's daemons need root")
    for program in ("sbatch", "slurmctld", "slurmd", "munged", "ip"):
        need_program(program)
    unshare("--net", "--pid", "--fork", "--mount-proc")
    shutil.copytree(ROOT / "examples/slurm", tmp_path, dirs_exist_ok=True)
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/sleep").write_text(SLEEP)
    (tmp_path / "bin/sleep").chmod(0o755)
    path = f"{tmp_path}/bin:{Path(sys.executable).parent}:{os.environ['PATH']}"
    story = [sys.executable, "-m", "tests.runners.slurm_story"]
    done = subprocess.run(
        [ROOT / "tools/slurm-lab", "env", f"PATH={path}", f"PYTHONPATH={ROOT}", *story],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, [done.stderr, *map(Path.read_text, tmp_path.glob("*.out"))]

    job, journal = done.stdout.strip(), tmp_path / "journal.jsonl"
    trials = atune.replay(journal).study().trials
    assert [(t.number, t.state, t.retries, len(t.intermediates)) for t in trials] == [
        (number, "complete", 0, 3) for number in range(12)
    ]
    jobs = [worker["job"] for worker in records(journal, "worker")]
    assert sorted(jobs) == [f"{job}_{task}" for task in (1, 2, 2, 3)]
    moves = records(journal, "transition")
    for release in (move for move in moves if move["to"] == "waiting"):
        history = run_atune("history", journal, release["trial"]).stdout
        owners = {jobs[move["worker"]] for move in moves if move["trial"] == release["trial"]}
        assert "SIGTERM" in history and all(owner in history for owner in owners), history
    assert run_atune("audit", journal).returncode == 0
