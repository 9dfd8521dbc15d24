"""What `hydra/sweeper=atune` does: one study for a sweep, and one of Hydra's jobs for a trial."""

import logging
import shlex
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from hydra.core.singleton import Singleton
from hydra.errors import CompactHydraException
from hydra.types import HydraContext, RunMode, TaskFunction
from omegaconf import DictConfig, OmegaConf

from atune.cli.settings import Table, settings_of
from atune.cli.values import component_flag
from atune.host.secrets import named_secrets
from atune.integrations.hydra import Hiding, Job
from atune.integrations.hydra_files import read_files_once
from atune.integrations.hydra_identity import config_values, identity_of, is_secret, open_study
from atune.integrations.hydra_overrides import as_in_config, read_overrides
from atune.model import errors
from atune.model.errors import UsageError
from atune.model.trial import FrozenTrial
from atune.runners.choosing import runner_for
from atune.storage.kinds import refuse_url
from atune.study.handle import Study

log = logging.getLogger("atune")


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
    overrides = read_overrides(context, given["params"] or {}, arguments)
    table = {key: given[key] for key in ("direction", "seed", "patience", "timeout")}
    table |= {
        "name": given["study_name"] or "study",
        "trials": given["n_trials"],
        "jobs": given["n_jobs"],
    }
    table |= {role: _component(given[role]) for role in ("sampler", "scheduler")}
    settings = settings_of({}, {key: it for key, it in table.items() if it is not None})

    folder = Path(config.hydra.sweep.dir).absolute()
    refuse_url(given["storage"] or "")
    journal = Path(given["storage"] or folder / "journal.jsonl").expanduser().resolve()
    read_files_once(context.config_loader)
    values = config_values(context, config, overrides)
    options = settings.study | {"space": overrides.space}
    identity = identity_of(app, journal, options, values)
    folder.mkdir(parents=True, exist_ok=True)
    study = open_study(journal, options, identity, given["ignore"])
    OmegaConf.save(config, folder / "multirun.yaml")
    log.info("study %r is in %s", study.name, journal)

    # Hydra's state is global, so jobs that run at once need a process each.
    is_isolated = given["n_jobs"] != 1
    if is_isolated and config.hydra.launcher._target_.endswith(".JoblibLauncher"):
        config.hydra.launcher.n_jobs = 1  # Or each trial would start a whole pool for its one job.
    singletons = Singleton.get_state() if is_isolated else None
    secrets = [str(it) for key, each in values.items() if is_secret(key, each) for it in each]
    # A job's folder may be named after its overrides.
    job = Job(app, context, config, overrides, singletons, [*secrets, *overrides.fixed])
    texts = {it for each in values.values() for it in each if isinstance(it, str)}
    texts -= {it for each in overrides.space.values() for it in getattr(each, "choices", ())}
    hidden = [*secrets, *texts, *named_secrets(sorted(texts))]
    study.optimize(
        Hiding(runner_for(job, is_isolated, study), hidden),
        **settings.optimize,
        show_progress_bar=False,
    )

    def to_run_once(params: Mapping[str, Any]) -> list[str]:
        """The config, or a group that an override chooses, may itself turn the sweep on."""
        filled, name = overrides.filled(params), config.hydra.job.config_name
        mode = context.config_loader.load_configuration(name, filled, RunMode.RUN).hydra.mode
        return [*filled, "hydra.mode=RUN"] if mode is RunMode.MULTIRUN else filled

    _write_results(study, to_run_once, folder / "optimization_results.yaml")


def _component(entry: Any) -> Any:
    try:
        return component_flag(entry) if isinstance(entry, str) else entry
    except ValueError as error:
        raise UsageError(str(error)) from None


def _write_results(
    study: Study, overrides_of: Callable[[Mapping[str, Any]], list[str]], path: Path
) -> None:
    def solution(trial: FrozenTrial) -> Table:
        values = list(trial.values or trial.intermediates[-1].values)
        line = shlex.join(overrides_of(trial.params))
        log.info("best is trial %d with %s: %s", trial.number, ", ".join(map(str, values)), line)
        params = {name: as_in_config(value) for name, value in trial.params.items()}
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
