"""Calling an objective with a finished trial."""

import copy
import os
from pathlib import Path

import pytest

import atune
from tests.support import contents


def training(order, steps=3):
    """It keeps only its latest checkpoint, and saves a model under one name."""

    def objective(trial):
        ask = {
            "x": lambda: trial.suggest_float("x", 0, 1),
            "folder": lambda: trial.folder,
            "checkpoint": lambda: trial.checkpoint,
        }
        got = {name: ask[name]() for name in order.split()}
        last, objective.trained = got["checkpoint"], []
        total = 0.0 if last is None else float(Path(last.reference).read_text())
        for step in range(last.step + 1 if last else 1, steps + 1):
            objective.trained.append(step)
            (path := got["folder"] / f"{step}.pt").write_text(repr(total := total + got["x"]))
            trial.report(total, step, checkpoint=path)
            if last:
                os.remove(last.reference)
            last = trial.checkpoint
        (got["folder"] / "model").write_bytes(os.urandom(8))
        return total

    return objective


@pytest.fixture
def study(journal):
    study = atune.create_study("s", journal)
    study.optimize(training("x folder checkpoint"), 2)
    return study


@pytest.mark.parametrize("order", ["x folder checkpoint", "folder x checkpoint"])
def test_it_trains_from_the_start_and_leaves_the_studys_files_alone(study, journal, order):
    before, objective, best = contents(journal.parent), training(order), study.best_trial
    for _ in range(2):
        assert objective(best) == best.value and objective.trained == [1, 2, 3]
    assert contents(journal.parent) == before
    assert best.checkpoint == (3, str(best.folder / "3.pt")) and best == study.best_trial
    assert study.best_trial.checkpoint == (3, str(best.saved_folder / "3.pt"))
    assert {path.name for path in best.saved_folder.iterdir()} == {"3.pt", "model"}


def test_a_look_at_its_checkpoint_does_not_change_how_it_is_run_afterwards(study):
    objective, best = training("x folder checkpoint"), study.best_trial
    assert best.checkpoint.step == 3
    assert objective(best) == best.value and objective.trained == [1, 2, 3]


@pytest.mark.parametrize("isolate", [False, True])
@pytest.mark.parametrize("order", ["checkpoint x folder", "folder checkpoint x"])
def test_one_that_reads_the_checkpoint_first_is_refused(journal, order, isolate):
    atune.create_study("s", journal).optimize(objective := training(order), 1, isolate=isolate)
    best, before = atune.replay(journal).study().best_trial, contents(journal.parent)
    for _ in range(2):
        with pytest.raises(atune.UsageError, match="would skip its training"):
            objective(best)
    assert objective(atune.FixedTrial(best.params, seed=best.seed)) == best.value
    assert objective.trained == [1, 2, 3] and contents(journal.parent) == before


def test_another_function_can_score_the_trained_model_but_not_train_it_on(study, journal, caplog):
    def score(trial):
        return float(Path(trial.checkpoint.reference).read_text()) / trial.suggest_float("x", 0, 1)

    before = contents(journal.parent)
    assert score(study.best_trial) == pytest.approx(3) and "trains no further" in caplog.text
    with pytest.raises(atune.UsageError, match="replace the study's files"):
        training("checkpoint x folder", steps=4)(study.best_trial)
    assert contents(journal.parent) == before


def test_a_pruned_trial_is_trained_to_the_end_but_not_from_the_studys_checkpoint(journal):
    study = atune.create_study("s", journal)
    training("x folder checkpoint", steps=1)(trial := study.ask())
    study.tell(trial, state="pruned")
    before, x = contents(journal.parent), study.best_params["x"]
    assert training("x folder checkpoint")(study.best_trial) == x + x + x
    with pytest.raises(atune.UsageError, match="replace the study's files"):
        training("checkpoint x folder", steps=1)(study.best_trial)
    assert contents(journal.parent) == before


def test_checkpoints_at_paths_of_the_objectives_own_are_not_overwritten(journal, tmp_path):
    def objective(trial):
        x = trial.suggest_float("x", 0, 1)
        (path := tmp_path / f"{trial.number}.pt").write_bytes(os.urandom(8))
        trial.report(x, 1, checkpoint=path)
        return x

    (study := atune.create_study("s", journal)).optimize(objective, 1)
    before = contents(tmp_path)
    with pytest.raises(atune.UsageError, match=r"outside trial\.folder"):
        objective(study.best_trial)
    assert study.reproduce(objective, 0).same and contents(tmp_path) == before


def test_the_temporary_folder_is_shared_by_clones_and_ends_with_the_snapshot(study):
    best = study.best_trial
    assert (folder := best.folder).is_dir() and copy.deepcopy(best).folder == folder
    del best
    assert not folder.exists()
