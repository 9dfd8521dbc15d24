"""The plain attributes of a Transformers training's callbacks, through a resume."""

import io
import subprocess
import sys

import pytest

from tests.integrations.trainings import (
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


@pytest.mark.parametrize("when", [{}, {"eval_strategy": "steps", "eval_steps": 2}])
@pytest.mark.parametrize(
    "build", [history, patience, average, anchor, timer, phases, flag_beside_a_history, lazy_log]
)
def test_a_pause_changes_nothing_for_a_callback(build, when, Base, tmp_path):
    def make(trial):
        made.append(build(Base))
        return made[-1]

    options = {"also": [make], "result": lambda _: made[-1].result()}
    made, objective = [], transformers_objective(tmp_path, **options, **when)
    assert_a_pause_changes_nothing(objective)
    assert len(made) > 3


def test_a_fork_keeps_its_parents_count_of_steps_but_not_its_scores(Base, tmp_path):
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
    assert made[2].steps == 16 and made[2].scores == [*fork.intermediate_values.values()][-2:]


def test_the_callback_needs_neither_lightning_nor_torchmetrics():
    code = "import sys, atune.integrations.transformers; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "torch" in loaded and {"lightning", "torchmetrics"}.isdisjoint(loaded)
