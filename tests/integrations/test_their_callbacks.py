"""What becomes of a trainer's other callbacks, and their settings, in a resume or a fork."""

import multiprocessing
import os
import signal

import pytest

import atune
from tests.integrations.trainings import (
    PauseEachStep,
    fork_of,
    lightning_objective,
    transformers_objective,
)
from tests.support import need_module

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


@pytest.fixture
def builtins():
    need_module("lightning")
    from lightning.pytorch import callbacks

    return callbacks


@pytest.fixture
def under_transformers(tmp_path):
    need_module("transformers")
    return lambda **options: transformers_objective(tmp_path, **options)


def counter(stride):
    """Counts evaluations in an attribute and, as `TrainerControl` would, steps in an argument."""
    from transformers.trainer_callback import ExportableState, IntervalStrategy, TrainerCallback

    class Counter(TrainerCallback, ExportableState):
        def __init__(self, stride, steps=0, unit=IntervalStrategy.EPOCH):
            self.stride, self.steps, self.unit, self.total = stride, steps, unit, None

        def on_train_begin(self, args, state, control, **more):
            self.total = self.total or 0

        def on_step_end(self, args, state, control, **more):
            self.steps += 1

        def on_evaluate(self, args, state, control, **more):
            self.total += self.stride

        def state(self):
            arguments = {"stride": self.stride, "steps": self.steps, "unit": self.unit}
            return {"args": arguments, "attributes": {"total": self.total}}

    return Counter(stride)


def test_the_objective_reads_its_own_callbacks_after_a_pause(under_transformers):
    def objective(trial):
        first, second = counter(1), counter(100)
        under_transformers(also=[lambda _: first, lambda _: second])(trial)
        ends.append((first.total, second.total, first.steps))
        return 0.0

    ends = []
    atune.create_study(scheduler=PauseEachStep()).optimize(objective, 1)
    assert ends == [(5, 500, 16)]  # Four epochs, and the evaluation after them.


def test_a_hook_that_runs_again_at_a_resume_moves_its_state_once(under_transformers):
    from transformers.trainer_callback import ExportableState, TrainerCallback

    class Fading(TrainerCallback, ExportableState):
        def __init__(self, shares):
            self.shares, self.share = shares, None

        def on_train_begin(self, args, state, control, **more):
            self.share = 0.8

        def on_epoch_begin(self, args, state, control, model, **more):
            model.dropout.p = self.shares[state.global_step // 4] = self.share = self.share / 2

        def state(self):
            return {"args": {"shares": self.shares}, "attributes": {"share": self.share}}

    def objective(trial):
        ends.append(shares := {})
        also = [lambda _: Fading(shares)]
        return under_transformers(also=also, eval_strategy="steps", eval_steps=3)(trial)

    ends, calm, paused = [], atune.create_study(), atune.create_study(scheduler=PauseEachStep())
    for study in (calm, paused):
        study.optimize(objective, 1)
    assert ends[-1] == {0: 0.4, 1: 0.2, 2: 0.1, 3: 0.05} and paused.best_value == calm.best_value


def test_a_fork_takes_no_other_trials_count_from_a_stopper_that_they_share(under_transformers):
    from transformers import EarlyStoppingCallback

    shared = EarlyStoppingCallback(2, 10.0)

    def left_by_another_trial(trial):
        shared.early_stopping_patience_counter = 5 if trial.number == 2 else 0
        return shared

    options = {"metric_for_best_model": "loss", "also": [left_by_another_trial]}
    objective = under_transformers(**options)
    assert [*fork_of(objective, objective, steps=3).intermediate_values] == [2, 3]


def test_a_fork_keeps_a_setting_that_its_callback_holds_as_an_attribute(under_transformers):
    def with_stride(stride):
        (callback := counter(stride)).state = lambda: {"attributes": {"stride": callback.stride}}
        return callback

    own = with_stride(100)
    parent = under_transformers(also=[lambda _: with_stride(1)])
    fork_of(parent, under_transformers(also=[lambda _: own]))
    assert own.stride == 100


def test_a_fork_may_have_a_callback_that_its_parent_had_not(under_transformers):
    fork = fork_of(under_transformers(), under_transformers(also=[lambda _: counter(1)]))
    assert (fork.state, fork.error) == ("complete", None)


def test_a_look_at_the_untrained_model_does_not_count_as_freezing_it(under_transformers):
    from transformers import TrainerCallback

    class Baseline(TrainerCallback):
        def on_train_begin(self, args, state, control, model, **more):
            if state.global_step == 0:
                model.eval()

    objective = under_transformers(also=[lambda _: Baseline()])
    assert fork_of(objective, objective).error is None


def test_a_forks_callback_goes_on_counting_with_its_own_arguments(under_transformers):
    own = counter(100)
    parent = under_transformers(also=[lambda _: counter(1)])
    fork_of(parent, under_transformers(also=[lambda _: own]))
    assert (own.stride, own.steps, own.total) == (100, 16, 302)


@pytest.mark.parametrize("framework", ["lightning", "transformers"])
def test_a_fork_stops_early_by_its_own_patience(framework, tmp_path):
    def stopping(patience):
        if framework == "lightning":
            return lightning_objective(patience=patience)
        return transformers_objective(tmp_path, patience=patience, metric_for_best_model="loss")

    need_module(framework)
    assert [*fork_of(stopping(9), stopping(2)).intermediate_values] == [3]


def fine_tuning(builtins, rate, rates, thaw_at=1, interval=1.0, **settings):
    """Notes the backbone's rate at each epoch's end. The head's stays at `rate`."""
    import torch

    def alter(model):
        def note():
            rates.append([group["lr"] for group in model.trainer.optimizers[0].param_groups][1:])

        model.backbone, model.on_train_epoch_end = model.layers[0], note
        model.configure_optimizers = lambda: torch.optim.SGD(model.layers[2].parameters(), rate)

    also = [lambda _: builtins.BackboneFinetuning(thaw_at, **settings)]
    return lightning_objective(alter=alter, also=also, val_check_interval=interval)


@pytest.mark.parametrize("interval", [1.0, 3])
@pytest.mark.parametrize(
    ("parents", "own"),
    [
        ({}, {"rate": 0.01}),
        ({}, {"backbone_initial_ratio_lr": 0.02}),
        ({}, {"backbone_initial_ratio_lr": 0.9}),
        ({"backbone_initial_ratio_lr": 0.9}, {"backbone_initial_ratio_lr": 0.3}),
        ({}, {"lambda_func": lambda epoch: 1.1}),
        ({"backbone_initial_lr": 0.001}, {"rate": 0.01}),
        ({"backbone_initial_lr": 0.001}, {"backbone_initial_lr": 0.002}),
    ],
)
def test_a_forks_backbone_learns_at_the_rate_of_its_own_settings(builtins, parents, own, interval):
    parents = {"rate": 0.03, "thaw_at": 0, "interval": interval} | parents
    alone, forked = [], []
    atune.create_study().optimize(fine_tuning(builtins, rates=alone, **parents | own), 1)
    fork = fine_tuning(builtins, rates=forked, **parents | own)
    fork_of(fine_tuning(builtins, rates=[], **parents), fork)
    count = 2 if interval == 1.0 else 3
    assert forked[:count] == [pytest.approx(rates) for rates in alone[-count:]]


@pytest.mark.parametrize("interval", [1.0, 3])
def test_a_fork_that_is_past_its_epoch_to_thaw_catches_up(builtins, interval):
    parent = fine_tuning(builtins, 0.03, [], thaw_at=9, interval=interval)
    fork_of(parent, fine_tuning(builtins, 0.03, rates := [], thaw_at=1, interval=interval))
    assert rates[-1] == pytest.approx([0.012]) and all(rates)


def test_a_fork_fails_if_it_cannot_know_its_rate_for_an_added_group(builtins):
    class Thaw(builtins.BaseFinetuning):
        def freeze_before_training(self, model):
            model.first_to_learn = model.layers[2]

        def finetune_function(self, model, epoch, optimizer):
            if epoch == 1:
                self.unfreeze_and_add_param_group(model.layers[0], optimizer, lr=0.001)

    objective = lightning_objective(schedule="plateau", also=[lambda _: Thaw()])
    assert "all its groups in configure_optimizers" in fork_of(objective, objective).error


@pytest.mark.parametrize("annealing_epochs", [1, 5])
def test_a_fork_anneals_from_its_own_rate_to_its_own_target(builtins, annealing_epochs):
    import torch

    def averaging(rate, target, rates):
        def alter(model):
            def note():
                rates.append(model.trainer.optimizers[0].param_groups[0]["lr"])

            model.on_train_epoch_start = note
            model.configure_optimizers = lambda: torch.optim.SGD(model.parameters(), rate)

        also = [lambda _: builtins.StochasticWeightAveraging(target, 1, annealing_epochs, "linear")]
        return lightning_objective(alter=alter, also=also)

    atune.create_study().optimize(averaging(0.01, 0.002, alone := []), 1)
    fork_of(averaging(0.03, 0.001, []), averaging(0.01, 0.002, forked := []))
    assert forked[:2] == pytest.approx(alone[2:])


def test_a_training_that_prunes_its_weights_starts_again_and_is_never_paused(builtins, journal):
    def die(trainer, module):
        if trainer.current_epoch == 2 and os.getpid() != this_process:
            signal.raise_signal(signal.SIGKILL)

    also = [
        lambda _: builtins.ModelPruning("l1_unstructured", amount=0.2),
        lambda _: builtins.LambdaCallback(on_train_epoch_start=die),
    ]
    this_process, objective = os.getpid(), lightning_objective(also=also)
    (calm := atune.create_study()).optimize(objective, 1)
    worker = multiprocessing.get_context("fork").Process(
        target=lambda: atune.create_study("s", journal).optimize(objective, 1)
    )
    worker.start()
    worker.join()
    (killed := atune.create_study("s", journal)).optimize(objective, 1)
    assert worker.exitcode == -signal.SIGKILL
    assert killed.best_trial.intermediate_values == calm.best_trial.intermediate_values
    with pytest.raises(atune.UsageError, match="ModelPruning"):
        atune.create_study(scheduler=PauseEachStep()).optimize(objective, 1)


def test_a_fork_accumulates_by_its_own_schedule_from_the_middle_of_an_epoch(builtins):
    def accumulating(factor, seen):
        def watch(trainer, *_):
            seen.add(trainer.accumulate_grad_batches)

        also = [
            lambda _: builtins.GradientAccumulationScheduler({0: factor}),
            lambda _: builtins.LambdaCallback(on_train_batch_start=watch),
        ]
        return lightning_objective(also=also, max_epochs=3, val_check_interval=2)

    fork_of(accumulating(2, set()), accumulating(1, seen := set()), steps=6)
    assert seen == {1}


@pytest.mark.parametrize("interval", [1.0, 2])
def test_what_was_logged_as_training_began_is_not_replaced_at_a_resume(interval):
    def alter(model):
        model.on_train_start = lambda: model.log("begun", 1.0 + model.global_step)
        model.on_train_end = lambda: ends.append(model.trainer.callback_metrics["begun"].item())

    need_module("lightning")
    ends, objective = [], lightning_objective(alter=alter, val_check_interval=interval)
    atune.create_study(scheduler=PauseEachStep()).optimize(objective, 1)
    assert ends == [1]


def test_a_fork_in_the_first_epoch_keeps_what_it_logs_as_it_begins():
    def logging(value, ends):
        def alter(model):
            model.on_train_start = lambda: model.log("own", value)
            model.on_train_end = lambda: ends.append(model.trainer.callback_metrics["own"].item())

        return lightning_objective(alter=alter, val_check_interval=1, max_epochs=1)

    need_module("lightning")
    fork_of(logging(1.0, []), logging(2.0, ends := []))
    assert ends == [2]
