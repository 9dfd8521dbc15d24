"""A trial that resumes, or a fork, keeps its split, or does not go on if its rows change."""

import random
from dataclasses import dataclass
from importlib import import_module
from types import SimpleNamespace

import numpy as np
import pytest

import atune
from tests.integrations.trainings import PauseEachStep, fork_of, lightning_objective, starting_again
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

    def train(trial, valid, rows=None, size=4, collate=None, **options):
        trial.suggest_float("unused", 0, 1)
        is_several = isinstance(valid, dict)
        metric = "a_loss" if is_several and request.param == "transformers" else "loss"
        ours, rows = [callbacks.Callback(trial, metric, **options)], rows or rows_of(range(8))
        if request.param == "transformers":
            settings = {"eval_strategy": "epoch", "num_train_epochs": 4, "disable_tqdm": True}
            settings |= {"seed": random.randrange(2**31), "per_device_eval_batch_size": size}
            arguments = framework.TrainingArguments(tmp_path, use_cpu=True, **settings)
            framework.Trainer(Net(), arguments, collate, rows, valid, callbacks=ours).train()
        else:
            quiet = {"enable_checkpointing": False, "enable_progress_bar": False, "logger": False}
            loader = torch.utils.data.DataLoader
            trainer = framework.Trainer(max_epochs=4, callbacks=ours, **quiet)
            data_sets = valid.values() if is_several else [valid]
            loaders = [loader(each, size, collate_fn=collate) for each in data_sets]
            trainer.fit(Net(), loader(rows, 4), loaders)
        return 0.0

    return train


def rows_of(indices):
    return [{"x": POOL[i].astype("f4"), "labels": LABELS[i]} for i in indices]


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


def resumed_after(step, objective, refused=None):
    """As after a kill. A longer trial shows that there are steps left."""

    class PauseOnce(PauseEachStep):
        def judge(self, view, number):
            is_due = view.trial(number).last_intermediate.step == step
            return atune.schedulers.Decision("pause" if is_due else "continue", "once")

    study = atune.create_study(scheduler=PauseOnce())
    (longer := study.ask()).report(9.0, 9, checkpoint="elsewhere")
    study.tell(longer, 9.0)
    with starting_again(refused):
        study.optimize(objective, 2)
    assert study.trials[1].state == "complete"
    return study.trials[1]


@pytest.mark.parametrize("step", [1, 3])
def test_other_rows_with_the_same_labels_are_not_scored(step, train):
    resumed_after(step, lambda t: train(t, rows_of(np.arange(9) + 2 * bool(t.checkpoint))), CHANGED)


def training_data(places):
    """Each holds the rows at those places, in a way of its own."""
    import pandas
    from torch.utils.data import ConcatDataset, Dataset, Subset

    class Rows(Dataset):
        def __init__(self, table, places_in):
            self.table, self.places_in = table, places_in

        def __len__(self):
            return len(places)

        def __getitem__(self, index):
            return rows_of(self.places_in(self.table))[index]

    folder = f"/scratch/{random.SystemRandom().random()}"
    return [
        rows_of(places),
        ConcatDataset([Subset(rows_of(range(80)), places)]),
        Rows({"ids": np.array(places)}, lambda it: it["ids"]),
        Rows(pandas.DataFrame({"id": places}), lambda it: it["id"]),
        Rows([(f"{folder}/{it}", 0) for it in places], lambda _: places),
    ]


@pytest.mark.parametrize("is_split_anew", [True, False])
@pytest.mark.parametrize("form", range(5))
def test_other_training_rows_are_noticed_beside_a_fixed_validation(form, is_split_anew, train):
    def objective(trial):
        start = 8 * (is_split_anew and bool(trial.checkpoint))
        return train(trial, rows_of(range(70, 80)), training_data([*range(start, start + 8)])[form])

    resumed_after(1, objective, is_split_anew and "the training data has other rows")


@pytest.mark.parametrize("is_split_anew", [True, False])
def test_a_fixed_data_set_does_not_vouch_for_another(is_split_anew, train):
    def objective(trial):
        start = 40 * (is_split_anew and bool(trial.checkpoint))
        return train(trial, {"a": rows_of(range(40)), "b": rows_of(range(start, start + 40))})

    resumed_after(1, objective, is_split_anew and CHANGED)


@pytest.mark.parametrize("is_split_anew", [True, False])
def test_a_lightning_training_that_resumes_after_its_last_validation_is_checked(is_split_anew):
    need_module("lightning")
    import torch

    def objective(trial):
        def fit(trainer, model, train, valid):
            start = 12 * (is_split_anew and bool(trial.checkpoint))
            rows = torch.utils.data.Subset(valid.dataset, range(start, start + 12))
            trainer.fit(model, train, torch.utils.data.DataLoader(rows, 4))

        return lightning_objective(fit=fit, max_epochs=3, check_val_every_n_epoch=2)(trial)

    trial = resumed_after(1, objective, is_split_anew and CHANGED)
    assert trial.value == trial.intermediate_values[1]


def test_a_fork_on_other_rows_fails(train):
    fork = fork_of(lambda t: train(t, rows_of(range(9))), lambda t: train(t, rows_of(range(2, 11))))
    assert CHANGED in fork.error


class Noisy(list):
    """Augmented by `source`, which is numpy's global generator by default."""

    def __init__(self, rows, source=np.random):
        super().__init__(rows)
        self.source = source

    def __getitem__(self, index):
        row = super().__getitem__(index)
        return row | {"x": row["x"] + self.source.normal(0, 0.2, 2).astype("f4")}


class Drawn(list):
    def __getitem__(self, index):
        return super().__getitem__(random.randrange(len(self)))


def centred(rows):
    """Each row depends on its batch, as a padded text does."""
    import torch

    batch = torch.utils.data.default_collate(rows)
    return batch | {"x": batch["x"] - batch["x"].mean()}


READINGS = {
    "augmented": lambda rows, again: {"valid": Noisy(rows)},
    "drawn anew": lambda rows, again: {"valid": Drawn(rows)},
    "rounded otherwise": lambda rows, again: {
        "valid": [row | {"x": row["x"] * np.float32(1 + again * 3e-7)} for row in rows]
    },
    "in another order": lambda rows, again: {"valid": rows[again:] + rows[:again]},
    "in other batches": lambda rows, again: {"valid": rows, "size": 4 + again, "collate": centred},
}


@pytest.mark.parametrize("name", READINGS)
def test_only_the_same_rows_resume_however_they_are_read(name, train):
    def resumed_with(others, refused=None):
        def objective(trial):
            rows = rows_of(others if trial.checkpoint else range(9))
            return train(trial, **READINGS[name](rows, int(bool(trial.checkpoint))))

        return resumed_after(1, objective, refused)

    same, other = resumed_with(range(9)), resumed_with(range(2, 11), CHANGED)
    assert len(same.intermediates) == len(other.intermediates) == 4


@pytest.mark.parametrize("step", [1, 3])
def test_a_field_that_every_split_has_in_place_does_not_vouch_for_the_rest(step, train):
    """One row of each user is held out, and the label is the user's."""

    def objective(trial):
        rows = rows_of(2 * np.arange(40) + bool(trial.checkpoint))
        return train(trial, Noisy([row | {"labels": POOL[i, 0]} for i, row in enumerate(rows)]))

    resumed_after(step, objective, CHANGED)


@pytest.mark.parametrize("check_split", [True, False])
def test_noise_that_cannot_be_drawn_again_resumes_only_on_the_users_word(check_split, train):
    valid = Noisy(rows_of(range(9)), np.random.default_rng(0))
    resumed_after(2, lambda t: train(t, valid, check_split=check_split), check_split and CHANGED)


def test_reading_the_rows_again_leaves_the_training_as_it_was(train):
    def objective(trial):
        import torch

        for seed in (random.seed, np.random.seed, torch.manual_seed):
            seed(0)
        return train(trial, Noisy(rows_of(range(9))), Noisy(rows_of(range(8))))

    (calm := atune.create_study()).optimize(objective, 1)
    assert paused(objective).intermediates == calm.trials[0].intermediates


def validated(*attempts):
    """Each attempt has one validation, which is a list of batches."""
    from atune.integrations.validation_rows import ValidationRows

    def refuse(reason):
        raise atune.UsageError(reason)

    history = None
    for batches in attempts:
        rows = ValidationRows(history, is_on=True, refuse=refuse)
        rows.begin("", [], lambda batches=batches: (("", batch) for batch in batches))
        for batch in batches:
            rows.watch("", "", batch)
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
        lambda x: torch.cat([x, torch.full((len(x), 1), 1.7e9)], 1),
        lambda x: torch.eye(80)[x[:, 0].mul(1e4).long() % 80],
    ]


@pytest.mark.parametrize("form", range(10))
def test_any_kind_of_batch_is_recognized(form):
    need_module("torch")
    import torch

    pool, make = torch.tensor(POOL), forms_of_batches()[form]
    ours, others = ([make(it) for it in half.split(8)] for half in pool.split(40))
    validated(ours, ours)
    with pytest.raises(atune.UsageError, match=CHANGED):
        validated(ours, others)


def test_samples_in_a_list_are_recognized_in_other_batches():
    need_module("torch")
    samples = [(POOL[i : i + 1 + i % 3], {"boxes": POOL[: i % 2]}) for i in range(40)]
    small, large = (
        [tuple(zip(*samples[i : i + size], strict=True)) for i in range(0, 40, size)]
        for size in (4, 8)
    )
    validated(small, large)


def test_batches_that_hold_nothing_to_read_warn_and_then_fail_with_that_cause(caplog):
    need_module("torch")
    validated(range(3))
    assert caplog.text.count("could not resume") == 1
    with pytest.raises(atune.UsageError, match="no validation rows that it can read"):
        validated(range(3), range(3))


def test_files_that_each_job_copies_to_its_own_folder_are_no_change():
    need_module("torch")
    first, second = ([(POOL, [f"{job}/{i}.png" for i in range(80)])] for job in "ab")
    validated(first, second)


@pytest.mark.parametrize("text", ["<s>row {}</s>", "scans/{}/image.nii"])
def test_texts_that_end_alike_are_told_apart(text):
    need_module("torch")
    ours, others = ([[text.format(i) for i in range(start, start + 40)]] for start in (0, 40))
    validated(ours, ours)
    with pytest.raises(atune.UsageError, match=CHANGED):
        validated(ours, others)


def test_two_rows_of_masked_text_are_recognized():
    need_module("torch")
    import torch

    def masked(tokens):
        hidden = torch.tensor(source.random(tokens.shape) < 0.5)
        return [{"input_ids": tokens * ~hidden, "labels": tokens.where(hidden, -100)}]

    source = np.random.default_rng(0)
    ours, others = torch.tensor(source.integers(1, 99, (2, 2, 16)))
    validated(masked(ours), masked(ours))
    with pytest.raises(atune.UsageError, match=CHANGED):
        validated(masked(ours), masked(others))


def test_the_check_leaves_a_data_set_as_the_training_would(train):
    watched, alone = (Noisy(rows_of(range(9)), np.random.default_rng(0)) for _ in range(2))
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


def lightning_loaders():
    import torch
    from lightning.pytorch.utilities import CombinedLoader
    from torch.utils.data import DataLoader, DistributedSampler

    class Augmented(list):
        def __getitem__(self, index):
            return super().__getitem__(index) + torch.randn(2)

    def make(rows, size, **options):
        return DataLoader(Augmented(rows), size, **{"shuffle": "sampler" not in options} | options)

    return {
        "with the last batch dropped": lambda *it: make(*it, drop_last=True),
        "by workers": lambda *it: make(*it, num_workers=1),
        "by its own generator": lambda *it: make(*it, generator=torch.Generator().manual_seed(0)),
        "by the epoch": lambda rows, size: make(rows, size, sampler=DistributedSampler(rows, 1, 0)),
        "one after another": lambda *it: [make(*it), make(*it)],
        "by workers that stay": lambda *it: make(*it, num_workers=1, persistent_workers=True),
        "beside rows in a new order": lambda rows, size: [
            make(rows, size),
            DataLoader(rows.roll(size, 0), 30),
        ],
        "side by side": lambda *it: CombinedLoader([make(*it), make(*it)], "max_size_cycle"),
    }


@pytest.mark.parametrize(("place", "limit"), list(enumerate([1.0, 1.0, 3, 1.0, 0.5, 3, 1.0, 2])))
def test_shuffled_and_augmented_rows_are_read_again_as_lightning_read_them(place, limit):
    need_module("lightning")
    import lightning
    import torch
    from lightning.pytorch.demos.boring_classes import BoringModel

    from atune.integrations.lightning import Callback

    class Net(BoringModel):
        def on_before_batch_transfer(self, batch, dataloader_idx):
            return [batch] if self.trainer.validating else batch

        def on_after_batch_transfer(self, batch, dataloader_idx):
            return {"batch": batch} if self.trainer.validating else batch

        def validation_step(self, batch, index, dataloader_idx=0):
            self.log(f"loss {dataloader_idx}", 0.0, batch_size=1, add_dataloader_idx=False)

    def objective(trial, start):
        first, size = (start, 7) if trial.checkpoint else (0, 4)
        valid = list(lightning_loaders().values())[place](torch.tensor(POOL[first:][:30]), size)
        quiet = {"enable_checkpointing": False, "enable_progress_bar": False, "logger": False}
        limits = {"max_epochs": 4, "limit_train_batches": 1, "limit_val_batches": limit}
        limits["num_sanity_val_steps"] = 0  # It would start the workers that stay.
        trainer = lightning.Trainer(callbacks=[Callback(trial, "loss 0")], **quiet, **limits)
        trainer.fit(Net(), val_dataloaders=valid)
        return 0.0

    resumed_after(1, lambda trial: objective(trial, 0))
    resumed_after(1, lambda trial: objective(trial, 1), CHANGED)


@pytest.mark.parametrize("is_split_anew", [True, False])
@pytest.mark.parametrize("is_stream", [True, False])
def test_other_rows_in_a_stream_or_a_sampler_are_noticed(is_stream, is_split_anew):
    need_module("lightning")
    from torch.utils.data import DataLoader, IterableDataset

    class Shuffled:
        def __init__(self, rows):
            self.rows = rows

        def __iter__(self):
            random.shuffle(self.rows)
            return iter(self.rows)

    class Stream(Shuffled, IterableDataset):
        pass

    def objective(trial):
        def fit(trainer, model, train, valid):
            places = [*range(24)][bool(is_split_anew and trial.checkpoint) :: 2]
            stream = Stream([train.dataset[at] for at in places])
            sampled = DataLoader(train.dataset, 6, sampler=Shuffled(places))
            trainer.fit(model, DataLoader(stream, 6) if is_stream else sampled, valid)

        return lightning_objective(fit=fit)(trial)

    resumed_after(1, objective, is_split_anew and "the training data has other rows")


def test_a_sampler_that_trials_share_may_keep_its_epochs_rows():
    need_module("lightning")
    from torch.utils.data import DataLoader

    class Half:
        rows = ()

        def __iter__(self):
            self.rows = random.sample(range(24), 12)
            return iter(self.rows)

        def __len__(self):
            return 12

    def fit(trainer, model, train, valid):
        trainer.fit(model, DataLoader(train.dataset, 6, sampler=sampler), valid)

    sampler = Half()
    resumed_after(2, lightning_objective(fit=fit))


@pytest.mark.parametrize("is_split_anew", [True, False])
def test_the_rows_that_an_objective_gives_to_a_shared_stream_count_in_any_order(is_split_anew):
    need_module("lightning")
    from torch.utils.data import DataLoader, IterableDataset

    class Stream(IterableDataset):
        def __iter__(self):
            return (self.data[at] for at in self.places)

    def objective(trial):
        def fit(trainer, model, train, valid):
            places = range(bool(is_split_anew and trial.checkpoint), 24, 2)
            stream.data, stream.places = train.dataset, random.Random().sample(places, 12)
            trainer.fit(model, DataLoader(stream, 6), valid)

        return lightning_objective(fit=fit)(trial)

    stream = Stream()
    resumed_after(1, objective, is_split_anew and "the training data has other rows")


@pytest.mark.parametrize("is_hugging_faces", [True, False])
def test_a_stream_can_be_forked(is_hugging_faces):
    need_module("lightning")
    need_module("datasets")
    import datasets
    import torch

    class Mixed(torch.utils.data.IterableDataset):
        def __init__(self, rows, share):
            self.rows, self.mixture = rows, [share, 1 - share]

        def __iter__(self):
            return iter(self.rows)

    def collate(rows):
        return [torch.tensor([row[name] for row in rows]) for name in "xy"]

    def with_share(share):
        def fit(trainer, model, train, valid):
            rows = [{"x": x.tolist(), "y": y.tolist()} for x, y in train.dataset]
            stream = Mixed(rows, share)
            if is_hugging_faces:
                stream = datasets.Dataset.from_list(rows).to_iterable_dataset(4)
                stream = stream.shuffle(seed=1, buffer_size=5)
            trainer.fit(model, torch.utils.data.DataLoader(stream, 6, collate_fn=collate), valid)

        return lightning_objective(fit=fit)

    assert fork_of(with_share(0.25), with_share(0.5)).state == "complete"


@pytest.mark.parametrize("indices", [None, {"odd": [1]}, [1, 0]])
def test_a_samplers_own_indices_are_no_table_of_rows(indices):
    need_module("torch")
    from atune.integrations.training_rows import sample

    assert sample([SimpleNamespace(dataset=[5], sampler=SimpleNamespace(indices=indices))]) == [5]
