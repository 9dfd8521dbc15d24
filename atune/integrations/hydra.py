"""What `hydra/sweeper=atune` does: one study for a sweep, and one of Hydra's jobs for a trial."""

import io
import logging
import math
import os
import re
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, redirect_stderr, suppress
from dataclasses import dataclass
from hashlib import pbkdf2_hmac
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import (
    ChoiceSweep,
    IntervalSweep,
    Override,
    Quote,
    QuotedString,
    RangeSweep,
    Transformer,
)
from hydra.core.plugins import Plugins
from hydra.core.singleton import Singleton
from hydra.errors import CompactHydraException, HydraException
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, OmegaConf

from atune.cli.settings import settings_of
from atune.cli.values import component_flag
from atune.host.secrets import named_secrets, without_secrets
from atune.journal.draft import Draft
from atune.journal.state import StudyState
from atune.journal.values import encode_value
from atune.model import errors
from atune.model.distributions import (
    CategoricalDistribution,
    Distribution,
    FloatDistribution,
    IntDistribution,
)
from atune.model.errors import UsageError
from atune.model.grid import exact
from atune.model.trial import FrozenTrial
from atune.runners.choosing import runner_for
from atune.runners.outcome import Outcome
from atune.runners.protocol import Runner, Slot
from atune.runners.trial import Trial
from atune.study.handle import Study
from atune.study.opening import create_study, load_study

__all__ = ["current_trial"]

Table = dict[str, Any]
# The study's attribute that says which sweep it belongs to.
_IDENTITY = "hydra_sweep"
# Composing a config takes about a tenth of a second.
_MOST_COMBINATIONS = 64
_ROUNDS_FOR_A_SECRET = 200_000

log = logging.getLogger("atune")
_current: Trial | None = None


def current_trial() -> Trial | None:
    """The trial that this job is. None outside a sweep, and in a process that a launcher made."""
    return _current


def sweep(
    context: HydraContext, app: TaskFunction, config: DictConfig, arguments: Sequence[str]
) -> None:
    try:
        _sweep(context, app, config, arguments)
    except errors.AtuneError as error:
        raise CompactHydraException(f"atune: {error}") from error  # Shown with no traceback.


def _sweep(
    context: HydraContext, app: TaskFunction, config: DictConfig, arguments: Sequence[str]
) -> None:
    given: Any = OmegaConf.to_container(config.hydra.sweeper, resolve=True)
    overrides = _read_overrides(context, given["params"] or {}, arguments)
    table = {key: given[key] for key in ("direction", "seed", "patience", "timeout")}
    table |= {"name": given["study_name"], "trials": given["n_trials"], "jobs": given["n_jobs"]}
    table |= {role: _component(given[role]) for role in ("sampler", "scheduler")}
    settings = settings_of({}, {key: it for key, it in table.items() if it is not None})

    folder = Path(config.hydra.sweep.dir).absolute()
    journal = Path(given["storage"] or folder / "journal.jsonl").expanduser().resolve()
    values = _config_values(context, config, overrides)
    identity = {
        "sweep": {
            "app": _app_name(app, journal.parent),
            "direction": " ".join(map(str, settings.study.get("directions", ()))),
            **{f"parameter {name}": repr(each) for name, each in overrides.space.items()},
        },
        "config": {key: _digest(key, each) for key, each in values.items()},
    }
    folder.mkdir(parents=True, exist_ok=True)
    study = _open(journal, settings.study | {"space": overrides.space}, identity, given["ignore"])
    OmegaConf.save(config, folder / "multirun.yaml")
    log.info("study %r is in %s", study.name, journal)

    # Hydra's state is global, so jobs that run at once need a process each.
    is_isolated = given["n_jobs"] != 1
    if is_isolated and config.hydra.launcher._target_.endswith(".JoblibLauncher"):
        config.hydra.launcher.n_jobs = 1  # Or each trial would start a whole pool for its one job.
    singletons = Singleton.get_state() if is_isolated else None
    secrets = [str(it) for key, each in values.items() if _is_secret(key, each) for it in each]
    # A job's folder may be named after its overrides.
    job = _Job(app, context, config, overrides, singletons, [*secrets, *overrides.fixed])
    texts = {it for each in values.values() for it in each if isinstance(it, str)}
    texts -= {it for each in overrides.space.values() for it in getattr(each, "choices", ())}
    hidden = [*secrets, *texts, *named_secrets(sorted(texts))]
    study.optimize(
        _Hiding(runner_for(job, is_isolated, study), hidden),
        **settings.optimize,
        show_progress_bar=False,
    )
    _write_results(study, overrides, folder / "optimization_results.yaml")


def _component(entry: Any) -> Any:
    try:
        return component_flag(entry) if isinstance(entry, str) else entry
    except ValueError as error:
        raise UsageError(str(error)) from None


class _Overrides(NamedTuple):
    """A choice that is no number, bool or null is kept as the text that Hydra reads it from."""

    space: dict[str, Distribution]
    # Each override as its parameter's name and the text before the value, or as None and all of it.
    parts: list[tuple[str | None, str]]

    @property
    def fixed(self) -> list[str]:
        return [text for name, text in self.parts if name is None]

    def filled(self, params: Mapping[str, Any]) -> list[str]:
        return [text + _text(params[name]) if name else text for name, text in self.parts]


def _read_overrides(
    context: HydraContext, params: Mapping[str, str], arguments: Sequence[str]
) -> _Overrides:
    def name_of(override: Override) -> str:
        return override.get_key_element().lstrip("+~")

    parser = OverridesParser.create(context.config_loader)
    typed = parser.parse_overrides(list(arguments))
    saved = parser.parse_overrides([f"{key}={value}" for key, value in params.items()])
    saved = [each for each in saved if name_of(each) not in map(name_of, typed)]
    read = _Overrides({}, [])
    for key, each in {each.get_key_element(): each for each in (*saved, *typed)}.items():
        if each.is_sweep_override():
            try:
                read.space[name_of(each)] = _distribution(each)
            except UsageError as error:
                raise UsageError(f"{each.input_line}: {error}") from None
            read.parts.append((name_of(each), f"{key}="))
        elif each.is_delete():
            read.parts.append((None, str(each.input_line)))
        else:
            read.parts.append((None, f"{key}={_spelled(each.value())}"))
    if not read.space:
        raise UsageError(
            "there is no parameter to sweep: add an override such as 'lr=interval(0,1)'"
        )
    return read


def _distribution(override: Override) -> Distribution:
    """A range leaves out its end, as in Hydra. An interval has it, as in other sweepers."""
    swept: Any = override.value()
    if isinstance(swept, IntervalSweep | RangeSweep):
        is_log = "log" in swept.tags
        return (
            _interval(swept, is_log) if isinstance(swept, IntervalSweep) else _range(swept, is_log)
        )
    # Not shuffled, so that the same sweep always has the same space.
    listed = swept.list if isinstance(swept, ChoiceSweep) else override.sweep_iterator()
    return CategoricalDistribution(
        each if each is None or isinstance(each, int | float) else _spelled(each) for each in listed
    )


def _interval(swept: Any, is_log: bool) -> Distribution:
    kind = IntDistribution if isinstance(swept.start, int) else FloatDistribution
    return kind(swept.start, swept.end, log=is_log)


def _range(swept: Any, is_log: bool) -> Distribution:
    numbers = swept.start, swept.stop, swept.step
    if not (swept.step and all(map(math.isfinite, numbers))):
        raise UsageError("a range needs finite numbers, and a step other than 0")
    start, stop, step = map(exact, numbers)
    is_whole = all(isinstance(each, int) for each in numbers)
    # `sort` moves a float range's ends by a step, which leaves rounding errors in them.
    steps = (stop - start) / step
    if (count := math.ceil(steps if is_whole else round(steps, 9))) < 1:
        raise UsageError("it is empty, since its end is left out")
    low, high = sorted((start, start + (count - 1) * step))
    if is_whole:
        return IntDistribution(int(low), int(high), is_log, abs(swept.step))
    return FloatDistribution(float(low), float(high), is_log, abs(swept.step))


def _spelled(value: Any) -> str:
    """Text that Hydra reads as this value. Its own spelling would turn the string "1" into 1."""
    if isinstance(value, list):
        return f"[{','.join(map(_spelled, value))}]"
    if isinstance(value, dict):
        items = (f"{Transformer.str(key)}:{_spelled(each)}" for key, each in value.items())
        return f"{{{','.join(items)}}}"
    if isinstance(value, QuotedString):
        value = value.text
    if not isinstance(value, str):
        return Transformer.str(value)
    with suppress(HydraException):
        if value and _parsed(value) == value:
            return value
    return QuotedString(value, Quote.double).with_quotes()


def _text(param: Any) -> str:
    return param if isinstance(param, str) else _spelled(param)


def _parsed(text: str) -> Any:
    return OverridesParser.create().parse_override(f"key={text}").value()


def _config_values(
    context: HydraContext, config: DictConfig, overrides: _Overrides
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


def _is_secret(key: str, values: Sequence[Any]) -> bool:
    return any(named_secrets([f"{key}={each}"]) for each in values)


def _digest(key: str, values: Sequence[Any]) -> str:
    """Slow for what looks like a secret, so that it is costly to find by trying candidates."""
    rounds = _ROUNDS_FOR_A_SECRET if _is_secret(key, values) else 1
    return pbkdf2_hmac("sha256", ascii(values).encode(), ascii(key).encode(), rounds, 8).hex()


def _app_name(app: TaskFunction, folder: Path) -> str:
    """Its file is named from the journal's folder, so that the two can be moved together."""
    file = getattr(sys.modules.get(app.__module__), "__file__", None)
    place = os.path.relpath(os.path.realpath(file), folder) if file else app.__module__
    return f"{place}:{getattr(app, '__qualname__', type(app).__qualname__)}"


def _open(journal: Path, arguments: Table, identity: Table, ignored: Sequence[str]) -> Study:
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


@dataclass
class _Job:
    """The objective. The journal describes it by `func`, as it would a partial."""

    func: TaskFunction
    context: HydraContext
    config: DictConfig
    overrides: _Overrides
    # Hydra's global state, for a job that runs in another process.
    singletons: Any
    hidden_in_paths: Sequence[str]

    def __call__(self, trial: Trial) -> Any:
        global _current
        if self.singletons:
            Singleton.set_state(self.singletons)
        params = {name: trial.suggest(name, each) for name, each in self.overrides.space.items()}
        launcher = Plugins.instance().instantiate_launcher(self.context, self.func, self.config)
        _current = trial
        try:
            [job] = launcher.launch([self.overrides.filled(params)], initial_job_idx=trial.number)
        finally:
            _current = None
        assert job.hydra_cfg is not None
        folder = job.hydra_cfg.hydra.runtime.output_dir
        trial.set_user_attr("output_dir", without_secrets(folder, self.hidden_in_paths))
        try:
            with redirect_stderr(io.StringIO()):  # Hydra would call a pruned job an error.
                return job.return_value
        except errors.TrialPruned:
            raise
        except Exception:
            log.exception("job %d raised an exception", trial.number)
            raise


@dataclass
class _Hiding(Runner):
    """Any text in the config may be a secret, and an error's message may quote it."""

    inner: Runner
    hidden: Sequence[str]

    def __post_init__(self) -> None:
        self.is_inline, self.objective = self.inner.is_inline, self.inner.objective

    def run(self, trial: Trial, slot: Slot) -> Outcome:
        return self.inner.run(trial, slot).hiding(self.hidden)

    def serving(self, slot: Slot) -> AbstractContextManager[None]:
        return self.inner.serving(slot)

    def describe(self) -> dict[str, str]:
        return self.inner.describe()


def _write_results(study: Study, overrides: _Overrides, path: Path) -> None:
    def solution(trial: FrozenTrial) -> Table:
        values = list(trial.values or trial.intermediates[-1].values)
        line = shlex.join(overrides.filled(trial.params))
        log.info("best is trial %d with %s: %s", trial.number, ", ".join(map(str, values)), line)
        params = {name: _parsed(_text(value)) for name, value in trial.params.items()}
        return {"trial": trial.number, "values": values, "params": params, "overrides": line}

    if len(study.config.directions) == 1:
        best = solution(study.best_trial)
        [best["value"]] = best.pop("values")
        results = {f"best_{key}": value for key, value in best.items()}
    elif front := study.pareto_front():
        results = {"solutions": list(map(solution, front))}
    else:
        raise errors.NoResult("no trial of the study has a result")
    path.write_text(yaml.safe_dump({"name": "atune", **results}, width=sys.maxsize), "utf-8")
