"""What a `Trainer`'s callbacks set outside themselves, such as a dropout or a data set's stage.

No checkpoint has these. A callback that remembered its stage without them would never set them
again, so it is watched as each of its hooks runs.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from itertools import chain, islice
from operator import is_
from typing import Any, NamedTuple

from atune.integrations.tally_holders import Path, members
from atune.integrations.tally_outlines import outline
from atune.integrations.tally_values import MOST_MEMBERS, copied, is_data, leaves, refill
from atune.integrations.torch_state import torch
from atune.model.extras import import_extra
from atune.runners.fingerprints import is_library

transformers = import_extra("transformers")

_DATA = torch.utils.data
_KINDS = (torch.nn.Module, _DATA.Dataset, _DATA.Sampler, transformers.PreTrainedConfig)
_TRAINERS_PARTS = ("args", "train_dataset", "data_collator", "compute_loss_func")
# Libraries set these whenever a callback evaluates or generates.
_PASSING = {
    "training",
    "control",
    "gather_function",
    "model_preparation_time",
    "prepare_inputs_for_generation",
}
_MODULES_TABLES = {*vars(torch.nn.Module())} - {"_forward_hooks", "_forward_pre_hooks"}
# Beside the model's layers. A data set may hold an object for each of its rows.
_MOST_OBJECTS = 1000
_ABSENT = object()

# A table's path, and a key in it.
Entry = tuple[Path, Any]
# A value, whether it was changed in place, so that others who hold it must see it too, and how
# often it was changed.
Setting = tuple[Any, bool, int]


class _Look(NamedTuple):
    tables: list[dict[Any, Any]]
    lengths: list[int]


class Effects:
    """Make it after the start hooks, whose work each run repeats."""

    def __init__(self, trainer: Any) -> None:
        self._tables = dict(_tables(trainer))
        self._lists = {
            (path, key): it
            for path, table in self._tables.items()
            for key, it in table.items()
            if type(it) in (list, set)
        }
        self._first = self._look()
        self._touched: dict[int, Counter[Entry]] = defaultdict(Counter)

    def watch(self, callback: Any, hook: Callable[[], Any]) -> Any:
        before = self._look()
        result = hook()
        self._touched[id(callback)].update(self._changes(before))
        return result

    def of(self, callback: Any) -> dict[Entry, Setting] | None:
        """The values that it has set, or None if a checkpoint cannot hold them all."""
        entries = self._touched[id(callback)]
        values = {(path, key): self._tables[path].get(key, _ABSENT) for path, key in entries}
        # Also those that are as they were at first: the next run may begin with others.
        held = {entry: it for entry, it in values.items() if _is_small_data(it)}
        if (entries.keys() - held.keys()) & {*self._changes(self._first)}:
            return None
        return {
            entry: (copied(it), it is self._lists.get(entry, _ABSENT), entries[entry])
            for entry, it in held.items()
        }

    def restore(self, callback: Any, values: Mapping[Entry, Setting]) -> None:
        for (path, key), (it, is_in_place, times) in values.items():
            if path in self._tables:
                if not (is_in_place and refill(self._tables[path].get(key), it)):
                    self._tables[path][key] = it
                self._touched[id(callback)][path, key] = times

    def _look(self) -> _Look:
        return _Look([*map(dict, self._tables.values())], [*map(len, self._lists.values())])

    def _changes(self, since: _Look) -> Iterator[Entry]:
        lists = zip(self._lists.items(), since.lengths, strict=True)
        yield from (entry for (entry, it), length in lists if len(it) != length)
        if _have_same_values([*self._tables.values()], since.tables):
            return
        for (path, now), then in zip(self._tables.items(), since.tables, strict=True):
            for key in (now.keys() | then.keys()) - _PASSING:
                if _differ(then.get(key, _ABSENT), now.get(key, _ABSENT)):
                    yield path, key


def _tables(trainer: Any) -> Iterator[tuple[Path, dict[Any, Any]]]:
    """The attributes of the trainer and of what it trains with, and the short dicts among them."""
    layers = {("model", name): it for name, it in trainer.model.named_modules()}
    parts = {(name,): getattr(trainer, name) for name in _TRAINERS_PARTS}
    parts["sampler",] = getattr(trainer.callback_handler.train_dataloader, "sampler", None)
    waiting = deque([((), trainer), *layers.items(), *parts.items()])
    seen = {id(it) for _, it in waiting} | {*map(id, trainer.callback_handler.callbacks)}
    while waiting:
        path, owner = waiting.popleft()
        if type(attributes := getattr(owner, "__dict__", None)) is not dict:
            continue
        yield path, attributes
        for name, it in attributes.items():
            if isinstance(it, dict) and len(it) <= MOST_MEMBERS and name not in _MODULES_TABLES:
                yield (*path, "dict", name), it
        for names, it in members(attributes):
            is_known = isinstance(it, _KINDS) or not is_library(type(it).__module__)
            if is_known and id(it) not in seen and len(seen) < len(layers) + _MOST_OBJECTS:
                seen.add(id(it))
                waiting.append(((*path, *names), it))


def _have_same_values(these: list[dict[Any, Any]], those: list[dict[Any, Any]]) -> bool:
    """With no loop in Python, since it runs at every step."""
    values = (chain.from_iterable(map(dict.values, each)) for each in (these, those))
    return [*map(len, these)] == [*map(len, those)] and all(map(is_, *values))


def _differ(old: Any, new: Any) -> bool:
    if old is new:
        return False
    return not (_is_small_data(old) and _is_small_data(new) and outline(old) == outline(new))


def _is_small_data(value: Any) -> bool:
    return not [*islice(leaves(value), MOST_MEMBERS, MOST_MEMBERS + 1)] and is_data(value)
