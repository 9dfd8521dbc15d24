"""What must hold of a journal, as it lies on the server's disk, once its study has ended."""

import functools
import json
import re
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import atune
from tools.nfs.lab import Broken, require
from tools.nfs.programs import Setup, objective, open_study


def records(journal: Path, op: str | None = None) -> list[dict[str, Any]]:
    """Read without atune and without a lock. A torn line is left out."""
    found = []
    for text in journal.read_bytes().splitlines():
        with suppress(ValueError):
            found.append(json.loads(text))
    return [record for record in found if op in (None, record["op"])]


def verified_trials(journal: Path) -> list[atune.FrozenTrial]:
    try:
        replayed = atune.replay(journal)
    except atune.Damage as damage:
        raise Broken(f"the journal is damaged: {damage}") from None
    require(not replayed.torn, f"the journal ends in a torn commit: {replayed.torn}")
    return list(replayed.study().trials)


def check_equals_local_run(trials: list[atune.FrozenTrial], count: int) -> None:
    require(len(trials) == count, f"there are {len(trials)} trials, not {count}")
    for found, local in zip(map(_result, trials), _local_run(count), strict=True):
        require(found == local, f"a trial is {found}, and in a local run {local}")


def check_no_result_was_lost(trials: list[atune.FrozenTrial], output: str) -> None:
    """A lost commit can leave a sound journal, in which the trial was simply run once more."""
    runs = Counter(map(int, re.findall(r"evaluated (\d+)", output)))
    for trial in trials:
        require(
            1 <= runs[trial.number] <= 1 + trial.retries,
            f"trial {trial.number} ran {runs[trial.number]} times, with {trial.retries} retries",
        )


def check_reader(journal: Path, output: str, count: int) -> None:
    seen = [(int(a), b, int(c)) for a, b, c in re.findall(r"saw (\d+) (\w+) (\d+)", output)]
    lines = {(record["seq"], record["hash"]) for record in records(journal)}
    for seq, digest, _ in seen:
        require((seq, digest) in lines, f"the reader saw a line {seq} that is not in the journal")
    for progress in ([seq for seq, _, _ in seen], [complete for _, _, complete in seen]):
        require(progress == sorted(progress), f"the reader went backwards: {progress}")
    require(seen[0][2] < seen[-1][2] == count, "the reader did not follow the study to its end")


@functools.cache
def _local_run(count: int) -> list[tuple[object, ...]]:
    with tempfile.TemporaryDirectory() as folder:
        study = open_study(Path(folder, "journal.jsonl"), Setup())
        study.optimize(objective, n_trials=count)
        return list(map(_result, study.trials))


def _result(trial: atune.FrozenTrial) -> tuple[object, ...]:
    return trial.number, trial.state, trial.params, trial.values, trial.intermediates
