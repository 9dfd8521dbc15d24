"""The callbacks under what other libraries do with a trainer: adapters, losses and pickles."""

import copy
import gc
import os
import pickle
import subprocess
import sys
import weakref
from functools import partial
from pathlib import Path

import pytest

import atune
from tests.integrations.trainings import (
    PauseEachStep,
    assert_a_pause_changes_nothing,
    fork_of,
    lightning_objective,
    on_two_ranks,
    transformers_objective,
)
from tests.support import ROOT, need_module

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


@pytest.fixture(autouse=True)
def libraries():
    for name in ("lightning", "transformers", "peft"):
        need_module(name)


def lora(model, alpha=8):
    import peft

    return peft.get_peft_model(model, peft.LoraConfig(task_type="SEQ_CLS", lora_alpha=alpha))


def lora_with_norms(model):
    model = lora(model)
    for name, weights in model.named_parameters():
        weights.requires_grad |= "LayerNorm" in name
    return model


def lora_over_running_means(model):
    import torch

    model.bert.pooler.activation = torch.nn.BatchNorm1d(8)
    return lora(model)


def added_adapter(model):
    import peft

    model.add_adapter(peft.LoraConfig())
    return model


def two_adapters(model):
    import peft

    model = peft.get_peft_model(model, peft.LoraConfig())
    model.add_adapter("second", peft.LoraConfig(r=2))
    model.base_model.set_adapter(["default", "second"])
    model.classifier.requires_grad_(True)
    return model


def experts(model):
    """They are saved under other names than they are loaded by."""
    import transformers

    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_local_experts": 2}
    heads = {"num_attention_heads": 1, "num_key_value_heads": 1, "pad_token_id": 0}
    config = transformers.MixtralConfig(vocab_size=20, num_hidden_layers=1, **sizes, **heads)
    return transformers.MixtralForSequenceClassification(config)


def learnt_prompt(model):
    import peft

    config = peft.PromptEncoderConfig(
        task_type="SEQ_CLS", num_virtual_tokens=2, encoder_hidden_size=4
    )
    return peft.get_peft_model(model, config)


def with_a_teacher(trainer):
    """It follows the model, as TRL's reference model does."""
    import torch

    def teach(module, inputs, output):
        if module.training:
            trainer.teacher.weight.data[-1, -1] += output.mean().item()
        return output + trainer.teacher.weight.data[-1, -1] * torch.tensor([1, -1])

    trainer.teacher = torch.nn.Linear(300, 300)
    trainer.model.classifier.register_forward_hook(teach)


def with_a_moving_mask(trainer):
    """Its sum stays the same."""
    import torch

    def move(module, inputs, output):
        if module.training:
            trainer.masker.mask.copy_(trainer.masker.mask.roll(1))
        return output * trainer.masker.mask[:2]

    trainer.masker = torch.nn.Module()
    trainer.masker.register_buffer("mask", (torch.arange(4099 * 21) % 3 > 0).float())
    trainer.model.classifier.register_forward_hook(move)


def with_an_anchor(trainer, hook="on_train_begin", pull=0):
    """A callback pulls the head towards a copy that it has made, which may follow in turn."""
    import transformers

    class Anchor(transformers.TrainerCallback):
        def make(self, *arguments, model, **more):
            self.head = getattr(self, "head", None) or copy.deepcopy(model.classifier)

        def on_step_end(self, *arguments, model, **more):
            model.classifier.weight.data.lerp_(self.head.weight.data, 0.5)
            self.head.weight.data.lerp_(model.classifier.weight.data, pull)

    setattr(Anchor, hook, Anchor.make)
    trainer.add_callback(Anchor)


def with_a_temperature(trainer):
    """Only the optimizer has it."""
    import torch

    temperature = torch.ones((), requires_grad=True)
    trainer.model.classifier.register_forward_hook(lambda _, __, output: output * temperature)
    trainer.optimizer = torch.optim.Adam([*trainer.model.parameters(), temperature], 0.05)
    trainer.optimizer.register_step_post_hook(lambda optimizer, *_: optimizer.zero_grad())


OUTSIDE_THE_CHECKPOINT = [
    *({"wrap": it} for it in (lora_with_norms, lora_over_running_means, added_adapter)),
    *({"wrap": it} for it in (learnt_prompt, two_adapters, experts)),
    *({"equip": it} for it in (with_a_teacher, with_a_temperature, with_a_moving_mask)),
    {"equip": with_an_anchor},
]


@pytest.mark.parametrize(
    "options", OUTSIDE_THE_CHECKPOINT, ids=lambda it: next(iter(it.values())).__name__
)
def test_what_the_trainer_does_not_save_outlasts_a_pause(options, tmp_path):
    assert_a_pause_changes_nothing(transformers_objective(tmp_path, **options))


@pytest.mark.parametrize("pull", [0, 0.5])
def test_a_module_that_a_callback_makes_at_the_first_step_outlasts_a_pause(pull, tmp_path):
    equip = partial(with_an_anchor, hook="on_step_begin", pull=pull)
    assert_a_pause_changes_nothing(transformers_objective(tmp_path, equip=equip))


@pytest.mark.parametrize(
    "beside",
    [
        lambda head, shared: head.state_dict(),
        lambda head, shared: shared.update(teacher=head),
    ],
    ids=["its own tensors", "another holder"],
)
def test_a_late_module_outlasts_a_pause_with_what_shares_it(beside, tmp_path):
    import transformers

    class Best(transformers.TrainerCallback):
        def on_evaluate(self, *arguments, model, **more):
            self.head = copy.deepcopy(model.classifier)
            self.other = beside(self.head, shared)

        def on_step_end(self, *arguments, model, **more):
            if head := shared.get("teacher", getattr(self, "head", None)):
                head.bias.data += 1
                bias = self.other["bias"] if isinstance(self.other, dict) else self.head.bias.data
                model.classifier.bias.data[0] += bias[0]

        def on_train_begin(self, *arguments, **more):
            shared.clear()

    shared, objective = {}, transformers_objective(tmp_path, also=[lambda trial: Best()])
    assert_a_pause_changes_nothing(objective)


@pytest.mark.parametrize("wrap", [experts, lora_with_norms, added_adapter])
def test_the_best_model_is_loaded_whole_in_a_study_and_after_it(wrap, tmp_path):
    best = {"load_best_model_at_end": True, "save_strategy": "epoch", "greater_is_better": True}
    objective = transformers_objective(tmp_path, wrap=wrap, metric_for_best_model="loss", **best)
    study = atune.create_study(direction="maximize", scheduler=PauseEachStep())
    study.optimize(objective, 1)
    curve = study.best_trial.intermediate_values
    assert objective(study.best_trial) == study.best_value == max(curve.values()) != curve[4]


def thawing(wrap, tmp_path):
    """The best model, by the highest loss, is from before the layers begin to learn."""
    import torch
    import transformers

    class Thaw(transformers.TrainerCallback):
        def on_epoch_begin(self, args, state, control, model, **more):
            for name, weights in model.named_parameters():
                weights.requires_grad_(state.epoch >= 2 or "score" in name or "classifier" in name)

    def equip(trainer):
        trainer.optimizer = torch.optim.Adam(trainer.model.parameters(), 0.02)
        trainer.add_callback(Thaw)

    best = {"load_best_model_at_end": True, "save_strategy": "epoch", "greater_is_better": True}
    options = {"wrap": wrap, "equip": equip, "metric_for_best_model": "loss"}
    return transformers_objective(tmp_path, **options, **best)


def test_the_best_model_has_its_own_values_of_layers_that_thaw_after_it(tmp_path):
    study, objective = atune.create_study(direction="maximize"), thawing(experts, tmp_path)
    study.optimize(objective, 1)
    curve = study.best_trial.intermediate_values
    assert objective(study.best_trial) == study.best_value == max(curve[1], curve[2])


def test_a_best_adapter_is_not_loaded_over_layers_that_have_thawed_since(tmp_path):
    with pytest.raises(atune.TooManyFailures, match="Let it learn from the first step"):
        atune.create_study(direction="maximize").optimize(thawing(lora, tmp_path), 1)


def test_a_loss_that_is_built_for_each_batch_resumes(tmp_path):
    import torch

    def equip(trainer):
        def weighted(outputs, labels, **more):
            trainer.loss = torch.nn.CrossEntropyLoss(1 / (1 + labels.bincount(minlength=2)))
            return trainer.loss(outputs.logits, labels)

        trainer.compute_loss_func = weighted

    assert_a_pause_changes_nothing(transformers_objective(tmp_path, equip=equip))


@pytest.mark.parametrize("size", [3, 300_000])
def test_a_fork_has_the_teacher_that_its_own_start_hook_loads(size, tmp_path):
    import torch
    import transformers

    def teaching(value):
        class Load(transformers.TrainerCallback):
            def on_train_begin(self, *arguments, **more):
                self.teacher = torch.nn.ParameterList([torch.full((size,), value)])

            def on_train_end(self, args, *arguments, **more):
                Path(args.output_dir, "teacher").write_text(str(self.teacher[0].mean().item()))

        return transformers_objective(tmp_path, also=[lambda trial: Load()])

    study = atune.create_study(scheduler=atune.schedulers.Pbt(2, 2, max_resource=4))
    study.optimize(lambda trial: teaching(float(trial.number))(trial), 3)
    fork = study.trials[2]
    assert fork.parent is not None and (fork.saved_folder / "teacher").read_text() == "2.0"
    assert Path(fork.checkpoint.reference, "atune-state-0.pt").stat().st_size < 100_000


ON_TWO_RANKS = """
import sys, tempfile, torch, transformers, atune
from tests.integrations.trainings import PauseEachStep, transformers_objective

class Centre(transformers.TrainerCallback):
    def on_train_begin(self, args, state, control, model, **more):
        self.norm = torch.nn.BatchNorm1d(2, affine=False)
        model.classifier.register_forward_hook(self.shift)
        if state.is_world_process_zero:
            self.average = torch.optim.swa_utils.AveragedModel(model.bert)

    def shift(self, module, inputs, output):
        if module.training:
            self.norm(output.detach())
        return output - self.norm.running_mean.clone()

objective = transformers_objective(tempfile.mkdtemp(dir=sys.argv[1]), also=[lambda _: Centre()])
values = set()
for name, scheduler in ("calm", None), ("paused", PauseEachStep()):
    study = atune.create_study(name, f"{sys.argv[1]}/journal.jsonl", scheduler=scheduler, seed=0)
    study.optimize(objective, 1)
    values.add(study.best_value)
assert len(values) == 1, values
"""


def test_each_rank_gets_back_its_own_modules(tmp_path):
    (script := tmp_path / "train.py").write_text(ON_TWO_RANKS)
    command = [sys.executable, *on_two_ranks(), script, tmp_path]
    environment = os.environ | {"PYTHONPATH": str(ROOT), "GLOO_SOCKET_IFNAME": "lo"}
    subprocess.run(command, env=environment, check=True, timeout=300)


def with_every_weight_in_the_optimizer(trainer):
    import torch

    trainer.optimizer = torch.optim.Adam(trainer.model.parameters())


@pytest.mark.parametrize(
    "options",
    [{}, {"language_model": True}, {"wrap": lora, "equip": with_every_weight_in_the_optimizer}],
)
def test_no_frozen_weight_and_none_that_the_trainer_loads_is_saved_again(options, tmp_path):
    import torch

    study = atune.create_study()
    study.optimize(transformers_objective(tmp_path, **options), 1)
    names = torch.load(f"{study.best_trial.checkpoint.reference}/atune-weights.pt")
    assert all("lora_" in name or "modules_to_save" in name for name in names)
    assert bool(names) == ("wrap" in options)


@pytest.mark.parametrize("alpha", [8, 32])
def test_a_forks_best_score_is_that_of_the_model_that_it_loads(alpha, tmp_path):
    def objective(alpha):
        best = {"load_best_model_at_end": True, "save_strategy": "epoch"}
        # The first step is the best, so that the parent's would be loaded.
        best |= {"metric_for_best_model": "age", "greater_is_better": False}
        return transformers_objective(tmp_path, wrap=lambda it: lora(it, alpha), equip=age, **best)

    def age(trainer):
        trainer.compute_metrics = lambda _: {"age": trainer.state.epoch}
        states.append(trainer)

    states = []
    fork = fork_of(objective(8), objective(alpha))
    (state,) = (it.state for it in states if it.args.learning_rate == fork.params["rate"])
    assert state.best_metric == (1 if alpha == 8 else 3)
    assert fork.values[0] == next(
        it["eval_loss"] for it in state.log_history if it.get("eval_age") == state.best_metric
    )


def with_memory_for(rows, until_step=99, sizes=None):
    def equip(trainer):
        def check(module, inputs):
            if not module.training:
                return
            if len(inputs[0]) > rows or trainer.state.global_step >= until_step:
                raise RuntimeError("CUDA out of memory.")
            if sizes is not None:
                sizes.append(len(inputs[0]))

        trainer.model.classifier.register_forward_pre_hook(check)

    return {"equip": equip, "auto_find_batch_size": True}


def test_a_batch_size_that_was_found_outlasts_a_pause(tmp_path):
    assert_a_pause_changes_nothing(transformers_objective(tmp_path, **with_memory_for(4)))


@pytest.mark.parametrize(("asked", "found"), [(2, 2), (6, 4), (12, 8)])
def test_a_fork_finds_a_batch_size_from_its_own(asked, found, tmp_path):
    sizes, parent = [], transformers_objective(tmp_path, **with_memory_for(4))
    options = with_memory_for(8, sizes=sizes) | {"per_device_train_batch_size": asked}
    fork = fork_of(parent, transformers_objective(tmp_path, **options))
    assert fork.state.name == "COMPLETE" and sizes == [found] * (2 * 24 // found)


def test_a_training_that_has_reported_does_not_start_over_with_a_smaller_batch(tmp_path):
    study = atune.create_study()
    with pytest.raises(atune.TooManyFailures, match="has reported already"):
        study.optimize(transformers_objective(tmp_path, **with_memory_for(6, until_step=5)), 1)
    assert [*study.trials[0].intermediate_values] == [1]


def test_a_transformers_trainer_is_freed_as_its_trial_ends(tmp_path):
    def equip(trainer):
        alive.append([it() is not None for it in trainers])
        trainers.append(weakref.ref(trainer))

    alive, trainers, objective = [], [], transformers_objective(tmp_path, equip=equip)
    atune.create_study().optimize(objective, 1)  # What is imported on first use may hold it.
    gc.disable()
    try:
        atune.create_study().optimize(objective, 2)
    finally:
        gc.enable()
    assert alive[-1][1:] == [False]


def test_a_module_may_keep_its_callbacks_among_its_hyperparameters():
    def fit(trainer, model, *loaders):
        model.hparams.callbacks = trainer.callbacks
        trainer.fit(model, *loaders)

    assert_a_pause_changes_nothing(lightning_objective(fit=fit))


@pytest.mark.parametrize(("is_stored", "is_begun"), [(True, False), (False, False), (True, True)])
def test_a_callback_that_was_saved_with_a_model_leaves_its_trial_alone(
    is_stored, is_begun, journal
):
    def fit(trainer, model, *loaders):
        def save(*_):
            saved.append(pickle.dumps(trainer.callbacks))

        if saved:
            trainer.callbacks = pickle.loads(saved[0])
        elif is_begun:  # As it stays in a process that has started the ranks.
            model.prepare_data = save
        else:
            save()
        trainer.fit(model, *loaders)

    def files():
        paths = [*best.saved_folder.glob("*/*"), *[journal] * is_stored]
        return {path: Path(path).read_bytes() for path in paths}

    saved, study = [], atune.create_study("s", journal if is_stored else None)
    study.optimize(lightning_objective(fit=fit), 1)
    best = study.best_trial
    before = files()
    gc.collect()
    assert lightning_objective(fit=fit, max_epochs=6)(best) != study.best_value
    assert files() == before


def test_a_second_training_is_refused_by_a_copy_of_the_callback_too():
    def fit(trainer, model, *loaders):
        saved.append(pickle.dumps(trainer.callbacks))
        trainer.callbacks = pickle.loads(saved[0]) if len(saved) > 1 else trainer.callbacks
        trainer.fit(model, *loaders)

    saved, once = [], lightning_objective(fit=fit)
    with pytest.raises(atune.AtuneError, match="only one training"):
        atune.create_study().optimize(lambda trial: once(trial) + once(trial), 1)


def test_a_callback_from_configure_callbacks_is_refused():
    def fit(trainer, model, *loaders):
        ours = trainer.callbacks.pop()
        model.configure_callbacks = lambda: [ours]
        trainer.fit(model, *loaders)

    with pytest.raises(atune.AtuneError, match="configure_callbacks"):
        atune.create_study().optimize(lightning_objective(fit=fit), 1)


@pytest.mark.parametrize(("swaps", "expected"), [(False, 2), (True, 3)])
def test_a_fork_has_its_own_loss_unless_training_has_swapped_it(swaps, expected):
    import torch

    def objective(delta):
        def alter(model):
            def swap():
                if swaps and model.current_epoch == 0:
                    model.loss = torch.nn.HuberLoss(delta=3)

            model.loss, model.on_train_epoch_end = torch.nn.HuberLoss(delta=delta), swap

            def load(saved):
                model.loss, model.other = saved["parts"]

            model.other, model.on_load_checkpoint = torch.nn.Dropout(delta / 10), load
            model.on_save_checkpoint = lambda saved: saved.update(parts=(model.loss, model.other))
            models[delta] = model

        return lightning_objective(alter=alter)

    models = {}
    assert fork_of(objective(1), objective(2)).state.name == "COMPLETE"
    assert models[2].loss.delta == expected and models[2].other.p == 0.1


def test_the_config_of_lightnings_command_line_may_be_saved_again(tmp_path):
    from lightning.pytorch.cli import SaveConfigCallback

    class Parser:
        def save(self, config, path, **options):
            (tmp_path / "config.yaml").touch()

    also = [lambda _: SaveConfigCallback(Parser(), {})]
    study = atune.create_study(scheduler=PauseEachStep())
    study.optimize(lightning_objective(also=also, default_root_dir=tmp_path), 1)
    assert study.counts["complete"] == 1
