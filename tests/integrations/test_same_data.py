"""A trial that resumes, or a fork, is never scored on rows that its model has trained on."""

import itertools
import random
from importlib import import_module

import numpy as np
import pytest

import atune
from tests.integrations.trainings import PauseEachStep, fork_of
from tests.support import need_module

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

POOL = np.random.default_rng(0).normal(size=(40, 2))
# Half of the rows are of each class, and each split below lists one class after the other.
LABELS = np.arange(40) % 2


@pytest.fixture(params=["lightning", "transformers"])
def train(request, tmp_path):
    """Trains for four epochs, and is scored on `valid`."""
    need_module(request.param)
    import torch

    framework = import_module(request.param)
    callbacks = import_module(f"atune.integrations.{request.param}")

    class Net(getattr(framework, "LightningModule", torch.nn.Module)):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(2, 1)

        def forward(self, x, labels):
            return {"loss": (self.layer(x.float()).flatten() - labels).square().mean()}

        def training_step(self, batch):
            return self(**batch)["loss"]

        def validation_step(self, batch):
            self.log("loss", self.training_step(batch))

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    def train(trial, valid, sampler=None):
        trial.suggest_float("unused", 0, 1)
        ours, rows = [callbacks.Callback(trial, "loss")], rows_of(range(8))
        if request.param == "transformers":
            options = {"eval_strategy": "epoch", "num_train_epochs": 4, "disable_tqdm": True}
            options["seed"] = random.randrange(2**31)
            arguments = framework.TrainingArguments(tmp_path, use_cpu=True, **options)
            framework.Trainer(Net(), arguments, None, rows, valid, callbacks=ours).train()
        else:
            quiet = {"enable_checkpointing": False, "enable_progress_bar": False, "logger": False}
            loader = torch.utils.data.DataLoader
            trainer = framework.Trainer(max_epochs=4, callbacks=ours, **quiet)
            trainer.fit(Net(), loader(rows, 4), loader(valid, 4, sampler=sampler))
        return 0.0

    return train


def rows_of(indices, scale=1.0):
    return [{"x": (POOL[i] * scale).astype("f4"), "labels": LABELS[i]} for i in indices]


def paused(objective):
    study = atune.create_study(scheduler=PauseEachStep())
    study.optimize(objective, 1)
    return study.trials[0]


def test_a_split_that_nobody_seeded_is_drawn_alike_in_each_call(train):
    import torch

    def objective(trial):
        drawn = (*random.sample(range(40), 3), *np.random.choice(40, 3), *torch.randperm(40)[:3])
        (resumed if trial.checkpoint else fresh).append(tuple(map(int, drawn)))
        return train(trial, rows_of(drawn))

    fresh, resumed = [], []
    assert paused(objective).state == "complete"
    assert resumed == [fresh[-1]] * 3
    fresh, resumed = [], []
    assert fork_of(objective, objective).state == "complete"
    assert len(set(fresh)) == len(fresh) and resumed and set(resumed) <= set(fresh)


def test_a_first_call_gets_the_generators_as_the_user_left_them(train):
    def objective(trial):
        drawn.append(random.random())
        return train(trial, rows_of(range(9)))

    drawn = []
    random.seed(5)
    atune.create_study().optimize(objective, 1)
    assert drawn == [random.Random(5).random()]


def test_a_split_by_a_generator_of_its_own_is_refused(train):
    source = np.random.default_rng(0)

    def objective(trial):
        return train(trial, rows_of(source.permutation(40)[:12]))

    with pytest.raises(atune.TooManyFailures, match="validation data is not what it was"):
        paused(objective)
    drawn, other = source.permutation(40)[:12], source.permutation(40)[:12]
    fork = fork_of(lambda t: train(t, rows_of(drawn)), lambda t: train(t, rows_of(other)))
    assert "validation data is not what it was" in fork.error


def test_other_rows_with_the_same_labels_are_refused(train):
    starts = itertools.count(0, 2)
    with pytest.raises(atune.TooManyFailures, match="validation data is not what it was"):
        paused(lambda trial: train(trial, rows_of(next(starts) + np.arange(6))))


@pytest.mark.parametrize("train", ["lightning"], indirect=True)
def test_a_split_that_a_sampler_makes_is_checked_too(train):
    from torch.utils.data import SubsetRandomSampler

    def with_sampler(choose):
        return lambda trial: train(trial, rows_of(range(40)), SubsetRandomSampler(choose()))

    source = np.random.default_rng(0)
    assert paused(with_sampler(lambda: source.permutation(9))).state == "complete"
    with pytest.raises(atune.TooManyFailures, match="validation data is not what it was"):
        paused(with_sampler(lambda: source.permutation(40)[:9]))


def test_noise_and_rounding_in_the_same_rows_are_no_change(train):
    source = np.random.default_rng(0)

    class Noisy(list):
        def __getitem__(self, index):
            row = super().__getitem__(index)
            return row | {"x": row["x"] + source.normal(size=2).astype("f4")}

    assert paused(lambda trial: train(trial, Noisy(rows_of(range(9))))).state == "complete"
    rounded = paused(lambda trial: train(trial, rows_of(range(9), source.normal(1, 1e-6))))
    assert rounded.state == "complete"


def test_a_fork_may_prepare_the_same_rows_in_its_own_way(train):
    def scaled(scale):
        return lambda trial: train(trial, rows_of(range(9), scale))

    assert fork_of(scaled(1.0), scaled(2.0)).state == "complete"


@pytest.mark.parametrize("sanity_steps", [2, 0])
def test_data_that_a_lightning_module_draws_itself_is_drawn_alike(sanity_steps):
    need_module("lightning")
    import lightning
    from lightning.pytorch.demos.boring_classes import BoringModel

    from atune.integrations.lightning import Callback

    class Net(BoringModel):
        def validation_step(self, batch, index):
            self.log("loss", self.step(batch))

    def objective(trial):
        lightning.seed_everything(trial.seed)
        quiet = {"enable_checkpointing": False, "enable_progress_bar": False, "logger": False}
        limits = {"max_epochs": 3, "limit_train_batches": 2, "limit_val_batches": 2}
        limits["num_sanity_val_steps"] = sanity_steps
        lightning.Trainer(callbacks=[Callback(trial, "loss")], **quiet, **limits).fit(Net())
        return 0.0

    (calm := atune.create_study()).optimize(objective, 1)
    assert paused(objective).intermediates == calm.trials[0].intermediates
