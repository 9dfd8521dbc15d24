import pytest

import atune
from atune import samplers, schedulers
from tests.audit.journals import Cluster, cli, cli_json, climbing, interleave, line_of


def square(trial, high=5):
    return trial.suggest_float("x", -5, high) ** 2


def run(path, objective=square, trials=16, workers=1, queued=None, **arguments):
    cluster = Cluster()
    handles = [cluster.worker(**arguments) for _ in range(workers)]
    if queued:
        handles[0].enqueue_trial(queued)
    interleave(handles, objective, trials)
    return cluster.save(path)


TPE, ASHA = {"sampler": samplers.Tpe()}, {"objective": climbing, "scheduler": schedulers.Asha()}
CASES = [
    ("seed", 0, {}, {"seed": 1}),
    ("space", 3, {}, {"objective": lambda trial: square(trial, 5 + (trial.number >= 3))}),
    ("space", 0, {}, {"objective": lambda trial: square(trial) + 0 * trial.suggest_int("n", 0, 1)}),
    ("sampler", 10, {}, TPE),
    ("view", 10, TPE, TPE | {"workers": 3}),
    ("directions", 10, TPE, TPE | {"direction": "maximize"}),
    ("objective", 7, TPE, TPE | {"objective": lambda trial: square(trial) + (trial.number == 7)}),
    ("enqueued", 0, {}, {"queued": {"x": 1.0}}),
    ("scheduler", None, {"objective": climbing}, ASHA),
    ("length", 16, {}, {"trials": 17}),
]


@pytest.mark.parametrize(("cause", "number", "a", "b"), CASES, ids=[case[0] for case in CASES])
def test_it_names_the_first_trial_that_differs_and_the_cause(tmp_path, cause, number, a, b):
    paths = run(tmp_path / "a", **a), run(tmp_path / "b", **b)
    if number is None:
        number = atune.replay(paths[1]).study().get_trials("pruned")[0].number
    for found in (atune.audit.diff(*paths), atune.audit.diff(*paths[::-1])):
        assert (found.cause, found.number) == (cause, number)


def test_random_search_is_the_same_run_for_any_count_of_workers(tmp_path):
    paths = run(tmp_path / "a"), run(tmp_path / "b", workers=4)
    assert cli_json("diff", *paths) == {"same": True, "difference": None}


def test_the_command_cites_a_line_of_each(tmp_path):
    paths = run(tmp_path / "a"), run(tmp_path / "b", seed=9)
    printed = cli("diff", *paths).stdout
    assert printed.count(f"[line {line_of(paths[0], op='params', used=['x'])}]") == 2
    assert "cause: seed: 0 in A, 9 in B" in printed


def test_a_result_that_is_set_aside_in_one_run_is_a_difference(tmp_path):
    a, b = run(tmp_path / "a"), run(tmp_path / "b")
    line = atune.audit.set_aside(b, 4, "a leak").line
    found = atune.audit.diff(a, b)
    assert (found.cause, found.number, found.line_b) == ("set aside", 4, line)
    atune.audit.set_aside(a, 4, "the same leak")
    assert atune.audit.diff(a, b) is None
