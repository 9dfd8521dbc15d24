"""One of Hydra's jobs as a trial's objective. `cli/hydra_sweep.py` runs the study."""

import io
import logging
from collections.abc import Sequence
from contextlib import AbstractContextManager, redirect_stderr
from dataclasses import dataclass
from typing import Any

from hydra.core.plugins import Plugins
from hydra.core.singleton import Singleton
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig

from atune.host.secrets import without_secrets
from atune.integrations.hydra_overrides import Overrides
from atune.model import errors
from atune.runners.outcome import Outcome
from atune.runners.protocol import Runner, Slot
from atune.runners.trial import Trial

__all__ = ["current_trial"]

log = logging.getLogger("atune")
_current: Trial | None = None


def current_trial() -> Trial | None:
    """The trial that this job is. None outside a sweep, and in a process that a launcher made."""
    return _current


@dataclass
class Job:
    """The objective. The journal describes it by `func`, as it would a partial."""

    func: TaskFunction
    context: HydraContext
    config: DictConfig
    overrides: Overrides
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
class Hiding(Runner):
    """Any text in the config may be a secret, and an error's message may quote it."""

    inner: Runner
    hidden: Sequence[str]

    def __post_init__(self) -> None:
        self.is_inline, self.objective = self.inner.is_inline, self.inner.objective
        self.how_to_rerun = None

    def run(self, trial: Trial, slot: Slot) -> Outcome:
        return self.inner.run(trial, slot).hiding(self.hidden)

    def serving(self, slot: Slot) -> AbstractContextManager[None]:
        return self.inner.serving(slot)

    def describe(self) -> dict[str, str]:
        return self.inner.describe()
