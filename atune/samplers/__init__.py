"""Samplers choose parameters: a view goes in, a proposal comes out."""

from atune.lazy import lazy_names

__getattr__, __dir__, __all__ = lazy_names(
    __name__,
    RandomSampler="Random",
    TPESampler="Tpe",
    CmaEsSampler="Cmaes",
    GPSampler="GpEi",
    NSGAIISampler="Nsga2",
)
