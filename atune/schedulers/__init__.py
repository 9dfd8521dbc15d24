"""Schedulers share compute out among trials: a view goes in, a decision comes out."""

from atune.lazy import lazy_names

__getattr__, __dir__, __all__ = lazy_names(
    __name__,
    NopPruner="Never",
    MedianPruner="Median",
    SuccessiveHalvingPruner="Asha",
    HyperbandPruner="Hyperband",
)
