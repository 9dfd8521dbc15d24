"""No reader states what an Optuna file, or an import of one, does not hold."""

import re

import optuna
import pytest

import atune
from atune.audit import audit, diff, history
from atune.optuna import import_studies
from tests.audit.journals import cli, cli_json
from tests.optuna.comparing import optuna_journal
from tests.web.packs import data_of

KINDS = ["journal", "database", "imported journal", "imported database", "storage"]


def objective(trial):
    return trial.suggest_float("x", 0, 1)


def make(kind, folder):
    """Trials 0 and 1 are complete, the later with the worse value, and trial 2 is running."""
    path = folder / "optuna"
    if kind == "storage":
        storage = atune.optuna.Storage(path)
    else:
        storage = optuna_journal(path) if "journal" in kind else f"sqlite:///{path}"
    study = optuna.create_study(storage=storage, sampler=optuna.samplers.RandomSampler(seed=5))
    study.optimize(objective, 1)
    study.add_trial(optuna.trial.create_trial(value=9.0))
    objective(study.ask())
    if "imported" in kind:
        import_studies(path, path := folder / "imported.jsonl")
    return path


def report_of(path):
    return data_of(cli("report", path, "-o", "-").stdout)


@pytest.mark.parametrize("kind", KINDS)
def test_no_reader_gives_a_seed(kind, tmp_path):
    path = make(kind, tmp_path)
    study = atune.replay(path).study()
    assert study.seed is None
    assert "\nseed: null\n" in atune.parity_block(study)
    assert cli_json("replay", path)["studies"][0]["seed"] is None
    assert report_of(path)["studies"][0]["seed"] is None
    for number in range(3):
        told = history(path, number)
        assert (told.seeds, told.knowledge) == ([], None)
    for command, *rest in (["replay"], ["audit"], ["history", 2], ["export"]):
        assert not re.search(r"seed:? \d", cli(command, path, *rest).stdout)


def test_an_import_has_a_seed_once_atune_carries_it_on(tmp_path):
    path, seeds = make("imported journal", tmp_path), []
    atune.load_study(storage=path).optimize(lambda t: seeds.append(t.seed) or objective(t), 4)
    assert cli_json("replay", path)["studies"][0]["seed"] == 0
    assert [history(path, n).seeds for n in range(4)] == [[], [], seeds[:1], seeds[1:]]
    # Optuna drew the parameters of trial 2.
    assert [history(path, n).knowledge is None for n in (2, 3)] == [True, False]


def test_a_diff_blames_no_seed_or_scheduler_that_is_not_recorded(tmp_path):
    def run(name, steps, value):
        study = optuna.create_study(storage=optuna_journal(tmp_path / name))
        trial = study.ask()
        for step in range(steps):
            trial.report(value, step)
        study.tell(trial, state=optuna.trial.TrialState.PRUNED)
        return tmp_path / name

    assert diff(run("a", 1, 1.0), run("b", 2, 1.0)).cause == "unknown"
    ours = atune.create_study(storage=tmp_path / "ours", seed=7)
    ours.optimize(lambda trial: trial.report(2.0, 0) or 2.0, n_trials=1)
    difference = diff(tmp_path / "a", tmp_path / "ours")
    assert difference.why == "the same parameters gave another result"


def test_a_diff_blames_no_seed_for_parameters_that_optuna_drew(tmp_path):
    study = optuna.create_study(storage=optuna_journal(tmp_path / "optuna"))
    objective(study.ask())
    import_studies(tmp_path / "optuna", tmp_path / "imported")
    atune.create_study(storage=tmp_path / "ours", seed=7).optimize(objective, n_trials=1)
    assert diff(tmp_path / "imported", tmp_path / "ours").cause == "unknown"


def test_an_audit_takes_no_worker_for_alive_and_keeps_the_order_of_times(tmp_path):
    findings = audit(make("journal", tmp_path)).findings
    assert [f.evidence["alive"] for f in findings if "alive" in f.evidence] == [None]
    assert [f.trials for f in findings if "from_micros" in f.evidence] == [[0]]


@pytest.mark.parametrize(("kind", "workers"), [("journal", 1), ("database", None)])
def test_a_report_counts_only_workers_and_losses_that_are_recorded(kind, workers, tmp_path):
    work = report_of(make(kind, tmp_path))["studies"][0]["work"]
    assert (work["workers"], work["lost"]) == (workers, None)
