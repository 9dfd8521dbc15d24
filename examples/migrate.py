"""Move a study from Optuna to atune: read its journal, import it, and carry on.

python examples/migrate.py [NEW_JOURNAL]    (needs the `optuna` extra, to make the old study)
"""

import sys
import tempfile

import optuna

import atune


def objective(trial):
    """Both tuners can run this as it stands."""
    x = trial.suggest_float("x", -10, 10)
    depth = trial.suggest_int("depth", 1, 8)
    return (x - 2) * (x - 2) + abs(depth - 5)


def make_old_study(path):
    """Six finished trials, one whose worker never came back, and one still in the queue."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    storage = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend(path))
    study = optuna.create_study(study_name="migrate", storage=storage)
    for depth in range(1, 9):
        study.enqueue_trial({"x": 2.5 * depth - 11, "depth": depth})
    study.optimize(objective, n_trials=6)
    objective(study.ask())


def main(old, journal):
    make_old_study(old)

    # Reading needs no import, and no Optuna.
    before = atune.replay(old).study()
    print("in Optuna's journal:", *(trial.state for trial in before.trials), file=sys.stderr)

    # On the command line: atune import OLD -o NEW_JOURNAL
    imported = atune.optuna.import_studies(old, journal)
    print("to be run again:", imported.requeued, file=sys.stderr)

    # n_trials is the total. Trials 6 and 7 run first, with their values, and then 32 new ones.
    study = atune.load_study("migrate", journal, sampler=atune.samplers.Auto())
    study.optimize(objective, n_trials=40)
    print("trial 0 came from:", study.trials[0].user_attrs["atune:source"], file=sys.stderr)
    print(atune.parity_block(study))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(f"{folder}/optuna.log", sys.argv[1] if len(sys.argv) > 1 else f"{folder}/new.jsonl")
