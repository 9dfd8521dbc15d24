"""No learning sampler runs a configuration twice while an untried one remains."""

import itertools
import random
import signal
import threading
from collections import Counter
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
import pytest

import atune
from atune.samplers import Carbs, Cmaes, Dehb, GpEi, Request, Tpe
from atune.samplers.untried import Tried
from tests.samplers.cases import SAMPLERS, derive_again, requeue, set_aside, study_of, view_of
from tests.support import outcomes

PLAIN = [name for name in SAMPLERS if name != "Dehb"]
every_sampler = pytest.mark.parametrize("name", PLAIN)


@dataclass
class Stubborn:
    """Always wants the lowest value of each name, or else the one in `wants`."""

    wants: dict = field(default_factory=dict)
    avoids_repeats: ClassVar[bool] = True

    def sample(self, request):
        return {
            name: self.wants.get(name, each.choices[0] if each.kind == "categorical" else each.low)
            for name, each in request.space.items()
        }


def stubborn(storage=None, **wants):
    return atune.create_study(storage=storage, sampler=Stubborn(wants))


def runs(study):
    return Counter(repr(sorted(trial.params.items())) for trial in study.trials)


def assert_rederived(journal):
    [derived] = atune.audit.audit(journal, rederive=True).rederived
    assert (derived.mismatches, derived.unchecked) == ([], [])
    assert derive_again(journal) >= derived.trials_matched == derived.trials > 0


def grid(trial):
    return trial.suggest_int("x", 0, 3) + trial.suggest_int("y", 0, 3)


def steps(trial):
    return trial.suggest_int("n", 1, 6, log=True) + trial.suggest_float("p", 0.1, 0.3, step=0.1)


def endings(trial):
    x, y = trial.suggest_int("x", 0, 3), trial.suggest_int("y", 0, 3)
    if x == 0:
        raise MemoryError
    if y == 0:
        raise atune.TrialPruned
    return x + y


def branches(trial):
    kind = trial.suggest_categorical("kind", ["none", "tree", "net"])
    if kind == "tree":
        return trial.suggest_int("depth", 1, 4)
    if kind == "net":
        layers = trial.suggest_int("layers", 1, 2)
        return 5 + sum(trial.suggest_int(f"units{layer}", 1, 3) for layer in range(layers))
    return 0


def forgotten(trial):
    """The best branch is used up so early that its name is no longer proposed ahead."""
    if trial.suggest_categorical("kind", ["good", "bad"]) == "good":
        return trial.suggest_int("few", 0, 1)
    return 2 + trial.suggest_int("many", 0, 23)


def triangle(trial):
    top = trial.suggest_int("top", 0, 4)
    return top + trial.suggest_int("below", 0, top)


def own_choices(trial):
    rates = {"adam": [1e-4, 1e-3], "sgd": [1e-3, 0.01, 0.1, 1, 1.0], "lion": [1e-5]}
    rate = trial.suggest_categorical("rate", rates[trial.suggest_categorical("by", [*rates])])
    return rate + trial.suggest_int("n", 0, 1)


def invalid_pairs(trial):
    pair = trial.suggest_categorical("loss", [*"abc"]), trial.suggest_categorical("by", [*"uv"])
    if pair in [("a", "u"), ("c", "v")]:
        raise atune.TrialPruned
    return trial.suggest_int("n", 0, 4)


# Each objective, and how many configurations it has.
SPACES = {
    steps: 18,
    endings: 16,
    branches: 17,
    forgotten: 26,
    triangle: 15,
    own_choices: 16,
    invalid_pairs: 22,
}
every_space = pytest.mark.parametrize("objective", SPACES)


@pytest.mark.slow
@every_space
@pytest.mark.parametrize("name", [*PLAIN, "stubborn"])
def test_every_configuration_is_run_once_before_any_is_run_again(name, objective):
    study, size = stubborn() if name == "stubborn" else study_of(name, seed=3), SPACES[objective]
    study.optimize(objective, n_trials=size)
    assert len(runs(study)) == size
    study.optimize(objective, n_trials=size + 2)
    assert runs(study).total() == size + 2


@pytest.mark.parametrize("sampler", [Tpe, Cmaes])
def test_a_long_study_beside_a_failing_region_repeats_nothing_and_finds_the_best(sampler):
    def objective(trial):
        x, y, z = (trial.suggest_int(name, -10, 10) for name in "xyz")
        if x > 3:
            raise atune.TrialPruned
        return (x - 3) ** 2 + (y + 2) ** 2 + (z - 5) ** 2

    study = atune.create_study(sampler=sampler(), seed=0)
    study.optimize(objective, n_trials=300)
    assert (len(runs(study)), study.best_value) == (300, 0)


def test_a_replacement_lies_next_to_what_the_sampler_wanted():
    study = stubborn(x=500, y=7)
    study.optimize(
        lambda t: t.suggest_int("x", 450, 550) + t.suggest_int("y", -50, 50), n_trials=25
    )
    gaps = [max(abs(t.params["x"] - 500), abs(t.params["y"] - 7)) for t in study.trials]
    assert (len(runs(study)), max(gaps[:5])) == (25, 1)
    assert max(gaps) <= 4


def test_a_corner_of_a_continuous_space_is_run_once():
    def slope(trial):
        return trial.suggest_float("x", 0, 1) + trial.suggest_float("rate", 0.01, 1, log=True)

    study = stubborn()
    study.optimize(slope, n_trials=20)
    assert len(runs(study)) == 20
    assert max(trial.value for trial in study.trials) < 0.03


@pytest.mark.slow
@every_sampler
def test_trials_that_ask_at_once_and_name_by_name_all_differ(journal, name):
    study = study_of(name, journal)
    for _ in range(2):
        trials = [study.ask() for _ in range(6)]
        values = [[trial.suggest_int(key, 0, 3) for trial in trials] for key in "xy"]
        for trial, *point in zip(trials, *values, strict=True):
            study.tell(trial, sum(point))
    assert len(runs(study)) == 12
    assert_rederived(journal)


def test_running_trials_are_compared_by_the_names_that_they_will_use():
    study = stubborn()
    study.optimize(branches, n_trials=10)
    for trial in [study.ask() for _ in range(7)]:
        study.tell(trial, branches(trial))
    assert len(runs(study)) == 17


@pytest.mark.slow
@pytest.mark.parametrize("name", [*PLAIN, "stubborn"])
def test_running_trials_differ_in_a_branch_that_no_finished_trial_has_shown(journal, name):
    def objective(trial):
        if trial.suggest_categorical("kind", ["tree", "net"]) == "net":
            return trial.suggest_int("width", 0, 9)
        return trial.suggest_int("depth", 1, 3) + trial.suggest_int("leaves", 1, 3)

    study = stubborn(journal) if name == "stubborn" else study_of(name, journal)
    study.enqueue_trial({"kind": "net"})
    study.optimize(objective, n_trials=1)
    for _ in range(8):
        study.enqueue_trial({"kind": "tree"})
    trials = [study.ask() for _ in range(8)]
    for trial, value in zip(trials, [*map(objective, trials)], strict=True):
        study.tell(trial, value)
    assert len(runs(study)) == 9
    if name != "stubborn":
        assert_rederived(journal)


def random_tree(chance, names="abcd"):
    """A name, and a tree for each of its values. Branches share names, in any order and range."""
    if not names or (len(names) < 4 and chance.random() < 0.3):
        return None
    name = chance.choice(names[0] * 4 + names)
    return name, [random_tree(chance, names.replace(name, "")) for _ in range(chance.randint(2, 3))]


def leaves(tree):
    return sum(map(leaves, tree[1])) if tree else 1


def climb(tree, trial):
    while tree:
        name, branches = tree
        tree = branches[trial.suggest_int(name, 0, len(branches) - 1)]
    return sum(trial.params.values())


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("at_once", [1, 3])
def test_no_shape_of_branches_leads_to_a_repeat(journal, seed, at_once):
    chance = random.Random(seed)
    tree, running = random_tree(chance), []
    study = atune.create_study(storage=journal, sampler=Tpe(n_startup_trials=3), seed=seed)
    # For the last few, only a running trial's end can show which branch has anything left.
    count = leaves(tree) - 2 * (at_once - 1)
    for _ in range(count):
        running.append((trial := study.ask(), climb(tree, trial)))
        if len(running) == at_once:
            study.tell(*running.pop(chance.randrange(at_once)))
    for trial, value in running:
        study.tell(trial, value)
    assert len(runs(study)) == count
    if seed < 2:
        assert_rederived(journal)


@pytest.mark.parametrize("own_values", [0, 2])
def test_running_trials_do_not_crowd_into_a_new_branch_that_has_too_few_values(own_values):
    def objective(trial):
        if trial.suggest_categorical("kind", ["small", "large"]) == "large":
            return trial.suggest_float("x", 0, 1)
        return trial.suggest_int("n", 1, own_values) if own_values else 0

    study = stubborn()
    study.enqueue_trial({"kind": "large"})
    study.optimize(objective, n_trials=1)
    for trial, value in [(trial := study.ask(), objective(trial)) for _ in range(6)]:
        study.tell(trial, value)
    kinds = [trial.params["kind"] for trial in study.trials]
    assert (len(runs(study)), kinds.count("small")) == (7, own_values or 1)


def test_the_order_in_which_names_are_asked_for_does_not_make_a_point_new():
    def objective(trial):
        return sum(trial.suggest_int(name, 0, 2) for name in ["xyz", "zxy"][trial.number % 2])

    study = stubborn()
    study.optimize(objective, n_trials=27)
    assert len(runs(study)) == 27


def test_a_long_path_that_trials_share_is_followed_to_its_end():
    def objective(trial):
        return sum(trial.suggest_int(f"fixed{n}", 1, 1) for n in range(1100)) + grid(trial)

    space = {f"fixed{n}": atune.IntDistribution(1, 1) for n in range(1100)}
    study = atune.create_study(sampler=Stubborn(), space=space)
    study.optimize(objective, n_trials=3)
    assert len(runs(study)) == 3


def test_workers_with_one_view_differ_and_each_samples_once(journal):
    barrier, calls = threading.Barrier(8), []

    class Slow(Stubborn):
        def sample(self, request):
            calls.append(request.number)
            barrier.wait(timeout=60)
            return super().sample(request)

    space = {name: atune.IntDistribution(0, 3) for name in "xy"}
    study = atune.create_study(storage=journal, space=space)
    handles = [atune.load_study(storage=journal, sampler=Slow()) for _ in range(8)]
    threads = [threading.Thread(target=handle.ask) for handle in handles]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(calls) == [*range(8)]
    assert len(runs(study)) == 8


def test_paused_trials_hold_their_points():
    def objective(trial):
        value = grid(trial)
        for step in range(trial.checkpoint.step + 1 if trial.checkpoint else 1, 10):
            trial.report(value, step, checkpoint="saved")
            if trial.should_prune():
                raise atune.TrialPruned
        return value

    scheduler = atune.schedulers.Asha(max_resource=9, promote=True)
    study = atune.create_study(sampler=Stubborn(), scheduler=scheduler)
    study.optimize(objective, n_trials=16)
    assert len(runs(study)) == 16
    assert any(trial.state is atune.TrialState.PAUSED for trial in study.trials)


def test_enqueued_values_stand_and_only_the_rest_moves():
    study = stubborn()
    for params in [{"x": 0, "y": 0}, {"x": 0, "y": 0}, {"x": 0}, {"x": 0}, {"x": 0.0, "y": 1}]:
        study.enqueue_trial(params)
    study.optimize(grid, n_trials=6)
    points = [tuple(trial.params.values()) for trial in study.trials]
    assert points == [(0, 0), (0, 0), (0, 2), (0, 3), (0, 1), (1, 0)]


def test_a_rounding_error_does_not_make_a_step_new():
    study = stubborn(p=0.3)
    study.enqueue_trial({"p": 0.1 + 0.2})
    study.optimize(lambda trial: trial.suggest_float("p", 0, 1, step=0.1), n_trials=2)
    assert study.trials[1].params["p"] in (0.2, 0.4)


def test_a_trial_that_waits_again_holds_its_point_and_one_set_aside_does_not():
    study = stubborn()
    study.optimize(grid, n_trials=1)
    trial = study.ask()
    grid(trial)
    requeue(study, trial)
    before = view_of(study)
    set_aside(study, 0)
    for view, first_counts in [(view_of(study), False), (before, True)]:
        tried = Tried(Request(view, 9, view.known_space))
        assert (trial.params in tried, {"x": 0, "y": 0} in tried) == (True, first_counts)


def test_old_values_are_new_again_beside_a_new_name():
    study = stubborn()
    study.optimize(grid, n_trials=10)
    study.optimize(lambda trial: grid(trial) + trial.suggest_int("z", 0, 1), n_trials=42)
    assert len(runs(study)) == 42
    assert [trial.params for trial in study.trials[10:13]].count({"x": 0, "y": 0, "z": 0}) == 1


def test_a_new_name_is_noticed_though_the_objectives_code_is_the_same():
    def objective(trial):
        return grid(trial) + (trial.suggest_int("z", 0, 1) if trial.number >= 10 else 0)

    study = stubborn()
    study.optimize(objective, n_trials=42)
    assert len(runs(study)) == 42


def test_an_edit_that_changes_no_name_or_range_makes_nothing_new():
    study = stubborn()
    study.optimize(branches, n_trials=14)
    study.optimize(lambda trial: branches(trial) + 0, n_trials=17)
    assert len(runs(study)) == 17


def test_a_range_that_was_used_up_and_is_then_widened_has_new_points():
    study = stubborn()
    study.optimize(grid, n_trials=10)
    study.optimize(lambda t: t.suggest_int("x", 0, 3) + t.suggest_int("y", 0, 5), n_trials=24)
    assert len(runs(study)) == 24


@pytest.mark.parametrize("objective", [branches, forgotten, triangle])
def test_carried_trials_keep_the_order_of_their_names(objective):
    old, study, size = stubborn(), stubborn(), SPACES[objective]
    old.optimize(objective, n_trials=size - 3)
    study.add_trials(old.trials)
    study.optimize(objective, n_trials=size)
    assert len(runs(study)) == size


def test_an_accident_between_two_names_does_not_close_a_branch():
    def objective(trial):
        kind = trial.suggest_categorical("kind", ["a", "b"])
        if trial.number in (0, 5, 6):
            raise OSError
        return trial.suggest_float("x", 0, 1) + len(kind)

    study = stubborn()
    study.optimize(objective, n_trials=12)
    assert [trial.params["kind"] for trial in study.trials[7:]] == ["a"] * 5


def test_two_failures_between_names_close_a_branch_until_a_trial_goes_on():
    def objective(trial):
        if trial.suggest_categorical("kind", ["a", "b"]) == "a" and trial.number < 22:
            raise ValueError
        return trial.suggest_int("n", 0, 19)

    study = stubborn()
    study.enqueue_trial({"kind": "b"})
    study.optimize(objective, n_trials=22)
    assert [trial.params["kind"] for trial in study.trials].count("a") == 2
    study.optimize(objective, n_trials=25)
    assert len(runs(study)) == 24


def beside_a_continuous_branch(branch):
    def objective(trial):
        kind = trial.suggest_categorical("kind", ["a", "b", "c"])
        if kind == "a":
            return branch(trial)
        return trial.suggest_float("x", 0, 1) if kind == "b" else 0

    return objective


def with_a_bug(trial):
    raise NameError


def turned_down(trial):
    raise atune.TrialPruned


def with_a_late_bug(trial):
    return trial.suggest_int("n", 0, 1) / 0


def with_few_values(trial):
    return trial.suggest_int("n", 0, 1)


def with_many_values(trial):
    return trial.suggest_int("n", 0, 99)


def count_of(kind, trials):
    return sum(trial.params["kind"] == kind for trial in trials)


@pytest.mark.parametrize(
    "old", [with_a_bug, turned_down, with_a_late_bug, with_few_values, lambda trial: 0]
)
def test_an_edit_opens_a_branch_that_was_used_up(old):
    study = stubborn()
    study.enqueue_trial({"kind": "b"})
    study.optimize(beside_a_continuous_branch(old), n_trials=10)
    assert count_of("a", study.trials[6:]) == 0
    study.optimize(lambda trial: beside_a_continuous_branch(with_many_values)(trial), n_trials=20)
    assert count_of("a", study.trials[10:]) >= 8
    assert runs(study).total() - len(runs(study)) <= 2


def test_a_branch_that_failed_in_the_study_that_trials_were_carried_from_is_open():
    old, study = stubborn(), stubborn()
    old.enqueue_trial({"kind": "b"})
    old.optimize(beside_a_continuous_branch(with_a_bug), n_trials=6)
    study.add_trials(old.trials)
    study.optimize(beside_a_continuous_branch(with_many_values), n_trials=16)
    assert count_of("a", study.trials[6:]) >= 8


@pytest.mark.slow
def test_a_configuration_that_kills_its_worker_runs_once(cluster):
    script = """
        def objective(trial):
            if trial.suggest_categorical("kind", ["small", "big"]) == "small":
                return 5 + trial.suggest_float("x", 0, 1)
            if (size := trial.suggest_int("size", 0, 9)) == 9:
                os.kill(os.getpid(), signal.SIGKILL)
            return -size

        study = open_study(sampler=atune.samplers.Tpe(), failover=atune.Requeue(max_retries=0))
        study.optimize(objective, n_trials=40)
    """
    cluster.start(script).ends(-signal.SIGKILL)
    cluster.run(script)
    assert [trial.state for trial in cluster.trials].count("failed") == 1
    assert_rederived(cluster.journal)


def test_an_edit_repeats_one_trial_of_a_branch_that_it_did_not_change():
    study, objective = stubborn(), beside_a_continuous_branch(with_few_values)
    study.optimize(objective, n_trials=10)
    study.optimize(lambda trial: objective(trial), n_trials=20)
    assert count_of("a", study.trials[10:]) == 1


def test_an_accident_does_not_close_a_branch_because_another_has_no_names():
    def branch(trial):
        return with_a_bug(trial) if trial.number == 2 else with_many_values(trial)

    study = stubborn()
    study.enqueue_trial({"kind": "b"})
    study.enqueue_trial({"kind": "c"})
    study.optimize(beside_a_continuous_branch(branch), n_trials=6)
    assert count_of("a", study.trials) == 4


def test_names_that_follow_no_simple_rule_are_not_mistaken_for_new_points():
    def objective(trial):
        total = grid(trial)
        return trial.suggest_int("extra", 0, 1) if total % 2 else total

    study = stubborn()
    study.enqueue_trial({"x": 1, "y": 0})
    study.optimize(objective, n_trials=24)
    assert len(runs(study)) == 24


def test_a_past_view_knows_nothing_of_later_trials():
    study = stubborn()
    study.optimize(grid, n_trials=18)
    points = [trial.params for trial in study.trials[:16]]
    for count in (16, 15, 3):
        view = view_of(study, view_of(study).finished_seq(count - 1))
        tried = Tried(Request(view, count, view.known_space))
        assert [point in tried for point in points] == [n < count for n in range(16)]
        assert ({} in tried) == (count == 16)


def test_a_running_trial_with_a_new_name_is_judged_alike_whatever_ran_later():
    def before(trial):
        return trial.suggest_int("x", 0, 1)

    def after(trial):
        return before(trial) + trial.suggest_int("z", 0, 1)

    study = stubborn()
    study.enqueue_trial({"x": 0})
    study.tell(trial := study.ask(), before(trial))
    study.enqueue_trial({"x": 0})
    value, view = after(trial := study.ask()), view_of(study)
    request = Request(view, 2, view.known_space)
    assert {"x": 0} not in Tried(request)
    study.tell(trial, value)
    assert {"x": 0} not in Tried(Request(view_of(study), 2, view.known_space))
    assert {"x": 0} not in Tried(request)


@pytest.mark.slow
@pytest.mark.parametrize("objective", [branches, triangle])
@pytest.mark.parametrize("name", ["Tpe", "Cmaes", "Dehb"])
def test_replacements_survive_a_resume_and_are_derived_again(journal, name, objective):
    unbroken = study_of(name, seed=2)
    unbroken.optimize(objective, n_trials=24)
    study_of(name, journal, seed=2)
    for total in range(4, 25, 4):
        atune.load_study(storage=journal).optimize(objective, n_trials=total)
    assert outcomes(atune.replay(journal).study()) == outcomes(unbroken)
    assert_rederived(journal)


def test_dehb_runs_a_point_again_only_at_a_higher_fidelity():
    given = []

    def objective(trial):
        point = trial.suggest_int("x", 0, 9), trial.suggest_int("y", 0, 9)
        given.append((point, trial.fidelity))
        trial.report(sum(point), trial.fidelity)
        return sum(point)

    atune.create_study(sampler=Dehb(max_resource=9), seed=1).optimize(objective, n_trials=90)
    pairs = [(a, b) for (p, a), (q, b) in itertools.combinations(given, 2) if p == q]
    assert pairs
    assert all(earlier < later for earlier, later in pairs)
    assert ((0, 0), 9) in given


def test_carbs_repeats_only_the_trials_that_it_means_to():
    study = atune.create_study(sampler=Carbs(), seed=1)
    study.optimize(lambda trial: grid(trial) + trial.seed % 7 / 10, n_trials=18)
    meant = [n for n in range(18) if view_of(study).note(n, "Carbs")]
    assert (len(meant), len(runs(study))) == (3, 15)


@pytest.mark.parametrize("seed", range(3))
def test_eight_gp_ei_asks_at_once_keep_their_distance(seed):
    def bowl(trial):
        return (trial.suggest_float("x", 0, 1) - 0.6) ** 2 + trial.suggest_float("y", 0, 1) ** 2

    study = atune.create_study(sampler=GpEi(), seed=seed)
    study.optimize(bowl, n_trials=15)
    trials = [study.ask() for _ in range(8)]
    values = list(map(bowl, trials))
    points = np.array([list(trial.params.values()) for trial in trials])
    assert min(np.abs(a - b).max() for a, b in itertools.combinations(points, 2)) > 0.02
    assert min(values) < 0.01
