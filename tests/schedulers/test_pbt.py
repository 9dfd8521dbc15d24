"""Population-based training."""

from functools import partial
from pathlib import Path

import pytest

import atune
from atune.schedulers import Pbt
from atune.schedulers.mutation import mutated
from atune.seeding.streams import Stream
from tests.schedulers.cases import decisions, learner, steps_of
from tests.support import records
from tools.goldens.files import GOLDEN


def test_forks_find_a_schedule_that_beats_every_fixed_rate():
    def descend(trial):
        """A high rate gains fast and then hovers; a low one gains slowly."""
        rate = trial.suggest_float("rate", 0.01, 1, log=True)
        done, loss = map(float, trial.checkpoint or (0, 1))
        for step in range(int(done) + 1, 41):
            loss = (1 - rate / 2) * loss + rate**3 / 2
            trial.report(loss, step, checkpoint=repr(loss))
            if trial.should_prune():
                raise atune.TrialPruned
        return loss

    study = atune.create_study(scheduler=Pbt())
    study.optimize(descend)
    fixed = min(r * r + (1 - r * r) * (1 - r / 2) ** 40 for r in (i / 1000 for i in range(1001)))
    assert study.best_value < fixed
    assert study.counts["complete"] == 8


def test_the_worst_of_a_round_gives_way_to_a_fork_of_the_best_at_that_step(journal):
    study = atune.create_study(storage=journal, scheduler=Pbt(4, interval_steps=3))
    for x in (0.5, 0.9, 0.3, 0.6):
        study.enqueue_trial({"x": x})
    study.optimize(partial(learner, last=6))
    _, worst, best, _, child = study.trials
    assert (worst.state, steps_of(worst)) == ("pruned", [1, 2, 3])
    assert (child.parent, steps_of(child)) == (best.id, [4, 5, 6])
    assert child.params != best.params
    create, [fork] = records(journal, "create")[-1], decisions(journal, "fork")
    assert create["checkpoints"] == [[3, repr(best.intermediates[2].values[0])]]
    assert (fork["prunes"], fork["evidence"]["rank"], fork["evidence"]["count"]) == (1, 4, 4)
    assert create["more"] and fork["more"]  # One commit, with the two moves that follow.


@pytest.mark.parametrize("width", [1, 2])
def test_a_fork_keeps_the_seed_of_the_trial_whose_training_it_carries_on(journal, width):
    def objective(trial):
        seeds.setdefault(trial.number, set()).add(trial.seed)
        return learner(trial)

    seeds, protocol = {}, atune.SeedProtocol(width)
    study = atune.create_study(storage=journal, scheduler=Pbt(4), seed_protocol=protocol)
    study.optimize(objective, 10)
    trials = atune.replay(journal).study().trials
    forks = [trial for trial in trials if trial.parent is not None]
    assert any(trials[fork.parent].parent is not None for fork in forks)
    assert all(seeds[fork.number] == seeds[fork.parent] for fork in forks)
    assert len(set().union(*seeds.values())) == 4 * width
    for trial in trials:
        assert {trial.seed, *(each.seed for each in trial.replicates)} <= seeds[trial.number]


def test_a_fork_that_was_stored_with_a_seed_of_its_own_keeps_that():
    before, now = (
        atune.replay(GOLDEN / f"studies/{name}.jsonl") for name in ("population", "forks")
    )
    assert len({trial.seed for trial in before.study().trials}) == 3
    assert now.study().trials[2].seed == now.study().trials[0].seed


def test_without_a_trial_left_for_a_fork_the_loser_goes_on(journal):
    study = atune.create_study(storage=journal, scheduler=Pbt(4))
    study.optimize(learner, 5)
    assert (study.counts["complete"], study.counts["pruned"]) == (4, 1)
    assert any("no trial is left for a fork" in d["reason"] for d in decisions(journal, "resume"))


def test_equal_members_are_left_alone():
    def flat(trial):
        trial.suggest_float("x", 0, 1)
        for step in range((trial.checkpoint or (0,))[0] + 1, 4):
            trial.report(1, step, checkpoint="saved")
            if trial.should_prune():
                raise atune.TrialPruned
        return 1

    study = atune.create_study(scheduler=Pbt(4, max_resource=4))
    study.optimize(flat)
    assert [(trial.state, trial.value) for trial in study.trials] == [("complete", 1)] * 4


@pytest.mark.parametrize("ending", [RuntimeError, atune.TrialPruned])
def test_a_member_that_fails_or_gives_up_is_replaced_by_a_fork(journal, ending):
    def trouble(trial, step):
        if (trial.number, step) == (1, 1):
            raise ending

    study = atune.create_study(storage=journal, scheduler=Pbt(4, interval_steps=2))
    study.optimize(partial(learner, each_step=trouble))
    refill = decisions(journal, "fork")[0]
    assert (refill["trial"], "prunes" in refill) == (4, False)
    assert "trial 1 left slot 1 empty" in refill["reason"]
    assert study.counts["complete"] == 4


def test_with_no_checkpoint_to_fork_an_empty_slot_gets_a_fresh_sample():
    study = atune.create_study(scheduler=Pbt(2))
    study.optimize(lambda trial: learner(trial) if trial.number > 1 else 1 / 0)
    assert study.trials[2].parent is None
    assert study.counts["complete"] == 2


def wide(trial):
    trial.suggest_int("width", 8, 512)
    trial.suggest_int("batch", 1, 64)
    return learner(trial)


@pytest.mark.parametrize(("mutate", "altered"), [(None, {"x"}), (["batch"], {"batch"})])
def test_a_fork_alters_only_floats_unless_told_otherwise(mutate, altered):
    study = atune.create_study(scheduler=Pbt(4, mutate=mutate))
    study.optimize(wide)
    params = {trial.id: trial.params.items() for trial in study.trials}
    children = [trial for trial in study.trials if trial.parent is not None]
    assert {name for t in children for name, _ in params[t.id] - params[t.parent]} == altered


def test_having_nothing_to_alter_is_an_error_that_names_the_setting():
    study = atune.create_study(scheduler=Pbt(4, mutate=["bacth"]))
    with pytest.raises(atune.UsageError, match=r"none of \['bacth'\].*Pbt\(mutate="):
        study.optimize(wide)
    assert not study.counts["running"]


@pytest.mark.parametrize(
    ("value", "distribution", "neighbours"),
    [
        (0.5, atune.FloatDistribution(0, 1), {0.4, 0.6}),
        (1.0, atune.FloatDistribution(0.9, 1), {0.9, 1.0}),
        (0.2, atune.FloatDistribution(0, 1, step=0.1), {0.1, 0.3}),
        (2, atune.IntDistribution(1, 9), {1, 3}),
        (0, atune.IntDistribution(-9, 9), {-1, 1}),
        (-100, atune.IntDistribution(-200, 0, step=10), {-80, -120}),
        ("b", atune.CategoricalDistribution(["a", "b", "c", "d"]), {"a", "c"}),
        ("enqueued", atune.CategoricalDistribution(["a", "b"]), {"a", "b"}),
    ],
)
def test_a_mutation_moves_at_least_one_step_and_stays_in_range(value, distribution, neighbours):
    found = {mutated(value, distribution, Stream(seed, "x"), resample=0) for seed in range(12)}
    assert found == neighbours


@pytest.mark.parametrize("width", [1, 2])
def test_writing_over_a_checkpoint_that_another_may_need_stops_the_study(tmp_path, width):
    def objective(trial):
        for step in range((trial.checkpoint or (0,))[0] + 1, 99):
            path = Path(tmp_path, f"{trial.number}-{step if width > 1 else 'latest'}")
            path.touch()
            trial.report(1, step, checkpoint=path)
            if trial.should_prune():
                raise atune.TrialPruned

    study = atune.create_study(scheduler=Pbt(2), seed_protocol=atune.SeedProtocol(width))
    with pytest.raises(atune.NeedsCheckpoint, match="trial 0 wrote over the checkpoint"):
        study.optimize(objective, budget=atune.Budget(fidelity=20))
    assert not study.counts["failed"]
