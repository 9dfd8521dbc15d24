"""A trial that resumes, or a fork, is never scored on rows that its model has trained on."""

import random
from contextlib import nullcontext
from dataclasses import dataclass
from importlib import import_module

import numpy as np
import pytest

import atune
from tests.integrations.trainings import PauseEachStep, fork_of
from tests.support import need_module

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

POOL, LABELS = np.random.default_rng(0).normal(size=(40, 2)), np.arange(40) % 2
CHANGED = "validation data is not what it was"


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

    def train(trial, valid, rows=None, size=4):
        trial.suggest_float("unused", 0, 1)
        ours, rows = [callbacks.Callback(trial, "loss")], rows or rows_of(range(8))
        if request.param == "transformers":
            options = {"eval_strategy": "epoch", "num_train_epochs": 4, "disable_tqdm": True}
            options |= {"seed": random.randrange(2**31), "per_device_eval_batch_size": size}
            arguments = framework.TrainingArguments(tmp_path, use_cpu=True, **options)
            framework.Trainer(Net(), arguments, None, rows, valid, callbacks=ours).train()
        else:
            quiet = {"enable_checkpointing": False, "enable_progress_bar": False, "logger": False}
            loader = torch.utils.data.DataLoader
            trainer = framework.Trainer(max_epochs=4, callbacks=ours, **quiet)
            trainer.fit(Net(), loader(rows, 4), loader(valid, size))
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
        drawn = (*np.random.choice(40, 3), *torch.randperm(40)[:3])
        (resumed if trial.checkpoint else fresh).append(tuple(map(int, drawn)))
        names.append((trial.number, random.random()))
        return train(trial, rows_of(drawn))

    fresh, resumed, names = [], [], []
    assert paused(objective).state == "complete"
    assert resumed == [fresh[-1]] * 3 and len(set(names[-4:])) == 1
    fresh, resumed, names = [], [], []
    assert fork_of(objective, objective).state == "complete"
    assert len(set(fresh)) == len(fresh) and resumed and set(resumed) <= set(fresh)
    assert len({name for _, name in names}) == len(set(names))  # A fork draws a name of its own.


def test_a_resumed_trial_leaves_the_generators_as_it_found_them(train):
    """Or the next new trial would repeat the draws of the one that ran during the pause."""

    def objective(trial):
        np.random.random()
        return train(trial, rows_of(range(9)))

    study = atune.create_study(scheduler=PauseEachStep())
    (longer := study.ask()).report(9.0, 9, checkpoint="elsewhere")
    study.tell(longer, 9.0)
    study.optimize(lambda trial: study.stop() or objective(trial), 2)
    assert study.trials[1].state == "paused"
    np.random.seed(3)
    study.optimize(objective, 2)
    assert np.random.random() == np.random.RandomState(3).random()


def test_a_first_call_gets_the_generators_as_the_user_left_them(train):
    def objective(trial):
        drawn.append(random.random())
        return train(trial, rows_of(range(9)))

    drawn = []
    random.seed(5)
    atune.create_study().optimize(objective, 1)
    assert drawn == [random.Random(5).random()]


def resumed_after(step, objective):
    """As after a kill. A longer trial shows that there are steps left."""

    class PauseOnce(PauseEachStep):
        def judge(self, view, number):
            is_due = view.trial(number).last_intermediate.step == step
            return atune.schedulers.Decision("pause" if is_due else "continue", "once")

    study = atune.create_study(scheduler=PauseOnce())
    (longer := study.ask()).report(9.0, 9, checkpoint="elsewhere")
    study.tell(longer, 9.0)
    study.optimize(objective, 2)
    return study.trials[1]


@pytest.mark.parametrize("step", [1, 3])
def test_other_rows_with_the_same_labels_fail_the_trial(step, train):
    trial = resumed_after(step, lambda t: train(t, rows_of(np.arange(9) + 2 * bool(t.checkpoint))))
    assert CHANGED in trial.error


def test_a_fork_on_other_rows_fails(train):
    fork = fork_of(lambda t: train(t, rows_of(range(9))), lambda t: train(t, rows_of(range(2, 11))))
    assert CHANGED in fork.error


class Noisy(list):
    """Augmented by a generator of its own."""

    def __init__(self, rows, seed=None):
        super().__init__(rows)
        self.source = np.random.default_rng(seed)

    def __getitem__(self, index):
        row = super().__getitem__(index)
        return row | {"x": row["x"] + self.source.normal(size=2).astype("f4")}


def test_a_new_subset_fails_at_once_even_if_its_rows_are_augmented(train):
    import torch
    from torch.utils.data import ConcatDataset, random_split

    def objective(trial):
        parts = random_split(Noisy(rows_of(range(40))), [9, 31], source)
        return train(trial, *(ConcatDataset([part]) for part in parts))

    source = torch.Generator().manual_seed(0)
    trial = resumed_after(1, objective)
    assert CHANGED in trial.error and len(trial.intermediates) == 1


SAME_ROWS = {
    "augmented": lambda _: {"valid": Noisy(rows_of(range(9)))},
    "rounded otherwise": lambda again: {"valid": rows_of(range(9), 1 + again * 3e-7)},
    "in another order": lambda again: {"valid": rows_of(np.roll(range(9), again))},
    "in other batches": lambda again: {"valid": rows_of(range(9)), "size": 4 + again},
}


@pytest.mark.parametrize("name", SAME_ROWS)
def test_the_same_rows_are_no_change(name, train):
    trial = resumed_after(2, lambda t: train(t, **SAME_ROWS[name](int(bool(t.checkpoint)))))
    assert trial.state == "complete" and len(trial.intermediates) == 4


def test_noise_that_starts_again_in_each_attempt_is_no_change(train):
    assert paused(lambda trial: train(trial, Noisy(rows_of(range(9)), 0))).state == "complete"


@pytest.mark.parametrize(("is_fork", "is_refused"), [(True, False), (False, True)])
def test_only_a_fork_may_pad_its_batches_otherwise(is_fork, is_refused):
    need_module("torch")
    import torch

    from atune.integrations.validation_rows import ValidationRows

    @dataclass
    class Batch:
        tokens: torch.Tensor

    def validate(rows, lengths):
        for length in lengths:
            rows.watch(Batch(torch.ones(2, length)))
        rows.end([], [])

    first = ValidationRows(None, is_fork=False)
    validate(first, [3, 4, 5])
    validate(first, [3, 4, 5])
    with pytest.raises(atune.UsageError, match=CHANGED) if is_refused else nullcontext():
        validate(ValidationRows(first.history, is_fork), [3, 6, 5])


def test_the_check_leaves_a_data_set_as_the_training_would(train):
    watched, alone = Noisy(rows_of(range(9)), 0), Noisy(rows_of(range(9)), 0)
    atune.create_study().optimize(lambda trial: train(trial, watched), 1)
    train(atune.FixedTrial({"unused": 0.5}), alone)
    assert watched.source.random() == alone.source.random()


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
