"""How people call a study, above all those who come from Optuna."""

import os
import threading

import pytest

import atune
from atune.study.spelling import knows_optunas
from tests.support import bowl, outcomes


def test_a_keyword_of_optunas_works_or_says_what_to_write():
    @knows_optunas("study_name", "load_if_exists", "pruner")
    def create(name=None):
        return name

    assert create(study_name="a", load_if_exists=True, pruner=None) == "a"
    for keywords, advice in [
        ({"pruner": object()}, "write scheduler="),
        ({"load_if_exists": False}, "opens a study that exists"),
        ({"name": "a", "study_name": "b"}, "write name="),
    ]:
        with pytest.raises(atune.UsageError, match=advice):
            create(**keywords)


def test_a_study_can_be_read_in_optunas_words():
    study = atune.create_study("s")
    (trial := study.ask()).report(0.5, 3)
    study.tell(trial, state=atune.TrialState.FAIL)
    [failed] = study.get_trials(deepcopy=False, states=(atune.TrialState.FAIL,))
    assert (study.study_name, failed.state, failed.intermediate_values) == ("s", "failed", {3: 0.5})
    with pytest.raises(atune.UsageError, match="select from the columns"):
        study.trials_dataframe(attrs=("number",))
    with pytest.raises(atune.UsageError, match="user_attrs must map"):
        study.enqueue_trial({"x": 1}, True)


def test_optimize_runs_in_any_thread_but_once_at_a_time(journal):
    study, calm = atune.create_study(storage=journal), atune.create_study()
    begun, refused = threading.Event(), threading.Event()

    def objective(trial):
        begun.set()
        refused.wait()
        return bowl(trial)

    (thread := threading.Thread(target=study.optimize, args=(objective, 3), daemon=True)).start()
    begun.wait()
    with pytest.raises(atune.UsageError, match="optimizing already"):
        study.optimize(bowl, 3)
    refused.set()
    thread.join()
    study.optimize(bowl, 5)
    calm.optimize(bowl, 5)
    assert outcomes(study) == outcomes(calm)


def test_a_result_that_is_returned_against_the_schedulers_advice_counts():
    def objective(trial):
        for step in range(1, 10):
            trial.report(trial.number, step)
            if trial.should_prune():
                return -step
        return 0.0

    study = atune.create_study(scheduler=atune.schedulers.Asha())
    study.optimize(objective, 12)
    assert study.counts["complete"] == 12 and study.best_value < 0


def test_a_released_trial_can_be_told_only_once_it_is_taken_again(journal):
    def interrupted(trial):
        raise KeyboardInterrupt(trial.suggest_float("x", 0, 1))

    study = atune.create_study(storage=journal)
    with pytest.raises(KeyboardInterrupt) as caught:
        study.optimize(interrupted, 1)
    with pytest.raises(atune.Conflict, match=r"is waiting.*ask\(\)"):
        study.tell(0, 1.0)
    assert study.tell(study.ask().number, 1.0).params == {"x": caught.value.args[0]}


def test_a_running_trials_heartbeat_is_its_owners_last_line_and_then_stands_still(journal):
    clock = atune.ManualClock()
    owner, other = (atune.create_study(storage=journal, clock=clock) for _ in range(2))
    owner.enqueue_trial({})
    assert other.trials[0].heartbeat_millis is None
    trial, heard = owner.ask(), []
    for act in (
        lambda: trial.report(1.0, 1),
        lambda: other.set_user_attr("a", 1),
        lambda: owner.tell(trial, 1.0),
        lambda: owner.set_user_attr("a", 2),
    ):
        clock.advance(1)
        act()
        heard.append(other.trials[0].heartbeat_millis)
    assert heard == [1000, 1000, 3000, 3000]


def test_a_journal_may_have_the_longest_name_in_any_script(tmp_path):
    study = atune.create_study(storage=tmp_path / ("研" * 80 + ".jsonl"))
    study.optimize(lambda trial: len(os.listdir(tmp_path)), 1)
    assert study.best_value == 2, "the journal and its pulse"
