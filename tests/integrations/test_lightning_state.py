"""What a Lightning training keeps outside its checkpoint, through a resume and in a fork."""

import copy
import enum
import io
import itertools
import multiprocessing
import os
import queue
import random
import re
import subprocess
import sys
import tempfile
import threading
import time
import weakref
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from datetime import datetime
from operator import itemgetter
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pytest

import atune
from tests.integrations.trainings import (
    PauseEachStep,
    assert_a_pause_changes_nothing,
    fork_of,
    lightning_objective,
    starting_again,
)
from tests.support import need_module

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]
# Four batches make an epoch. With three epochs, each has its fork's number of steps.
INTERVALS = {1.0: 3, 2: 6}


Step = namedtuple("Step", "index loss")


class Phase(enum.Enum):
    EARLY, LATE = 1, 2


class Meter:
    def __init__(self):
        self.total, self.seen = 0.0, []


class Ring:
    def __init__(self, rows):
        self.rows, self.size = rows, 0

    def add(self, *_):
        self.rows[self.size, 1] = self.size + 1
        self.size += 1

    def written(self):
        return self.rows[: self.size, 1].tolist()


@pytest.fixture(autouse=True)
def pl():
    need_module("lightning")
    import lightning.pytorch

    return lightning.pytorch


@pytest.fixture
def torch():
    import torch

    return torch


def training(alter, interval, **options):
    return lightning_objective(alter=alter, val_check_interval=interval, max_epochs=3, **options)


def calm_and_paused(build, interval, starts_again_because=None, **options):
    """`build` alters a model, and returns a function that is asked before each batch."""

    def run(**settings):
        def alter(model):
            def note(*_):
                seen[model.trainer.fit_loop.total_batch_idx] = repr(look())

            look, model.on_train_batch_start = build(model), note

        seen, study = {}, atune.create_study(**settings)
        study.optimize(training(alter, interval, **options), 1)
        assert len(seen) == 12
        return seen, study.best_trial.intermediate_values

    with starting_again(starts_again_because):
        return run(), run(scheduler=PauseEachStep())


def forked(build, parents, own, interval, **options):
    """What the fork has before each of its batches. It starts after 4 or, in mid-epoch, 6."""

    def with_setting(setting, seen):
        def alter(model):
            def note(*_):
                seen.setdefault(model.trainer.fit_loop.total_batch_idx, look())

            look, model.on_train_batch_start = build(model, setting), note

        return training(alter, interval, **options)

    fork = fork_of(with_setting(parents, {}), with_setting(own, seen := {}), INTERVALS[interval])
    assert fork.error is None
    start = {1.0: 4, 2: 6}[interval]  # The fork has its parent's record of those before.
    return {batch: it for batch, it in seen.items() if batch >= start}


@pytest.mark.parametrize("interval", INTERVALS)
def test_values_of_any_plain_kind_outlast_a_pause(interval, torch):
    def build(model):
        def trained(output, batch, index):
            loss = output["loss"].item()
            model._steps += 1
            if model._steps == 3:
                model.stage, model.phase, model.pair = "late", Phase.LATE, (loss, None)
            model.window.append(Step(index, loss))
            model.seen.add(model._steps)
            model.counts["odd"] += index % 2
            model.centre = model.centre / 2 + batch[0].mean(0)
            model.cache[index] += 1
            model.bank.data[model._steps] += loss
            model.weights[index] *= 0.5
            model.hparams.decay *= 2
            model.layers[1].note = f"after {model._steps}"
            model.meters["loss"].total += loss

        model._steps, model.stage, model.phase, model.pair = 0, "early", Phase.EARLY, None
        model.window, model.seen, model.counts = deque(maxlen=3), set(), Counter()
        model.centre, model.bank = torch.zeros(4), torch.zeros(13, 5000)
        model.weights, model.meters = (weights := np.ones(4)), {"loss": Meter()}
        model.register_buffer("cache", torch.zeros(4), persistent=False)
        model.on_train_batch_end = trained
        return lambda: [
            (model._steps, model.stage, model.phase, model.pair, model.window, model.seen),
            (model.counts, model.centre, model.cache, model.bank.sum(), weights, model.hparams),
            (vars(model.layers[1]).get("note"), model.meters["loss"].total, Phase.EARLY.value),
        ]

    calm, paused = calm_and_paused(build, interval)
    assert paused == calm


@pytest.mark.parametrize("interval", INTERVALS)
def test_a_modules_own_generators_and_schedule_go_on_after_a_pause(interval, torch):
    def build(model):
        def configure():
            optimizer = model.optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.5)
            model.schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 12)
            return optimizer

        model.configure_optimizers = configure
        model.on_train_batch_end = lambda *_: model.schedule.step()
        model.generators = a, b, c, d = (
            random.Random(0),
            np.random.RandomState(0),
            np.random.default_rng(0),
            torch.Generator().manual_seed(0),
        )
        return lambda: (a.random(), b.random(), c.random(), torch.rand(1, generator=d))

    calm, paused = calm_and_paused(build, interval)
    assert paused == calm


def test_a_callback_keeps_the_copy_of_the_weights_that_it_made_at_the_start(pl):
    class Anchor(pl.Callback):
        def on_train_start(self, trainer, module):
            self.first = {"bias": module.layers[2].bias.detach().clone()}

        def on_train_end(self, trainer, module):
            firsts.append(self.first["bias"].item())

    firsts = []
    for scheduler in (None, PauseEachStep()):
        study = atune.create_study(scheduler=scheduler)
        study.optimize(lightning_objective(also=[lambda _: Anchor()]), 1)
    assert firsts[-1] == firsts[0]


def test_a_callback_makes_again_a_mask_that_its_first_batch_made_with_a_hook(pl, torch):
    class Mask(pl.Callback):
        mask = None

        def on_train_batch_start(self, trainer, module, *_):
            if self.mask is None:
                self.mask = torch.arange(8.0) % 2
                module.layers[0].bias.register_hook(self.mask.mul)

    calm, paused = calm_and_paused(lambda model: int, 1.0, also=[lambda _: Mask()])
    assert paused == calm


def test_a_callback_that_saves_nothing_keeps_its_history_and_its_time_without_the_pauses(pl):
    import torchmetrics

    class History(pl.Callback):
        def __init__(self):
            self.losses, self.mean = [], torchmetrics.MeanMetric()

        def on_train_start(self, trainer, module):
            starts.append(now := time.monotonic())
            self.start = now

        def on_validation_end(self, trainer, module):
            if not trainer.sanity_checking:
                self.losses.append(trainer.callback_metrics["val_loss"].item())
                self.mean.update(self.losses[-1])

    def objective(trial):
        time.sleep(0.1)
        histories.append(history := History())
        return lightning_objective(also=[lambda _: history])(trial)

    starts, histories, study = [], [], atune.create_study(scheduler=PauseEachStep())
    study.optimize(objective, 1)
    last, curve = histories[-1], [*study.best_trial.intermediate_values.values()]
    assert last.losses == curve and last.mean.compute() == pytest.approx(np.mean(curve))
    assert starts[0] + 0.1 * (len(starts) - 1) < last.start < starts[-1]


def test_objects_that_training_swaps_or_makes_outlast_a_pause_and_harm_nothing_shared():
    def alter(model):
        def ended():
            model.settings, model.activation = late, np.tanh if model.current_epoch else abs
            model.items = model.items[1:]
            model.meter.total += 1
            model.meter.seen.append(object())
            ends.append((model.meter.total, len(model.meter.seen), model.items))

        model.settings, model.activation, model.items, model.meter = early, None, items, Meter()
        model.on_train_epoch_end = ended

    early, late, items, ends = SimpleNamespace(size=1), SimpleNamespace(size=2), [1, 2, 3, 4], []
    atune.create_study(scheduler=PauseEachStep()).optimize(training(alter, 1.0), 1)
    assert (early.size, items, ends[-1]) == (1, [1, 2, 3, 4], (3, 3, [4]))


def test_epoch_hooks_set_their_data_again_and_count_once(pl, torch):
    class Fading(pl.Callback):
        share = 1.0

        def on_train_epoch_start(self, trainer, module):
            self.share = module.scale = self.share / 2

        def state_dict(self):
            return {"share": self.share}

        def load_state_dict(self, state):
            self.share = state["share"]

    def build(model):
        def begun():
            model.level += 1
            model.epochs += 1
            model.layers[0].weight.data *= 0.9
            model.trainer.optimizers[0].param_groups[0]["lr"] *= 0.9
            model.trainer.optimizers[0].state.clear()
            model.lr_schedulers().step()
            model.log("begun", 1.0, reduce_fx="sum")
            rows = model.trainer.train_dataloader.dataset
            rows.tensors = (torch.randn(24, 4) * model.level * model.epochs * model.scale, ones)

        model.level, model.on_train_epoch_start, ones = 0, begun, torch.ones(24, 1)
        model.register_buffer("epochs", torch.tensor(0))
        return lambda: (model.level, model.scale, model.trainer.callback_metrics.get("begun"))

    calm, paused = calm_and_paused(build, 2, also=[lambda _: Fading()], fit=fit_on_a_copy)
    assert paused == calm


def fit_on_a_copy(trainer, model, train, valid):
    from torch.utils.data import DataLoader, TensorDataset

    trainer.fit(model, DataLoader(TensorDataset(*train.dataset.tensors), 6, shuffle=True), valid)


def test_a_fork_within_an_epoch_begins_it_by_its_own_parameters(torch):
    def build(model, setting):
        def begun():
            model.weight = setting * (model.current_epoch + 1)
            model.beta.fill_(model.weight)
            model.layers[1].p = setting / 100
            model.trainer.optimizers[0].param_groups[0]["weight_decay"] = model.weight / 100
            model.heat *= setting

        def look():
            decay = model.trainer.optimizers[0].param_groups[0]["weight_decay"]
            return model.weight, model.beta.item(), model.layers[1].p, decay, model.heat

        model.weight, model.heat, model.on_train_epoch_start = 0.0, 1.0, begun
        model.register_buffer("beta", torch.tensor(0.0))
        return look

    seen = forked(build, 2.0, 10.0, 2)
    assert seen[6] == seen[7] == (20, 20, 0.1, 0.2, 20) and seen[8] == (30, 30, 0.1, 0.3, 200)


@pytest.mark.parametrize("interval", INTERVALS)
def test_a_fork_goes_on_with_its_parents_schedules_from_its_own_settings(interval, torch):
    def build(model, setting):
        def configure():
            optimizer = torch.optim.SGD(model.parameters(), setting / 1000)
            model.schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda n: 1 / (n + 1))
            return optimizer

        def trained(*_):
            model._steps += 1
            model.heat /= 2
            model.shares["fading"] /= 2
            model.schedule.step()

        def look():
            rate = model.trainer.optimizers[0].param_groups[0]["lr"]
            return model._steps, model.heat, *model.shares.values(), rate

        model._steps, model.heat, model.shares = 0, setting, {"fading": 1.0, "tuned": setting}
        model.configure_optimizers, model.on_train_batch_end = configure, trained
        model.on_train_epoch_start = lambda: None
        return look

    seen = forked(build, 2.0, 10.0, interval)
    assert min(seen) > 0
    for n, values in seen.items():
        assert values == pytest.approx((n, 10 / 2**n, 1 / 2**n, 10, 0.01 / (n + 1)))


@pytest.mark.parametrize("interval", INTERVALS)
def test_a_forks_scores_and_caches_are_its_own(interval, torch):
    def build(model, setting):
        def trained(*_):
            if model._mask is None:
                model._mask = torch.full([3], setting)

        def validated():
            if not model.trainer.sanity_checking:
                model.best = min(model.best, model.trainer.callback_metrics["val_loss"].item())

        model._mask, model.best = None, 99.0
        model.on_train_batch_end, model.on_validation_end = trained, validated
        model.on_train_start = lambda: setattr(model, "limit", setting)
        return lambda: (model._mask is not None and model._mask.tolist(), model.best, model.limit)

    seen = forked(build, 2.0, 10.0, interval)
    assert seen[min(seen)] == (False, 99, 10) and seen[11][::2] == ([10, 10, 10], 10)


def test_a_forks_sanity_check_does_not_rescale_what_every_batch_moves():
    def build(model, setting):
        def ran(layer, inputs, output):
            model.size = 0.9 * model.size + 0.1 * output.abs().mean().item()
            sizes.setdefault(setting, []).append(model.size)

        model.size = 1.0
        model.layers.register_forward_hook(ran)
        return lambda: model.size

    sizes = {}
    assert forked(build, 1, 2, 1.0)[4] in sizes[1]


@pytest.mark.parametrize("from_batch", [0, 2])
def test_a_flag_is_not_restored_without_the_hook_that_it_stands_for(from_batch):
    def build(model):
        def look():
            if model.global_step >= from_batch and not model._is_hooked:
                model.layers[0].register_forward_hook(lambda layer, inputs, output: output / 2)
                model._is_hooked = True

        model._is_hooked = False
        return look

    calm, paused = calm_and_paused(build, 2)
    assert paused == calm


def test_a_transformers_model_gives_its_hidden_states_after_a_pause(torch):
    need_module("transformers")
    import transformers

    def build(model):
        def look():
            words = torch.tensor([[1, 2]])
            is_wanted = model.global_step > 1
            return len(model.bert(words, output_hidden_states=is_wanted).hidden_states or ())

        config = transformers.BertConfig(vocab_size=4, hidden_size=12, num_hidden_layers=1)
        model.bert = transformers.BertModel(config)
        return look

    calm, paused = calm_and_paused(build, 1.0)
    assert paused == calm and calm[0][11] == "2"


@pytest.mark.parametrize("is_part", [True, False])
def test_lists_of_the_weights_still_reach_them_after_a_pause(is_part, torch):
    def build(model):
        def look():
            if is_part and model._pairs is None:
                model._pairs = pairs()
            for mean, weights in model._pairs if is_part else model._means:
                mean.lerp_(weights if is_part else model.layers[0].weight.detach(), 0.5)
            return teacher.weight.sum().item()

        def pairs():
            return [(teacher.weight.data, model.layers[0].weight.data)]

        teacher = copy.deepcopy(model.layers[0]).requires_grad_(False)
        if is_part:
            model.teacher, model._pairs = teacher, None
        else:
            model._means = [(teacher.weight.data, None)]
        return look

    calm, paused = calm_and_paused(build, 2)
    assert paused == calm


def test_a_few_writes_to_a_large_array_that_began_unfilled_are_not_lost():
    def build(model):
        model.ring = Ring(np.zeros((50, 1001)) + next(rubbish))
        model.on_train_batch_end = model.ring.add
        return model.ring.written

    rubbish = iter(range(99))
    calm, paused = calm_and_paused(build, 2, "module.ring.rows, which each run begins otherwise")
    assert paused == calm


def test_epoch_hooks_decide_as_they_did_the_first_time():
    def build(model):
        def begun():
            rows.step = model.global_step
            rows.loss = model.trainer.callback_metrics.get("val_loss")
            model.has_moved |= model.current_epoch == 0 and bias != model.layers[2].bias.item()

        rows, bias = SimpleNamespace(), model.layers[2].bias.item()
        model.has_moved, model.on_train_epoch_start = False, begun
        return lambda: (rows, model.has_moved)

    calm, paused = calm_and_paused(build, 2)
    assert paused == calm


def test_epoch_hooks_read_a_large_table_as_their_epoch_found_it(torch):
    def build(model):
        def trained(*_):
            model.array[0] += 1
            model.tensor[0] += 1

        def begun():
            chosen[:] = counts()

        def counts():
            return [int(model.array[0]), int(model.tensor[0])]

        model.array, model.tensor, chosen = np.zeros(2**19), torch.zeros(2**19), []
        model.on_train_batch_end, model.on_train_epoch_start = trained, begun
        return lambda: (chosen, counts())

    calm, paused = calm_and_paused(build, 2)
    assert paused == calm and calm[0][7] == "([4, 4], [7, 7])"


def test_what_an_epoch_hook_hands_to_the_data_is_still_shared_after_a_pause(torch):
    def build(model):
        def trained(*_):
            model.labels[0] += 1
            model.tables["weights"][0] += 1

        def renew():
            model.labels, model.tables = model.labels * 2, {"weights": model.tables["weights"] * 2}

        def begun():
            handed[:] = model.labels, model.tables["weights"]

        model.labels, model.tables, handed = torch.zeros(2), {"weights": np.zeros(2)}, []
        model.on_train_batch_end, model.on_train_epoch_start = trained, begun
        model.on_train_epoch_end = renew
        return lambda: handed

    calm, paused = calm_and_paused(build, 2)
    assert paused == calm


def test_a_fork_within_an_epoch_leaves_a_default_alone_that_training_had_copied():
    def build(model, setting):
        def copy_it():
            model.counts = model.counts.copy()

        def trained(*_):
            if model.current_epoch:
                model.counts[0] += 1

        model.counts, model.on_train_epoch_start = default, lambda: None
        model.on_train_epoch_end, model.on_train_batch_end = copy_it, trained
        return lambda: model.counts[0]

    default = np.zeros(2)
    assert forked(build, 1, 1, 2)[6] == 2 and not default.any()


def test_a_fork_does_not_write_into_what_its_epoch_hook_picks():
    def build(model, is_adaptive):
        def begun():
            model.weights = prior.copy() if is_adaptive else prior

        def trained(*_):
            if is_adaptive:
                model.weights *= 0.5

        model.on_train_epoch_start, model.on_train_batch_end = begun, trained
        return lambda: model.weights[0]

    prior = np.ones(2)
    assert forked(build, True, False, 2)[8] == 1 and prior.tolist() == [1, 1]


@pytest.mark.parametrize("has_hook", [False, True])
def test_a_fork_takes_a_table_that_training_first_moved_in_this_epoch(has_hook):
    def build(model, setting):
        def validated():
            model.table = np.ones(2) if model.table is None else model.table
            model.table[0] += model.current_epoch == 0

        def trained(*_):
            model.table[1] += model.current_epoch > 0

        model.table, model.on_validation_epoch_end = None, validated
        model.on_train_batch_end = trained
        if has_hook:
            model.on_train_epoch_start = lambda: None
        return lambda: model.table.tolist()

    assert forked(build, 1, 1, 2)[6] == [4, 3]


@pytest.mark.parametrize("saver", ["module", "data"])
def test_what_the_user_saves_is_not_advanced_twice(saver, pl):
    def build(model):
        def begun():
            levels[model.current_epoch] = state["level"] = state["level"] + 1

        state.update(level=0)
        if saver == "module":
            model.on_save_checkpoint = lambda checkpoint: checkpoint.update(mine=dict(state))
            model.on_load_checkpoint = lambda checkpoint: state.update(checkpoint["mine"])
        model.on_train_epoch_start = begun
        return lambda: state

    def fit(trainer, model, train, valid):
        class Data(pl.LightningDataModule):
            def train_dataloader(self):
                return train

            def val_dataloader(self):
                return valid

        if saver == "data":
            Data.state_dict = lambda _: dict(state)
            Data.load_state_dict = lambda _, saved: state.update(saved)
        trainer.fit(model, Data())

    state, levels = {}, {}
    calm, paused = calm_and_paused(build, 2, fit=fit)
    assert paused == calm and levels == {0: 1, 1: 2, 2: 3}


@pytest.mark.parametrize("interval", INTERVALS)
def test_a_fork_takes_a_buffer_whole_or_fails(interval):
    def build(model, size):
        model.ring = Ring(np.zeros((size, 2)))
        model.on_train_batch_end, model.on_train_epoch_start = model.ring.add, lambda: None
        return model.ring.written

    assert forked(build, 20, 20, interval)[11] == [*range(1, 12)]
    with pytest.raises(AssertionError, match=r"changed module\.ring\.rows, which each run begins"):
        forked(build, 20, 30, interval)


def test_a_fork_does_not_overshoot_a_ramp():
    def build(model, setting):
        def trained(*_):
            model.weight = min(1.0, model.weight + 0.25)

        model.weight, model.on_train_batch_end = setting, trained
        return lambda: model.weight

    assert forked(build, 0.01, 0.1, 1.0)[4] == 1


@pytest.mark.parametrize("goes_by_progress", [True, False])
def test_a_fork_decays_once_from_what_a_start_hook_sets_or_fails(goes_by_progress):
    def objective(trial):
        def alter(model):
            def start():
                model.heat = first / 2 ** (model.current_epoch * goes_by_progress)

            def ended():
                model.heat /= 2
                assert model.heat == pytest.approx(first / 2 ** (model.current_epoch + 1))

            model.on_train_start, model.on_train_epoch_end = start, ended

        first = 1.0 + trial.number
        return lightning_objective(alter=alter)(trial)

    study = atune.create_study(scheduler=atune.schedulers.Pbt(2, 1, max_resource=4))
    study.optimize(objective, 6)
    errors = {trial.error for trial in study.trials if trial.parent is not None}
    (unclear,) = errors - {None}  # Until its parent has resumed, nothing shows what the hook does.
    assert None in errors and "a start hook sets module.heat" in unclear


def test_a_fork_starts_afresh_with_what_is_ignored():
    from torch.utils.data import DataLoader

    def with_batches_of(size):
        def alter(model):
            def trained(output, batch, index):
                model.hidden = batch[0] + (0 if model.hidden is None else model.hidden)

            model.hidden, model.on_train_batch_end = None, trained

        def fit(trainer, model, train, valid):
            trainer.fit(model, DataLoader(train.dataset, size), valid)

        return lightning_objective(alter=alter, fit=fit, ignore=["module.hidden"])

    assert fork_of(with_batches_of(6), with_batches_of(4)).error is None


def test_odd_values_neither_stop_a_training_nor_its_resume(pl, torch):
    class Late(pl.Callback):
        def on_train_epoch_start(self, trainer, module):
            self.losses = []

        def state_dict(self):
            return {"losses": self.losses}

    def build(model):
        def keep(row):
            model.wrapped = row * 2
            return model.wrapped

        def look():
            torch.func.vmap(keep)(torch.ones(2, 2))
            model.small = (model.small.int() + 1).to(torch.uint16)
            model.helper.losses = []
            model.outputs.append((model.global_step, model.layers[2].bias.detach(), torch.ones(1)))
            return model.small, len(model.outputs)

        model.small, model.helper, model.outputs = torch.ones(2, dtype=torch.uint16), Late(), []
        model.itself = cycle = []
        cycle.append(cycle)
        return look

    calm, paused = calm_and_paused(build, 2, also=[lambda _: Late()], ignore="module.wrapped")
    assert paused == calm


def test_a_key_or_a_path_is_not_restored_without_what_it_names(torch, tmp_path):
    def build(model):
        def started():
            model.scratch = tempfile.TemporaryDirectory(dir=tmp_path)
            model.folder = model.scratch.name

        def look():
            if model._size != 3:
                model._size, model._identity = 3, torch.eye(3).to_sparse()
            is_new = model.folder == model.scratch.name and os.path.isdir(model.folder)
            return model._identity.shape, is_new

        model._size, model._identity, model.on_fit_start = 0, None, started
        return look

    calm, paused = calm_and_paused(build, 1.0)
    assert paused == calm


@pytest.mark.parametrize("is_relative", [True, False])
def test_a_fork_has_neither_its_parents_best_file_nor_its_score(is_relative, tmp_path, monkeypatch):
    def build(model, setting):
        def ended():
            if (loss := model.trainer.callback_metrics["val_loss"].item()) < model.best:
                if model.path:
                    os.remove(model.path)
                handle, path = tempfile.mkstemp(dir=tmp_path)
                os.close(handle)
                model.best, model.path = loss, os.path.relpath(path) if is_relative else path

        model.best, model.path, model.on_train_epoch_end = 99.0, None, ended
        return lambda: (model.best, model.path)

    monkeypatch.chdir(tmp_path)
    assert forked(build, 1, 2, 1.0)[4] == (99, None)


def test_a_fork_counts_on_in_a_helper_but_derives_its_own_settings():
    def build(model, setting):
        def trained(*_):
            helper.calls, helper.spread = helper.calls + 1, helper.spread or setting
            model.heat /= 2

        model.helper = helper = SimpleNamespace(calls=0, spread=None)
        model.on_train_batch_end = trained
        model.on_fit_start = lambda: setattr(model, "heat", setting)
        return lambda: (helper.calls, helper.spread, model.heat)

    assert forked(build, 1.0, 64.0, 1.0)[5] == (5, 64, 2)


def test_a_forks_callback_keeps_the_sums_that_its_count_divides(pl, torch):
    class Average(pl.Callback):
        def __init__(self, trial):
            self.sums, self.count = {}, 0
            made[trial.number] = self

        def on_train_epoch_end(self, *_):
            self.sums["ones"] = self.sums.get("ones", 0) + torch.ones(2)
            self.count += 1

    made, objective = {}, lightning_objective(also=[Average])
    fork_of(objective, objective)
    assert made[2].sums["ones"].tolist() == [made[2].count] * 2 == [4, 4]


@pytest.mark.parametrize("interval", INTERVALS)
def test_a_fork_keeps_the_list_that_its_count_divides_but_no_cache(interval):
    def build(model, setting):
        def trained(*_):
            model.count += 1
            model.losses.append(2.0)
            model.cache += [setting] * (not model.cache)

        model.count, model.losses, model.cache, model.on_train_batch_end = 0, [], [], trained
        return lambda: (sum(model.losses) / max(model.count, 1), model.cache[:])

    assert forked(build, 1.0, 5.0, interval)[11] == (2, [5])


def add_one(values, step):
    values[1] += 1


def swap(values, step):
    """No sum changes."""
    values[[1, step + 2]] = values[[step + 2, 1]]


def few_changes(torch):
    """What to build, how a batch changes it, and what to read."""
    first = itemgetter(1)
    return {
        "list": (lambda: [0] * 1000, add_one, first),
        "dict": (lambda: dict.fromkeys(range(1000), 0.5), add_one, first),
        "set": (lambda: {*range(1000)}, lambda it, n: it.__ixor__({n, -1 - n}), sum),
        "array": (lambda: np.arange(1_000_000), swap, itemgetter(slice(15))),
        "tensor": (lambda: torch.arange(1_000_000), swap, itemgetter(slice(15))),
        "order": (
            lambda: OrderedDict.fromkeys(range(300)),
            lambda it, _: it.move_to_end(next(iter(it))),
            lambda it: next(iter(it)),
        ),
    }


@pytest.mark.parametrize("interval", INTERVALS)
def test_one_change_among_many_members_outlasts_a_pause(interval, torch):
    def build(model):
        def trained(*_):
            for name, (_, change, _) in cases.items():
                change(getattr(model, name), model.global_step)

        for name, (make, _, _) in cases.items():
            setattr(model, name, make())
        model.on_train_batch_end, model.on_train_epoch_start = trained, lambda: None
        return lambda: {name: read(getattr(model, name)) for name, (_, _, read) in cases.items()}

    cases = few_changes(torch)
    calm, paused = calm_and_paused(build, interval)
    assert paused == calm


@pytest.mark.parametrize("interval", INTERVALS)
def test_a_forks_epoch_hook_sets_its_own_member_of_a_long_list(interval):
    def build(model, setting):
        model.weights = [1] * 1000
        model.on_train_epoch_start = lambda: model.weights.__setitem__(1, setting)
        return lambda: model.weights[1]

    assert {*forked(build, 2, 10, interval).values()} == {10}


def test_a_helper_counts_on_beside_a_long_list_that_each_run_builds_differently():
    def build(model):
        def trained(*_):
            helper.calls += 1
            add_one(helper.order, None)

        model.helper = helper = SimpleNamespace(calls=0, order=[0, next(starts), *range(999)])
        model.on_train_batch_end = trained
        return lambda: helper.calls

    starts = iter(range(99))
    calm, paused = calm_and_paused(build, 1.0, ignore=["module.helper.order"])
    assert paused == calm


def test_a_tensor_that_is_watched_can_still_be_resized(torch):
    def build(model):
        model.noise = torch.zeros(2)
        return lambda: model.noise.resize_(model.global_step + 3).fill_(1).sum()

    calm, paused = calm_and_paused(build, 1.0)
    assert paused == calm


def test_a_resume_leaves_other_trials_entries_in_a_list_that_is_ignored():
    def alter(model):
        model.shared, model.on_train_batch_end = shared, lambda *_: add_one(shared, None)
        shared[2] += 1  # As another trial would, between this one's attempts.
        attempts.append(model)

    shared, attempts = [0] * 1000, []
    atune.create_study(scheduler=PauseEachStep()).optimize(
        training(alter, 1.0, ignore="module.shared"), 1
    )
    assert shared[2] == len(attempts) > 2


def test_a_long_set_has_one_outline_in_any_process():
    script = """
from atune.integrations.state import nodes, pickles
(words,) = nodes.Container({*map(str, range(999))}, True).values().values()
print(pickles.Names().outline(words, False).text)
"""
    first, second = (
        subprocess.check_output([sys.executable, "-c", script], env=os.environ | seed)
        for seed in ({"PYTHONHASHSEED": "1"}, {"PYTHONHASHSEED": "2"})
    )
    assert first == second


class Slotted:
    __slots__ = ("count", "late")


class Log(list):
    pass


def kinds_of_state(model):
    """Each makes a value, and gives a function that moves it and returns what it then is."""
    import torch
    from sklearn.preprocessing import StandardScaler

    def slots():
        model.it = Slotted()
        model.it.count = 0

        def move():
            model.it.count += 1
            model.it.late = getattr(model.it, "late", 0) + 2
            return model.it.count, model.it.late

        return move

    def a_subclass_of_list():
        model.it = Log()
        return lambda: (model.it.append(1), len(model.it))

    def a_librarys_object():
        model.it = StandardScaler()
        return lambda: model.it.partial_fit([[model.global_step]]).mean_.item()

    def a_closure():
        def move():
            nonlocal count
            return (count := count + 1)

        count = 0
        return move

    def a_class_attribute():
        class Counting:
            count = 0

        model.it = Counting()
        return lambda: (setattr(Counting, "count", Counting.count + 1), model.it.count)

    def a_list_that_two_share():
        model.one = model.other = None

        def move():
            if model.one is None:
                model.one = model.other = []
            model.one.append(1)
            return len(model.other)

        return move

    def a_deleted_attribute():
        model.it = 1
        return lambda: vars(model).pop("it", 0)

    def a_table_by_id():
        model.it, model.other = defaultdict(lambda: 1), Counter()

        def move():
            for weights in model.parameters():
                model.it[id(weights)] += 1
                model.other[weights] += 1
            return [*model.it.values(), *model.other.values()]

        return move

    def hooks_that_come_and_go():
        layer = model.layers[0]
        model.handles = [layer.register_forward_hook(lambda _, __, output: output * 2)]

        def move():
            if model.global_step in (2, 3):
                step = model.global_step
                model.handles.append(layer.register_forward_hook(lambda *a: a[2] + step))
            if model.global_step in (6, 9):
                model.handles.pop(0).remove()
            return layer(torch.ones(4)).sum().item()

        return move

    def a_cache_that_drops_its_oldest():
        model.it = dict.fromkeys("abc")
        return lambda: (model.it.update({(key := next(iter(model.it))): model.it.pop(key)}), key)

    def a_count_for_workers():
        model.it = multiprocessing.Value("i")
        return lambda: (setattr(model.it, "value", model.it.value + 1), model.it.value)

    def a_weights_attribute():
        bias = model.layers[0].bias
        return lambda: (setattr(bias, "count", getattr(bias, "count", 0) + 1), bias.count)

    def a_view_of_an_array():
        def move():
            if model.global_step == 0:
                model.whole = np.zeros(4)
                model.part = model.whole[1::2]
            model.part += 1
            return model.whole.tolist()

        return move

    def a_queue_and_a_text():
        model.it, model.text = queue.Queue(), io.StringIO()
        return lambda: (model.it.put(1), model.it.qsize(), model.text.write("a"), model.text.tell())

    def a_few_objects_that_defy_reading():
        def start():
            model.dead, model.earliest = [weakref.proxy(Meter())], datetime.min

        model.odd = re.compile("a"), np.exp, MagicMock(), weakref.proxy(model), int | None
        model.on_train_start = start
        return int

    def a_weak_table():
        def move():
            model.it[layer] = model.it.get(layer, 0) + 1
            model.seen.add(model.layers[model.global_step // 5])
            return model.it[layer], len(model.seen)

        model.it, model.seen = weakref.WeakKeyDictionary(), weakref.WeakSet()
        layer = model.layers[0]
        return move

    def a_threads_own_count():
        model.it = it = threading.local()
        return lambda: (setattr(it, "count", getattr(it, "count", 0) + 1), it.count)

    def a_scripted_layers_count():
        class Counting(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.count, self.seen, self.sum = 0, [0], torch.zeros(1)

            def forward(self):
                self.count += 1
                self.seen.append(self.count)
                return self.count, len(self.seen), self.sum.add_(1)

        model.it = torch.jit.script(torch.nn.ModuleList([Counting()]))
        return next(model.it.children())

    def a_librarys_average_that_pickle_refuses():
        def move():
            it.count += 1
            return it.count, it.sums[0].add_(it.weights[0]()).tolist()

        model.it = it = SimpleNamespace(count=0, sums=[torch.zeros(1)], lock=threading.Lock())
        it.weights = [weakref.ref(model.layers[2].bias)]
        return torch.no_grad()(move)

    def a_data_set():
        def move():
            rows = model.trainer.train_dataloader.dataset
            rows.tensors[1][0] += 1
            return rows.tensors[1][0].item()

        return move

    found = dict(locals())
    return {name: it for name, it in found.items() if name.startswith(("a_", "slots", "hooks"))}


@pytest.mark.parametrize("interval", INTERVALS)
def test_state_of_any_kind_that_pickle_takes_outlasts_a_pause(interval):
    def build(model):
        return kinds_of_state(model)[name]()

    def fit(trainer, model, train, valid):
        fit_on_a_copy(trainer, model, copy.deepcopy(train), valid)

    for name in kinds_of_state(None):
        calm, paused = calm_and_paused(build, interval, fit=fit)
        assert paused[0] == calm[0], name


def test_what_a_manager_keeps_for_a_training_outlasts_a_pause():
    def build(model):
        def move():
            count.value += 1
            table[count.value] = len(rows)
            rows.append(1)
            return count.value, dict(table)

        model.it = count, table, rows = manager.Value("i", 0), manager.dict(), manager.list()
        return move

    with multiprocessing.Manager() as manager:
        calm, paused = calm_and_paused(build, 1.0)
    assert paused == calm


@pytest.mark.parametrize("interval", INTERVALS)
def test_one_edit_to_large_data_outlasts_a_pause(interval, torch):
    def build(model):
        def edit():
            tables = model.trainer.train_dataloader.dataset.large
            if model.global_step == 1:
                for it in tables:
                    it[-1] = 1
            return [int(it[-1]) for it in tables]

        return edit

    def fit(trainer, model, train, valid):
        texts = [f"{n:9000}" for n in range(1000)]
        train.dataset.large = np.zeros(2**21 + 2), torch.zeros(2**22 + 2), texts
        trainer.fit(model, train, valid)

    calm, paused = calm_and_paused(build, interval, fit=fit)
    assert paused == calm and calm[0][11] == "[1, 1, 1]"


def a_file_that_is_opened_late(model):
    def write():
        model.file = model.file or tempfile.TemporaryFile()  # noqa: SIM115
        return model.file.write(b"a"), model.file.tell()

    model.file = None
    return write


def a_generator(model):
    model.rates = (1 / n for n in range(1, 99))
    return lambda: next(model.rates)


def a_start_hook_that_scales_weights(model):
    model.on_train_start = lambda: model.layers[0].weight.data.mul_(0.5)
    return int


def a_late_layer(model):
    def add():
        model.best = copy.deepcopy(model.layers)

    model.on_validation_end = add
    return int


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (a_file_that_is_opened_late, "ignore=['module.file']"),
        (a_generator, "ignore=['module.rates'"),
        (a_start_hook_that_scales_weights, "changed the loaded weights 'layers.0.weight'"),
        (a_late_layer, "Unexpected key"),
    ],
)
def test_a_trial_trains_again_from_the_start_if_its_checkpoint_would_lose_state(build, reason):
    calm, paused = calm_and_paused(build, 1.0, reason, num_sanity_val_steps=0)
    assert paused == calm


def with_a_late_file(**options):
    def alter(model):
        write = a_file_that_is_opened_late(model)
        model.on_train_batch_end = lambda *_: write()

    return lightning_objective(alter=alter, **options)


def test_a_trial_trains_again_though_its_objective_swallows_the_error():
    def objective(trial):
        try:
            return with_a_late_file()(trial)
        except Exception:
            return 99.0

    assert_a_pause_changes_nothing(objective, "module.file")


def test_a_trial_that_trained_again_equals_an_undisturbed_one_and_can_be_reproduced(tmp_path):
    def run(name, objective):
        scheduler = atune.schedulers.Asha(max_resource=4, reduction_factor=2, promote=True)
        study = atune.create_study("s", tmp_path / name, scheduler=scheduler)
        study.optimize(objective, 4)
        return study

    with starting_again("module.file"):
        again = run("again.jsonl", with_a_late_file())
    with starting_again(None):
        resumed = run("resumed.jsonl", with_a_late_file(ignore=["module.file"]))
    assert [(t.state, t.intermediates) for t in again.trials] == [
        (t.state, t.intermediates) for t in resumed.trials
    ]
    assert again.reproduce(with_a_late_file(), again.best_trial.number).same


def test_a_population_fails_with_the_cause_unless_that_is_ignored():
    with pytest.raises(atune.TooManyFailures, match=r"ignore=\['module.file'\]"):
        fork_of(with_a_late_file(), None)
    objective = with_a_late_file(ignore=["module.file"])
    assert fork_of(objective, objective).state == "complete"


def test_what_the_sanity_check_makes_outlasts_a_pause(torch):
    import torchmetrics

    def build(model):
        def validated():
            model.mask = torch.ones(2) if model.mask is None else model.mask
            model.losses.append(model.means(model.lazy(model.mask))["MeanMetric"])

        model.mask, model.losses, model.lazy = None, [], torch.nn.LazyLinear(1)
        model.means = torchmetrics.MetricCollection([torchmetrics.MeanMetric()])
        model.on_validation_epoch_end = validated
        return lambda: [it.item() for it in model.losses]

    calm, paused = calm_and_paused(build, 1.0)
    assert paused == calm


def test_every_layer_of_a_deep_model_keeps_its_count(torch):
    def build(model):
        def count():
            last.count = getattr(last, "count", 0) + 1
            return last.count

        model.deep = torch.nn.Sequential(*(torch.nn.Linear(1, 1) for _ in range(300)))
        last = model.deep[-1]
        return count

    calm, paused = calm_and_paused(build, 1.0)
    assert paused == calm


@pytest.mark.parametrize("is_lambda", [True, False])
def test_a_callbacks_closure_and_the_clipping_that_it_sets_outlast_a_pause(is_lambda, pl):
    def clipping(_):
        def clip(trainer, module):
            nonlocal limit
            trainer.gradient_clip_val = limit = limit / 100

        class Clip(pl.Callback):
            def on_train_epoch_end(self, trainer, module):
                clip(trainer, module)

        limit = 1e-4
        return pl.callbacks.LambdaCallback(on_train_epoch_end=clip) if is_lambda else Clip()

    assert_a_pause_changes_nothing(lightning_objective(also=[clipping]))


def test_an_optimizer_of_ones_own_keeps_its_count(torch):
    class Slowing(torch.optim.SGD):
        count = 0

        def step(self, closure):
            self.count += 1
            self.param_groups[0]["lr"] = 0.1 / self.count
            return super().step(closure)

    def alter(model):
        model.configure_optimizers = lambda: Slowing(model.parameters())

    assert_a_pause_changes_nothing(lightning_objective(alter=alter))


def fork_with(alter):
    """`alter` gets the model and the parameter `heat`, which is 0.5 in the fork's parent."""

    def objective(trial):
        heat = trial.suggest_float("heat", 0.1, 1)
        return lightning_objective(alter=lambda model: alter(model, heat))(trial)

    study = atune.create_study(scheduler=atune.schedulers.Pbt(2, 2, max_resource=4))
    for _ in range(2):
        study.enqueue_trial({"heat": 0.5})
    study.optimize(objective, 3)
    fork = study.trials[2]
    assert fork.parent is not None and fork.params["heat"] != 0.5
    return fork


def test_a_fork_scales_a_tuned_variable_of_a_closure_and_a_tuned_buffer(torch):
    def alter(model, heat):
        def ended():
            nonlocal noise
            noise, model.heat = noise / 2, model.heat / 2
            model.cold /= 2
            shares[heat] = noise / heat, model.heat.item() / heat, model.cold.item() / heat

        noise, model.on_train_epoch_end = 3 * heat, ended
        for name in ("heat", "cold"):
            model.register_buffer(name, torch.tensor(heat))

    shares = {}
    assert shares[fork_with(alter).params["heat"]] == pytest.approx((3 / 16, 1 / 16, 1 / 16))


def test_a_fork_does_not_write_over_a_best_loss_that_trials_share():
    def alter(model, heat):
        def ended():
            shared.best = min(shared.best, next(losses))

        model.on_train_epoch_end = ended

    shared, losses = SimpleNamespace(best=99.0), map(float, itertools.count(50, -1))
    assert "shared.best" in fork_with(alter).error
    assert shared.best == next(losses) + 1


@pytest.mark.parametrize("is_copied_again", [True, False])
def test_a_fork_does_not_train_on_with_its_parents_round_parameter(is_copied_again):
    def alter(model, heat):
        def ended():
            model.heat = heat if is_copied_again else model.heat or heat

        model.heat, model.on_train_epoch_end = None, ended

    error = fork_with(alter).error
    assert error is None if is_copied_again else "module.heat still equals a parameter" in error


def test_a_number_that_happens_to_equal_a_parameter_reaches_a_fork_as_its_error_advises(torch):
    def fork(kind):
        def alter(model, heat):
            def ended():
                if model.current_epoch == 0:
                    model.share = kind(0.5)
                shares[heat] = float(model.share)

            model.share, model.on_train_epoch_end = 1.0, ended

        return fork_with(alter)

    shares = {}
    assert "keep it as a tensor" in fork(float).error
    advised = fork(torch.tensor)
    assert advised.error is None and shares[advised.params["heat"]] == 0.5


@pytest.mark.parametrize("step", [0, 2])
def test_a_trial_trains_again_if_another_has_set_its_global(step):
    def build(model):
        def look():
            if model.global_step == step:
                shared.stage = "late"
            return shared.stage if model.global_step > step else None

        shared.stage = f"another trial's {random.SystemRandom().random()}"
        return look

    shared = SimpleNamespace()
    calm, paused = calm_and_paused(build, 1.0, "other trials have set it otherwise")
    assert paused == calm


def test_a_count_and_a_table_that_trials_share_let_them_resume():
    def alter(model):
        def trained(*_):
            shared.count += 1
            shared.table = shared.table or SimpleNamespace(words={"a": 1}, rows=np.ones(3))

        shared.count, model.on_train_batch_end = shared.count + 100, trained

    shared, study = (
        SimpleNamespace(count=0, table=None),
        atune.create_study(scheduler=PauseEachStep()),
    )
    study.optimize(lightning_objective(alter=alter), 1)
    assert shared.count > 300 and study.trials[0].state == "complete"


@pytest.mark.parametrize("name", ["Asha", "Pbt"])
def test_records_that_trials_keep_together_let_them_resume(name, tmp_path):
    def objective(trial):
        def alter(model):
            def ended():
                loss, shared.epochs = model.trainer.callback_metrics["val_loss"], shared.epochs + 1
                if loss > shared.record:  # So the step after a resume sets none.
                    shared.record, shared.winner = loss.item(), f"trial {trial.number}"

            def trained(outputs, *_):
                shared.log = shared.log or open(tmp_path / "log", "w")  # noqa: SIM115
                shared.last = str(outputs["loss"])

            model.on_train_epoch_end, model.on_train_batch_end = ended, trained
            model.layers[2].bias.data += 10 * trial.number  # Each new trial sets a record.

        return lightning_objective(alter=alter)(trial)

    shared = SimpleNamespace(record=0.0, winner=None, epochs=0, log=None, last=None)
    settings = {"Asha": {"reduction_factor": 2, "promote": True}, "Pbt": {"population_size": 4}}
    scheduler = getattr(atune.schedulers, name)(max_resource=4, **settings[name])
    study = atune.create_study(scheduler=scheduler)
    with starting_again(None):
        study.optimize(objective, 8)
    shared.log.close()
    highest = {t.number: max(t.intermediate_values.values()) for t in study.trials}
    assert not study.counts["failed"] and shared.winner == f"trial {max(highest, key=highest.get)}"


def test_a_ramp_that_ends_at_a_round_parameter_is_no_copy_of_it():
    def alter(model, heat):
        def ramp(*_):
            model.share = min(0.5, model.global_step / 12)

        model.on_train_batch_start = ramp

    assert fork_with(alter).error is None


@pytest.mark.parametrize("is_stream", [True, False])
def test_an_order_that_is_shuffled_in_place_outlasts_a_pause(is_stream):
    from torch.utils.data import DataLoader, IterableDataset

    class Shuffled(IterableDataset):
        def __init__(self, order, rows):
            self.order, self.rows = order, rows

        def __iter__(self):
            random.shuffle(self.order)
            return (self.rows[at] for at in self.order)

        def __len__(self):
            return len(self.order)

    def fit(trainer, model, train, valid):
        random.seed(0)
        if is_stream:
            train = DataLoader(Shuffled([*range(24)], train.dataset), 6)
        else:
            batches = Shuffled([*range(4)], np.arange(24).reshape(4, 6).tolist())
            train = DataLoader(train.dataset, batch_sampler=batches)
        trainer.fit(model, train, valid)

    assert_a_pause_changes_nothing(training(id, 2, fit=fit))


def test_a_short_loader_that_cycles_beside_a_long_one_outlasts_a_pause(torch):
    from torch.utils.data import DataLoader, Subset

    def fit(trainer, model, train, valid):
        def joined(batch, _):
            return [*map(torch.cat, zip(*batch, strict=True))] if model.training else batch

        model.on_before_batch_transfer = joined
        short = DataLoader(Subset(train.dataset, range(9)), 3, shuffle=True)
        trainer.fit(model, [DataLoader(train.dataset, 3, shuffle=True), short], valid)

    assert_a_pause_changes_nothing(lightning_objective(fit=fit, val_check_interval=2, max_epochs=2))


def test_workers_see_what_the_sanity_check_has_set_after_a_pause_in_the_first_epoch(torch):
    def fit(trainer, model, train, valid):
        def validated():
            model.sampler.weights = model.sampler.weights.flip(0)

        model.sampler = torch.utils.data.WeightedRandomSampler(torch.arange(24.0) ** 4, 24)
        model.on_validation_epoch_end = validated
        train = torch.utils.data.DataLoader(train.dataset, 6, sampler=model.sampler, num_workers=1)
        trainer.fit(model, train, valid)

    assert_a_pause_changes_nothing(lightning_objective(fit=fit, val_check_interval=2, max_epochs=1))


@pytest.mark.parametrize("name", ["data.0.dataset", "module.rows"])
def test_a_data_set_that_is_ignored_is_not_read(name):
    class Counted:
        def __reduce__(self):
            reads.append(1)
            return Counted, ()

    def fit(trainer, model, train, valid):
        train.dataset.table = [Counted() for _ in range(300)]
        model.rows = train.dataset if name == "module.rows" else None
        trainer.fit(model, train, valid)

    for ignore, is_read in ([name], False), ([], True):
        reads = []
        atune.create_study().optimize(lightning_objective(fit=fit, ignore=ignore), 1)
        assert bool(reads) == is_read


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_windows_over_a_series_are_read_without_a_copy(library, torch):
    from atune.integrations.state.pickles import Names

    def outline(start):
        rows = series[start:][: 2**20]  # A copy of the windows would take a terabyte.
        if library == "numpy":
            return Names().outline(np.lib.stride_tricks.sliding_window_view(rows, 2**19), False)
        return Names().outline(rows.unfold(0, 2**19, 1), False)

    series = np.arange(2**20 + 1, dtype="f4") if library == "numpy" else torch.arange(2.0**20 + 1)
    first = outline(0)
    assert first.text and outline(0) == first != outline(1)
    series[7] = 0
    assert outline(0) != first


def test_a_threads_own_connection_and_a_freed_tensor_stop_no_training(torch):
    def alter(model):
        def trained(*_):
            if not hasattr(local, "connection"):
                local.connection = threading.Lock()

        local, model.on_train_batch_end, model.spare = threading.local(), trained, torch.ones(9)
        model.spare.untyped_storage().resize_(0)

    assert_a_pause_changes_nothing(lightning_objective(alter=alter))


def test_a_registry_of_instances_may_lose_one_during_a_training():
    class Block:
        def __init__(self):
            self.alive.add(self)

    Block.alive = weakref.WeakSet()

    def alter(model):
        def trained(*_):
            model.block = Block()

        model.block, model.on_train_batch_end = Block(), trained

    assert_a_pause_changes_nothing(lightning_objective(alter=alter))


def test_a_restore_leaves_what_a_loaders_workers_have_just_cached():
    from atune.integrations.state.nodes import WHOLE, Members

    with multiprocessing.Manager() as manager:
        node = Members(cache := manager.dict(dropped=0, changed=0))
        cache["new"] = 1
        node.put(WHOLE, [("changed", 2)])
        assert dict(cache) == {"changed": 2, "new": 1}


def test_a_setting_is_no_clock_on_a_machine_that_has_just_booted():
    from atune.integrations.state.clocks import Moment, are_readings

    first, second = Moment(2e9, 60.0), Moment(2e9 + 30, 90.0)
    assert are_readings((59.5, first), (89.25, second))
    assert not are_readings((50.5, first), (60.25, second))


@pytest.mark.parametrize("is_held", [True, False])
def test_a_log_that_all_trials_share_loses_no_entry(is_held):
    def alter(model):
        def write(*_):
            log.append(number := next(numbers))
            shared.rows = [*shared.rows, number]
            lists.setdefault("all", []).append(number)

        model.on_train_epoch_end, model.held = write, is_held and (log, shared, lists)
        model.on_train_start = write

    log, shared, lists, numbers = [], SimpleNamespace(rows=[]), {}, itertools.count()
    objective = lightning_objective(alter=alter)
    assert fork_of(objective, objective).state == "complete"
    assert log == shared.rows == lists["all"] == [*range(next(numbers))]


def test_a_fork_has_its_own_parameter_in_a_helper_that_training_has_made():
    def alter(model):
        def ended():
            model.helper = model.helper or SimpleNamespace(rate=model.hparams.rate, count=0)
            model.helper.count += 1
            assert vars(model.helper) == {"rate": rate, "count": model.current_epoch + 1}

        model.helper, model.on_train_epoch_end, rate = None, ended, model.hparams.rate

    objective = lightning_objective(alter=alter)
    assert fork_of(objective, objective).state == "complete"


def test_a_fork_fails_if_training_has_replaced_an_object_that_it_builds_otherwise():
    def build(model, setting):
        def ended():
            model.settings = model.settings | {"count": model.settings["count"] + 1}

        model.settings, model.on_train_epoch_end = {"tuned": setting, "count": 0}, ended
        return int

    with pytest.raises(AssertionError, match=r"changed module\.settings, which each run begins"):
        forked(build, 1, 2, 1.0)
