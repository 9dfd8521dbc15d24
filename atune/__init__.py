"""A hyper-parameter tuner whose storage is an append-only, hash-chained journal."""

from atune.lazy import lazy_names

__getattr__, __dir__, __all__ = lazy_names(__name__, pruners="schedulers")
# Or `from atune import *` would hide the built-in, and the user's own import.
__all__.remove("open")
__all__.remove("optuna")
