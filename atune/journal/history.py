"""What a summary leaves out of one study, in a form that a worker can use without decoding it all.

That is the old trials, packed in blocks; the order in which they finished and paused; and what
samplers and schedulers have derived from them.
"""

import zlib
from array import array
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

import orjson

from atune.journal.caches import Saved
from atune.journal.entry import TrialEntry
from atune.journal.partial import Partial
from atune.journal.state import LOGS, JournalState, StudyState
from atune.journal.summary import read_trial, write_trial
from atune.journal.view import StudyView

_BLOCK_TRIALS = 32
# The longest log is left out: it has an entry for each report.
_LOGS = [name for name in LOGS if not name.startswith("touched")]


class History(NamedTuple):
    seq: int
    blocks: Sequence[bytes]
    logs: Sequence[bytes]
    caches: dict[str, Saved]

    def flattened(self) -> tuple[Any, list[bytes]]:
        """All its arrays in a row, and the JSON from which `unflattened` knows which is which."""
        caches = [[name, content, len(arrays)] for name, (content, arrays) in self.caches.items()]
        of_caches = (each for saved in self.caches.values() for each in saved.arrays)
        return caches, [*self.logs, *of_caches, *self.blocks]

    @classmethod
    def unflattened(cls, seq: int, layout: Any, arrays: Sequence[bytes]) -> "History":
        rest = iter(arrays)
        logs = [*islice(rest, len(_LOGS))]
        caches = {name: Saved(content, [*islice(rest, count)]) for name, content, count in layout}
        return cls(seq, [*rest], logs, caches)


def history_of(state: JournalState, study: StudyState, earlier: History | None) -> History:
    """It uses up an `earlier` one, for the blocks that still hold, and other workers' caches."""
    caches, view = earlier.caches if earlier else {}, StudyView(state, study)
    for name, save in list(study.caches.savers.items()):
        caches.pop(name, None)
        arrays: list[bytes] = []
        caches[name] = Saved(save(view, _keeper(arrays)), arrays)
    blocks, count = [*earlier.blocks] if earlier else [], len(study.trials)
    # Of an unfinished trial only the summary is believed, and a finished one can only be set aside.
    since = earlier.seq if earlier else 0
    changed = [number for seq, number in view.finished_since(since)]
    changed += (number for seq, number in study.set_aside if seq > since)
    blocks += [b""] * (-(-count // _BLOCK_TRIALS) - len(blocks))
    for index in {number // _BLOCK_TRIALS for number in changed}:
        trials = study.trials[index * _BLOCK_TRIALS : (index + 1) * _BLOCK_TRIALS]
        blocks[index] = zlib.compress(b"\n".join(orjson.dumps(write_trial(t)) for t in trials), 1)
    logs = [array("q", getattr(study, name)).tobytes() for name in _LOGS]
    return History(state.seq, blocks, logs, caches)


def add_history(state: JournalState, study: StudyState, history: History) -> None:
    """Give it to a study that was restored from the summary of the same position."""
    for name, packed in zip(_LOGS, history.logs, strict=True):
        setattr(study, name, getattr(study, name).fill(array("q", packed)))
    assert isinstance(study.trials, Partial)
    study.trials.unpack = _unpacker(state, study, history.blocks)


def _unpacker(
    state: JournalState, study: StudyState, blocks: Sequence[bytes]
) -> Callable[[int], TrialEntry]:
    @lru_cache(maxsize=4)
    def rows(index: int) -> list[bytes]:
        return zlib.decompress(blocks[index]).split(b"\n")

    def unpack(number: int) -> TrialEntry:
        index, place = divmod(number, _BLOCK_TRIALS)
        return read_trial(state, study, orjson.loads(rows(index)[place]))

    return unpack


def _keeper(arrays: list[bytes]) -> Callable[[Any], int]:
    def keep(values: Any) -> int:
        arrays.append(values.tobytes())
        return len(arrays) - 1

    return keep
