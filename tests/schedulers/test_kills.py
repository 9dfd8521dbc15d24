"""Schedulers and fans on real processes under kill -9."""

import json
import random
import signal

import pytest

import atune
from atune.schedulers import Asha, Pbt
from tests.cluster.harness import until
from tests.schedulers.cases import SCHEDULERS, derive_again, essence, learner, steps_of
from tests.schedulers.workers import STEPS

WORKER = """
    from tests.schedulers.workers import from_files
    study = atune.load_study(storage=JOURNAL, failover=getattr(atune, POLICY)(max_retries=99))
    print("ready", flush=True)
    study.optimize(from_files, 40, isolate=ISOLATE)
"""
DOOMED = """
    from tests.schedulers.cases import learner
    from tests.schedulers.workers import die_at
    study = atune.load_study(storage=JOURNAL)
    study.optimize(lambda trial: learner(trial, each_step=die_at(*PLACE)), 6)
"""


def allow(cluster, size):
    (link := cluster.folder / "next").symlink_to(str(size))
    link.replace(cluster.folder / "allowance")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scheduler", "policy", "isolate"),
    [(Pbt(), "Requeue", True), (Pbt(), "Replace", False), (Asha(promote=True), "Requeue", False)],
    ids=["Pbt-isolated", "Pbt-Replace", "Asha"],
)
def test_four_workers_under_random_kills_leave_a_whole_lineage(cluster, scheduler, policy, isolate):
    cluster.open_study(scheduler=scheduler)
    chance, size = random.Random(0), 0
    allow(cluster, size)
    jobs = [cluster.start(WORKER, POLICY=policy, ISOLATE=isolate) for _ in range(4)]
    # A random kill may fall between two trials, so the first waits until each worker holds one.
    until(lambda: cluster.states.count("running") == 4)
    jobs.pop().kill()
    jobs.append(cluster.start(WORKER, POLICY=policy, ISOLATE=isolate))
    for _ in range(5):
        victim = jobs.pop(chance.randrange(4)).says("ready")
        size = cluster.journal.stat().st_size + chance.randrange(4000, 9000)
        allow(cluster, size + 3000)
        until(lambda size=size: cluster.journal.stat().st_size >= size)
        victim.kill()
        jobs.append(cluster.start(WORKER, POLICY=policy, ISOLATE=isolate))
    allow(cluster, 10**9)
    for job in jobs:
        job.ends()

    trials = {trial.id: trial for trial in cluster.trials}
    assert cluster.records("retry")
    assert not {"running", "waiting"} & set(cluster.states)
    assert all("replaces it" in t.error for t in trials.values() if t.state == "failed")
    complete = [trial for trial in trials.values() if trial.state == "complete"]
    assert complete
    # In a race, a fork may be made at the very last step, with nothing left to train.
    for trial in filter(steps_of, complete):
        # What the journal says was trained, back to the first step, is what the files hold.
        schedule, ancestor = [], trial
        while len(schedule) < STEPS:
            steps = [step for step in steps_of(ancestor) if step <= STEPS - len(schedule)]
            assert steps == list(range(steps[0], STEPS - len(schedule) + 1))
            schedule[:0] = [ancestor.params["x"]] * len(steps)
            ancestor = trials.get(ancestor.parent)
        assert ancestor is None
        assert json.loads((cluster.folder / f"{trial.number}-{STEPS}.json").read_text()) == schedule
    actions = derive_again(cluster.journal)
    if isinstance(scheduler, Pbt):
        assert len(complete) == 8 and "fork" in actions and "paused" not in cluster.states


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "width", "place"),
    [
        ("Asha", 1, (1, None, 1)),
        ("promoting", 1, (0, None, 3)),
        ("Pbt", 1, (1, None, 2)),
        ("Pbt", 3, (1, 1, 2)),
        ("promoting", 2, (0, 1, 3)),
    ],
)
def test_a_kill_between_a_checkpoint_and_its_verdict_changes_nothing(cluster, name, width, place):
    options = {"scheduler": SCHEDULERS[name](), "seed_protocol": atune.SeedProtocol(width)}
    calm, study = atune.create_study(seed=7, **options), cluster.open_study(**options)
    calm.optimize(learner, 6)
    cluster.start(DOOMED, PLACE=place).ends(-signal.SIGKILL)
    verdict = {"op": "decision", "trial": place[0], "epoch": cluster.records("report")[-1]["epoch"]}
    assert not cluster.records(**verdict)
    study.optimize(learner, 6)
    assert essence(study) == essence(calm)
    assert study.trials[place[0]].retries == 1
    assert name != "Asha" or steps_of(study.trials[place[0]]) == [1]


def test_a_killed_fan_repeats_only_the_unfinished_replicate(cluster):
    study, runs = cluster.open_study(seed_protocol=atune.SeedProtocol(4)), []
    cluster.start(DOOMED, PLACE=(0, 2, 5)).ends(-signal.SIGKILL)
    assert [replicate.index for replicate in study.trial_fan(0)] == [0, 1]
    study.optimize(
        lambda t: learner(t, each_step=lambda t, step: runs.append((t.replicate, step))), 1
    )
    assert runs == [(2, step) for step in range(6, 10)] + [(3, step) for step in range(1, 10)]
    calm = atune.create_study(seed=7, seed_protocol=atune.SeedProtocol(4))
    calm.optimize(learner, 1)
    assert essence(study) == essence(calm)
