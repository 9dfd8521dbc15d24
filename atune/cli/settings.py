"""A study's settings, from a TOML file or from flags, which are spelled as the same tables."""

import inspect
import math
import tomllib
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

from atune.model import growth
from atune.model.budget import Budget
from atune.model.config import SeedProtocol, StudyConfig
from atune.model.distributions import (
    CategoricalDistribution,
    Distribution,
    FloatDistribution,
    IntDistribution,
)
from atune.model.errors import UsageError
from atune.model.plain import real, text
from atune.runners.program_arguments import STYLES
from atune.runners.program_patterns import Metric
from atune.runners.program_result import ResultFile
from atune.runners.protocol import GRACE_SECONDS
from atune.study import failover
from atune.study.components import PACKAGES, built_in

Table = dict[str, Any]

MAX_FILE_BYTES = 2**20
_RANGES: Mapping[str, Callable[..., Distribution]] = {
    "float": FloatDistribution,
    "int": IntDistribution,
}
_AS_GIVEN = ("name", "seed", "metric_names", "resource_unit")
_MERGED = ("space", "seed_protocol")
_SWITCH = CategoricalDistribution([False, True])
_LIMITS = ("trials", "fidelity", "patience", "target")
_KEYS = (
    *(*_AS_GIVEN, "direction", "space", "sampler", "scheduler", "seed_protocol", "failover"),
    *(*_LIMITS, "timeout", "time_limit", "grace", "jobs", "devices"),
    *("warm_start", "warm_study", "style", "switch", "metric", "result_file", "result_key"),
)


@dataclass(frozen=True)
class Settings:
    """The arguments of `create_study`, `optimize` and `Program`, and where earlier trials are."""

    study: Table
    optimize: Table
    program: Table
    warm_start: list[str]
    warm_study: str | None

    def new_config(self) -> StudyConfig:
        """What a new study would be created with."""
        names = [spec.name for spec in fields(StudyConfig) if spec.name in self.study]
        return StudyConfig(**{name: self.study[name] for name in names})


def read_table(path: str | None) -> Table:
    if path is None:
        return {}
    table = _read(path)
    with _within(path):
        _check_keys(table, _KEYS)
        for key in _MERGED:
            _table(table.get(key, {}), key)
    return table


def settings_of(table: Table, flags: Table) -> Settings:
    """A flag replaces the file's key of that name, but adds to the space and to the fan."""
    switches = [name for each in (table, flags) for name in _texts(each, "switch", "name")]
    merged = {key: table.get(key, {}) | flags[key] for key in _MERGED if key in flags}
    table = table | flags | merged
    study = {key: table[key] for key in _AS_GIVEN if key in table}
    if (direction := table.get("direction")) is not None:
        study["directions"] = [direction] if isinstance(direction, str) else direction
    study["space"] = _with_switches(dict(_parameters(table.get("space", {}))), switches) or None
    study["budget"] = Budget(**{key: table.get(key) for key in _LIMITS})
    for key, build in _PARTS.items():
        if key in table:
            with _within(key):
                study[key] = build(table[key])
    optimize = {key: _seconds(table, key) for key in ("timeout", "time_limit")}
    optimize |= {"n_jobs": table.get("jobs"), "devices": table.get("devices")}
    optimize["grace"] = table.get("grace", GRACE_SECONDS)
    name = text(table["warm_study"], "warm_study") if "warm_study" in table else None
    program = _program(table) | {"switches": switches}
    return Settings(study, optimize, program, _texts(table, "warm_start", "path"), name)


def _with_switches(space: Table, switches: list[str]) -> Table:
    for name in switches:
        if not name or name.startswith("-") or "=" in name:
            raise UsageError(f"a switch is a name alone, such as amp for --amp, not {name!r}")
        choices = getattr(space.setdefault(name, _SWITCH), "choices", [None])
        if not all(isinstance(choice, bool) for choice in choices):
            raise UsageError(f"{name!r} is a switch, so its choices can only be true and false")
    return space


def _program(table: Table) -> Table:
    if (style := text(table.get("style", "equals"), "style")) not in STYLES:
        raise UsageError(f"style must be one of {', '.join(STYLES)}, not {style!r}")
    keys, result_file = _texts(table, "result_key", "key"), None
    if "result_file" in table:
        if not isinstance(path := table["result_file"], str) or not path or "\0" in path:
            raise UsageError(f"result_file must be a path, not {path!r}")
        result_file = ResultFile(path, keys)
    elif keys:
        raise UsageError("--result-key needs --result-file")
    metrics = list(map(Metric, _texts(table, "metric", "pattern")))
    return {"style": style, "metrics": metrics, "result_file": result_file}


def _texts(table: Table, key: str, what: str) -> list[str]:
    given = table.get(key, [])
    texts = list(given) if isinstance(given, list | tuple) else [given]
    if not all(isinstance(each, str) for each in texts):
        raise UsageError(f"{key} must be a {what} or a list of {what}s, not {given!r}")
    return texts


def _read(path: str) -> Table:
    try:
        with open(path, "rb") as file:
            if len(content := file.read(MAX_FILE_BYTES + 1)) > MAX_FILE_BYTES:
                raise UsageError(f"{path} is larger than a settings file may be, 1 MiB")
        return tomllib.loads(content.decode("utf-8-sig"))
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 at byte {error.start}: save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from None


def _parameters(space: Table, prefix: str = "") -> Iterator[tuple[str, Distribution]]:
    """TOML reads `model.depth = ...` as a table within a table, and we join the name again."""
    for name, entry in space.items():
        if isinstance(entry, dict) and entry and all(isinstance(v, dict) for v in entry.values()):
            yield from _parameters(entry, f"{prefix}{name}.")
        else:
            with _within(f"parameter {prefix + name!r}"):
                distribution = _distribution(entry)
            yield prefix + name, distribution


def _distribution(entry: Any) -> Distribution:
    kinds = [kind for kind in (*_RANGES, "choice") if isinstance(entry, dict) and kind in entry]
    if len(kinds) != 1 or not isinstance(listed := entry[kinds[0]], list):
        raise UsageError(
            "write { float = [LOW, HIGH] }, { int = [LOW, HIGH] } or { choice = [A, B] }"
        )
    if (kind := kinds[0]) == "choice":
        _check_keys(entry, [kind])
        return CategoricalDistribution(listed)
    _check_keys(entry, [kind, "log", "step", "open"])
    if len(listed) != 2:
        raise UsageError(f"{kind} takes [LOW, HIGH], not {listed}")
    scale = {key: entry[key] for key in ("log", "step") if key in entry}
    if (opening := entry.get("open", False)) is False:
        return _RANGES[kind](*listed, **scale)
    policy = {} if opening is True else _table(opening, "open")
    _check_keys(policy, ["sides", "limit", "factor", "max_expansions"])
    return growth.open(listed[0], listed[1], integer=kind == "int", **scale, **policy)


def _component(names: Collection[str], find: Callable[[str], type | None], entry: Any) -> Any:
    """`find` imports a class, and gives None for a name that is no component."""
    settings = dict({"name": entry} if isinstance(entry, str) else _table(entry, "it"))
    name = str(settings.pop("name", "")).lower()
    for known in names:
        if known.lower() == name and (cls := find(known)):
            return _construct(cls, settings)
    raise UsageError(f"its name must be one of {', '.join(filter(find, names))}, not {name!r}")


def _construct(cls: Callable[..., Any], settings: Any) -> Any:
    _check_keys(_table(settings, "it"), inspect.signature(cls).parameters)
    try:
        return cls(**settings)
    except TypeError as error:
        raise UsageError(str(error)) from None


_PARTS: Mapping[str, Callable[[Any], Any]] = {
    **{
        role: partial(_component, package.__all__, partial(built_in, role))
        for role, package in PACKAGES.items()
    },
    "failover": partial(_component, ["Requeue", "Replace"], partial(getattr, failover)),
    "seed_protocol": partial(_construct, SeedProtocol),
}


def _seconds(table: Table, key: str) -> float | None:
    if key in table and not 0 < real(table[key], key) < math.inf:
        raise UsageError(f"{key} must be a number of seconds above 0, not {table[key]}")
    return float(table[key]) if key in table else None


def _table(value: Any, what: str) -> Table:
    if not isinstance(value, dict):
        raise UsageError(f"{what} must be a table, not {value!r}")
    return value


def _check_keys(table: Table, known: Collection[str]) -> None:
    for key in table:
        if key not in known:
            raise UsageError(
                f"no setting is called {key!r}. There are: {', '.join(known) or 'none'}"
            )


@contextmanager
def _within(place: str) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{place}: {error}") from None
