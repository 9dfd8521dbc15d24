"""A forked or unpickled handle is a new worker, and a child keeps nothing of its parent's alive."""

import pickle

import pytest

import atune
from tests.cluster.harness import calm, essence, in_both_lock_modes, until
from tests.cluster.job import objective

SHARE = """
    import multiprocessing
    def work(study):
        trial = study.ask()
        study.tell(trial, objective(trial))
        study.optimize(objective, 30)
    if __name__ == "__main__":
        study = open_study()
        study.optimize(objective, 1)
"""
WAYS = {
    "fork": "forked(3, lambda _: work(study))",
    "pool": "with multiprocessing.get_context('spawn').Pool(3) as p: p.map(work, [study] * 3)",
    "joblib": "import joblib; joblib.Parallel(3)(joblib.delayed(work)(study) for _ in range(3))",
}


@pytest.mark.slow
@pytest.mark.parametrize("way", WAYS)
def test_each_child_is_a_worker_of_its_own(cluster, way):
    cluster.run(f"{SHARE}        {WAYS[way]}")
    trials, workers = cluster.trials, cluster.records("worker")
    assert len(trials) >= 30 and essence(trials) == calm(len(trials))
    assert len({worker["token"] for worker in workers}) == len({t.worker for t in trials}) == 4
    assert len(cluster.records("transition", to="running")) == len(trials)
    assert cluster.litter == []


def test_a_pickle_does_not_bind_to_another_journal_at_the_same_path(cluster):
    pickled = pickle.dumps(cluster.open_study())
    cluster.journal.unlink()
    cluster.open_study()
    with pytest.raises(atune.JournalChanged, match="not the journal"):
        pickle.loads(pickled)


@in_both_lock_modes
def test_a_child_forked_under_the_lock_does_not_keep_it_when_its_parent_dies(cluster, lock):
    code = """
        def fork_and_die():
            if os.fork() == 0:
                pause()
            os._exit(0)
        study = open_study(LOCK)
        in_next_write(fork_and_die)
        study.set_user_attr("a", 1)
    """
    parent = cluster.run(code, LOCK=lock)
    until(lambda: "paused" in parent.output)
    cluster.run("open_study().optimize(objective, 2)")
    assert parent.family() and essence(cluster.trials) == calm(2)


def test_a_data_loaders_child_does_not_keep_a_dead_workers_heartbeat_going(cluster):
    code = """
        move_to("far")
        open_study().optimize(lambda trial: pause() if os.fork() else time.sleep(999), 1)
    """
    worker = cluster.start(code).says("paused").kill()
    until(lambda: len(worker.family()) == 1, "only the child to be left")
    cluster.open_study().optimize(objective, 1)
    assert cluster.records("retry")[0]["why"] == "its process is gone"


def test_a_child_forked_while_another_thread_commits_can_use_the_handle(cluster):
    code = """
        study = open_study()
        busy = threading.Thread(target=lambda: study.optimize(objective))
        busy.start()
        for index in range(8):
            forked(1, lambda _: study.set_user_attr(f"child {index}", len(study.trials)))
        while busy.is_alive():
            study.stop()
            busy.join(0.01)
    """
    cluster.run(code)
    assert len(cluster.open_study().user_attrs) == 8 and set(cluster.states) == {"complete"}


@pytest.mark.slow
@in_both_lock_modes
def test_a_clean_run_leaves_no_process_descriptor_thread_or_file(cluster, lock):
    code = """
        import gc
        def use(total):
            study = open_study(LOCK)
            study.optimize(objective, total, n_jobs=2)
            trial = study.ask()
            study.tell(trial, objective(trial))
            study.optimize(objective, total + 2)
        def descriptors():
            while threading.active_count() > 1:
                time.sleep(0.01)
            gc.collect()
            return len(os.listdir("/proc/self/fd"))
        use(3)
        before = descriptors()
        for total in (9, 15, 21):
            use(total)
        assert descriptors() == before
        assert os.listdir() == [JOURNAL]
        trial = (study := open_study()).ask()
        study.tell(trial, objective(trial))
    """
    job = cluster.run(code, LOCK=lock)
    until(lambda: not job.family(), "the helpers to end")
    assert job.output == "" and cluster.litter == [] and essence(cluster.trials) == calm(24)


def test_a_child_of_an_objectives_thread_can_exit_and_gives_nothing_back(cluster):
    code = """
        def train(trial):
            if (child := os.fork()) == 0:
                sys.exit()
            os.waitpid(child, 0)
            return objective(trial)
        open_study().optimize(train, 1, n_jobs=2)
    """
    cluster.run(code)
    assert essence(cluster.trials) == calm(1) and not cluster.records("retry")
