"""All the ranks of a job run one trial: under real `torchrun` on gloo, and with its variables."""

import json
import os
import signal
import socket
import sys

import pytest

import atune
from tests.cluster.harness import calm, essence, until
from tests.schedulers import cases
from tests.support import need_module

pytestmark = pytest.mark.slow

TRAINING = """
    import json, torch, torch.distributed as dist
    from tests.schedulers.cases import learner
    dist.init_process_group("gloo")
    rank, seen = dist.get_rank(), []

    def each_step(trial, step):
        mine = torch.tensor([trial.params["x"], trial.seed, step], dtype=torch.float64)
        MISHAP
        dist.all_reduce(total := mine.clone())
        assert total.equal(2 * mine)
        seen.append([trial.number, step])

    def train(trial):
        loss = learner(trial, last=4, each_step=each_step)
        return loss if rank == 0 else None

    study = open_study(scheduler=atune.schedulers.Asha(promote=PROMOTE))
    study.enqueue_trial({"x": 0.9})
    study.optimize(train, 6, grace=2)
    with open(f"../seen{rank}", "w") as file:
        json.dump([seen, study.best_params], file)
    dist.destroy_process_group()
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def torchrun(cluster, mishap="pass", promote=False, code=TRAINING):
    need_module("torch")
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--no-python"]
    launcher += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    prefix = ["env", "GLOO_SOCKET_IFNAME=lo", *launcher]
    return cluster.start(code.replace("MISHAP", mishap), prefix, PROMOTE=promote)


def alone(promote=False):
    study = atune.create_study(seed=7, scheduler=atune.schedulers.Asha(promote=promote))
    study.enqueue_trial({"x": 0.9})
    study.optimize(lambda trial: cases.learner(trial, last=4), 6)
    return study


@pytest.mark.parametrize("promote", [False, True])
def test_ranks_are_pruned_and_paused_together_and_give_the_study_of_one_process(cluster, promote):
    torchrun(cluster, promote=promote).ends()
    assert essence(cluster.trials) == essence(alone(promote).trials)
    assert ("paused" if promote else "pruned") in cluster.states and cluster.litter == []
    first, second = (json.loads((cluster.folder.parent / f"seen{r}").read_text()) for r in (0, 1))
    assert first == second


def test_one_rank_that_fails_costs_one_trial_and_a_rerun_goes_on(cluster):
    mishap = "assert (rank, trial.number) != (1, 2), 'out of memory'"
    torchrun(cluster, mishap).ends(1)
    assert cluster.trials[2].error.startswith("rank 1: AssertionError: out of memory")
    torchrun(cluster, mishap).ends()
    assert cluster.states.count("failed") == 1 and len(cluster.trials) == 6


def test_a_job_that_is_killed_and_run_again_ends_as_a_calm_one(cluster):
    mishap = "(trial.number, step) == (0, 2) and (say('rank', os.getpid()), time.sleep(600))"
    job = torchrun(cluster, mishap).says("rank ", 2)
    ranks = [line.split()[1] for line in job.output.splitlines() if line.startswith("rank ")]
    leader = cluster.records("worker")[-1]["pid"]
    job.kill()
    for pid in sorted(map(int, ranks), key=lambda pid: pid != leader):
        os.kill(pid, signal.SIGKILL)
    torchrun(cluster).ends()
    assert essence(cluster.trials) == essence(alone().trials) and cluster.trials[0].retries == 1


def test_each_isolated_trial_can_make_a_process_group_of_its_own(cluster):
    code = """
        import datetime, torch, torch.distributed as dist
        def train(trial):
            # Whoever comes first would find the last trial's address for the other.
            time.sleep(0.3 * ((trial.number + int(os.environ["RANK"])) % 2))
            dist.init_process_group("gloo", timeout=datetime.timedelta(seconds=30))
            dist.all_reduce(total := torch.ones(1))
            return total
        open_study().optimize(train, 6, isolate=True)
    """
    torchrun(cluster, code=code).ends()
    assert [trial.value for trial in cluster.trials] == [2] * 6


def ranks(cluster, code, size=2, master="127.0.0.1", **variables):
    shared = {"WORLD_SIZE": size, "MASTER_ADDR": master, "MASTER_PORT": free_port(), **variables}
    prefix = ["env", *(f"{name}={value}" for name, value in shared.items())]
    return [cluster.start(code, [*prefix, f"RANK={rank}"], RANK=rank) for rank in range(size)]


MISHAPS = """
    import ctypes
    def train(trial):
        if trial.number == 1:
            MISHAP
        return objective(trial)
    open_study().optimize(train, 3, isolate=ISOLATE)
"""


def with_mishap(cluster, mishap, isolate=False, **options):
    code = MISHAPS.replace("MISHAP", mishap).replace("ISOLATE", str(isolate))
    return ranks(cluster, code, **options)


@pytest.mark.parametrize(
    ("mishap", "isolate", "error"),
    [
        ("1 / 0", False, "ZeroDivisionError: division by zero"),
        ("RANK == 2 and 1 / 0", False, "rank 2: ZeroDivisionError"),
        ("ctypes.string_at(0) if RANK == 1 else time.sleep(600)", True, "rank 1: Crashed"),
    ],
)
def test_the_job_goes_on_if_every_rank_ends_the_failed_trial(cluster, mishap, isolate, error):
    for job in with_mishap(cluster, mishap, isolate, size=3):
        job.ends()
    assert cluster.states == ["complete", "failed", "complete"]
    assert cluster.trials[1].error.startswith(error)


@pytest.mark.parametrize(
    ("mishap", "status", "state", "retries"),
    [
        ("ctypes.string_at(0)", -signal.SIGSEGV, "failed", 0),
        ("sys.exit(3)", 3, "failed", 0),
        ("os.kill(os.getpid(), 9)", -signal.SIGKILL, "waiting", 1),
        ("os.kill(os.getpid(), 15)", -signal.SIGTERM, "waiting", 0),
    ],
)
def test_a_rank_that_ends_costs_its_trial_only_if_that_is_at_fault(
    cluster, mishap, status, state, retries
):
    leader, follower = with_mishap(cluster, f"{mishap} if RANK else pause()")
    follower.ends(status)
    until(lambda: cluster.states == ["complete", state])
    assert "RankLost" in leader.resume().ends(1).output
    assert [(t.state, t.retries) for t in cluster.trials[1:]] == [(state, retries)]


def test_preemption_of_every_rank_is_no_retry(cluster):
    jobs = with_mishap(cluster, "pause()")
    for job in [job.says("paused") for job in jobs][::-1]:
        job.send(signal.SIGTERM)
    until(lambda: not any(job.is_running for job in jobs))
    assert [(t.state, t.retries) for t in cluster.trials] == [("complete", 0), ("waiting", 0)]


def test_ranks_on_several_hosts_meet_over_tcp(cluster):
    # That is 127.0.0.1, in a spelling that atune does not take for this host.
    for job in with_mishap(cluster, "pass", master="0x7f000001", LOCAL_WORLD_SIZE=1):
        job.ends()
    assert essence(cluster.trials) == calm(3)


def test_every_rank_can_read_a_study_in_memory_and_optimize_it_again(cluster):
    code = """
        study = atune.create_study(JOURNAL[:7], seed=7)
        for total in (2, 4):
            study.optimize(objective, total)
        say([trial.values for trial in study.trials])
    """
    outputs = {job.ends().output for job in ranks(cluster, code)}
    assert outputs == {f"{[trial[3] for trial in calm(4)]}\n"}


def test_ranks_can_opt_out_and_each_take_trials_of_their_own(cluster):
    jobs = ranks(cluster, "open_study().optimize(blocking, 2)", ATUNE_RANKS="independent")
    for job in [job.says("paused") for job in jobs]:
        job.resume().ends()
    assert len({trial.worker for trial in cluster.trials}) == 2


def test_only_rank_0_may_ask(cluster):
    leader, follower = ranks(cluster, "open_study().ask()")
    leader.ends()
    assert "ATUNE_RANKS=independent" in follower.ends(1).output and len(cluster.trials) == 1
