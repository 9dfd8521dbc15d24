"""A `Trial` in another process behaves as it does in its worker's."""

import fcntl
import multiprocessing
import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor

import pytest

import atune
from atune.host.sockets import BROKEN, Server
from atune.runners import messages
from atune.schedulers import Asha
from tests.cluster.harness import until
from tests.schedulers.cases import essence, learner
from tests.support import records, run_atune


def train(trial):
    trial.record_cost(2.0)
    return learner(trial, last=4)


def from_another_machine(trial):
    """Its owner's socket is out of reach, and the journal is not."""
    owner = messages.Remote(None, None, trial._owner.stand_in())
    return learner(atune.Trial(pickle.loads(pickle.dumps(owner)), trial._facts), last=4)


@pytest.mark.slow
@pytest.mark.parametrize("width", [1, 2])
def test_a_trial_in_a_pool_or_on_another_machine_is_paused_as_it_is_inline(tmp_path, width):
    def study_of(name, objective):
        settings = {"scheduler": Asha(promote=True), "seed_protocol": atune.SeedProtocol(width)}
        study = atune.create_study(storage=tmp_path / name, **settings)
        study.optimize(objective, 6)
        return essence(study)

    inline = study_of("inline", train)
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        assert study_of("pool", lambda trial: pool.submit(train, trial).result()) == inline
    assert study_of("far", from_another_machine) == inline
    assert len(records(tmp_path / "pool", "worker")) == 1
    costs = [[r["cost"] for r in records(tmp_path / n) if "cost" in r] for n in ("inline", "pool")]
    assert costs[0] == costs[1] != []
    assert run_atune("audit", tmp_path / "far", "--rederive").returncode == 0


def test_a_pickled_trial_outlives_the_process_that_asked_for_it(cluster):
    code = "import pickle; open('../trial', 'wb').write(pickle.dumps(open_study().ask()))"
    cluster.run(code)
    trial = pickle.loads((cluster.folder.parent / "trial").read_bytes())
    x = trial.suggest_float("x", 0, 1)
    trial.record_cost(12.5)
    assert cluster.open_study().tell(trial, 1.0).params == {"x": x}
    assert cluster.records("transition", to="complete")[0]["cost"] == 12.5


def test_a_pause_and_a_cost_survive_a_tell_from_another_handle(journal):
    study = atune.create_study(storage=journal, scheduler=Asha(promote=True))
    (first := study.ask(detached=True)).record_cost(12.5)
    (second := study.ask(detached=True)).report(1.0, 1, checkpoint="saved")
    other = atune.load_study(storage=journal)
    other.tell(first.number, 1.0)
    assert other.tell(second.number, state="pruned").state == "paused"
    assert [move["cost"] for move in records(journal, "transition") if "cost" in move] == [12.5]


def test_a_process_without_the_key_is_not_heard():
    heard = []
    (server := Server(heard.append)).start()
    with pytest.raises(BROKEN):
        server.address._replace(key=b"a guess").connect()
    server.stop()
    assert heard == []


@pytest.mark.skipif(sys.platform != "linux" or os.geteuid(), reason="it takes on another user")
def test_another_user_is_not_heard_even_with_the_key():
    heard = []
    (server := Server(heard.append)).start()
    script = (
        "import os, pickle, sys; address = pickle.load(sys.stdin.buffer); "
        "os.seteuid(int(sys.argv[1])); address.connect()"
    )
    for user, status in [("65534", 1), ("0", 0)]:
        call = [sys.executable, "-c", "import hmac;" + script, user]
        done = subprocess.run(call, input=pickle.dumps(server.address), capture_output=True)
        assert done.returncode == status and (not status or b"EOFError" in done.stderr)
    until(lambda: heard)
    server.stop()
    assert len(heard) == 1


def test_a_slow_sampler_that_needs_no_history_blocks_no_report():
    running, could_report = {}, []

    class Slow(atune.samplers.Random):
        def sample(self, request):
            if request.number == 2:
                reporter = threading.Thread(target=running[0].report, args=(0, 1))
                reporter.start()
                reporter.join(20)
                could_report.append(not reporter.is_alive())
            return super().sample(request)

    def objective(trial):
        trial.suggest_float("x", 0, 1)
        running[trial.number] = trial
        until(lambda: 0 in running and (trial.number or could_report))
        return 0.0

    space = {"x": atune.FloatDistribution(0, 1)}
    atune.create_study(sampler=Slow(), space=space).optimize(objective, 3, n_jobs=2)
    assert could_report == [True]


def test_a_slow_sampler_blocks_no_other_threads_report(journal):
    sampling, reported = threading.Event(), threading.Event()

    class Slow:
        def sample(self, request):
            if request.number == 1:
                sampling.set()
                assert reported.wait(60) and len(request.view.pending) == 2
            return {}

    def objective(trial):
        if trial.number == 0:
            began.set()
            assert sampling.wait(60)
            trial.report(1.0, 1)
            reported.set()
        return 0.0

    study, began = atune.create_study(storage=journal, sampler=Slow()), threading.Event()
    first = threading.Thread(target=lambda: study.tell(t := study.ask(), objective(t)))
    first.start()
    began.wait(60)
    study.tell(study.ask(), 0.0)
    first.join()
    assert study.counts["complete"] == 2


@pytest.mark.slow
@pytest.mark.parametrize("sampler", ["Tpe", "Cmaes", "Nsga2"])
def test_what_threads_sample_while_others_report_can_be_derived_again(journal, sampler):
    study = atune.create_study(
        storage=journal, sampler=getattr(atune.samplers, sampler)(), scheduler=Asha()
    )
    study.optimize(lambda trial: learner(trial) + trial.suggest_float("y", 0, 1), 80, n_jobs=4)
    assert "80 of 80 trials" in run_atune("audit", journal, "--rederive").stdout


def test_a_fork_keeps_a_file_that_got_the_number_of_a_connection_as_it_closed(monkeypatch):
    numbers, is_closed, may_return = [], threading.Event(), threading.Event()

    def close(number, real=os.close):
        """It holds the server's thread where a busy machine might."""
        real(number)
        if numbers == [number] and not is_closed.is_set():
            is_closed.set()
            may_return.wait(60)

    monkeypatch.setattr(os, "close", close)
    monkeypatch.setattr(multiprocessing.connection.Connection._close, "__defaults__", (close,))
    with open(os.devnull) as file:
        (server := Server(lambda connection: numbers.append(connection.fileno()))).start()
        with server.address.connect():
            assert is_closed.wait(60)
            kept = fcntl.fcntl(file, fcntl.F_DUPFD, numbers[0])
            if (child := os.fork()) == 0:
                os._exit(0 if os.path.exists(kept) else 1)
            may_return.set()
    os.close(kept)
    server.stop()
    assert os.waitpid(child, 0)[1] == 0
