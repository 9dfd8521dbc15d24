"""Giving a Transformers training that resumes in mid-epoch the random draws that it would have had.

Its loader reads one batch ahead, so that batch was augmented or masked before the checkpoint's
random state was saved. The trainer would also undo the draws of the first batches that it reads.
"""

from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

from atune.integrations import torch_state
from atune.integrations.torch_state import torch
from atune.model.extras import import_extra

transformers = import_extra("transformers")


class ReadAhead:
    """`saved` is each rank's `state` at the checkpoint `start`."""

    def __init__(self, trainer: Any, start: str | None, saved: Sequence[Any] | None) -> None:
        self._trainer, self._start, self._saved = trainer, start, saved
        self._to_repeat, self._is_restored = 0, False
        # Of the generators, before the loader last read ahead.
        self.state: dict[str, Any] | None = None

    def overrides(self) -> dict[str, Any]:
        return {
            "get_resumed_dataloader": self._skip,
            "get_batch_samples": self._fetch,
            "_load_rng_state": self._load_random_state,
        }

    def _skip(self, loader: Any, done: int) -> Any:
        skip = type(self._trainer).get_resumed_dataloader
        is_stream = isinstance(getattr(loader, "dataset", None), torch.utils.data.IterableDataset)
        # A user's own way to skip may ignore the count.
        if self._saved and skip is transformers.Trainer.get_resumed_dataloader and not is_stream:
            self._to_repeat = min(done, 2)  # A loader's first step reads two batches.
        return skip(self._trainer, loader, done - self._to_repeat)

    def _fetch(self, batches: Iterator[Any], *arguments: Any, **keywords: Any) -> Any:
        trainer = self._trainer
        if self._saved and self._to_repeat:
            for _ in range(self._to_repeat):
                torch_state.set_random_state(torch_state.of_this_rank(self._saved), ())
                next(batches)
            self._load_random_state(self._start)
            self._to_repeat, self._is_restored = 0, True

        def noting(_: int) -> Any:
            self.state = torch_state.random_state(())
            return next(batches)

        fetch = type(trainer).get_batch_samples
        return fetch(trainer, map(noting, count()), *arguments, **keywords)

    def _load_random_state(self, path: str | None) -> None:
        if not self._is_restored:
            type(self._trainer)._load_rng_state(self._trainer, path)
