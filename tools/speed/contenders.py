"""The three tuners behind one interface, each with its default journal and random search."""

import importlib

FLOATS = [f"x{index}" for index in range(10)]


def objective(trial):
    return sum(trial.suggest_float(name, -5.0, 5.0) ** 2 for name in FLOATS)


def training(trial, pruned):
    """Up to nine reports. `pruned` is the library's exception."""
    height = objective(trial)
    for step in range(1, 10):
        trial.report(height + 1 / step, step)
        if trial.should_prune():
            raise pruned
    return height + 1 / 9


class Atune:
    objective = staticmethod(objective)
    # Its n_trials is the study's total, where the peers' is each worker's share.
    shares_budget = True

    def __init__(self):
        self.library = importlib.import_module("atune")
        # Names are imported on first use, and no contender's imports are timed.
        self.create, self.load = self.library.create_study, self.library.load_study
        self.replay = self.library.replay

    def create_study(self, path):
        return self.create("bench", path)

    def load_study(self, path):
        return self.load("bench", path)

    def read_best(self, path):
        return self.replay(path).study().best_value


class Peer:
    objective = staticmethod(objective)
    shares_budget = False

    def create_study(self, path):
        return self.library.create_study(**self.arguments(path))

    def load_study(self, path):
        return self.library.load_study(**self.arguments(path))

    def read_best(self, path):
        return self.load_study(path).best_trial.values[0]

    def arguments(self, path):
        sampler = self.library.samplers.RandomSampler()
        return {"study_name": "bench", "storage": self.storage(path), "sampler": sampler}


class Optuna(Peer):
    def __init__(self):
        self.library = importlib.import_module("optuna")
        self.library.logging.set_verbosity(self.library.logging.ERROR)

    def storage(self, path):
        storages = self.library.storages
        return storages.JournalStorage(storages.journal.JournalFileBackend(path))


class Rustuna(Peer):
    def __init__(self):
        self.library = importlib.import_module("rustuna")

    def storage(self, path):
        return self.library.storages.JournalFileStorage(path)


class SearchingAtune(Atune):
    def objective(self, trial):
        return training(trial, self.library.TrialPruned)

    def create_study(self, path):
        sampler, scheduler = self.library.samplers.Tpe(), self.library.schedulers.Asha()
        return self.create("bench", path, sampler=sampler, scheduler=scheduler)


class SearchingOptuna(Optuna):
    objective = SearchingAtune.objective

    def arguments(self, path):
        sampler = self.library.samplers.TPESampler()
        pruner = self.library.pruners.SuccessiveHalvingPruner(min_resource=1, reduction_factor=3)
        return super().arguments(path) | {"sampler": sampler, "pruner": pruner}


CONTENDERS = {"atune": Atune, "Optuna": Optuna, "Rustuna": Rustuna}
# With TPE and successive halving. Rustuna has no pruner.
SEARCHERS = {"atune": SearchingAtune, "Optuna": SearchingOptuna}
