"""What a sampler of one's own can rely on: the columns, the hook, and the example."""

import math
import runpy

import numpy as np
import pytest

import atune
from atune import CategoricalDistribution as Choice
from atune import FloatDistribution as Float
from tests.samplers.cases import eventful, set_aside, view_of
from tests.support import ROOT


@pytest.mark.slow
def test_the_columns_at_every_position_are_the_valued_trials_of_that_time(journal):
    study, seqs = atune.create_study(storage=journal, directions=["minimize", "maximize"]), []
    for total in range(1, 41):
        study.optimize(lambda trial: eventful(trial, objectives=2), n_trials=total)
        if total in (9, 30):
            set_aside(study, total - 3)
        seqs.append(view_of(study).seq)
        view_of(study).columns.param("rate", Float(0, 1))
    for total, seq in enumerate(seqs, 1):
        columns, aside = view_of(study, seq).columns, [6] * (total >= 9) + [27] * (total >= 30)
        valued = [t for t in study.trials[:total] if t.objective_value and t.number not in aside]
        assert columns.numbers.tolist() == [trial.number for trial in valued]
        complete = [t.state == "complete" for t in valued]
        values = (columns.losses[complete] * [1, -1]).tolist()
        assert values == [list(t.values) for t in valued if t.state == "complete"]
        then = atune.replay(journal, at=seq).study()
        np.testing.assert_array_equal(columns.losses, view_of(then).columns.losses)
        assert columns.violations.tolist() == [max(t.constraints[0], 0) for t in valued]
        assert set(columns.name_sets) == {frozenset(trial.params) for trial in valued}
        assert columns.latest_distribution("share") == valued[-1].distributions["share"]
        rates = [trial.params.get("rate", math.nan) for trial in valued]
        np.testing.assert_array_equal(columns.param("rate", Float(0, 1)), rates)
        kinds = [{None: 0, "a": 1}.get(trial.params["kind"], math.nan) for trial in valued]
        np.testing.assert_array_equal(columns.param("kind", Choice([None, "a"])), kinds)


def test_a_sampler_cannot_write_to_the_columns():
    study = atune.create_study()
    study.optimize(eventful, n_trials=2)
    with pytest.raises(ValueError, match="read-only"):
        view_of(study).columns.losses[0] = 0


def test_the_hook_sees_each_ended_trial_with_its_constraints():
    seen = []

    class Watcher(atune.samplers.Random):
        def after_trial(self, view, trial):
            seen.append((trial.state, trial.constraints, trial.number in view.finished()))

    study = atune.create_study(sampler=Watcher())
    study.optimize(eventful, n_trials=7)
    assert seen == [(trial.state, trial.constraints, True) for trial in study.trials]


def test_the_example_sampler_beats_random_search():
    example = runpy.run_path(ROOT / "examples" / "custom_sampler.py")
    studies = atune.create_study(sampler=example["Climber"]()), atune.create_study()
    for study in studies:
        study.optimize(example["objective"], n_trials=150)
    assert studies[0].best_value < studies[1].best_value / 2
