"""Forensics: what a journal says, with no code of the study at hand."""

from atune.lazy import lazy_names

__getattr__, __dir__, __all__ = lazy_names(__name__)
