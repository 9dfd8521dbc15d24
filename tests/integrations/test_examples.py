"""The recipes, and the examples that use PyTorch: killed, on devices, and on two ranks."""

import os
import runpy
import signal
import subprocess
import sys

import pytest

import atune
from tests.docs_support import run_page
from tests.integrations.trainings import on_two_ranks
from tests.support import ROOT, need_module, records, run_atune

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

EXAMPLES = {
    "torch": "torch_digits.py",
    "lightning": "lightning_digits.py",
    "transformers": "transformers_tiny.py",
}
# The signal comes in mid-epoch, just after the first report of step 3.
INTERRUPTED = """
import os, runpy, sys, torch, atune
from torch.optim.optimizer import register_optimizer_step_post_hook

example, journal, signum = sys.argv[1:]
steps, report = [], atune.Trial.report


def noted(trial, value, step, **more):
    report(trial, value, step, **more)
    steps.append(step)


def interrupt(*arguments):
    if steps[-1:] == [3]:
        steps.clear()
        os.kill(os.getpid(), int(signum))


atune.Trial.report = noted
register_optimizer_step_post_hook(interrupt)
runpy.run_path(example)["main"](journal)
"""


def example(framework):
    need_module(framework)
    return str(ROOT / "examples/frameworks" / EXAMPLES[framework])


def python(*arguments):
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, env=environment)


@pytest.mark.parametrize(
    ("framework", "signum"),
    [*((each, signal.SIGKILL) for each in EXAMPLES), ("lightning", signal.SIGTERM)],
)
def test_a_study_that_is_killed_in_mid_trial_and_run_again_equals_a_calm_one(
    framework, signum, journal, tmp_path
):
    main = runpy.run_path(path := example(framework))["main"]
    main(calm := tmp_path / "calm.jsonl")
    done = python("-c", INTERRUPTED, path, journal, int(signum))
    assert done.returncode in (-signum, 128 + signum), done.stderr
    counts = atune.replay(journal).study().counts
    assert counts["running" if signum == signal.SIGKILL else "waiting"] == 1
    main(journal)
    study = atune.replay(journal).study()
    assert sum(trial.retries for trial in study.trials) == (signum == signal.SIGKILL)
    assert not study.counts["failed"] and study.best_value < 0.7
    assert run_atune("diff", calm, journal).returncode == 0


def test_the_plain_loop_runs_one_trial_on_each_device(journal):
    done = python(example("torch"), journal, "--devices", "6", "7")
    assert done.returncode == 0, done.stderr
    assert {move.get("device") for move in records(journal, "transition")} == {None, "6", "7"}
    study = atune.replay(journal).study()
    assert not study.counts["failed"] and study.best_value < 0.2


@pytest.mark.parametrize("framework", ["torch", "lightning"])
def test_two_ranks_share_each_trial_and_resume_it_together(framework, journal):
    done = python(*on_two_ranks(), example(framework), journal)
    assert done.returncode == 0, done.stderr
    study = atune.replay(journal).study()
    assert study.counts["complete"] and not study.counts["failed"] and study.best_value < 0.7
    assert any(move["from"] == "paused" for move in records(journal, "transition"))
    assert len({move["worker"] for move in records(journal, "transition")}) == 1


def test_the_recipes_run(tmp_path):
    for name in (*EXAMPLES, "lightgbm", "xgboost", "hydra"):
        need_module(name)
    assert "'svc__kernel'" in run_page("docs/frameworks.md", tmp_path)
