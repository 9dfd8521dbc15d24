"""A fork's learning rates, against those of its own schedule run from the start."""

import pytest

from tests.integrations.trainings import fork_of, lightning_objective, transformers_objective
from tests.support import need_module

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]
STEPS = 16


def warm_up(kinds, optimizer, length):
    return kinds.LinearLR(optimizer, 0.1, 1, length)


def warm_up_then_cosine(kinds, optimizer, length):
    parts = [warm_up(kinds, optimizer, length), kinds.CosineAnnealingLR(optimizer, STEPS - length)]
    return kinds.SequentialLR(optimizer, parts, [length])


def warm_up_with_decay(kinds, optimizer, length):
    parts = [warm_up(kinds, optimizer, length), kinds.ExponentialLR(optimizer, 0.9)]
    return kinds.ChainedScheduler(parts)


def cosine_to_zero(kinds, optimizer, length):
    return kinds.CosineAnnealingLR(optimizer, max(length, 8))


def stairs(kinds, optimizer, length):
    return kinds.MultiStepLR(optimizer, [length, 14], 0.5)


def a_function(kinds, optimizer, length):
    return kinds.LambdaLR(optimizer, lambda step: min(1, step / length))


def one_cycle(kinds, optimizer, length):
    top = optimizer.param_groups[0]["lr"]
    return kinds.OneCycleLR(optimizer, top, STEPS, pct_start=length / STEPS)


def restarts(kinds, optimizer, length):
    return kinds.CosineAnnealingWarmRestarts(optimizer, length)


def training(
    framework, schedule, length, rate, rates, tmp_path, alter=id, model_hook=id, **options
):
    """`rates` gets that of each step."""
    import torch

    def optimizers(model):
        optimizer = torch.optim.Adam(model.parameters(), rate)
        optimizer.register_step_pre_hook(lambda it, *_: rates.append(it.param_groups[0]["lr"]))
        alter(optimizer)
        return optimizer, schedule(torch.optim.lr_scheduler, optimizer, length)

    def equip(trainer):
        trainer.optimizer, trainer.lr_scheduler = optimizers(trainer.model)

    def configure(model):
        optimizer, scheduler = optimizers(model)
        pair = [optimizer], [{"scheduler": scheduler, "interval": "step"}]
        model.configure_optimizers = lambda: pair
        model_hook(model)

    if framework == "lightning":
        return lightning_objective(alter=configure)
    return transformers_objective(tmp_path, equip=equip, **options)


def down_to_zero(kinds, optimizer, length):
    return kinds.PolynomialLR(optimizer, length)


def rates_of_a_fork(framework, schedule, lengths, tmp_path, alter=id):
    need_module(framework)
    parent = training(framework, schedule, lengths[0], 0.01, [], tmp_path, alter)
    fork = training(framework, schedule, lengths[1], 0.02, rates := [], tmp_path)
    assert fork_of(parent, fork).state == "complete"
    return rates[: STEPS // 2]


def second_half(schedule, length, steps=STEPS):
    import torch

    optimizer = torch.optim.Adam([torch.zeros(1)], 0.02)
    scheduler, rates = schedule(torch.optim.lr_scheduler, optimizer, length), []
    for _ in range(steps):
        rates.append(optimizer.param_groups[0]["lr"])
        scheduler.step()
    return rates[steps // 2 :]


@pytest.mark.parametrize("lengths", [(3, 12), (12, 3)])
@pytest.mark.parametrize(
    ("framework", "schedule"),
    [
        *(("lightning", it) for it in (warm_up, warm_up_then_cosine, warm_up_with_decay, stairs)),
        *(("lightning", it) for it in (cosine_to_zero, a_function, one_cycle, restarts)),
        *(("transformers", it) for it in (warm_up_then_cosine, a_function)),
    ],
)
def test_a_fork_has_the_rates_of_its_own_schedule(framework, schedule, lengths, tmp_path):
    rates = rates_of_a_fork(framework, schedule, lengths, tmp_path)
    assert rates == pytest.approx(second_half(schedule, lengths[1]), abs=1e-9)


@pytest.mark.parametrize("schedule", [warm_up, warm_up_with_decay, warm_up_then_cosine])
def test_a_cut_that_something_else_made_in_the_parents_rate_still_counts(schedule, tmp_path):
    def cut_once(optimizer):
        def cut(*_):
            if next(iter(optimizer.state.values()))["step"] == 5:
                optimizer.param_groups[0]["lr"] /= 2

        optimizer.register_step_post_hook(cut)

    rates = rates_of_a_fork("lightning", schedule, (3, 4), tmp_path, cut_once)
    assert rates == pytest.approx([rate / 2 for rate in second_half(schedule, 4)])


@pytest.mark.parametrize("factors", [(0.7, 0.9), (0.9, 0.7)])
def test_a_decay_counts_only_from_the_end_of_a_warm_up_that_overwrites_it(factors, tmp_path):
    need_module("lightning")

    def decay(kinds, optimizer, factor):
        return kinds.ExponentialLR(optimizer, factor)

    def warming(model):
        def set_rate(*_):
            if model.global_step < 4:
                model.optimizers().param_groups[0]["lr"] = 0.01 * (model.global_step + 1) / 4

        model.on_before_optimizer_step = set_rate

    parent, fork = (
        training("lightning", decay, factor, 0.01, rates := [], tmp_path, model_hook=warming)
        for factor in factors
    )
    fork_of(parent, fork)
    assert rates[:8] == pytest.approx([0.01 * factors[1] ** steps for steps in range(5, 13)])


def test_a_warm_up_that_is_stepped_only_while_it_lasts_is_not_taken_up_again(tmp_path):
    need_module("lightning")

    def warming_for(length, rates):
        def alter(model):
            def step(scheduler, metric):
                if model.global_step <= length:
                    scheduler.step()

            model.lr_scheduler_step = step

        return training("lightning", warm_up, length, 0.01, rates, tmp_path, model_hook=alter)

    fork_of(warming_for(3, []), warming_for(6, rates := []))
    assert rates[:8] == pytest.approx([0.01] * 8)


@pytest.mark.parametrize("schedule", [down_to_zero, warm_up_with_decay])
def test_a_fork_with_larger_batches_keeps_its_place_in_the_users_schedule(schedule, tmp_path):
    need_module("transformers")
    parent = training("transformers", schedule, STEPS, 0.02, [], tmp_path)
    options = {"per_device_train_batch_size": 12}
    fork_of(parent, training("transformers", schedule, 8, 0.02, rates := [], tmp_path, **options))
    assert rates[:4] == pytest.approx(second_half(schedule, 8, steps=8))
