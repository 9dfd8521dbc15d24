"""`add_trials` and `atune run --warm-start`."""

import math
import os
import pickle
from dataclasses import replace

import optuna
import pytest

import atune
from atune import Budget, samplers, schedulers
from atune.study import carrying
from tests.samplers.cases import SAMPLERS, eventful, set_aside
from tests.support import bowl, records, run_atune


def study_with(objective, count, storage=None, **options):
    study = atune.create_study(storage=storage, **options)
    study.optimize(objective, count)
    return study


def essence(trials):
    fields = "state params distributions values intermediates constraints error user_attrs"
    return [[getattr(trial, name) for name in fields.split()] for trial in trials]


def by_hand(value, **params):
    return atune.FrozenTrial(0, 0, 0, "complete", params, values=(value,))


@pytest.fixture
def old(tmp_path):
    def objective(trial):
        trial.set_user_attr("scores", [math.inf, trial.number])
        return eventful(trial)

    study_with(objective, 8, path := tmp_path / "old.jsonl", name="first")
    return path


@pytest.mark.slow
def test_trials_arrive_whole_count_toward_the_total_and_are_never_added_twice(old, journal):
    before = atune.replay(old).study().trials
    for new in (8, 0):
        study = atune.create_study(storage=journal, seed=1)
        assert study.add_trials(atune.replay(old).study().trials) == new
        study.optimize(eventful, 11)
    assert essence(study.trials[:8]) == essence(before) and len(study.trials) == 11
    assert study.trials[0].finished_at_millis == before[0].finished_at_millis
    [result] = atune.audit.audit(journal, rederive=True).rederived
    assert (result.trials_matched, result.mismatches, len(result.unchecked)) == (3, [], 8)
    told = run_atune("history", journal, 2).stdout
    assert f"origin: carried from trial 2 of study 'first' in {old}" in told


def test_a_trial_is_known_again_by_any_route(old, journal):
    first = atune.replay(old).study().trials
    middle = atune.create_study(storage=journal)
    middle.optimize(bowl, 1)
    assert middle.add_trials(first[:3]) == 3
    assert middle.add_trials([*first, *first]) == 5
    assert middle.add_trials(atune.replay(journal).study().trials) == 0
    last = atune.create_study()
    assert last.add_trials([*middle.trials, *first]) == 9
    assert last.add_trials(map(replace, first)) == 0


def test_repeated_measurements_by_hand_all_count_once():
    study = atune.create_study(space={"x": atune.FloatDistribution(0, 5)})
    trials = [by_hand(1, x=2), by_hand(1, x=2), by_hand(3, x=1, note="a")]
    assert [study.add_trials(trials), study.add_trials(trials)] == [3, 0]
    assert repr(dict(study.trials[2].params)) == "{'note': 'a', 'x': 1.0}"


@pytest.mark.slow
def test_racing_workers_finish_what_a_killed_one_began(cluster, tmp_path):
    study_with(bowl, 50, old := tmp_path / "old.jsonl")
    script = """
        import atune.study.carrying
        atune.study.carrying._COMMIT_TRIALS = 4
        def work(index):
            study = open_study()
            study.add_trials(atune.replay(old).study().trials)
            study.optimize(lambda trial: trial.suggest_float("x", -9, 9), 60)
        if dies:
            in_next_write(lambda: os.kill(os.getpid(), signal.SIGKILL), b'"trial":21')
            work(0)
        forked(8, work)
    """
    cluster.start(script, old=str(old), dies=True).ends(-9)
    assert 0 < len(cluster.trials) < 50
    cluster.run(script, old=str(old), dies=False)
    assert essence(cluster.trials[:50]) == essence(atune.replay(old).study().trials)
    assert len(cluster.records("import")) == 50 and len(cluster.trials) == 60


@pytest.mark.slow
def test_commits_stay_small_and_a_trial_too_large_for_a_line_stops_all(journal, monkeypatch):
    monkeypatch.setattr(carrying, "_COMMIT_BYTES", 10_000)
    trials = [replace(by_hand(n), user_attrs={"log": "." * 4000}) for n in range(9)]
    study = atune.create_study(storage=journal)
    with pytest.raises(atune.UsageError, match="too large"):
        study.add_trials([*trials, replace(trials[0], user_attrs={"log": "." * 2**24})])
    assert study.add_trials(trials) == 9
    assert sum("more" not in line for line in records(journal, "import")) == 3


def test_unfinished_trials_come_once_they_have_finished(caplog):
    old, study = study_with(bowl, 2), atune.create_study()
    running = old.ask()
    old.enqueue_trial({"x": 1})
    assert study.add_trials(old.trials) == 2 and "2 trial(s) have not finished" in caplog.text
    old.tell(running, 0)
    assert study.add_trials(old.trials) == 1 and study.best_value == 0


def test_what_is_set_aside_there_is_set_aside_here_even_later():
    old, study = study_with(lambda trial: trial.number, 4), atune.create_study()
    for number in (0, 1):
        set_aside(old, number)
        study.add_trials(pickle.loads(pickle.dumps(old.trials)))
        assert (study.best_trial.number, len(study.trials)) == (number + 1, 4)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"direction": "maximize"}, "was minimize, and this one's is maximize"),
        ({"directions": ["minimize"] * 2}, "has 1 objective"),
        ({"seed_protocol": atune.SeedProtocol(3)}, "ran under 1 seed"),
    ],
)
def test_results_that_cannot_be_compared_are_refused(options, words):
    study = atune.create_study(**options)
    with pytest.raises(atune.UsageError, match=words):
        study.add_trials(study_with(bowl, 2).trials)
    assert not study.trials


@pytest.mark.parametrize(
    "wrong",
    [
        "old.jsonl",
        by_hand(1),
        [{"x": 1}],
        [by_hand(1), replace(by_hand(1), values=None)],
        [replace(by_hand(1), values=(1, 2))],
        [replace(by_hand(1, x="a"), distributions={"x": atune.IntDistribution(0, 1)})],
        [replace(by_hand(1), intermediates=[(-1, 0.5)])],
        [by_hand(1, x=[1])],
    ],
)
def test_a_wrong_call_adds_nothing(wrong):
    with pytest.raises(atune.UsageError):
        (study := atune.create_study()).add_trials(wrong)
    assert not study.trials


def test_named_objectives_are_matched_by_name():
    names = {"directions": ["minimize", "maximize"], "metric_names": ["time", "score"]}
    study = atune.create_study(direction="maximize", metric_names=["score"])
    study.add_trials(study_with(lambda trial: [9, trial.number], 3, **names).trials)
    assert [trial.value for trial in study.trials] == [0, 1, 2]


def test_a_fan_keeps_its_replicates_and_cost_under_this_studys_aggregate(journal):
    def objective(trial):
        trial.record_cost(2)
        return trial.replicate

    old = study_with(objective, 2, seed_protocol=atune.SeedProtocol(4))
    study = atune.create_study(storage=journal, seed_protocol=atune.SeedProtocol(3, "worst"))
    study.add_trials(old.trials)
    study.optimize(objective, 3)
    assert study.trial_fan(1) == old.trial_fan(1)[:3] and study.trials[1].value == 2
    assert records(journal, "transition")[0]["cost"] == 8
    assert atune.audit.audit(journal, rederive=True).sound
    (single := atune.create_study()).add_trials(old.trials)
    assert single.best_value == 1.5


@pytest.mark.parametrize("declared", [False, True])
def test_a_name_may_change_its_kind(declared):
    def before(trial):
        trial.suggest_categorical("width", [8, "auto"])
        return trial.suggest_int("n", 1, 3) + trial.suggest_float("share", 0, 1)

    space = {
        "width": atune.IntDistribution(1, 64),
        "n": atune.FloatDistribution(0, 9),
        "share": atune.CategoricalDistribution(["low", "high"]),
    }
    old = study_with(before, 12)
    study = atune.create_study(sampler=samplers.Tpe(), space=space if declared else None)
    study.add_trials(old.trials, space=None if declared else space)
    study.optimize(lambda trial: [trial.suggest(*item) for item in space.items()][1], 16)
    assert [t.params for t in study.trials[:12]] == [t.params for t in old.trials]
    assert type(study.trials[0].params["n"]) is float and study.counts["complete"] == 16


def with_float_layers(trial):
    return trial.suggest_float("layers", 1, 9) if trial.number > 1 else 0.0


@pytest.mark.parametrize("isolate", [False, True])
def test_a_kind_that_changes_unannounced_stops_the_run_at_once(journal, isolate):
    (study := atune.create_study(storage=journal)).add_trials(study_with(bowl, 1).trials)
    with pytest.raises(atune.UsageError, match=r"add_trials\(trials, space=\{'layers': distr"):
        study.optimize(with_float_layers, 9, isolate=isolate)
    assert [trial.state for trial in study.trials[1:]] == ["complete", "failed"]


def test_a_value_of_unknown_range_does_not_set_its_names_kind():
    def objective(trial):
        return trial.suggest_float("x", 0, 5)

    (old := atune.create_study()).enqueue_trial({"x": 3})
    old.tell(old.ask(), 3.0)
    old.optimize(objective, 3)
    (study := atune.create_study()).add_trials(old.trials)
    study.optimize(objective, 5)
    assert study.counts["complete"] == 5 and study.trials[0].params == {"x": 3}
    assert study.trials[1].distributions == old.trials[1].distributions


def test_secrets_are_hidden_or_refused(journal, monkeypatch):
    secret = "hunter2-hunter2"
    monkeypatch.setitem(os.environ, "API_TOKEN", secret)
    study = atune.create_study(storage=journal)
    study.add_trial(replace(by_hand(1), state="failed", error=secret, user_attrs={"a": [secret]}))
    choices = {"x": atune.CategoricalDistribution(["a", secret])}
    for trial in (by_hand(1, x=secret), replace(by_hand(1, x="a"), distributions=choices)):
        with pytest.raises(atune.UsageError, match="holds a secret"):
            study.add_trial(trial)
    assert study.trials[0].error == "[hidden]" and secret not in journal.read_text()


def test_the_handles_limit_is_never_overshot(caplog):
    old, study = study_with(bowl, 5), atune.create_study(budget=Budget(4))
    with pytest.raises(atune.BudgetExhausted, match="bring the study to 5"):
        study.add_trials(old.trials)
    assert [study.add_trials(old.trials[:3]), study.add_trials(old.trials)] == [3, 1]
    assert "no room to carry 1 more" in caplog.text


def learner(trial, last=9):
    x = trial.suggest_float("x", 0, 1)
    for step in range((trial.checkpoint or (0,))[0] + 1, last + 1):
        trial.report(loss := x + 1 / step, step, checkpoint=f"{trial.number}-{step}")
        if trial.should_prune():
            raise atune.TrialPruned
    return loss


def test_carried_trials_use_fidelity_set_the_bar_and_use_no_patience():
    old, study = study_with(learner, 10), atune.create_study()
    study.add_trials(old.trials)
    study.optimize(learner, budget=Budget(fidelity=99))
    assert len(study.trials) == 11
    study.optimize(lambda trial: 5, budget=Budget(patience=3))
    assert len(study.trials) == 13 and study.best_value == old.best_value


def test_an_objective_that_has_dropped_its_constraints_is_warned(old, caplog):
    (study := atune.create_study()).add_trials(atune.replay(old).study().trials)
    study.optimize(lambda trial: -1, 9)
    assert "trial 8 recorded no constraints and carried trials did" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize(
    "scheduler",
    [schedulers.Asha(promote=True), schedulers.Hyperband(), schedulers.Median(), schedulers.Pbt(3)],
    ids=repr,
)
def test_schedulers_go_on_from_longer_curves(scheduler, journal):
    study = atune.create_study(storage=journal, scheduler=scheduler, seed=1)
    study.add_trials(study_with(lambda trial: learner(trial, 27), 6).trials)
    study.optimize(learner, 26)
    assert study.counts["failed"] == 0 and study.counts["complete"] > 6
    assert study.counts["pruned"] + study.counts["paused"] > 0
    [result] = atune.audit.audit(journal, rederive=True).rederived
    assert result.decisions_matched == result.decisions > 0


def test_the_last_step_is_learned_from_the_studys_own_trials():
    study = atune.create_study(scheduler=schedulers.Asha(min_resource=9, promote=True))
    study.add_trials(study_with(lambda trial: learner(trial, 27), 1).trials)
    for x in (0.0, 0.9):
        study.enqueue_trial({"x": x})
        study.optimize(learner, len(study.trials))
    assert study.counts["complete"] == 3


@pytest.mark.slow
@pytest.mark.parametrize("declared", [False, True])
@pytest.mark.parametrize("name", [*SAMPLERS, "Sobol"])
def test_samplers_go_on_in_a_changed_space(name, declared, old, journal):
    space = {
        "x": atune.FloatDistribution(-9, 2),
        "layers": atune.FloatDistribution(1, 80),
        "kind": atune.CategoricalDistribution(["b", "c"]),
        "new": atune.IntDistribution(0, 5),
    }

    def objective(trial):
        trial.record_constraints([0])
        return {name: trial.suggest(name, each) for name, each in space.items()}["x"] ** 2

    sampler = SAMPLERS.get(name, samplers.Sobol)()
    study = atune.create_study(storage=journal, sampler=sampler, space=space if declared else None)
    study.add_trials(atune.replay(old).study().trials, space=space)
    study.optimize(objective, 15)
    for trial in study.trials[8:]:
        assert trial.state != "failed" and trial.distributions == space
    assert atune.audit.audit(journal, rederive=True).rederived[0].trials_matched == 7


@pytest.mark.parametrize("declared", [False, True])
@pytest.mark.parametrize("name", ["Tpe", "GpEi", "Cmaes", "Nsga2"])
def test_samplers_start_near_the_carried_best_in_a_wider_space(name, declared):
    def distance(trial, low=0):
        return sum((trial.suggest_float(name, low, 10) - 8) ** 2 for name in "xy")

    space = dict.fromkeys("xy", atune.FloatDistribution(-10, 10)) if declared else None
    study = atune.create_study(sampler=SAMPLERS[name](), space=space, seed=1)
    study.add_trials(study_with(distance, 40).trials)
    study.optimize(lambda trial: distance(trial, -10), 45)
    # From the middle of the space the distance is 128.
    assert sorted(trial.value for trial in study.trials[40:])[2] < 30


def test_a_new_declared_name_does_not_keep_carried_trials_out_of_a_model():
    def distance(trial):
        return sum((trial.suggest_float(name, -10, 10) - 8) ** 2 for name in "xy")

    space = dict.fromkeys(["x", "y", "new"], atune.FloatDistribution(-10, 10))
    study = atune.create_study(sampler=samplers.GpEi(), space=space)
    study.add_trials(study_with(distance, 30, seed=1).trials)
    study.optimize(distance, 34)
    assert study.best_value < 0.05


def test_optunas_trials_are_taken_as_objects_and_from_its_files(tmp_path):
    def objective(trial):
        trial.report(2.0, 1)
        return trial.suggest_float("x", 0, 1) + trial.suggest_categorical("k", [1, 2])

    theirs = optuna.create_study(storage=f"sqlite:///{tmp_path / 'old.db'}")
    theirs.optimize(objective, 3)
    study = atune.create_study()
    assert study.add_trials(theirs.trials) == 3
    assert study.add_trials(atune.replay(tmp_path / "old.db").study().trials) == 0
    atune.optuna.import_studies(tmp_path / "old.db", tmp_path / "imported.jsonl")
    assert study.add_trials(atune.replay(tmp_path / "imported.jsonl").study().trials) == 0
    assert (study.best_params, study.best_value) == (theirs.best_params, theirs.best_value)
    assert study.trials[0].intermediate_values == {1: 2.0}
    ranges = {"x": optuna.distributions.FloatDistribution(0, 2)}
    for _ in range(2):
        study.add_trial(optuna.trial.create_trial(params={"x": 2}, distributions=ranges, value=0))
    assert (study.best_trial.number, len(study.trials)) == (3, 4)


@pytest.mark.slow
def test_the_command_line_starts_warm(journal, tmp_path):
    old = tmp_path / "old.jsonl"
    for name in ("a", "b"):
        study_with(lambda trial: trial.suggest_int("x", 7, 9), 3, old, name=name)
    program = "--", "sh", "-c", "echo $0", "{x}"
    run = "run", journal, "--float", "x=0:8", "-n", 5, "--warm-start", old
    for more, words in [
        ([], "Name one with --warm-study"),
        (["--warm-study", "b", "--direction", "maximize"], "direction was minimize"),
    ]:
        wrong = run_atune(*run, *more, *program)
        assert wrong.returncode == 2 and words in wrong.stderr and not journal.exists()
    assert "5 trials: 5 complete" in run_atune(*run, "--warm-study", "b", *program).stdout
    settings = tmp_path / "study.toml"
    settings.write_text(f"warm_start = '{old}'\nwarm_study = 'b'\ntrials = 5")
    again = run_atune("run", journal, "-c", settings, *program)
    assert "has 5 trials, 3 of them carried over, and its budget (trials) is met" in again.stderr
