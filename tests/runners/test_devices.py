"""What each trial is told of its GPUs. No GPU is needed for that."""

import os
import time
from functools import partial
from uuid import uuid4

import pytest

import atune
from atune.host.devices import VARIABLES, Devices
from tests.cluster.harness import until
from tests.support import records, run_atune


@pytest.fixture(autouse=True)
def gpus(monkeypatch):
    """Four devices under names that no other test or script has."""
    names = [f"GPU-{uuid4()}" for _ in range(4)]
    for variable in (*VARIABLES, "ROCR_VISIBLE_DEVICES"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", ",".join(names))
    return names


def together(trial, folder, count):
    """Return once `count` trials have begun, having noted what this one was given."""
    trial.set_user_attr("given", [os.environ[variable] for variable in VARIABLES])
    (folder / f"{trial.number}.began").touch()
    return until(lambda: len(list(folder.glob("*.began"))) >= count)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("devices", "groups"),
    [
        ([3, 1], [[1], [3]]),
        ("all", [[0], [1], [2], [3]]),
        (["0,1", "2,3"], [[0, 1], [2, 3]]),
        ([0, 0, 2], [[0], [0], [2]]),
    ],
)
def test_one_trial_runs_on_each_within_what_the_job_has(journal, tmp_path, gpus, devices, groups):
    study, count = atune.create_study(storage=journal), len(groups)
    study.optimize(partial(together, folder=tmp_path, count=count), count, devices=devices)
    expected = sorted(",".join(gpus[index] for index in group) for group in groups)
    assert sorted(t.user_attrs["given"] for t in study.trials) == [[e, e] for e in expected]
    claims = [move for move in records(journal, "transition") if move["to"] == "running"]
    assert [move["device"] for move in claims] == [t.user_attrs["given"][0] for t in study.trials]
    assert f"device {claims[0]['device']}, from" in run_atune("history", journal, 0).stdout


@pytest.mark.parametrize(
    ("variables", "name"),
    [
        ({"CUDA_VISIBLE_DEVICES": "4,6"}, "6"),
        ({"HIP_VISIBLE_DEVICES": "2,3", "CUDA_VISIBLE_DEVICES": "0,1"}, "3"),
        ({"ROCR_VISIBLE_DEVICES": "4,6"}, "1"),
    ],
)
def test_a_number_counts_within_the_jobs_own_devices(monkeypatch, variables, name):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    for variable, value in (variables | {"SLURM_JOB_ID": uuid4().hex}).items():
        monkeypatch.setenv(variable, value)
    assert Devices([1]).take().name == name
    with pytest.raises(atune.UsageError, match="no device '2': this job has 2"):
        Devices([2])


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"devices": [4]}, "this job has 4"),
        ({"devices": ["GPU-anothers"]}, "no device"),
        ({"devices": "0,1"}, "a list such as"),
        ({"devices": []}, "a list such as"),
        ({"devices": ["1,1"]}, "twice"),
        ({"devices": [0], "n_jobs": 2}, "twice to share it"),
        ({"time_limit": 0}, "above 0"),
        ({"grace": -1}, "from 0 up"),
    ],
)
def test_a_wrong_call_runs_nothing(options, why):
    study = atune.create_study()
    with pytest.raises(atune.UsageError, match=why):
        study.optimize(lambda trial: 0.0, 1, **options)
    assert study.trials == []


def test_all_of_none_is_refused(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(atune.UsageError, match="no GPU"):
        Devices("all")


SCRIPT = """
    os.environ["CUDA_VISIBLE_DEVICES"] = VISIBLE
    def train(trial):
        say("on", os.environ["CUDA_VISIBLE_DEVICES"])
        while not os.path.exists("../go"):
            time.sleep(0.01)
        return 0.0
    atune.create_study(NAME, JOURNAL).optimize(train, 1, n_jobs=1, devices=[0, 1])
"""


def test_scripts_of_one_user_never_have_the_same_device(cluster, gpus):
    def start(name, visible):
        return cluster.start(SCRIPT, NAME=name, VISIBLE=",".join(visible))

    first = start("a", gpus[:2]).says(f"on {gpus[0]}")
    second = start("b", gpus[:2]).says(f"on {gpus[1]}")
    third = start("c", gpus[1::-1]).says("waiting for a device")
    time.sleep(0.5)
    assert "on GPU" not in third.output
    first.kill()
    third.says(f"on {gpus[0]}")
    (cluster.folder.parent / "go").touch()
    second.ends()
    third.ends()


def test_a_program_gets_its_devices_too(journal, gpus):
    show = "echo atune: attr given $CUDA_VISIBLE_DEVICES; echo atune: value 1"
    options = ["--float", "x=0:1", "-n", 1, "--devices", "1+2"]
    assert run_atune("run", journal, *options, "--", "sh", "-c", show).returncode == 0
    assert atune.replay(journal).study().best_trial.user_attrs["given"] == ",".join(gpus[1:3])
