"""What tells one Hydra sweep from another, so that two never share a study."""

import math
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from hashlib import pbkdf2_hmac
from itertools import product
from pathlib import Path
from typing import Any

from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, OmegaConf

from atune.host.secrets import named_secrets
from atune.integrations.hydra_overrides import Overrides
from atune.journal.draft import Draft
from atune.journal.state import StudyState
from atune.journal.values import encode_value
from atune.model import errors
from atune.model.distributions import (
    CategoricalDistribution,
)
from atune.study.handle import Study
from atune.study.opening import create_study, load_study

Table = dict[str, Any]
# The study's attribute that says which sweep it belongs to.
_IDENTITY = "hydra_sweep"
# Composing a config takes about a tenth of a second.
_MOST_COMBINATIONS = 64
_ROUNDS_FOR_A_SECRET = 200_000


def identity_of(
    app: TaskFunction, journal: Path, arguments: Table, values: Mapping[str, Sequence[Any]]
) -> Table:
    """`arguments` are for `create_study`, and `values` come from `config_values`."""
    return {
        "sweep": {
            "app": _app_name(app, journal.parent),
            "direction": " ".join(map(str, arguments.get("directions", ()))),
            **{f"parameter {name}": repr(each) for name, each in arguments["space"].items()},
        },
        "config": {key: _digest(key, each) for key, each in values.items()},
    }


def config_values(
    context: HydraContext, config: DictConfig, overrides: Overrides
) -> dict[str, list[Any]]:
    """Each key's values in the configs that jobs will get. A wrong override is refused here."""

    def composed(params: Mapping[str, Any]) -> DictConfig:
        return context.config_loader.load_sweep_config(config, overrides.filled(params))

    options = {name: getattr(each, "choices", None) for name, each in overrides.space.items()}
    first = {
        name: each.at(0) if isinstance(each, CategoricalDistribution) else each.low
        for name, each in overrides.space.items()
    }
    configs = [composed(first)]
    # An option of a config group, or a dict that is merged in, decides what else the config holds.
    shaping = {
        name: choices
        for name, choices in options.items()
        if choices
        and (
            name in configs[0].hydra.runtime.choices
            or context.config_loader.get_group_options(name.partition("@")[0])
            or any(str(each).startswith("{") for each in choices)
        )
    }
    if math.prod(map(len, shaping.values())) <= _MOST_COMBINATIONS:
        changes = [dict(zip(shaping, each, strict=True)) for each in product(*shaping.values())][1:]
    else:
        changes = [{name: each} for name, choices in shaping.items() for each in choices[1:]]
    configs += [composed(first | change) for change in changes]

    values: dict[str, list[Any]] = {}
    for each in configs:
        # Unresolved, since `${now:...}` and a job's folder differ from run to run.
        tree: Any = OmegaConf.to_container(each, resolve=False, enum_to_str=True)
        environment = tree.pop("hydra")["job"]["env_set"]
        tree |= {f"hydra.job.env_set.{name}": value for name, value in environment.items()}
        for key, value in _leaves(tree):
            variables = re.findall(r"\$\{\s*oc\.env:\s*['\"]?(\w+)", str(value))
            values.setdefault(key, []).extend([value, *map(os.environ.get, variables)])
    return values


def _leaves(node: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if not (node and isinstance(node, dict | list)):
        yield path, node
        return
    for key, child in node.items() if isinstance(node, dict) else enumerate(node):
        yield from _leaves(child, f"{path}.{key}" if path else str(key))


def is_secret(key: str, values: Sequence[Any]) -> bool:
    return any(named_secrets([f"{key}={each}"]) for each in values)


def _digest(key: str, values: Sequence[Any]) -> str:
    """Slow for what looks like a secret, so that it is costly to find by trying candidates."""
    rounds = _ROUNDS_FOR_A_SECRET if is_secret(key, values) else 1
    return pbkdf2_hmac("sha256", ascii(values).encode(), ascii(key).encode(), rounds, 8).hex()


def _app_name(app: TaskFunction, folder: Path) -> str:
    """Its file is named from the journal's folder, so that the two can be moved together."""
    file = getattr(sys.modules.get(app.__module__), "__file__", None)
    place = os.path.relpath(os.path.realpath(file), folder) if file else app.__module__
    return f"{place}:{getattr(app, '__qualname__', type(app).__qualname__)}"


def open_study(journal: Path, arguments: Table, identity: Table, ignored: Sequence[str]) -> Study:
    def record(draft: Draft, study: StudyState) -> None:
        """Under the lock, so that of two sweeps that start at once, one finds the other's."""
        if _IDENTITY not in study.user_attrs and not study.trials:
            draft.add("study_attr", study=study.id, key=_IDENTITY, value=encode_value(identity))
            draft.sync = True

    # Read first, since opening a study with another sampler already writes to it.
    with suppress(errors.JournalNotFound, errors.NotFound):
        _check_same(load_study(arguments.get("name"), journal), identity, ignored)
    study = create_study(storage=journal, **arguments)
    study._session.worker.commit(record)
    _check_same(study, identity, ignored)
    return study


def _check_same(study: Study, here: Table, ignored: Sequence[str]) -> None:
    def differing(part: str) -> list[str]:
        was, now = there[part], here[part]
        keys = sorted(key for key in {*was, *now} if was.get(key) != now.get(key))
        return [key for key in keys if not any(f"{key}.".startswith(f"{it}.") for it in ignored)]

    has_trials = any(study.counts.values())  # Read first: a sweep's identity precedes its trials.
    there: Any = study.user_attrs.get(_IDENTITY)
    advice = "Choose another hydra.sweeper.study_name or hydra.sweeper.storage"
    if there is None:
        lines = ["no Hydra sweep made its trials"] if has_trials else []
    elif keys := differing("sweep"):
        was, now = there["sweep"], here["sweep"]
        lines = [f"{k} was {was.get(k, 'absent')}, and is {now.get(k, 'absent')}" for k in keys]
    else:
        lines = [f"the config differs at {key}" for key in differing("config")]
        advice += ", or list keys that do not affect the result in hydra.sweeper.ignore"
    if lines:
        heading = f"study {study.name!r} belongs to another sweep:"
        raise errors.ConfigMismatch("\n  ".join([heading, *lines]) + f"\n{advice}")
