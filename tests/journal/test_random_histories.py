"""Properties that hold whatever a few workers do."""

import math
import random
from dataclasses import replace
from itertools import product

import pytest

import atune
from atune.journal.fold import fold_all
from atune.journal.ranking import leaders, standing
from atune.journal.state import JournalState
from atune.journal.view import StudyView
from atune.model.pareto import dominates
from tests.journal.reading import golden, records_in
from tools.goldens.studies import STORIES


def play(storage, seed):
    """Two handles take 60 random steps. Returns what each step gave, and one handle."""
    rng, clock, asked, answers = random.Random(seed), atune.ManualClock(), [], []
    options = {"seed": seed, "directions": ["minimize", "maximize"], "clock": clock}
    handles = [atune.create_study(storage=storage, failover=None, **options) for _ in range(2)]

    def result():
        return [rng.choice([0.0, 1.0, 2.0, 3.0, 4.0, math.inf, math.nan]) for _ in range(2)]

    def objective(trial):
        return [trial.suggest_float("x", 0, 1), trial.suggest_int(rng.choice("nm"), 1, 9)]

    steps = [
        lambda study, trial: asked.append(study.ask(detached=True)),
        lambda study, trial: study.optimize(objective, n_trials=len(study.trials) + 1),
        lambda study, trial: study.enqueue_trial({"x": rng.choice([0.25, 1])}, skip_if_exists=True),
        lambda study, trial: study.set_user_attr(rng.choice("ab"), result()),
        lambda study, trial: study.tell(trial, result()),
        lambda study, trial: study.tell(trial.number, state=rng.choice(["pruned", "failed"])),
        lambda study, trial: trial.suggest_float(rng.choice("xyn"), 0, rng.choice([1, 2])),
        lambda study, trial: trial.suggest_categorical("c", [1, 1.0, True]),
        lambda study, trial: trial.report(result(), rng.randrange(4)),
        lambda study, trial: trial.record_constraints([rng.choice([-1, 0, 1])]),
        lambda study, trial: trial.set_user_attr(rng.choice("ab"), rng.random()),
    ]
    asked.append(handles[0].ask(detached=True))
    for step in rng.choices(steps, weights=[3, *[1] * (len(steps) - 1)], k=60):
        clock.advance(1)
        try:
            answers.append(described(step(rng.choice(handles), rng.choice(asked[-3:]))))
        except atune.AtuneError as error:
            answers.append(repr(error))
    return answers, handles[0]


def described(value):
    return repr(replace(value, worker=None) if isinstance(value, atune.FrozenTrial) else value)


def seen_in(view):
    numbers = [number for number in range(40) if view.state(number)]
    finished = list(view.finished())
    return repr(
        [
            *(finished, view.set_aside, view.pending, dict(view.known_space)),
            list(view.touched_since(0)),
            [
                (view.state(n), *map(dict, view.params(n)), view.note(n, "Midpoint"))
                for n in numbers
            ],
            [(view.trial(n), view.cost(n), list(view.reports(n))) for n in finished],
        ]
    )


@pytest.fixture(params=[*STORIES, *range(5)])
def records(request):
    if request.param in STORIES:
        return records_in(golden(f"studies/{request.param}"))
    play(storage := atune.MemoryStorage(), request.param)
    return records_in(bytes(storage.content))


def states(records):
    """One state, after each record from the creation of the first study on."""
    state = JournalState(records[0])
    for record in records[1:]:
        fold_all(state, [record])
        if state.studies:
            yield state, state.studies[0]


# A database syncs every commit several times, so it gets fewer seeds.
@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "seed"), [*product(["journal.jsonl"], range(12)), *product(["journal.db"], range(4))]
)
def test_memory_a_file_a_database_and_their_replay_agree(tmp_path, name, seed):
    path = tmp_path / name
    (in_memory, memory), (in_file, file) = play(atune.MemoryStorage(), seed), play(path, seed)
    assert in_memory == in_file
    seen = [
        (list(map(described, study.trials + study.pareto_front())), repr(study.user_attrs))
        for study in (memory, file, atune.replay(path).study())
    ]
    assert seen[0] == seen[1] == seen[2] and len(file.trials) > 5


def test_a_view_of_the_past_equals_the_view_taken_then(records):
    then = {}
    for state, study in states(records):
        then[state.seq] = seen_in(StudyView(state, study))
    for seq, expected in then.items():
        assert seen_in(StudyView(state, study, seq)) == expected, seq


def test_the_front_that_is_kept_up_equals_one_found_afresh(records):
    for _, study in states(records):
        ranked = [found for trial in study.trials if (found := standing(study, trial))]
        undominated = [one for one in ranked if not any(dominates(other, one) for other in ranked)]
        assert leaders(study) == sorted(undominated)
