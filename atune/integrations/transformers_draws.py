"""Giving a resumed Transformers training the random draws that it would have had.

The trainer saves only the global generators, as they are at the checkpoint. By then a sampler has
drawn the epoch's order, and the loader has read, and so augmented or masked, one batch ahead.
"""

import inspect
import multiprocessing
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import count
from typing import Any

from atune.integrations import torch_state
from atune.model.extras import import_extra

transformers = import_extra("transformers")


class Draws:
    """`saved` is what `gathered` gave at the checkpoint `start`."""

    def __init__(self, trainer: Any, start: str | None, saved: Sequence[Any] | None) -> None:
        self._trainer, self._start = trainer, start
        self._saved = torch_state.of_this_rank(saved) if saved else {}
        self._to_repeat, self._is_restored, self._is_mid_epoch = 0, False, False
        # Of the generators, at three moments: "epoch start", "read ahead" and "checkpoint".
        self._states: dict[str, Any] = {}
        # It is called after a resume in mid-epoch, when the batches before have been read again.
        # It gives what `read_ahead` gave.
        self.once_in_place: Callable[[], dict[str, Any]] | None = None
        self._batches: Any = None

    def overrides(self) -> dict[str, Any]:
        return {
            "get_resumed_dataloader": self._skip,
            "get_batch_samples": self._fetch,
            "_load_rng_state": self._load_random_state,
        }

    def gathered(self) -> list[Any]:
        self._note("checkpoint")
        return torch_state.from_all_ranks(dict(self._states))

    def read_ahead(self) -> dict[str, Any]:
        """The tensors of the batch that waits. A callback may have changed the data since."""
        is_loader = inspect.isgenerator(self._batches)
        batch = inspect.getgeneratorlocals(self._batches).get("next_batch") if is_loader else None
        fields = batch.items() if isinstance(batch, Mapping) else ()
        return {name: it.clone() for name, it in fields if torch_state.is_plain(it)}

    def resume_between_epochs(self) -> None:
        """The trainer would wait until after the hooks, and so undo their draws."""
        self._load_random_state(self._start)
        self._is_restored = True

    def begin_epoch(self, epoch: int) -> None:
        self._epoch = epoch
        self._note("epoch start")

    def _skip(self, loader: Any, done: int) -> Any:
        self._is_mid_epoch, self._is_restored = True, False
        if hasattr(loader, "set_epoch"):  # The one that skips may not pass it on to the sampler.
            loader.set_epoch(self._epoch)
        self._restore("epoch start")
        self._note("epoch start")
        skip = type(self._trainer).get_resumed_dataloader
        # A user's own way to skip may ignore the count.
        if self._saved and skip is transformers.Trainer.get_resumed_dataloader:
            self._to_repeat = min(done, 2)  # A loader's first step reads two batches.
        return skip(self._trainer, loader, done - self._to_repeat)

    def _fetch(self, batches: Iterator[Any], *arguments: Any, **keywords: Any) -> Any:
        for _ in range(self._to_repeat):
            next(batches, None)  # A fork with larger batches may be past a stream's end.
            self._restore("read ahead")
        self._batches, then, self.once_in_place = batches, self.once_in_place, None
        fields = then() if then else {}
        if self._to_repeat:
            if fields and self.read_ahead().keys() == fields.keys():
                inspect.getgeneratorlocals(self._batches)["next_batch"].update(fields)
            # The trainer would do this after the next batches, and so undo their draws.
            self._load_random_state(self._start)
            self._to_repeat, self._is_restored = 0, True

        def noting(_: int) -> Any:
            self._note("read ahead")
            return next(batches)

        fetch = type(self._trainer).get_batch_samples
        return fetch(self._trainer, map(noting, count()), *arguments, **keywords)

    def _load_random_state(self, path: str | None) -> None:
        if not self._is_restored:
            type(self._trainer)._load_rng_state(self._trainer, path)
            self._restore("checkpoint")
        if not self._is_mid_epoch:
            self._note("epoch start")

    def _note(self, moment: str) -> None:
        self._states[moment] = torch_state.random_state(_generators(self._trainer))

    def _restore(self, moment: str) -> None:
        if moment in self._saved:
            torch_state.set_random_state(self._saved[moment], _generators(self._trainer))


def _generators(trainer: Any) -> list[Any]:
    collator = trainer.data_collator
    is_masking = isinstance(collator, transformers.DataCollatorForLanguageModeling)
    # In any other process, it makes a generator only as a loader's worker.
    is_main = multiprocessing.current_process().name == "MainProcess"
    if is_masking and is_main and collator.seed is not None and collator.generator is None:
        collator.create_rng()  # It would wait for its first batch.
    return torch_state.generators_of([collator, trainer.callback_handler.train_dataloader])
