"""Play the scenarios, inside the lab's guest. `run` starts this."""

import argparse
import sys
import time

from tools.nfs import lab
from tools.nfs.scenarios import SCENARIOS
from tools.nfs.stage import Stage

SHORT_TRIALS = 12


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tools/nfs/run")
    parser.add_argument("--short", action="store_true")
    parser.add_argument("--vers", choices=lab.VERSIONS)
    parser.add_argument("names", nargs="*", metavar="SCENARIO")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - SCENARIOS.keys():
        parser.error(f"no scenario {min(unknown)}; choose from {', '.join(SCENARIOS)}")
    return arguments


def play(name: str, version: str, trials: int) -> bool:
    stage, start, complaint = Stage(name, version, trials), time.monotonic(), None
    try:
        SCENARIOS[name].play(stage)
    except (lab.Broken, ConnectionError) as error:
        complaint = f": {error}"
    finally:
        stage.close(keep=complaint is not None)
    verdict, seconds = "FAIL" if complaint else "ok  ", time.monotonic() - start
    print(f"{verdict} v{version} {name} ({seconds:.0f} s){complaint or ''}")
    return complaint is None


def main() -> int:
    arguments = parse_arguments()
    names = arguments.names or [n for n, s in SCENARIOS.items() if s.short or not arguments.short]
    passed = [
        play(name, version, SHORT_TRIALS if arguments.short else SCENARIOS[name].long_trials)
        for version in lab.VERSIONS
        for name in names
        if version in SCENARIOS[name].versions and arguments.vers in (None, version)
    ]
    print(f"{sum(passed)} of {len(passed)} scenarios passed")
    return 0 if passed and all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
