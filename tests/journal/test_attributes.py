"""Setting an attribute gives a new mapping, and leaves each earlier one as it was."""

import random

import atune
from atune.journal.attributes import with_attribute
from atune.model.frozen import EMPTY


def test_every_version_equals_a_plain_copy_in_values_and_order():
    rng, versions = random.Random(0), [(EMPTY, {})]
    for value in range(1500):
        # As after a commit that was undone, some go on from an earlier version.
        attributes, plain = versions[-1] if rng.random() < 0.95 else rng.choice(versions[-9:])
        key = f"key{rng.randrange(300)}"
        versions.append((with_attribute(attributes, key, value), {**plain, key: value}))
        if rng.random() < 0.01:
            assert versions[-1][0][key] == value
    assert len(versions[-1][1]) > 200
    assert all([*attributes.items()] == [*plain.items()] for attributes, plain in versions)


def test_hundreds_of_attributes_and_parameters_are_all_read_back(journal):
    given = {f"key{index}": index for index in range(200)}
    drawn = {}

    def objective(trial):
        for key, value in given.items():
            trial.set_user_attr(key, value)
            drawn[key] = trial.suggest_float(key, 0, 1)
        return 0

    atune.create_study(storage=journal).optimize(objective, 1)
    [trial] = atune.replay(journal).study().trials
    assert (trial.user_attrs, trial.params) == (given, drawn)
