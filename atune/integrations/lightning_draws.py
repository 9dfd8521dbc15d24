"""Giving a resumed Lightning training the random draws, and so the batches, that it would have had.

Lightning keeps no random state, and would begin a broken epoch's data again.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from atune.integrations import torch_state, training_rows

Step = Callable[[], object]


class Draws:
    def __init__(self, trainer: Any) -> None:
        self._trainer, self._loop = trainer, trainer.fit_loop
        # The generators before and after the epoch's hooks. Only the first epoch's iterator is made
        # before those, and that moment then comes first.
        self._of_epoch: list[Any] = []
        # For each loader that has begun again within this epoch: that batch, and the generators.
        self._cycles: dict[int, tuple[int, Any]] = {}
        self._order: list[float] | None = None
        self._has_shuffled = False

    def loaders(self) -> list[Any]:
        return [*self._loop._combined_loader.flattened]

    def before_iterator(self, saved: Sequence[Any] | None) -> None:
        """Lightning makes one as it sets up the data, even for a resume."""
        if saved and not self._of_epoch and len(of_epoch := torch_state.of_this_rank(saved)[0]) > 2:
            self._set(of_epoch[0])
            self._order = training_rows.order(self.loaders())
        self._of_epoch = [self._state()]

    def after_iterator(self) -> None:
        """A resume in the first epoch must go on with one that has shuffled a table in place."""
        if self._order is not None:
            self._has_shuffled = self._order != training_rows.order(self.loaders())
            self._order = None

    def before_batch(self) -> None:
        """Beside a longer loader, one that has run out draws a new order."""
        loaders, batch = self.loaders(), self._loop._data_fetcher.fetched
        for place, loader in enumerate(loaders) if batch and len(loaders) > 1 else ():
            if (length := _length_of(loader)) and batch % length == 0:
                self._cycles[place] = batch, self._state()

    @contextmanager
    def around_epoch_hooks(self) -> Iterator[None]:
        earlier, before = [] if self._trainer.current_epoch else self._of_epoch, self._state()
        yield
        self._of_epoch, self._cycles = [*earlier, before, self._state()], {}

    def gathered(self, is_mid_epoch: bool) -> list[Any]:
        now, reloaded = self._state(), self._loop._last_train_dl_reload_epoch
        of_epoch = self._of_epoch if is_mid_epoch else [now, now]
        return torch_state.from_all_ranks(
            (of_epoch, now, reloaded, self._cycles if is_mid_epoch else {})
        )

    def restore(self, saved: Sequence[Any], batches: int, hooks: Step, last: Step) -> None:
        """`batches` of the current epoch are done, and `hooks` repeats those that began it.

        `last` comes once the data is in its place.
        """
        self._of_epoch, now, reloaded, self._cycles = torch_state.of_this_rank(saved)
        if hasattr(self._trainer.train_dataloader, "load_state_dict"):  # It keeps its own place.
            self._repeat(hooks)
        else:
            self._loop._last_train_dl_reload_epoch = reloaded
            if batches:
                self._skip(batches, hooks)
            else:  # Lightning then makes the iterator, after the hooks as in any epoch.
                self._loop._resuming_from_checkpoint = False
        last()
        self._set(now)

    def _repeat(self, hooks: Step) -> None:
        self._set(self._of_epoch[-2])
        hooks()
        self._set(self._of_epoch[-1])

    def _skip(self, batches: int, hooks: Step) -> None:
        for each in self.loaders():
            for owner in (each, getattr(each, "batch_sampler", None)):
                if set_epoch := getattr(getattr(owner, "sampler", None), "set_epoch", None):
                    set_epoch(self._trainer.current_epoch)
        fetcher = self._loop._data_fetcher
        if self._trainer.current_epoch:
            self._repeat(hooks)
            iter(fetcher)
        else:
            if not self._has_shuffled:
                self._set(self._of_epoch[0])
                iter(fetcher)
            self._repeat(hooks)
        cycles = dict(self._cycles.values())
        for batch in range(batches):
            if batch in cycles:
                self._set(cycles[batch])
            next(fetcher)
        fetcher.fetched -= batches  # Lightning adds them itself.

    def _state(self) -> Any:
        return torch_state.random_state(self._generators())

    def _set(self, state: Any) -> None:
        torch_state.set_random_state(state, self._generators())

    def _generators(self) -> list[Any]:
        return torch_state.generators_of(self.loaders())


def _length_of(loader: Any) -> int | None:
    """A loader of a stream has `__len__`, which raises."""
    with suppress(TypeError, NotImplementedError):
        return len(loader)
    return None
