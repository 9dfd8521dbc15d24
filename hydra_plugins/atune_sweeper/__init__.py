"""`hydra/sweeper=atune`. Every Hydra app imports this as it starts, so atune waits for a sweep."""

from dataclasses import dataclass, field
from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig


@dataclass
class AtuneSweeperConf:
    _target_: str = "hydra_plugins.atune_sweeper.AtuneSweeper"
    params: dict[str, str] | None = None
    n_trials: int | None = 20
    patience: int | None = None
    timeout: float | None = None
    n_jobs: int = 1
    direction: Any = "minimize"
    sampler: Any = "Auto"
    scheduler: Any = None
    seed: int | None = None
    storage: str | None = None
    study_name: str | None = "study"
    # Config keys that may differ between the sweeps of one study.
    ignore: list[str] = field(default_factory=list)


ConfigStore.instance().store("atune", AtuneSweeperConf, group="hydra/sweeper", provider="atune")


class AtuneSweeper(Sweeper):
    def __init__(self, **settings: Any) -> None:
        """Hydra passes the settings here, and again in the config that `setup` gets."""

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        self._given = hydra_context, task_function, config

    def sweep(self, arguments: list[str]) -> None:
        from atune.cli.hydra_sweep import sweep

        sweep(*self._given, arguments)
