"""A trial that resumes, or a fork, keeps its split, or fails if its validation rows change."""

import random
from dataclasses import dataclass
from importlib import import_module
from types import SimpleNamespace

import numpy as np
import pytest

import atune
from tests.integrations.trainings import PauseEachStep, fork_of
from tests.support import need_module

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

POOL, LABELS = np.random.default_rng(0).normal(size=(80, 2)), np.arange(80) % 2
CHANGED = "validation data is not recognized"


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

        def validation_step(self, batch, index, dataloader_idx=0):
            if not dataloader_idx:
                self.log("loss", self.training_step(batch), add_dataloader_idx=False)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    def train(trial, valid, rows=None, size=4, **options):
        trial.suggest_float("unused", 0, 1)
        is_several = isinstance(valid, dict)
        metric = "a_loss" if is_several and request.param == "transformers" else "loss"
        ours, rows = [callbacks.Callback(trial, metric, **options)], rows or rows_of(range(8))
        if request.param == "transformers":
            settings = {"eval_strategy": "epoch", "num_train_epochs": 4, "disable_tqdm": True}
            settings |= {"seed": random.randrange(2**31), "per_device_eval_batch_size": size}
            arguments = framework.TrainingArguments(tmp_path, use_cpu=True, **settings)
            framework.Trainer(Net(), arguments, None, rows, valid, callbacks=ours).train()
        else:
            quiet = {"enable_checkpointing": False, "enable_progress_bar": False, "logger": False}
            loader = torch.utils.data.DataLoader
            trainer = framework.Trainer(max_epochs=4, callbacks=ours, **quiet)
            loaders = [loader(each, size) for each in (valid.values() if is_several else [valid])]
            trainer.fit(Net(), loader(rows, 4), loaders)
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


@pytest.mark.parametrize("is_split_anew", [True, False])
def test_a_fixed_data_set_does_not_vouch_for_another(is_split_anew, train):
    def objective(trial):
        start = 40 * (is_split_anew and bool(trial.checkpoint))
        return train(trial, {"a": rows_of(range(40)), "b": rows_of(range(start, start + 40))})

    trial = resumed_after(1, objective)
    assert CHANGED in trial.error if is_split_anew else trial.state == "complete"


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
        return row | {"x": row["x"] + self.source.normal(0, 0.2, 2).astype("f4")}


def test_a_new_split_fails_at_once_even_if_its_rows_are_augmented(train):
    def objective(trial):
        return train(trial, Noisy(rows_of(source.permutation(80)[:40]), trial._facts.epoch))

    source = np.random.default_rng(0)
    trial = resumed_after(1, objective)
    assert CHANGED in trial.error and len(trial.intermediates) == 1


@pytest.mark.parametrize("check_split", [True, False])
def test_rows_that_are_drawn_anew_resume_only_on_the_users_word(check_split, train, caplog):
    class Drawn(list):
        def __getitem__(self, index):
            return rows_of([source.integers(80)])[0]

    source = np.random.default_rng(0)
    trial = resumed_after(3, lambda t: train(t, Drawn(range(40)), check_split=check_split))
    assert trial.state == ("failed" if check_split else "complete")
    assert caplog.text.count("could not resume") == check_split


SAME_ROWS = {
    "augmented": lambda again: {"valid": Noisy(rows_of(range(40)), again)},
    "scaled otherwise": lambda again: {"valid": rows_of(range(40), 1 + again)},
    "rounded otherwise": lambda again: {"valid": rows_of(range(9), 1 + again * 3e-7)},
    "in another order": lambda again: {"valid": rows_of(np.roll(range(9), again))},
    "in other batches": lambda again: {"valid": rows_of(range(9)), "size": 4 + again},
}


@pytest.mark.parametrize("name", SAME_ROWS)
def test_the_same_rows_are_no_change(name, train):
    trial = resumed_after(2, lambda t: train(t, **SAME_ROWS[name](int(bool(t.checkpoint)))))
    assert trial.state == "complete" and len(trial.intermediates) == 4


def test_noise_that_starts_again_in_each_attempt_is_no_change(train):
    assert paused(lambda trial: train(trial, Noisy(rows_of(range(40)), 0))).state == "complete"


def validated(*attempts):
    """Each attempt is a list of validations, and each of those is a list of batches."""
    from atune.integrations.validation_rows import ValidationRows

    history = None
    for attempt in attempts:
        rows = ValidationRows(history, is_on=True)
        for validation in attempt:
            for batch in validation:
                rows.watch(batch)
            rows.end()
        history = rows.history


@dataclass(slots=True)
class Batch:
    x: object


def forms_of_batches():
    import torch

    class Picture(torch.Tensor):
        pass

    return [
        lambda x: Batch(x),
        lambda x: SimpleNamespace(store={"x": x}, edges=x.to_sparse()),
        lambda x: x.as_subclass(Picture),
        lambda x: x.numpy(),
        lambda x: [{"boxes": row, "none": row[:0]} for row in x],
        lambda x: [{"text": str(row)} for row in x],
        lambda x: torch.cat([x, torch.tensor([[torch.nan, -torch.inf]] * len(x))], 1),
        lambda x: {"input_ids": x.abs().mul(99).to(torch.uint16), "labels": x.long() * 0 - 100},
        lambda x: torch.eye(80)[x[:, 0].mul(1e4).long() % 80],
    ]


@pytest.mark.parametrize("form", range(9))
def test_any_kind_of_batch_is_recognized(form):
    need_module("torch")
    import torch

    pool, make = torch.tensor(POOL), forms_of_batches()[form]
    ours, others = ([make(it) for it in half.split(8)] for half in pool.split(40))
    validated([ours], [ours])
    with pytest.raises(atune.UsageError, match=CHANGED):
        validated([ours], [others])


def test_samples_in_a_list_are_recognized_in_other_batches():
    need_module("torch")
    samples = [(POOL[i : i + 1 + i % 3], {"boxes": POOL[: i % 2]}) for i in range(40)]
    small, large = (
        [tuple(zip(*samples[i : i + size], strict=True)) for i in range(0, 40, size)]
        for size in (4, 8)
    )
    validated([small, small], [large])


def test_batches_that_hold_nothing_to_read_fail_with_that_cause():
    need_module("torch")
    with pytest.raises(atune.UsageError, match="no validation rows that it can read"):
        validated([range(3)], [range(3)])


def test_files_that_each_job_copies_to_its_own_folder_are_no_change():
    need_module("torch")
    first, second = ([(POOL, [f"{job}/{i}.png" for i in range(80)])] for job in "ab")
    validated([first, first], [second, second])


@pytest.mark.parametrize("text", ["<s>row {}</s>", "scans/{}/image.nii"])
def test_texts_that_end_alike_are_told_apart(text):
    need_module("torch")
    ours, others = ([[text.format(i) for i in range(start, start + 40)]] for start in (0, 40))
    validated([ours], [ours])
    with pytest.raises(atune.UsageError, match=CHANGED):
        validated([ours], [others])


def test_two_rows_of_masked_text_are_recognized():
    need_module("torch")
    import torch

    def masked(tokens):
        hidden = torch.tensor(source.random(tokens.shape) < 0.5)
        return [{"input_ids": tokens * ~hidden, "labels": tokens.where(hidden, -100)}]

    source = np.random.default_rng(0)
    ours, others = torch.tensor(source.integers(1, 99, (2, 2, 16)))
    validated([masked(ours)], [masked(ours)])
    with pytest.raises(atune.UsageError, match=CHANGED):
        validated([masked(ours)], [masked(others)])


@pytest.mark.parametrize("lengths", [(2, 1), (1, 2)])
def test_a_new_mask_over_the_same_graph_fails_but_noise_does_not(lengths):
    need_module("torch")
    source = np.random.default_rng(0)

    def graph():
        return [(POOL, source.permutation(80) < 20)]

    validated(*([graph() for _ in range(length)] for length in lengths))
    with pytest.raises(atune.UsageError, match=CHANGED):
        validated(*([graph()] * length for length in lengths))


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
