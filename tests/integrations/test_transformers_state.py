"""The plain attributes of a Transformers training's callbacks, through a resume."""

import io
import os
import subprocess
import sys
import time
from copy import deepcopy
from dataclasses import dataclass
from datetime import datetime
from itertools import cycle

import pytest

import atune
from tests.integrations.trainings import (
    PauseEachStep,
    assert_a_pause_changes_nothing,
    fork_of,
    transformers_objective,
)
from tests.support import need_module

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


@pytest.fixture(autouse=True)
def Base():
    need_module("transformers")
    from transformers import TrainerCallback

    return TrainerCallback


def history(Base):
    class History(Base):
        def __init__(self):
            self.losses = []

        def on_evaluate(self, *_, metrics, **more):
            self.losses.append(metrics["eval_loss"])

        def result(self):
            return sum(self.losses)

    return History()


def patience(Base):
    class Patience(Base):
        waited = 0

        def on_evaluate(self, args, state, control, **more):
            self.waited += 1
            self.step, control.should_training_stop = state.global_step, self.waited == 3

        def result(self):
            return self.step

    return Patience()


def average(Base):
    class Average(Base):
        def on_train_begin(self, *_, model, **more):
            self.sums = {name: it.detach() for name, it in model.classifier.named_parameters()}
            self.count, self.weights = 1, dict(model.classifier.named_parameters())

        def on_step_end(self, *_, **more):
            self.count += 1
            self.sums = {name: it + self.weights[name].data for name, it in self.sums.items()}

        def result(self):
            return self.sums["weight"][0, 0].item() / self.count

    return Average()


def anchor(Base):
    class Anchor(Base):
        def on_train_begin(self, *_, model, **more):
            self.first = [model.classifier.weight.detach().clone()]

        def result(self):
            return self.first[0][0, 0].item()

    return Anchor()


def timer(Base):
    class Timer(Base):
        def on_epoch_begin(self, args, state, control, **more):
            self.began = state.global_step // 4

        def on_epoch_end(self, args, state, control, **more):
            self.last = self.began

        def result(self):
            return self.last

    return Timer()


def phases(Base, first=0):
    class Phases(Base):
        """No checkpoint has what it does, so it must not remember that it has done it."""

        def __init__(self):
            self.phase = first

        def on_step_begin(self, args, state, control, model, **more):
            if state.global_step >= 2 and not self.phase:
                self.phase, model.dropout.p = type(first)(1), 0.5

        def result(self):
            return 0

    return Phases()


def flag_beside_a_history(Base):
    both = type("Both", (type(phases(Base, False)), type(history(Base))), {})()
    both.losses = []
    return both


def stages_beside_a_history(Base, first=0):
    class Stages(type(history(Base))):
        stage = first

        def on_step_begin(self, args, state, control, model, **more):
            if state.global_step >= 2 and not self.stage:
                self.stage = type(first)(1)
                model.bert.embeddings.dropout.p *= 4

    return Stages()


def flag_of_a_change_that_must_not_repeat(Base):
    return stages_beside_a_history(Base, False)


def gained_stage(Base):
    class Gained(Base):
        def on_epoch_begin(self, args, state, control, model, **more):
            if state.global_step >= 4 and not hasattr(self, "stage"):
                self.stage, model.dropout.p = 1, 0.5

        def result(self):
            return self.stage

    return Gained()


def stage_that_adds_a_hook(Base):
    class Hooks(Base):
        """No checkpoint can hold the hook, so it starts afresh in spite of its record."""

        def __init__(self):
            self.stages = []

        def on_step_begin(self, args, state, control, model, **more):
            if state.global_step >= 2 and not self.stages:
                self.stages.append("doubled")
                model.dropout.register_forward_hook(lambda _, inputs, output: 2 * output)

        def result(self):
            return len(self.stages)

    return Hooks()


def average_that_begins_with_the_first_batch(Base):
    class Lazy(Base):
        _has_begun = False

        def on_step_end(self, *_, model, **more):
            if not self._has_begun:
                self._has_begun, self.mean = True, model.classifier.bias.detach().clone()
            self.mean.lerp_(model.classifier.bias.detach(), 0.1)

        def result(self):
            return self.mean[0].item()

    return Lazy()


def calendar(Base):
    class Calendar(Base):
        def __init__(self):
            self.began, self.times = None, []

        def on_epoch_begin(self, *_, **more):
            self.began = datetime.now()

        def on_epoch_end(self, *_, **more):
            self.times.append(datetime.now() - self.began)

        def result(self):
            return len(self.times)

    return Calendar()


def lazy_log(Base):
    class Log(Base):
        fields = file = None

        def on_evaluate(self, *_, metrics, **more):
            if not self.fields:
                self.fields, self.file = [*metrics], io.StringIO()
            self.file.write("a row")

        def result(self):
            return len(self.fields)

    return Log()


def annealing_by_its_own_count(Base, steps=16):
    class Anneal(Base):
        count = 0

        def on_step_begin(self, *_, model, **more):
            self.count += 1
            model.dropout.p = self.count / (2 * steps)

        def result(self):
            return self.count

    return Anneal()


def stage_that_stands_for_a_closure(Base):
    class Stage(Base):
        """Nothing sees what it sets, so it must not remember that it has set it."""

        stage = 0

        def on_step_begin(self, args, state, *_, **more):
            if state.global_step >= 2 and not self.stage:
                self.stage = settings["stage"] = 1

        def result(self):
            return settings["stage"]

    settings = {"stage": 0}
    return Stage()


def count_that_guards_a_set_up(Base):
    class Guard(Base):
        count = 0

        def on_step_end(self, *_, **more):
            if self.count == 0:
                self.scale = 2.0
            self.count += 1

        def result(self):
            return self.scale

    return Guard()


def count_over_a_clock(Base):
    class Speed(Base):
        count = 0

        def on_train_begin(self, *_, **more):
            self.began = time.monotonic()

        def on_step_end(self, *_, **more):
            self.count += 1
            time.sleep(0.01)

        def result(self):
            return self.count / (time.monotonic() - self.began) < 100

    return Speed()


@dataclass
class Row:
    loss: float


def frame_and_rows(Base):
    import pandas

    class Table(Base):
        def __init__(self):
            self.frame, self.rows = pandas.DataFrame(columns=["loss"]), rows

        def on_evaluate(self, args, state, control, metrics, **more):
            self.frame.loc[len(self.frame)] = metrics["eval_loss"]
            self.rows.append(Row(metrics["eval_loss"]))

        def result(self):
            return self.frame.loss.sum() + sum(row.loss for row in rows)

    rows = []
    return Table()


def copy_of_the_best_model(Base):
    class Best(Base):
        best = model = None

        def on_evaluate(self, args, state, control, model, **more):
            if self.best is None:
                self.best, self.model = state.global_step, deepcopy(model)

        def result(self):
            return self.best + self.model.classifier.weight.sum().item()

    return Best()


def layers_left_to_thaw(Base):
    class Thaw(Base):
        def on_train_begin(self, *_, model, **more):
            self.left = [*model.bert.requires_grad_(False).children()]

        def on_epoch_end(self, args, state, *_, **more):
            self.state = state
            if self.left:
                self.left.pop().requires_grad_(True)

        def result(self):
            return self.state.global_step

    return Thaw()


@pytest.mark.parametrize("when", [{}, {"eval_strategy": "steps", "eval_steps": 2}])
@pytest.mark.parametrize(
    "build",
    [
        *(history, patience, average, anchor, timer, calendar, lazy_log),
        *(phases, flag_beside_a_history, stages_beside_a_history, gained_stage),
        *(flag_of_a_change_that_must_not_repeat, stage_that_adds_a_hook),
        *(average_that_begins_with_the_first_batch, annealing_by_its_own_count),
        *(stage_that_stands_for_a_closure, frame_and_rows, copy_of_the_best_model),
        *(layers_left_to_thaw, count_that_guards_a_set_up, count_over_a_clock),
    ],
)
def test_a_pause_changes_nothing_for_a_callback(build, when, Base, tmp_path):
    def make(trial):
        made.append(build(Base))
        return made[-1]

    options = {"also": [make], "result": lambda _: made[-1].result()}
    made, objective = [], transformers_objective(tmp_path, **options, **when)
    assert_a_pause_changes_nothing(objective)
    assert len(made) > 3


def test_a_data_set_keeps_the_level_that_scores_have_raised_it_to(Base, tmp_path):
    import torch

    class Shifted(torch.utils.data.Dataset):
        def __init__(self, rows):
            self.rows, self.settings = rows, {"shift": 0}

        def __len__(self):
            return len(self.rows)

        def __getitem__(self, index):
            row = self.rows[index]
            return row | {"input_ids": (row["input_ids"] + self.settings["shift"]) % 20}

    def equip(trainer):
        class Harder(Base):
            level = 0

            def on_evaluate(self, *_, **more):
                data.settings["shift"] = self.level = self.level + 1

        trainer.train_dataset = torch.utils.data.Subset(
            data := Shifted(trainer.train_dataset), range(24)
        )
        trainer.add_callback(Harder())

    assert_a_pause_changes_nothing(transformers_objective(tmp_path, equip=equip))


def test_a_callback_may_score_the_training_data_and_put_the_control_back(Base, tmp_path):
    def equip(trainer):
        class OnTrain(Base):
            def on_epoch_end(self, args, state, control, **more):
                before = deepcopy(control)
                trainer.evaluate(trainer.train_dataset, metric_key_prefix="train")
                return before

        trainer.add_callback(OnTrain())

    options = {"eval_strategy": "steps", "eval_steps": 3}
    assert_a_pause_changes_nothing(transformers_objective(tmp_path, equip=equip, **options))


def test_a_stage_is_kept_whatever_each_run_begins_with(Base, tmp_path):
    leftovers, seen = cycle([0, 1]), []

    def equip(trainer):
        class Stages(type(history(Base))):
            stage = None

            def on_step_begin(self, args, state, control, **more):
                if (stage := min(state.global_step, 1)) != self.stage:
                    self.stage = trainer.stages["now"] = stage
                seen.append(trainer.stages["now"] == stage)

        trainer.stages = {"now": next(leftovers)}  # As another trial might have left it.
        trainer.add_callback(Stages())

    assert_a_pause_changes_nothing(transformers_objective(tmp_path, equip=equip))
    assert {*seen} == {True}


@pytest.mark.parametrize("is_in_place", [True, False])
def test_a_list_that_a_callback_has_grown_is_shared_as_it_was(is_in_place, Base, tmp_path):
    def equip(trainer):
        class Grows(type(history(Base))):
            def on_epoch_begin(self, *_, **more):
                trainer.tasks = trainer.tasks if is_in_place else [*trainer.tasks]
                trainer.tasks.append(1)

        shared.append([0])
        trainer.tasks = shared[-1]
        trainer.add_callback(Grows())

    shared, options = [], {"equip": equip, "result": lambda _: len(shared[-1])}
    assert_a_pause_changes_nothing(transformers_objective(tmp_path, **options))


def test_a_callback_that_generates_with_an_adapter_keeps_its_samples(Base, tmp_path):
    need_module("peft")
    import peft
    import torch
    import transformers

    class Samples(Base):
        def __init__(self, trial):
            self.tokens = []
            made.append(self)

        def on_evaluate(self, *_, model, **more):
            text = model.generate(input_ids=torch.tensor([[3]]), max_new_tokens=2, do_sample=True)
            self.tokens += text[0].tolist()

    def adapted(_):
        sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
        config = transformers.LlamaConfig(vocab_size=20, num_hidden_layers=1, **sizes)
        adapter = peft.LoraConfig(task_type="CAUSAL_LM")
        return peft.get_peft_model(transformers.LlamaForCausalLM(config), adapter)

    def equip(trainer):
        rows = [row | {"labels": row["input_ids"]} for row in trainer.train_dataset]
        trainer.train_dataset = trainer.eval_dataset = rows

    made, options = [], {"also": [Samples], "result": lambda _: sum(made[-1].tokens)}
    objective = transformers_objective(tmp_path, wrap=adapted, equip=equip, **options)
    assert_a_pause_changes_nothing(objective)


def test_a_forks_callback_goes_on_with_its_count_and_its_scores(Base, tmp_path):
    class Watch(Base):
        def __init__(self, trial):
            self.steps, self.scores = 0, []
            made[trial.number] = self

        def on_step_end(self, *_, **more):
            self.steps += 1

        def on_evaluate(self, *_, metrics, **more):
            self.scores.append(metrics["eval_loss"])

    made, objective = {}, transformers_objective(tmp_path, also=[Watch], result=lambda _: 0.0)
    fork = fork_of(objective, objective)
    assert made[2].steps == 16 and len(made[2].scores) == 4
    assert made[2].scores[2:] == [*fork.intermediate_values.values()][-2:]


def test_a_fork_anneals_on_from_its_parents_count_by_its_own_setting(Base, tmp_path):
    def objective(steps):
        def equip(trainer):
            trainer.add_callback(annealing_by_its_own_count(Base, steps))
            models[steps] = trainer.model

        return transformers_objective(tmp_path, equip=equip)

    models = {}
    fork_of(objective(16), objective(32))
    assert models[32].dropout.p == 16 / 64


def test_a_fork_fails_if_only_its_parents_first_step_has_set_a_number(Base, tmp_path):
    def objective(dropout):
        class Once(Base):
            count = 0

            def on_step_begin(self, *_, model, **more):
                if self.count == 0:
                    model.dropout.p = dropout
                self.count += 1

        return transformers_objective(tmp_path, also=[lambda trial: Once()])

    assert "has set model.dropout.p, which may be" in fork_of(objective(0.2), objective(0.4)).error


def test_a_fork_ends_its_parents_epoch_and_makes_a_stages_change_again(Base, tmp_path):
    def equip(trainer):
        trainer.add_callback(calendar(Base))
        trainer.add_callback(gained_stage(Base))
        models.append(trainer.model)

    options = {"eval_strategy": "steps", "eval_steps": 4}
    models, objective = [], transformers_objective(tmp_path, equip=equip, **options)
    assert fork_of(objective, objective).state == "complete"
    assert {model.dropout.p for model in models} == {0.5}


def test_the_callback_needs_neither_lightning_nor_torchmetrics():
    code = "import sys, atune.integrations.transformers; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "torch" in loaded and {"lightning", "torchmetrics"}.isdisjoint(loaded)


def test_the_batch_that_was_read_ahead_has_the_stage_that_it_was_read_in(Base, tmp_path):
    def equip(trainer):
        def collate(rows):
            batch = transformers.default_data_collator(rows)
            return batch | {"input_ids": (batch["input_ids"] + stage * (len(rows) == 6)) % 20}

        class Harder(Base):
            def on_step_end(self, *_, **more):
                nonlocal stage
                stage += 1

        stage, trainer.data_collator = 0, collate
        trainer.add_callback(Harder())

    import transformers

    options = {"eval_strategy": "steps", "eval_steps": 3}
    assert_a_pause_changes_nothing(transformers_objective(tmp_path, equip=equip, **options))


def test_a_subclass_of_the_trainer_keeps_its_own_attributes(tmp_path):
    import transformers

    class Annealing(transformers.Trainer):
        step = 0

        def training_step(self, *arguments, **keywords):
            self.step += 1
            self.model.dropout.p = self.step / 32
            return super().training_step(*arguments, **keywords)

    def equip(trainer):
        trainer.__class__ = Annealing

    assert_a_pause_changes_nothing(transformers_objective(tmp_path, equip=equip))


def test_a_trial_with_a_file_that_it_opens_late_trains_again_from_the_start(Base, tmp_path):
    class Writer(Base):
        file = None

        def on_log(self, *_, **more):
            self.file = self.file or open(os.devnull, "w")  # noqa: SIM115

    objective = transformers_objective(tmp_path, also=[lambda _: Writer()])
    assert_a_pause_changes_nothing(objective, "ignore=['Writer.file']")


def test_what_a_callback_sets_in_the_trainers_own_parts_outlasts_a_pause(Base, tmp_path):
    def equip(trainer):
        class Once(Base):
            def on_epoch_end(self, args, state, *_, **more):
                args.max_grad_norm /= 1e7
                trainer.label_smoother.epsilon *= 2
                state.mine = 1
                trainer.remove_callback(self)

        trainer.add_callback(Once())
        trainers.append(trainer)

    trainers, options = [], {"equip": equip, "label_smoothing_factor": 0.1}
    assert_a_pause_changes_nothing(transformers_objective(tmp_path, **options))
    assert trainers[-1].state.mine == 1


def masking(trial):
    return transformers_objective(trial.folder, language_model=True, num_train_epochs=2)(trial)


def test_a_collator_with_a_seed_goes_on_in_another_process():
    calm, paused = atune.create_study(), atune.create_study(scheduler=PauseEachStep())
    calm.optimize(masking, 1)
    paused.optimize(masking, 1, isolate=True)
    assert paused.best_trial.intermediates == calm.best_trial.intermediates
