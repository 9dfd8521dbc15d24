"""The callbacks for Lightning and Transformers, against the real libraries."""

import contextlib
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest

import atune
from atune.audit.cleaning import clean
from tests.integrations.trainings import (
    PauseEachStep,
    drawing_as_epochs_turn,
    drawing_in_hooks,
    fit_after_finding_a_rate,
    fit_with_a_batch_sampler,
    fit_with_a_seeded_sampler,
    fit_with_an_accumulation_schedule,
    fit_with_finetuning,
    fit_with_noisy_validation,
    fit_with_weight_averaging,
    fork_of,
    freezing_in,
    lightning_objective,
    thaw_after_the_first_epoch,
    transformers_objective,
)
from tests.support import contents, need_module, records

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

BEST = {"load_best_model_at_end": True, "save_strategy": "epoch", "metric_for_best_model": "loss"}
WITHIN_EPOCHS = {"eval_strategy": "steps", "eval_steps": 3, "max_steps": 12}
# Each training, and how many steps it has.
TRAININGS = {
    "lightning": ({}, 4),
    "lightning by its old name": ({"package": "pytorch_lightning"}, 4),
    "lightning on a plateau": ({"schedule": "plateau"}, 4),
    "lightning on a plateau within epochs": ({"schedule": "plateau", "val_check_interval": 3}, 4),
    "lightning on a plateau by steps": (
        {"schedule": "plateau by steps", "val_check_interval": 2, "max_epochs": 2},
        4,
    ),
    "lightning with an accumulation schedule": (
        {"fit": fit_with_an_accumulation_schedule, "val_check_interval": 2, "max_epochs": 2},
        4,
    ),
    "lightning fine-tuning": ({"fit": fit_with_finetuning, "schedule": "plateau"}, 4),
    "lightning averaging weights": ({"fit": fit_with_weight_averaging}, 4),
    "lightning averaging within epochs": (
        {"fit": fit_with_weight_averaging, "val_check_interval": 3},
        4,
    ),
    "lightning thawing a layer": ({"alter": thaw_after_the_first_epoch}, 4),
    "lightning drawing in its hooks": ({"alter": drawing_in_hooks, "val_check_interval": 2}, 8),
    "lightning with a batch sampler": (
        {"fit": fit_with_a_batch_sampler, "val_check_interval": 3},
        4,
    ),
    "lightning stopping early": ({"patience": 2}, 3),
    "lightning with loader processes": (
        {"workers": 1, "max_epochs": 2, "val_check_interval": 2},
        4,
    ),
    "lightning each second epoch": ({"check_val_every_n_epoch": 2}, 2),
    "lightning within epochs": ({"val_check_interval": 2, "max_epochs": 3}, 6),
    "lightning counting its steps beforehand": ({"schedule": "linear", "val_check_interval": 2}, 8),
    "lightning by steps": (
        {"max_epochs": -1, "max_steps": 18, "val_check_interval": 3}
        | {"check_val_every_n_epoch": None},
        6,
    ),
    "lightning while it accumulates": (
        {"accumulate_grad_batches": 2, "val_check_interval": 1, "max_epochs": 1},
        2,
    ),
    "lightning reloading its data": ({"reload_dataloaders_every_n_epochs": 2}, 4),
    "lightning with a seeded sampler": ({"fit": fit_with_a_seeded_sampler, "max_epochs": 2}, 2),
    "lightning after its Tuner": ({"fit": fit_after_finding_a_rate, "max_epochs": 2}, 2),
    "lightning in doubles": ({"precision": "64-true", "max_epochs": 2}, 2),
    "lightning in halves on noisy rows": (
        {"precision": "bf16-true", "max_epochs": 2, "fit": fit_with_noisy_validation},
        2,
    ),
    "transformers": ({}, 4),
    "transformers on rows that are masked at random": (
        {"masked": True, "eval_strategy": "steps", "eval_steps": 1, "max_steps": 6},
        6,
    ),
    "transformers accumulating on masked rows": (
        {"masked": True, "eval_strategy": "steps", "eval_steps": 1, "max_steps": 3}
        | {"gradient_accumulation_steps": 3, "per_device_train_batch_size": 3},
        3,
    ),
    "transformers by steps": ({"eval_strategy": "steps", "eval_steps": 3, "max_steps": 9}, 3),
    "transformers grouping by length": (
        WITHIN_EPOCHS | {"train_sampling_strategy": "group_by_length"},
        4,
    ),
    "transformers dispatching batches": (
        WITHIN_EPOCHS | {"accelerator_config": {"dispatch_batches": True}},
        4,
    ),
    "transformers masking by a seed": (WITHIN_EPOCHS | {"language_model": True}, 4),
    "transformers on a stream": ({"stream": True, "max_steps": 14}, 4),
    "transformers on a masked stream": (
        {"stream": True, "masked": True, "accelerator_config": {"dispatch_batches": False}}
        | WITHIN_EPOCHS,
        4,
    ),
    "transformers freezing after a step": ({"also": [freezing_in("on_step_end")]}, 4),
    "transformers freezing as an epoch begins": ({"also": [freezing_in("on_epoch_begin")]}, 4),
    "transformers freezing as an epoch ends": (
        WITHIN_EPOCHS | {"also": [freezing_in("on_epoch_end")], "eval_steps": 2},
        6,
    ),
    "transformers drawing as epochs turn": (
        WITHIN_EPOCHS | {"also": [drawing_as_epochs_turn], "eval_steps": 2},
        6,
    ),
    "transformers drawing as a stream ends": (
        {"stream": True, "max_steps": 14, "also": [drawing_as_epochs_turn]},
        4,
    ),
    "transformers with the best at the end": (BEST | {"greater_is_better": True}, 4),
    "transformers stopping early": (BEST | {"patience": 2}, 3),
}


@pytest.fixture(params=["lightning", "transformers"])
def framework(request):
    return request.param


@pytest.fixture
def make(tmp_path):
    def make(framework, **options):
        need_module(framework)
        if framework == "lightning":
            return lightning_objective(**options)
        return transformers_objective(tmp_path / "output", **options)

    return make


def hook(framework, at_start):
    """A callback of the user's, which is given the trial and the optimizer as training starts."""
    if framework == "lightning":
        from lightning import Callback as Base
    else:
        from transformers import TrainerCallback as Base

    class Hook(Base):
        def __init__(self, trial):
            self.trial = trial

        def on_train_start(self, trainer, module):
            at_start(self.trial, trainer.optimizers[0])

        def on_train_begin(self, *arguments, optimizer, **more):
            at_start(self.trial, optimizer)

    return Hook


def results(study):
    return [(t.state, t.error, t.intermediates, t.values) for t in study.trials]


@pytest.mark.parametrize("name", TRAININGS)
def test_a_training_that_is_paused_at_every_step_ends_as_an_undisturbed_one(name, make, journal):
    options, steps = TRAININGS[name]
    objective = make(name.split()[0], **options)
    direction = "maximize" if options.get("greater_is_better") else "minimize"
    calm = atune.create_study(direction=direction)
    paused = atune.create_study("s", journal, direction=direction, scheduler=PauseEachStep())
    calm.optimize(objective, 1)
    paused.optimize(objective, 1)
    assert results(paused) == results(calm)
    assert [*calm.best_trial.intermediate_values] == [*range(1, steps + 1)]
    assert sum(move["to"] == "paused" for move in records(journal, "transition")) == steps
    assert objective(calm.best_trial) == calm.best_value
    kept = [*paused.best_trial.saved_folder.glob("*/checkpoint-*")]
    assert 0 < len(kept) <= 4  # Two, the best, and a mark.


@pytest.mark.parametrize(
    ("save_steps", "hook"),
    [*((it, "") for it in (3, 6, 498, 0.375)), (498, "on_evaluate"), (498, "on_step_end")],
)
def test_the_best_model_is_the_one_that_the_script_would_load_alone(save_steps, hook, tmp_path):
    need_module("transformers")
    from transformers import TrainerCallback

    scores = {3: 5, 6: 4, 9: 1, 12: 2, 15: 3, 16: 3}

    def save(self, args, state, control, **more):
        control.should_save = True

    def equip(trainer):
        trainer.add_callback(type("Saver", (TrainerCallback,), {hook: save}))
        trainer.compute_metrics = lambda _: {"score": scores[trainer.state.global_step]}

    settings = {"load_best_model_at_end": True, "save_strategy": "steps", "save_steps": save_steps}
    settings |= {"metric_for_best_model": "score", "greater_is_better": False}
    settings |= {"eval_strategy": "steps", "eval_steps": 3 / 16 if save_steps < 1 else 3}
    objective = transformers_objective(tmp_path, equip=equip, **settings)
    (study := atune.create_study(scheduler=PauseEachStep())).optimize(objective, 1)
    assert objective(study.best_trial) == study.best_value


def stopping_at_the_most(trial):
    from lightning.pytorch.callbacks import EarlyStopping

    return EarlyStopping("val_loss", mode="max")


@pytest.mark.parametrize(
    ("metric", "refused"),
    [
        *(("val_acc", "minimize"), ("val/F1", "minimize"), ("eval_rougeL", "minimize")),
        *(("val_rmse", "maximize"), ("logloss", "maximize"), ("neg_log_loss", None)),
        *(("one_minus_acc", None), ("acc_gap", None), ("score", None)),
    ],
)
def test_a_metrics_last_word_gives_its_direction(metric, refused):
    from atune.integrations.directions import check_trainer

    for direction in {"minimize", "maximize"} - {refused}:
        check_trainer([metric], [direction], {})
    if refused:
        with pytest.raises(atune.UsageError, match="by its name"):
            check_trainer([metric], [refused], {})


@pytest.mark.parametrize(
    ("framework", "declared", "source"),
    [
        ("lightning", {"also": [stopping_at_the_most]}, "the mode of your EarlyStopping"),
        ("transformers", BEST | {"greater_is_better": True}, "greater_is_better"),
    ],
)
def test_a_metric_that_goes_against_the_study_is_refused(make, framework, declared, source):
    with pytest.raises(atune.UsageError, match="_loss' is a metric to minimize by its name"):
        atune.create_study(direction="maximize").optimize(make(framework), 1)
    with pytest.raises(atune.UsageError, match=f"is a metric to maximize by {source}"):
        atune.create_study().optimize(make(framework, **declared), 1)
    (study := atune.create_study(direction="maximize")).optimize(make(framework, **declared), 1)
    assert study.counts["complete"] == 1


def test_an_epochs_logged_sum_counts_the_batches_before_a_pause(make):
    totals = []

    def count(model):
        def before_backward(loss):
            """As with several optimizers, a batch comes back to a hook that has logged."""
            for hook in ("training_step", "on_before_backward", "training_step"):
                model._current_fx_name = hook
                model.log(hook, 1.0, on_step=False, on_epoch=True, reduce_fx="sum")

        model.on_before_backward = before_backward
        model.on_train_end = lambda: totals.append(model.trainer.callback_metrics["training_step"])

    objective = make("lightning", alter=count, val_check_interval=1, max_epochs=1)
    for study in (atune.create_study(), atune.create_study(scheduler=PauseEachStep())):
        study.optimize(objective, 1)
    assert totals == [7, 7]  # Lightning clears the first batch's first one.


def test_what_was_logged_only_before_a_pause_is_there_at_the_epochs_end(make):
    def alter(model):
        def ended():
            called, logged = model.trainer.callback_metrics, model.trainer.logged_metrics
            seen.add((model.current_epoch, called["epoch"].item(), logged["val_loss"].item()))

        model.on_train_epoch_start = lambda: model.log("epoch", float(model.current_epoch))
        model.on_train_start = lambda: model.log("start", 1.0, add_dataloader_idx=False)
        model.on_train_epoch_end = ended

    seen, objective = set(), make("lightning", alter=alter, val_check_interval=3, max_epochs=2)
    atune.create_study().optimize(objective, 1)
    calm, seen = seen, set()
    atune.create_study(scheduler=PauseEachStep()).optimize(objective, 1)
    assert seen == calm and {each[:2] for each in calm} == {(0, 0), (1, 1)}


@pytest.mark.parametrize("is_frozen", [True, False])
def test_a_fork_freezes_the_layers_that_it_is_set_up_to(is_frozen, make):
    def freezing(is_frozen, ends):
        def alter(model):
            model.on_fit_start = lambda: model.layers[0].requires_grad_(not is_frozen)
            model.on_train_end = lambda: ends.append(not model.layers[0].weight.requires_grad)

        return make("lightning", alter=alter)

    fork_of(freezing(not is_frozen, []), freezing(is_frozen, ends := []))
    assert ends == [is_frozen]


@pytest.mark.parametrize("is_once", [True, False])
def test_a_fork_fails_if_its_start_hook_skips_its_parents_freeze(framework, is_once, make):
    def freeze(trial, optimizer):
        if not (is_once and trial.checkpoint):
            optimizer.param_groups[0]["params"][0].requires_grad_(False)

    need_module(framework)
    objective = make(framework, also=[hook(framework, freeze)])
    fork = fork_of(objective, objective)
    assert "where you build the model" in fork.error if is_once else fork.state == "complete"


def test_a_fork_has_its_own_settings_in_a_group_that_fine_tuning_has_added(make):
    need_module("lightning")

    def at_start(trial, optimizer):
        decays[trial.number] = [group["weight_decay"] for group in optimizer.param_groups]

    decays, also = {}, [hook("lightning", at_start)]
    objective = make("lightning", fit=fit_with_finetuning, schedule="plateau", also=also)
    fork = fork_of(objective, objective)
    assert fork.state == "complete" and decays[2] == [fork.params["decay"]] * 2


def test_a_fork_keeps_what_its_own_start_hooks_set(make):
    def setting(rate, accumulated):
        def alter(model):
            def at_end():
                group = model.trainer.optimizers[0].param_groups[0]
                ends.append((group["lr"], model.trainer.accumulate_grad_batches))

            model.on_fit_start = lambda: model.trainer.optimizers[0].param_groups[0].update(rate)
            model.on_train_start = lambda: vars(model.trainer).update(accumulated)
            model.on_train_end = at_end

        return make("lightning", alter=alter)

    ends = []
    parent = setting({"lr": 0.01, "initial_lr": 0.01}, {"accumulate_grad_batches": 2})
    fork_of(parent, setting({"lr": 0.16, "initial_lr": 0.16}, {"accumulate_grad_batches": 1}))
    assert max(ends) == pytest.approx((0.16 * 0.5**4, 1))


def test_a_collator_with_its_own_seed_works_in_a_worker_that_multiprocessing_started(make, journal):
    objective = make("transformers", language_model=True, dataloader_num_workers=1, max_steps=2)
    worker = multiprocessing.get_context("fork").Process(
        target=lambda: atune.create_study("s", journal).optimize(objective, 1)
    )
    worker.start()
    worker.join()
    assert [trial.error for trial in atune.load_study("s", journal).trials] == [None]


def test_a_fork_within_an_epoch_has_the_metric_that_early_stopping_reads_at_its_end(make):
    need_module("lightning")
    from lightning.pytorch.callbacks import EarlyStopping

    also = [lambda trial: EarlyStopping("val_loss", patience=9, check_on_train_epoch_end=True)]
    objective = make("lightning", also=also, val_check_interval=3)
    fork = fork_of(objective, objective)
    assert (fork.state, fork.error) == ("complete", None)


def test_training_the_best_trial_again_leaves_its_files_alone(framework, make, journal):
    def save(trial, optimizer):
        (trial.folder / "model").write_bytes(os.urandom(8))

    objective = make(framework, also=[hook(framework, save)])
    (study := atune.create_study("s", journal)).optimize(objective, 1)
    best = study.best_trial
    before = contents(best.saved_folder)
    assert objective(best) == best.value
    assert contents(best.saved_folder) == before and best.checkpoint == study.best_trial.checkpoint


@pytest.mark.parametrize("name", ["lightning stopping early", "transformers by steps"])
def test_a_training_that_had_ended_gets_no_step_more_because_another_went_further(name, make):
    options, _ = TRAININGS[name]
    short = make(name.split()[0], **options)
    studies = [atune.create_study(), atune.create_study(scheduler=PauseEachStep())]
    for study in studies:
        (longer := study.ask()).report(9.0, 9, checkpoint="elsewhere")
        study.tell(longer, 9.0)
        study.optimize(short, 2)
    assert results(studies[1]) == results(studies[0])
    assert studies[0].best_trial.number == 1


def test_a_fork_has_its_parents_weights_and_its_own_settings(framework, make, journal):
    seen = []

    def at_start(trial, optimizer):
        group, start = optimizer.param_groups[0], trial.checkpoint
        steps = int(optimizer.state[group["params"][0]].get("step", 0))
        seen.append((trial.params, start.step if start else 0, steps, {**group}))

    scheduler = atune.schedulers.Pbt(2, max_resource=4)
    study = atune.create_study("s", journal, scheduler=scheduler)
    study.optimize(make(framework, also=[hook(framework, at_start)]), 4)
    assert study.counts == dict.fromkeys(study.counts, 0) | {"complete": 2, "pruned": 2}
    assert sum(trial.parent is not None for trial in study.trials) == 2
    for params, epochs, steps, group in seen:
        share = 0.5**epochs if framework == "lightning" else epochs and (16 - 4 * epochs) / 14
        assert steps == 4 * epochs and group["weight_decay"] == params["decay"]
        assert group["lr"] == pytest.approx(params["rate"] * share)


def test_a_pause_stands_though_the_objective_swallows_it(framework, make):
    objective = make(framework)

    def careless(trial):
        with contextlib.suppress(Exception):
            return objective(trial)
        return 0.0

    study = atune.create_study(scheduler=atune.schedulers.Asha(max_resource=4, promote=True))
    study.optimize(careless, 3)
    assert study.counts["paused"] and study.best_value > 0
    assert {t.last_intermediate.step for t in study.get_trials(["complete"])} == {4}


def test_a_second_training_in_one_trial_is_refused_and_resumes_nothing(framework, make):
    objective, study = make(framework), atune.create_study()
    with pytest.raises(atune.UsageError, match="only one training"):
        study.optimize(lambda trial: objective(trial) + objective(trial), 5)
    assert [trial.state for trial in study.trials] == ["waiting"]


@pytest.mark.parametrize(
    ("framework", "options", "cause"),
    [
        ("lightning", {"devices": 2}, "start this script again"),
        ("lightning", {"limit_val_batches": 0}, "no metric 'val_loss'"),
        ("transformers", {"eval_strategy": "no"}, "give eval_strategy"),
    ],
)
def test_what_no_trial_could_do_stops_the_study_at_once(framework, options, cause, make):
    study = atune.create_study()
    with pytest.raises(atune.UsageError, match=cause):
        study.optimize(make(framework, **options), 5)
    assert [trial.state for trial in study.trials] == ["waiting"]


def test_a_finder_that_would_reset_each_resumed_training_is_refused(make):
    need_module("lightning")
    from lightning.pytorch.callbacks import LearningRateFinder

    objective = make("lightning", also=[lambda trial: LearningRateFinder(attr_name="rate")])
    with pytest.raises(atune.UsageError, match="Call Tuner"):
        atune.create_study().optimize(objective, 1)


def test_a_script_that_lightning_has_started_again_takes_no_trial(monkeypatch):
    for name, value in {"LOCAL_RANK": "1", "WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1"}.items():
        monkeypatch.setenv(name, value)
    study = atune.create_study()
    with pytest.raises(atune.UsageError, match="torchrun"):
        study.optimize(lambda trial: 0.0, 1)
    assert study.trials == []


def test_ranks_that_lightning_forks_are_paused_and_resumed_together(make, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    ranks = {"devices": 2, "strategy": "ddp_fork"}
    objective = make("lightning", max_epochs=2, fit=fit_with_noisy_validation, **ranks)
    calm, paused = atune.create_study(), atune.create_study(scheduler=PauseEachStep())
    for study in (calm, paused):
        study.optimize(objective, 1, isolate=True)
    assert results(paused) == results(calm) and calm.counts["complete"] == 1


def test_a_rank_exits_cleanly_though_gloo_has_yet_to_free_its_last_tensor(monkeypatch):
    need_module("torch")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    code = """
        import sys, torch, torch.distributed as ranks
        from atune.integrations.torch_state import from_all_ranks
        ranks.init_process_group("gloo", store=ranks.HashStore(), rank=0, world_size=1)
        group = ranks.group.WORLD
        from_all_ranks(0)
        sys.setswitchinterval(0.2)
        ranks.all_reduce(torch.ones(10**7), async_op=True)
        sum(range(10**7))  # Gloo's thread is done meanwhile, and waits for the GIL.
    """
    assert subprocess.run([sys.executable, "-c", textwrap.dedent(code)]).returncode == 0


def test_lightnings_own_best_score_outlasts_a_pause(make, tmp_path):
    need_module("lightning")
    from lightning.pytorch.callbacks import ModelCheckpoint

    also = [lambda trial: ModelCheckpoint(monitor="val_loss", mode="max")]
    options = {"enable_checkpointing": True, "logger": True, "default_root_dir": tmp_path}
    study = atune.create_study(direction="maximize", scheduler=PauseEachStep())
    study.optimize(make("lightning", also=also, **options), 1)
    curve = study.best_trial.intermediate_values
    assert study.best_value == curve[1] == max(curve.values())


@pytest.mark.parametrize("version", [None, 0])
@pytest.mark.parametrize("within", [{}, {"val_check_interval": 2, "max_epochs": 2}])
def test_the_last_runs_csv_log_is_that_of_an_undisturbed_trial(make, tmp_path, version, within):
    need_module("lightning")
    from lightning.pytorch.callbacks import LearningRateMonitor
    from lightning.pytorch.loggers import CSVLogger

    def table(name, **settings):
        def fit(trainer, model, train, valid):
            trainer.logger = CSVLogger(tmp_path, name, version)
            paths.append(Path(trainer.logger.log_dir, "metrics.csv"))
            trainer.fit(model, train, valid)

        paths, also = [], [lambda trial: LearningRateMonitor("step")]
        objective = make("lightning", fit=fit, also=also, log_every_n_steps=1, **within)
        atune.create_study(**settings).optimize(objective, 1)
        return len(paths), paths[-1].read_text()

    (_, whole), (runs, resumed) = table("a"), table("b", scheduler=PauseEachStep())
    assert runs > 2 and whole.count("\n") > 8 and resumed == whole


@pytest.mark.parametrize("is_taken", [False, True])
def test_the_best_model_follows_a_trial_into_each_runs_own_folder(make, tmp_path, is_taken):
    need_module("lightning")
    import torch
    from lightning.pytorch.callbacks import ModelCheckpoint

    savers = []

    def saver(trial):
        (folder := tmp_path / str(len(savers))).mkdir()
        if is_taken and len(savers) > 1:  # The second run starts afresh, to find its last step.
            (folder / "best.ckpt").write_text("another trial's")
        savers.append(ModelCheckpoint(folder, "best", "val_loss", save_last=True, mode="max"))
        return savers[-1]

    study = atune.create_study(direction="maximize", scheduler=PauseEachStep())
    study.optimize(make("lightning", also=[saver], enable_checkpointing=True), 1)
    best, last = Path(savers[-1].best_model_path), tmp_path / str(len(savers) - 1)
    assert best.parent == last and (best.name == "best.ckpt") != is_taken and len(savers) > 2
    assert torch.load(best, weights_only=False)["epoch"] == 0
    assert Path(savers[-1].last_model_path) == last / "last.ckpt"
    assert not is_taken or (last / "best.ckpt").read_text() == "another trial's"


@pytest.mark.parametrize("is_named", [False, True])
@pytest.mark.parametrize("place", ["temporary", "emptied"])
def test_the_best_models_outlast_their_folder(make, journal, tmp_path, is_named, place):
    need_module("lightning")
    import torch
    from lightning.pytorch.callbacks import ModelCheckpoint

    def objective(trial):
        folder = tempfile.mkdtemp(dir=tmp_path) if place == "temporary" else tmp_path / "fixed"
        saver = ModelCheckpoint(folder if is_named else None, None, "val_loss", **top)
        options = {"enable_checkpointing": True, "default_root_dir": folder}
        try:
            score = make("lightning", also=[lambda _: saver], **options)(trial)
            bests.append([torch.load(it)["state_dict"] for it in sorted(saver.best_k_models)])
            assert Path(saver.best_model_path).is_relative_to(folder)
            return score
        finally:
            shutil.rmtree(folder)

    bests, top = [], {"mode": "max", "save_top_k": 2}
    for name, scheduler in ("calm", None), ("paused", PauseEachStep()):
        study = atune.create_study(name, journal, direction="maximize", scheduler=scheduler)
        study.optimize(objective, 1)
    calm, paused = bests
    assert len(calm) == 2
    torch.testing.assert_close(paused, calm, rtol=0, atol=0)


@pytest.mark.parametrize("counts", [False, True])
def test_trials_that_take_turns_at_one_file_name_each_get_their_best_model(make, tmp_path, counts):
    need_module("lightning")
    import torch
    from lightning.pytorch.callbacks import ModelCheckpoint

    def objective(trial):
        if trial.checkpoint:
            path.write_text("another trial's")
        saver = ModelCheckpoint(tmp_path, "best", "val_loss", **options)
        make("lightning", also=[lambda _: saver], enable_checkpointing=True)(trial)
        return torch.load(saver.best_model_path)["global_step"]

    path, options = tmp_path / "best.ckpt", {"mode": "max", "enable_version_counter": counts}
    study = atune.create_study(direction="maximize", scheduler=PauseEachStep())
    study.optimize(objective, 1)
    assert study.best_value == 4 and (path.read_bytes() == b"another trial's") == counts


def test_copies_of_best_models_go_when_the_checkpoints_do(make, journal, tmp_path):
    need_module("lightning")
    from lightning.pytorch.callbacks import ModelCheckpoint

    def copies():
        return [len([*it.saved_folder.glob("*/*.atune-models/*")]) for it in study.trials]

    def saver(trial):
        folder = trial.folder if trial.number == 2 else tmp_path / str(trial.number)
        return ModelCheckpoint(folder, monitor="epoch", mode="max")

    objective = make("lightning", also=[saver], enable_checkpointing=True)
    study = atune.create_study("s", journal)
    study.optimize(lambda trial: objective(trial) * 0 + trial.number, 3)
    assert copies() == [2, 2, 0]
    clean(journal)
    assert copies() == [2, 0, 0]


@pytest.mark.parametrize("has_new_folders", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"save_top_k": -1},
        {"save_top_k": -1, "filename": "each"},
        {"monitor": "val_loss", "filename": "best", "save_last": True},
        {"monitor": "val_loss", "save_top_k": 2},
        {"monitor": "val_loss", "mode": "max", "save_last": True},
        {"monitor": "val_loss", "save_top_k": 2, "save_last": "link"},
    ],
)
def test_a_savers_folder_ends_as_in_an_undisturbed_trial(make, options, has_new_folders):
    need_module("lightning")
    import torch
    from lightning.pytorch.callbacks import ModelCheckpoint

    def files(scheduler):
        def saver(trial):
            folders.append(trial.folder / f"run-{len(folders) * has_new_folders}")
            return ModelCheckpoint(folders[-1], **options)

        def fit(trainer, *arguments):
            trainer.fit(*arguments)
            trainer.checkpoint_callback.best_model_score = torch.zeros(())

        folders, direction = [], f"{options.get('mode', 'min')}imize"
        study = atune.create_study(direction=direction, scheduler=scheduler)
        study.optimize(make("lightning", also=[saver], fit=fit, enable_checkpointing=True), 1)
        return {it.name: torch.load(it)["global_step"] for it in folders[-1].iterdir()}

    assert files(PauseEachStep()) == files(None) != {}


def test_a_resume_leaves_other_trials_rows_in_a_logger_that_they_share(make, tmp_path):
    need_module("lightning")
    from lightning.pytorch.loggers import CSVLogger

    scheduler = atune.schedulers.Asha(max_resource=4, promote=True)
    study, logger = atune.create_study(scheduler=scheduler), CSVLogger(tmp_path)
    study.optimize(make("lightning", logger=logger), 6)
    rows = Path(logger.log_dir, "metrics.csv").read_text().splitlines()[1:]
    logged = {float(row.split(",")[-1]) for row in rows}
    reported = [value for trial in study.trials for value in trial.intermediate_values.values()]
    assert logged == {*reported} and study.counts["complete"]
    assert len(rows) < len(reported) + 3  # A step is repeated where it may have been the last.


def test_a_fork_leaves_its_parents_best_model_where_trials_share_a_folder(make, tmp_path):
    need_module("lightning")
    from lightning.pytorch.callbacks import LambdaCallback, ModelCheckpoint

    savers = {}

    def saver(trial):
        savers[trial.number] = ModelCheckpoint(tmp_path, monitor="number", mode="max")
        return savers[trial.number]

    def scorer(trial):
        return LambdaCallback(
            on_validation_epoch_end=lambda _, net: net.log("number", float(trial.number))
        )

    study = atune.create_study(scheduler=atune.schedulers.Pbt(2, max_resource=2))
    objective = make("lightning", also=[saver, scorer], enable_checkpointing=True, max_epochs=2)
    study.optimize(objective, 3)
    assert study.counts["complete"] == 2 and study.trials[2].parent is not None
    paths = {each.best_model_path for each in savers.values()}
    assert len(paths) == 3 and all(map(os.path.exists, paths))


@pytest.mark.parametrize("name", ["lightning", "lightning beside the journal", "transformers"])
def test_the_best_model_is_found_after_the_study_has_moved(name, make, tmp_path):
    framework = name.split()[0]
    need_module(framework)
    options = BEST | {"greater_is_better": True}
    if framework == "lightning":
        from lightning.pytorch.callbacks import ModelCheckpoint

        def fit(trainer, model, train, valid):
            trainer.fit(model, train, valid)
            trainer.validate(model, valid, ckpt_path="best")

        def saver(trial):
            folder = trial.folder.parents[2] / "models" if "beside" in name else trial.folder
            return ModelCheckpoint(folder, monitor="val_loss", mode="max")

        options = {"also": [saver], "fit": fit, "enable_checkpointing": True}
    objective = make(framework, **options)

    def once(trial):
        if trial.checkpoint:  # It is paused once more, and then has a best model behind it.
            trial.study.stop()
        return objective(trial)

    (here := tmp_path / "here").mkdir()
    study = atune.create_study(
        "s", here / "j.jsonl", direction="maximize", scheduler=PauseEachStep()
    )
    study.optimize(once, 1)
    moved = here.rename(tmp_path / "there") / "j.jsonl"
    study = atune.create_study("s", moved, direction="maximize", scheduler=PauseEachStep())
    study.optimize(objective, 1)
    curve = study.best_trial.intermediate_values
    assert study.best_value == curve[1] != curve[4] and not here.exists()


@pytest.mark.parametrize("size", [3, 12])
def test_a_fork_with_another_batch_size_trains_for_the_epochs_that_are_left(size, make):
    need_module("transformers")
    from transformers import TrainerCallback

    epochs, rates = [], []

    class Watch(TrainerCallback):
        def on_evaluate(self, args, state, control, optimizer, **more):
            epochs.append(state.epoch)
            rates.append(optimizer.param_groups[0]["lr"] / args.learning_rate)

    parent = make("transformers", warmup_steps=0)
    options = {"per_device_train_batch_size": size, "also": [lambda trial: Watch()]}
    fork = make("transformers", warmup_steps=0, **options)
    fork_of(parent, fork)
    assert epochs == [3, 4, 4] and rates == pytest.approx([0.25, 0, 0])


@pytest.mark.parametrize("size", [3, 12])
def test_under_lightning_such_a_fork_keeps_its_place_in_a_schedule_of_steps(size, make):
    need_module("lightning")
    from lightning import Callback
    from torch.utils.data import DataLoader

    rates = []

    class Watch(Callback):
        def on_train_epoch_end(self, trainer, module):
            rates.append(trainer.optimizers[0].param_groups[0]["lr"] / module.hparams.rate)

    def fit(trainer, model, train, valid):
        trainer.fit(model, DataLoader(train.dataset, size), valid)

    parent = make("lightning", schedule="linear")
    fork = make("lightning", schedule="linear", fit=fit, also=[lambda trial: Watch()])
    fork_of(parent, fork)
    assert rates[:2] == pytest.approx([0.25, 0])


@pytest.mark.parametrize("size", [3, 12])
def test_a_fork_with_another_batch_size_goes_on_from_the_middle_of_an_epoch(framework, size, make):
    from torch.nn.modules.module import register_module_forward_pre_hook
    from torch.utils.data import DataLoader

    def of_size(size):
        if framework == "transformers":
            options = {"eval_strategy": "steps", "eval_steps": 12 // size, "num_train_epochs": 3}
            return make(framework, per_device_train_batch_size=size, **options)

        def fit(trainer, model, train, valid):
            trainer.fit(model, DataLoader(train.dataset, size), valid)

        return make(framework, max_epochs=3, val_check_interval=0.5, fit=fit)

    def count(module, inputs):
        if module.training and getattr(module, "out_features", 9) <= 2:
            rows.append(len(inputs[0]))

    def fork(trial):
        with register_module_forward_pre_hook(count):
            return of_size(size)(trial)

    rows = []
    trial = fork_of(of_size(6), fork, steps=6)
    assert trial.state == "complete" and [*trial.intermediate_values] == [4, 5, 6]
    assert sum(rows) == 36


@pytest.mark.parametrize(("size", "accumulated"), [(5, 1), (9, 1), (6, 3), (2, 4)])
def test_a_fork_from_the_middle_of_an_epoch_ends_with_its_schedule(size, accumulated, make):
    need_module("lightning")
    from torch.utils.data import DataLoader

    def fit(trainer, model, train, valid):
        trainer.fit(model, DataLoader(train.dataset, size), valid)
        left.append(trainer.optimizers[0].param_groups[0]["lr"])

    left, options = [], {"schedule": "linear", "max_epochs": 3, "val_check_interval": 0.5}
    fork = make("lightning", fit=fit, accumulate_grad_batches=accumulated, **options)
    fork_of(make("lightning", **options), fork, steps=6)
    assert left == [0]


@pytest.mark.parametrize("is_saved", [True, False])
def test_a_fork_keeps_its_own_constants_and_its_parents_learnt_ones(framework, is_saved, make):
    import torch

    def building(setting):
        def alter(model):
            model.loss = torch.nn.BCEWithLogitsLoss(pos_weight=torch.full([2], setting))
            model.register_buffer("ramp", torch.arange(3) * setting, persistent=is_saved)
            model.register_buffer("calls", torch.tensor(0))
            [*model.modules()][2].register_forward_hook(lambda *_: model.calls.add_(1) and None)
            models.append(model)

        return make(framework, alter=alter)

    def fork(trial):
        building(2.0)(trial)
        forked.append(models[-1])
        return 0.0

    models, forked = [], []
    trial = fork_of(building(1.0), fork)
    if is_saved:
        assert "'ramp' is tuned or random" in trial.error
        return
    assert forked[0].loss.pos_weight.tolist() == [2, 2] and forked[0].ramp.tolist() == [0, 2, 4]
    assert forked[0].calls > 1.4 * models[0].calls


@pytest.mark.parametrize("interval", [1.0, 0.5])
def test_what_a_lightning_module_has_counted_outlasts_a_pause(interval, make):
    need_module("lightning")
    import torch
    import torchmetrics

    def alter(model):
        def trained(output, batch, index):
            model.mean(output["loss"])
            model.log("loss", model.mean, on_step=False, on_epoch=True)
            model.total += (loss := model.training_step(batch, index))
            model.rows.extend(batch[0].numpy())
            model.group.update(loss.sigmoid().expand(2), torch.tensor([index % 2, 1]))

        def validated():
            model.best.update(loss := model.trainer.callback_metrics.get("val_loss", 5.0))
            model.least, model.calls["all"] = min(model.least, loss), model.calls["all"] + 1
            curve.append(float(loss))
            model.tracker.increment()
            model.tracker.update(loss)
            model.range.update(loss)
            model.range.compute()

        model.mean, model.best = torchmetrics.MeanMetric(), torchmetrics.MaxMetric()
        model.group = torchmetrics.MetricCollection(
            [kind("binary") for kind in (torchmetrics.AUROC, torchmetrics.AveragePrecision)]
        )
        model.tracker = torchmetrics.MetricTracker(torchmetrics.SumMetric(), maximize=True)
        model.range = torchmetrics.MinMaxMetric(torchmetrics.SumMetric())
        model.least, model.curve, model.calls = 9.0, (curve := []), calls
        model.total, model.rows = 0.0, []
        model.on_train_batch_end, model.on_validation_end = trained, validated
        model.on_train_start = model.best.reset
        models.append(model)

    def counted(**settings):
        objective = make(
            "lightning", alter=alter, val_check_interval=interval, ignore="module.calls"
        )
        atune.create_study(**settings).optimize(objective, 1)
        last = models[-1]
        numbers = [last.best.compute(), last.least, last.trainer.callback_metrics["loss"]]
        numbers += [last.total.item(), last.range.min_val, *last.tracker.compute_all()]
        numbers += [*last.group.compute().values(), len(last.rows)]
        return [*map(float, numbers), *last.curve]

    models, calls = [], {"all": 0}
    calm = counted()
    calls_when_calm = calls["all"]
    assert counted(scheduler=PauseEachStep()) == calm
    assert calls["all"] > 2 * calls_when_calm  # The repeated step is not taken back.


def test_the_training_loss_of_transformers_covers_the_steps_before_a_pause(make):
    need_module("transformers")
    objective = make("transformers", result=lambda output: output.training_loss, logging_steps=3)
    calm, paused = atune.create_study(), atune.create_study(scheduler=PauseEachStep())
    for study in (calm, paused):
        study.optimize(objective, 1)
    assert paused.best_value == pytest.approx(calm.best_value, rel=1e-6)


def test_each_loss_that_transformers_logs_covers_the_steps_before_a_pause(make):
    need_module("transformers")
    from transformers import TrainerCallback

    class Reader(TrainerCallback):
        def on_train_end(self, args, state, control, **more):
            histories.append([entry["loss"] for entry in state.log_history if "loss" in entry])

    histories, objective = [], make("transformers", also=[lambda _: Reader()], logging_steps=3)
    for scheduler in (None, PauseEachStep()):
        atune.create_study(scheduler=scheduler).optimize(objective, 1)
    assert histories[0] == histories[-1] and len(histories[0]) > 3


def test_the_runtime_of_transformers_covers_the_steps_before_a_pause(make, monkeypatch):
    need_module("transformers")
    from transformers import TrainerCallback

    class Clock(TrainerCallback):
        now = 1e9

        def on_step_end(self, *arguments, **more):
            Clock.now += 1

    monkeypatch.setattr("time.time", lambda: Clock.now)
    objective = make(
        "transformers", also=[lambda _: Clock()], result=lambda it: it.metrics["train_runtime"]
    )
    study = atune.create_study(scheduler=PauseEachStep())
    study.optimize(objective, 1)
    assert study.best_value == 16


@pytest.mark.parametrize("is_in_trial", [False, True])
def test_a_callbacks_files_go_to_one_folder_of_its_trials_or_into_the_checkpoint(
    is_in_trial, tmp_path
):
    need_module("transformers")
    from transformers import TrainerCallback

    class Writer(TrainerCallback):
        def on_train_begin(self, args, state, control, **more):
            folders.add(args.output_dir)

        on_evaluate = on_train_end = on_train_begin

        def on_save(self, args, state, control, **more):
            Path(args.output_dir, f"checkpoint-{state.global_step}", "extra").touch()

    def objective(trial):
        if trial.checkpoint:
            found.append(Path(trial.checkpoint.reference, "extra").exists())
        folder = trial.folder / "mine" if is_in_trial else tmp_path
        return transformers_objective(folder, also=[lambda _: Writer()], result=len)(trial)

    folders, found = set(), []
    study = atune.create_study(scheduler=PauseEachStep())
    study.optimize(objective, 1)
    assert study.counts["complete"] == 1 and len(found) >= 3 and all(found)
    assert {*map(Path, folders)} == {study.best_trial.saved_folder / ("mine" * is_in_trial)}


def test_an_interrupt_before_lightning_trains_leaves_later_ones_working(make):
    need_module("lightning")
    from lightning import Callback

    class Interrupt(Callback):
        def setup(self, *arguments, **keywords):
            signal.raise_signal(signal.SIGINT)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            atune.create_study().optimize(make("lightning", also=[lambda _: Interrupt()]), 1)
    finally:
        after = signal.signal(signal.SIGINT, before)
    assert after is signal.default_int_handler
