"""How quickly the page answers on a large study, in Chromium: python -m tools.bench_page

An action is timed from the click or the key until everything in the window is drawn.
"""

import argparse
import math
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import atune
from tests.web.browser import Browser, served

ESCAPE = "\ue00c"


def objective(trial):
    """Ten floats. One trial in five reports a curve, and half of those are pruned."""
    loss = sum(trial.suggest_float(f"x{axis}", -1, 1) ** 2 / (1 + axis) for axis in range(10))
    for step in range(1, 4 if trial.number % 5 == 0 else 1):
        trial.report(loss + math.exp(-step), step)
    if trial.number % 10 == 5:
        raise atune.TrialPruned
    return loss


def write_journal(path, trials):
    storage = atune.MemoryStorage()
    atune.create_study("bench", storage, sampler=atune.samplers.Random()).optimize(
        objective, trials
    )
    path.write_bytes(storage.content)


def seconds(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def actions(browser, page):
    """Each is given once the window shows what it acts on."""

    def show(selector):
        return lambda: browser.reach(browser.one(selector))

    def history(action):
        return lambda: (action(), browser.wait_for("#history", "[line "))

    yield "open the page", lambda: (browser.load(page), browser.wait_for("#trials", "page 1"))
    for card in ("timeline", "slice", "contour", "trials"):
        yield f"scroll to {card}", show(f"#{card}")
    yield "sort", lambda: browser.press("#trials", "value")
    yield "turn a page", lambda: browser.press("#trials", "Next")
    show("#slice")()
    yield "filter ten slices", lambda: browser.filter("x0>-0.9")
    yield "hide the pruned", lambda: browser.press("#slice", "pruned")
    yield "change the scale", lambda: browser.choose("scale", "log")
    show("#contour")()
    yield "change the contour", lambda: browser.choose("across", "x5")
    points = browser.points("progress")
    x, y = next(each["place"] for each in points[len(points) // 2 :] if each["name"] == "complete")
    yield "hover", lambda: (browser.hover((x, y)), browser.wait_for("#tip", "x0"))
    yield "open a trial", history(lambda: browser.drag((x, y), (x, y)))
    yield "go to the next", history(lambda: browser.press("#history", "Next"))
    yield "close it", lambda: browser.keys(ESCAPE)
    yield "zoom", lambda: browser.drag((x, y), (x + 60, y + 30))


def live_delays(browser, journal, trials):
    study = atune.load_study("bench", journal)
    for count in range(trials + 1, trials + 11):
        time.sleep(0.13 * (count % 4))  # So that changes fall anywhere between two polls.
        study.optimize(objective, count)
        yield seconds(lambda text=f"{count:,}": browser.wait_for(".tiles", text))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=20_000)
    parser.add_argument("--write-only", action="store_true", help="time only the report's writing")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        journal, page = Path(folder, "journal.jsonl"), Path(folder, "report.html")
        write_journal(journal, options.trials)
        command = [sys.executable, "-m", "atune", "report", journal, "-o", page]
        taken = seconds(lambda: subprocess.run(command, check=True))
        print(f"write the report: {taken:.1f} s, {page.stat().st_size / 1e6:.1f} MB")
        if options.write_only:
            return
        with Browser(Path(folder, "profile")) as browser, served(journal) as (_, address, _):
            for name, where in (("report", page), ("live", address)):
                for what, action in actions(browser, where):
                    print(f"{name}: {what}: {seconds(action):.2f} s", flush=True)
            delays = list(live_delays(browser, journal, options.trials))
        print(f"a change shows: median {statistics.median(delays):.2f} s, most {max(delays):.2f} s")


if __name__ == "__main__":
    main()
