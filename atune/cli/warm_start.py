"""The trials that `atune run --warm-start` carries over."""

from atune.cli.settings import Settings
from atune.model.config import StudyConfig
from atune.model.errors import JournalNotFound, NotFound
from atune.model.states import COMPLETE
from atune.model.trial import FrozenTrial
from atune.reading.replaying import replay
from atune.study.fitting import fitted


def earlier_trials(config: StudyConfig, settings: Settings) -> list[FrozenTrial]:
    """Read and tried first, or a forgotten --direction would be fixed in a new study for good."""
    trials: list[FrozenTrial] = []
    for path in settings.warm_start:
        try:
            study = replay(path).study(settings.warm_study)
        except JournalNotFound:
            raise
        except NotFound as error:
            raise NotFound(f"--warm-start {path}: {error}. Name one with --warm-study") from None
        trials += (found := study.trials)
        if first := next((trial for trial in found if trial.state is COMPLETE), None):
            fitted(first, config, {})
    return trials
