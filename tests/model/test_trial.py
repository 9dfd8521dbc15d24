import copy
import json
import pickle

import pytest

import atune
from atune import FrozenTrial, TrialState
from atune.model.trial import Intermediate

REPORTS = (Intermediate(1, (3.0,)), Intermediate(2, (2.0,)))


@pytest.fixture
def snapshot():
    study = atune.create_study()
    trial = study.ask()
    trial.suggest_float("x", 0, 1)
    trial.set_user_attr("nested", {"list": [1]})
    return study.tell(trial, 1.0)


def test_a_new_trial_waits_and_has_nothing():
    trial = FrozenTrial(id=0, number=0, study=0)
    assert (trial.state, trial.params) == ("waiting", {})
    assert trial.value is trial.last_intermediate is None


@pytest.mark.parametrize("state", TrialState)
def test_only_complete_and_pruned_trials_have_an_objective_value(state):
    told = FrozenTrial(0, 0, 0, state, values=(1.0,), intermediates=REPORTS)
    untold = FrozenTrial(0, 0, 0, state, intermediates=REPORTS)
    assert told.objective_value == ((1.0,) if state in ("complete", "pruned") else None)
    assert untold.objective_value == ((2.0,) if state == "pruned" else None)


def test_several_objectives_are_not_one_value():
    with pytest.raises(atune.UsageError, match="use `values`"):
        _ = FrozenTrial(0, 0, 0, TrialState.COMPLETE, values=(1.0, 2.0)).value


def test_no_part_of_a_snapshot_can_be_changed(snapshot):
    changes = [
        lambda: setattr(snapshot, "number", 5),
        lambda: snapshot.params.update(x=2),
        lambda: snapshot.distributions.clear(),
        lambda: snapshot.user_attrs["nested"].pop("list"),
        lambda: snapshot.user_attrs["nested"]["list"].append(2),
    ]
    for change in changes:
        with pytest.raises((TypeError, AttributeError)):
            change()


def test_a_snapshot_can_be_pickled_copied_hashed_and_dumped(snapshot):
    assert len({snapshot, pickle.loads(pickle.dumps(snapshot)), copy.deepcopy(snapshot)}) == 1
    assert json.dumps(snapshot.user_attrs) == '{"nested": {"list": [1]}}'


def test_an_unknown_state_is_refused_with_the_known_ones():
    with pytest.raises(atune.UsageError, match="waiting, running, paused"):
        TrialState("done")
