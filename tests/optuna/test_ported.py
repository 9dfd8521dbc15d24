"""Code that was written for Optuna, in which only the line that makes the study has changed."""

import dataclasses
import datetime
import enum
import pickle

import optuna
import pytest
from optuna.study import StudyDirection
from optuna.trial import TrialState
from sklearn.datasets import load_breast_cancer, load_iris
from sklearn.linear_model import SGDClassifier
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

import atune
from atune.model import frozen
from tests.support import need_module

pytestmark = pytest.mark.filterwarnings("ignore")


def parabola(trial):
    return (trial.suggest_float("x", -10, 10) - 2) ** 2 + trial.suggest_categorical("y", [-1, 1])


def pruning_study(**options):
    return atune.create_study(scheduler=atune.schedulers.Median(n_startup_trials=2), **options)


def check_pruned_and_complete(study):
    pruned = study.get_trials(deepcopy=False, states=[TrialState.PRUNED])
    complete = [t for t in study.trials if t.state == TrialState.COMPLETE]
    assert pruned and complete and len(pruned) + len(complete) == len(study.trials)


def test_a_function_and_its_best_trial():
    study = atune.create_study(direction=StudyDirection.MINIMIZE, sampler=atune.samplers.Tpe())
    study.optimize(parabola, n_trials=40, timeout=600)
    assert study.best_params["y"] == -1 and abs(study.best_params["x"] - 2) < 1
    assert parabola(study.best_trial) == study.best_value
    assert parabola(atune.FixedTrial({"x": 2, "y": 1})) == 1
    assert datetime.timedelta(0) <= study.best_trial.duration < datetime.timedelta(minutes=10)


def test_a_choice_of_classifiers():
    def objective(trial):
        if trial.suggest_categorical("model", ["svc", "tree"]) == "svc":
            model = SVC(C=trial.suggest_float("c", 1e-3, 1e3, log=True))
        else:
            model = DecisionTreeClassifier(max_depth=trial.suggest_int("depth", 1, 8, log=True))
        return cross_val_score(model, *load_iris(return_X_y=True), cv=3).mean()

    study = atune.create_study(direction="maximize")
    study.optimize(objective, n_trials=8)
    assert study.direction == StudyDirection.MAXIMIZE and study.best_trial.value > 0.9
    assert {len(t.params) for t in study.trials} == {2}


def test_pruning_with_optunas_own_exception():
    X, y = load_iris(return_X_y=True)

    def objective(trial):
        model = SGDClassifier(alpha=trial.suggest_float("a", 1e-5, 10, log=True), random_state=0)
        for step in range(6):
            trial.report(model.partial_fit(X, y, classes=[0, 1, 2]).score(X, y), step)
            if trial.should_prune():
                raise optuna.TrialPruned
        return model.score(X, y)

    (study := pruning_study(direction="maximize")).optimize(objective, n_trials=12)
    check_pruned_and_complete(study)


@pytest.mark.parametrize("isolate", [False, True])
def test_the_pruning_callback_for_lightgbm(isolate):
    need_module("optuna_integration"), need_module("lightgbm")
    import lightgbm
    from optuna_integration import LightGBMPruningCallback

    X, y = load_breast_cancer(return_X_y=True)

    def objective(trial):
        rate = trial.suggest_float("rate", 1e-3, 0.3, log=True)
        params = {"objective": "binary", "learning_rate": rate, "verbosity": -1}
        callbacks = [LightGBMPruningCallback(trial, "binary_logloss")]
        train, valid = lightgbm.Dataset(X[::2], y[::2]), lightgbm.Dataset(X[1::2], y[1::2])
        booster = lightgbm.train(params, train, 5, valid_sets=[valid], callbacks=callbacks)
        return booster.best_score["valid_0"]["binary_logloss"]

    (study := pruning_study()).optimize(objective, n_trials=8, isolate=isolate)
    check_pruned_and_complete(study)


def test_the_pruning_callback_for_xgboosts_cross_validation():
    need_module("optuna_integration"), need_module("xgboost")
    import xgboost
    from optuna_integration import XGBoostPruningCallback

    def objective(trial):
        params = {"objective": "binary:logistic", "eta": trial.suggest_float("eta", 0.01, 0.5)}
        data = xgboost.DMatrix(*load_breast_cancer(return_X_y=True))
        callbacks = [XGBoostPruningCallback(trial, "test-logloss")]
        return xgboost.cv(params, data, 3, 2, callbacks=callbacks)["test-logloss-mean"].values[-1]

    (study := pruning_study()).optimize(objective, n_trials=8)
    check_pruned_and_complete(study)


@pytest.mark.slow
def test_the_pruning_callback_for_lightning():
    need_module("optuna_integration"), need_module("lightning")
    import lightning
    import torch
    from optuna_integration import PyTorchLightningPruningCallback

    class Net(lightning.LightningModule):
        def __init__(self, rate):
            super().__init__()
            self.rate, self.weight = rate, torch.nn.Parameter(torch.ones(()))

        def training_step(self, batch):
            return self.weight**2

        def validation_step(self, batch):
            self.log("loss", self.weight**2)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), self.rate)

    def objective(trial):
        callback = PyTorchLightningPruningCallback(trial, monitor="loss")
        off = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar"], False)
        trainer = lightning.Trainer(max_epochs=3, callbacks=[callback], **off)
        data = torch.utils.data.DataLoader([0.0])
        trainer.fit(Net(trial.suggest_float("rate", 0, 0.4)), data, data)
        callback.check_pruned()
        return trainer.callback_metrics["loss"].item()

    (study := pruning_study()).optimize(objective, n_trials=8)
    check_pruned_and_complete(study)


def test_two_objectives():
    def objective(trial):
        return (x := trial.suggest_float("x", 0, 4)) ** 2, -((x - 2) ** 2)

    study = atune.create_study(directions=["minimize", StudyDirection.MAXIMIZE])
    study.optimize(objective, n_trials=30)
    assert study.directions == [StudyDirection.MINIMIZE, StudyDirection.MAXIMIZE]
    assert max(study.best_trials, key=lambda t: t.values[1]).params["x"] == pytest.approx(2, 0.2)


def test_optunas_callback_that_counts_complete_trials():
    def objective(trial):
        if trial.suggest_float("x", 0, 1) < 0.5:
            raise optuna.TrialPruned
        return 0

    study = atune.create_study()
    study.optimize(objective, 99, callbacks=[optuna.study.MaxTrialsCallback(4)])
    assert study.counts["complete"] == 4 and study.trials[-1].state == TrialState.COMPLETE


def test_an_objective_that_skips_repeats_and_a_table_of_its_trials():
    def objective(trial):
        trial.suggest_int("n", 0, 2)
        for earlier in trial.study.get_trials(deepcopy=False, states=(TrialState.COMPLETE,)):
            if earlier.params == trial.params:
                raise optuna.TrialPruned
        trial.set_user_attr("square", trial.params["n"] ** 2)
        return trial.params["n"]

    study = atune.create_study()
    study.enqueue_trial({"n": 2})
    study.optimize(objective, n_trials=15)
    frame = study.trials_dataframe()
    assert sorted(frame[frame.state == "COMPLETE"].user_attrs_square) == [0, 1, 4]
    assert (frame.state == "complete").sum() == 3 and (frame.state != "PRUNED").sum() == 3


def test_ask_and_tell():
    study = atune.create_study()
    for state in (TrialState.COMPLETE, TrialState.PRUNED, TrialState.FAIL):
        trial = study.ask()
        study.tell(trial, parabola(trial) if state == TrialState.COMPLETE else None, state)
        assert study.trials[-1].state == state
    with pytest.raises(atune.UsageError, match="not running"):
        study.tell(study.ask(), 1.0, TrialState.RUNNING)


def test_a_state_or_a_direction_equals_its_own_spellings_and_no_other():
    theirs = {state.name: state for state in TrialState} | {"FAILED": TrialState.FAIL}
    for state in atune.TrialState:
        name = state.name
        for other in TrialState:
            assert (state == other) == (other == state) == (other is theirs.get(name))
            assert (state != other) == (other != state) == (other is not theirs.get(name))
        assert state == state.value and state == name and {state.value: 1}[state]
        assert all(state != other for other in (5, True, None, [], StudyDirection.MINIMIZE))
        assert pickle.loads(pickle.dumps(state)) is state
    assert atune.create_study().direction != StudyDirection.MAXIMIZE


SAMPLERS = ["Auto", "Random", "Tpe", "GpEi", "Cmaes", "Nsga2", "Grid", "Sobol", "Dehb", "Carbs"]


@pytest.mark.parametrize("name", SAMPLERS)
def test_a_seed_on_a_sampler_is_told_where_it_belongs(name):
    with pytest.raises(atune.UsageError, match=f"{name} has no seed=: give seed= to create_study"):
        getattr(atune.samplers, name)(seed=1)


def test_a_member_that_only_optuna_has_names_ours():
    study = atune.create_study()
    with pytest.raises(AttributeError, match=r"suggest_float\(name, low, high, log=True\)"):
        study.ask().suggest_loguniform("x", 1, 2)
    with pytest.raises(AttributeError, match="metric_names="):
        study.set_metric_names(["loss"])


def test_a_pruner_that_is_assigned_is_refused():
    with pytest.raises(atune.UsageError, match="give scheduler="):
        atune.create_study().pruner = atune.schedulers.Median()


def test_an_attribute_set_on_a_finished_trial_shows_in_that_object_alone():
    (study := atune.create_study()).optimize(parabola, 1)
    (best := study.best_trial).set_user_attr("test", 0.9)
    assert best.user_attrs == {"test": 0.9} and study.best_trial.user_attrs == {}


def test_given_parameters_are_checked_and_keep_their_kind(caplog):
    Kind = enum.StrEnum("Kind", "a b")
    trial = atune.FixedTrial({"kind": "b", "flag": True, "x": 9})
    assert trial.suggest_categorical("kind", list(Kind)) is Kind.b
    assert trial.suggest_categorical("flag", [1, True]) is True
    assert repr(trial.suggest_float("x", 0, 1)) == "9.0" and "outside" in caplog.text
    for call, cause in [
        (lambda: trial.suggest_int("y", 0, 1), "no value for 'y'"),
        (lambda: trial.suggest_int("kind", 0, 1), "not a number"),
        (lambda: trial.suggest_categorical("kind", ["c"]), "not one of the choices"),
    ]:
        with pytest.raises(atune.UsageError, match=cause):
            call()


@pytest.mark.parametrize("width", [1, 2])
def test_a_snapshot_has_the_seed_and_checkpoint_that_its_objective_had(width, journal):
    seen, told = {}, []

    def objective(trial):
        trial.report(0.0, 1, checkpoint=(path := trial.folder / "1.pt"))
        seen.setdefault(trial.number, (trial.seed, (1, str(path)), trial.folder))
        return 0.0

    study = atune.create_study("s", journal, seed=5, seed_protocol=atune.SeedProtocol(width))
    study.optimize(objective, 2, callbacks=[lambda study, trial: told.append(trial)])
    for trials in (told, atune.replay(journal).study().trials, pickle.loads(pickle.dumps(told))):
        assert {t.number: (t.seed, t.checkpoint, t.saved_folder) for t in trials} == seen
    (other := atune.create_study(seed_protocol=atune.SeedProtocol(width))).add_trials(told)
    assert other.trials[0].seed is None and dataclasses.replace(told[0]).duration is None


def ended_each_way(library):
    study = library.create_study()
    for state in (TrialState.COMPLETE, TrialState.PRUNED, TrialState.FAIL, TrialState.COMPLETE):
        trial = study.ask()
        trial.suggest_int("width", 7, 7), trial.suggest_int("depth", 2, 2)
        study.tell(trial, trial.number + 0.5 if state == TrialState.COMPLETE else None, state)
    study.ask()
    return study


@pytest.mark.parametrize(
    "idiom",
    [
        "[t.state.name for t in study.trials]",
        "[t.state.name in ('FAIL', 'PRUNED') for t in study.trials]",
        "[[t.state == number for number in range(5)] for t in study.trials]",
        "study.direction == 1, study.direction == 2, study.direction.name",
        "[(t.values == [0.5], [0.5] == t.values, t.values != [0.5]) for t in study.trials]",
        "[t.values for t in study.best_trials]",
        "[*study.best_params.values()]",
        "[*frame.state.isin(['COMPLETE', 'FAIL'])]",
        "[*frame.sort_values('number', ascending=False)[1:].state.isin({'FAIL'})]",
        "[*frame.query('state == \"COMPLETE\"').number]",
        '[*frame.query(\'state not in ["FAIL", "RUNNING"]\').number]',
        "[*frame.dropna().number], [*frame[1:].dropna(subset=['value']).number]",
        "[*frame.state.map({'COMPLETE': 1, 'FAIL': 2}).fillna(0)]",
        "[*frame.state.str.lower().str[:4].isin(['fail'])]",
    ],
)
def test_an_idiom_gives_what_it_gives_in_optuna(idiom):
    ours, theirs = (
        eval(idiom, {"study": study, "frame": study.trials_dataframe()})
        for study in map(ended_each_way, (atune, optuna))
    )
    assert ours == theirs


def test_atunes_own_spellings_hold_beside_optunas():
    study = ended_each_way(atune)
    best, frame = study.best_trial, study.trials_dataframe()
    assert study.trials[2].state.name in {"FAILED"}
    assert all(state == state.name.lower() for state in atune.TrialState)
    assert best.values == (0.5,) and {(0.5,): 1}[best.values] and best.values != (0.5, 1)
    assert pickle.loads(pickle.dumps(best)).values == [0.5]
    assert {t.state for t in study.trials} == {"complete", "pruned", "failed", "running"}
    for failed in ("failed", atune.TrialState.FAILED, TrialState.FAIL):
        assert [*frame[frame.state == failed].number] == [2]
        assert [*frame[frame.state.isin([failed])].number] == [2]
        assert (frame.state != failed).sum() == 4


def test_values_in_another_order_than_optunas_are_warned_of(caplog):
    frozen._warn_of_order.cache_clear()
    (in_order := atune.create_study()).optimize(parabola, 1)
    assert len(in_order.best_trial.params.values()) == 2 and not caplog.text
    best = ended_each_way(atune).best_trial
    assert {**best.params} == {"depth": 2, "width": 7} and "sorted by name" not in caplog.text
    assert [*best.params.values()] == [2, 7] and "sorted by name" in caplog.text


@pytest.mark.parametrize("plot", ["plot_optimization_history", "plot_parallel_coordinate"])
def test_optunas_plots_say_how_to_open_the_study_for_them(plot, journal):
    draw, study = getattr(optuna.visualization, plot), atune.create_study("s", journal)
    study.optimize(lambda trial: trial.suggest_float("x", 0, 1), 3)
    with pytest.raises((TypeError, AttributeError), match="storage=atune.optuna.Storage"):
        draw(study)
    assert draw(optuna.load_study(study_name="s", storage=atune.optuna.Storage(journal))).data
