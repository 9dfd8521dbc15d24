"""Optuna's files and API. Only `Storage` needs Optuna itself."""

from atune.lazy import lazy_names

__getattr__, __dir__, __all__ = lazy_names(__name__)
