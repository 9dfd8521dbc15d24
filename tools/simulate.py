"""Run the simulator for longer than the tests do, or play one seed again.

python tools/simulate.py --seconds 120
python tools/simulate.py --seed 17 --journal seed17.jsonl
"""

import argparse
import itertools
import random
import sys
import time
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from tests.simulator.story import check_storm, outages, play_storm, sweep_step


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seconds", type=float, default=120, help="how long to try new seeds")
    parser.add_argument("--first", type=int, help="the first seed to try (default: a random one)")
    parser.add_argument("--seed", type=int, help="play only this seed")
    parser.add_argument("--journal", type=Path, help="with --seed: where to save its journal")
    options = parser.parse_args()
    if options.seed is not None:
        story = play_storm(options.seed)
        if options.journal:
            options.journal.write_bytes(story.disk.cache)
        check_storm(story, options.seed)
        print(f"seed {options.seed} kept every promise through {dict(+story.disk.mishaps)}")
    else:
        search(random.randrange(10**9) if options.first is None else options.first, options.seconds)


def search(first: int, seconds: float) -> None:
    deadline, totals = time.monotonic() + seconds, Counter[str]()
    for seed in itertools.count(first):
        story = play_storm(seed)
        check_storm(story, seed)
        totals += story.disk.mishaps + Counter({"storms": 1, "I/O calls": len(story.disk.calls)})
        if (seed - first) % 500 == 0:
            for outage in outages(seed):
                sweep_step(outage, seed)
                totals["calls failed in turn"] += 1
        if time.monotonic() > deadline:
            break
    print(f"seeds {first} to {seed} kept every promise")
    for name, count in totals.items():
        print(f"{count:>12,}  {name}")


if __name__ == "__main__":
    main()
