"""Reading each of a sweep's config files once. Hydra would read them again for every job.

An edit made while the sweep runs, as for the next one, would mix two configs in one study.
"""

from copy import deepcopy
from typing import Any, Self

from hydra._internal.config_repository import ConfigRepository
from hydra.core.config_search_path import ConfigSearchPath
from hydra.plugins.config_source import ConfigResult


class _Loaded(dict[str, ConfigResult]):
    def __deepcopy__(self, memo: object) -> Self:
        """Hydra composes each config with a copy of the repository."""
        return self


class _ReadOnce(ConfigRepository):
    def __init__(self, search_path: ConfigSearchPath) -> None:
        super().__init__(search_path)
        self._loaded = _Loaded()

    def load_config(self, config_path: str) -> ConfigResult | None:
        if config_path not in self._loaded and (found := super().load_config(config_path)):
            self._loaded[config_path] = found
        return deepcopy(self._loaded.get(config_path))

    def config_exists(self, config_path: str) -> bool:
        return config_path in self._loaded or super().config_exists(config_path)


def read_files_once(loader: Any) -> None:
    loader.repository = _ReadOnce(loader.get_search_path())
