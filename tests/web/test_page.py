"""What a reader can do, alike on the report and on the live page of a study that is running."""

import signal
import subprocess
import sys

import pytest

import atune
from atune.audit import history
from tests.audit.journals import Cluster, cli
from tests.web.browser import served

pytestmark = pytest.mark.slow

ESCAPE, ENTER = "\ue00c", "\ue007"
MARKUP = "</script><a href=x>$x$%{y}&lt;"
PERSIAN, EMOJI = "\u0645\u06cc\u200c\u062e\u0648\u0627\u0647\u0645", "\U0001f469\u200d\U0001f4bb"
MODELS = [f"microsoft/deberta-v3-{size}" for size in ("base", "large", "small", "xsmall")]
MODELS += ["roberta", "albert", "t5", PERSIAN, EMOJI, MARKUP]
RATES = [10 ** (-number * 7 % 30 / -10) for number in range(30)]
FAILED, PRUNED, OUTLIER, INFEASIBLE, RETRIED, RUNNING = 3, 5, 8, 11, 30, 31
BEST = 0
WORKER = """
import atune, os, sys
def objective(trial):
    trial.suggest_float("lr", 1e-3, 1, log=True)
    trial.record_constraints([0])
    if sys.argv[2] == "dies":
        os.kill(os.getpid(), 9)
    if trial.number == 30:
        return 1.2
    for step in range(1, 1000):
        trial.report(1 + 1 / step, step)
        print(flush=True)
        if not sys.stdin.readline():
            return 1.1
atune.load_study("s", sys.argv[1]).optimize(objective, 32)
"""


def objective(trial):
    rate = trial.suggest_float("lr", 1e-3, 1, log=True)
    trial.suggest_categorical("model", MODELS)
    trial.record_constraints([trial.number == INFEASIBLE])
    trial.set_user_attr(f"k{MARKUP}", f"{PERSIAN}\n{EMOJI}")
    for step in range(1, 1201 if trial.number in (FAILED, PRUNED) else 3):
        trial.report(1 + rate + 1 / step, step)
    if trial.number == FAILED:
        raise MemoryError(f"{PERSIAN}\nno room {MARKUP}\x1b\u202e")
    if trial.number == PRUNED:
        raise atune.TrialPruned("the gradients vanished")
    return 1e30 if trial.number == OUTLIER else 1 + trial.number / 100


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    """A journal of two studies. In the first, a real worker has died and another is at work."""
    cluster, journal = Cluster(), tmp_path_factory.mktemp("running") / "journal.jsonl"
    study = atune.create_study("s", cluster, metric_names=["loss"])
    for number, rate in enumerate(RATES):
        study.enqueue_trial({"lr": rate, "model": MODELS[number % 10]})
    study.optimize(objective, 30)
    pair = {"directions": ["minimize", "maximize"], "metric_names": [f"m{MARKUP}", "gain"]}
    other = atune.create_study(f"s{MARKUP}", cluster, **pair)
    for values in ([1, 1], [2, 3], [3, 2], [4, 0]):
        other.tell(other.ask(), values)
    command = [sys.executable, "-c", WORKER, cluster.save(journal)]
    assert subprocess.run([*command, "dies"]).returncode == -signal.SIGKILL
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([*command, "lives"], **pipes) as worker:
        worker.stdout.readline()
        yield journal, worker


@pytest.fixture(scope="module", params=["report", "live"])
def where(request, running, chromium):
    if request.param == "report":
        cli("report", running[0], "-o", out := running[0].with_suffix(".html"))
        yield out
        return
    with served(running[0]) as (_, address, _):
        yield address
        chromium.get("about:blank")


@pytest.fixture
def page(browser, where):
    browser.load(where)
    browser.wait_for("#trials", "32 trials")
    return browser


def drawn(page, chart, place=0):
    return {point["trial"] for point in page.points(chart, place)}


def focus(page):
    return page.switch_to.active_element


def test_the_page_has_every_part(page):
    assert "Best loss\n\n1\n\ntrial 0" in page.text(".tiles")
    assert "33 attempts, 1 lost" in page.text(".tiles")
    page.wait_for("#findings", "MemoryError")
    assert "\\u200" not in page.text("main")
    assert page.texts("#advice li") and not page.all("#front, #lineage")
    assert {0, OUTLIER} <= drawn(page, "parallel") & drawn(page, "contour")
    assert RUNNING in drawn(page, "curves")


@pytest.mark.parametrize(("chart", "number"), [("progress", FAILED), ("slice", BEST)])
def test_a_click_in_a_chart_shows_that_trials_whole_history(page, running, chart, number):
    place = page.point(chart, number)["place"]
    page.drag(place, place)
    shown = page.wait_for("#history", "[line ")
    assert shown.startswith(f"Trial {number}\n")
    for event in history(running[0], number, "s").events[:3]:
        assert f"{event.text} [line {event.line}]" in shown and str(event.who) in shown


def test_an_outlier_neither_flattens_a_chart_nor_vanishes(page):
    for chart in ("progress", "slice"):
        low, high = page.ranges(chart)[1]
        assert high - low < 0.5 and 1.29 < page.point(chart, OUTLIER)["y"] < high
    page.choose("scale", "log")
    assert page.point("progress", OUTLIER)["y"] == 1e30


def test_hovering_gives_the_true_value_and_the_parameters(page):
    page.hover(page.point("progress", OUTLIER)["place"])
    said = page.wait_for("#tip", f"trial: {OUTLIER}")
    assert "loss: 1e+30" in said and f"lr: {RATES[OUTLIER]:.6g}" in said and EMOJI in said


def test_the_legend_and_the_filter_reach_the_charts(page):
    assert PRUNED in drawn(page, "progress")
    page.press("#progress", "pruned")
    assert PRUNED not in drawn(page, "progress") | drawn(page, "curves")
    page.filter("lr>0.1 complete")
    found = set(map(int, page.column(0)))
    assert found - {RETRIED} == {n for n in range(30) if RATES[n] > 0.1} - {FAILED, PRUNED}
    for chart in ("progress", "timeline", "slice", "parallel", "contour"):
        assert drawn(page, chart) == found


def test_the_filter_takes_comparisons_numbers_and_exact_words(page):
    page.reach(page.one("#trials"))
    for text, expected in {
        "12": [12],
        "#2": [2],
        "infeasible": [INFEASIBLE],
        "feasible trial>9 trial <= 12": [10, 12],
        "retried": [RETRIED],
        "model=microsoft/deberta-v3-large": [1, 11, 21],
        '"NO ROOM"': [FAILED],
        "loss>=1e30": [OUTLIER],
        "state!=complete": [FAILED, PRUNED, RUNNING],
        "rate>1": [],
    }.items():
        page.filter(text)
        assert page.column(0) == list(map(str, expected)), text
    assert "no column rate" in page.text("#found")
    page.filter(str(RETRIED))
    assert page.column(1) == ["complete, retried"]


def test_both_axes_zoom_and_a_reload_keeps_the_whole_view(page):
    page.filter("trial>1")
    page.press("#trials", "loss")
    page.press("#trials", "Next")
    # The pruned trial's last report is among the lowest, yet it is no result.
    assert page.column(0)[-3:] == [str(PRUNED), str(FAILED), str(RUNNING)]
    before = page.ranges("progress")
    page.drag(page.point("progress", 10)["place"], page.point("progress", 20)["place"])
    zoomed = page.ranges("progress")
    for (low, high), (start, end) in zip(before, zoomed, strict=True):
        assert low < start < end < high
    rows = page.column(0)
    page.refresh()
    page.wait_for("#trials", "30 trials, page 2 of 2")
    assert (page.column(0), page.ranges("progress")) == (rows, zoomed)
    assert page.one("#filter").get_property("value") == "trial>1"
    page.press("#progress", "Reset zoom")
    assert page.ranges("progress") == before


def test_an_address_shows_its_own_trial_or_none(page, where):
    page.load(where, "#study-9/trial-3")
    page.wait_for("h1", "has no study 9")
    assert not page.one("#history").is_displayed() and not page.all("#trials")
    page.load(where, "#study-1/trial-3")
    assert "4.0" in page.wait_for("#history", "gain")
    page.load(where, "#trial-99")
    page.wait_for("#history", "no such trial")


def test_every_choice_has_a_label_of_its_own_and_markup_stays_text(page, where):
    page.plot("slice", 1)
    ticks = page.texts("#slice .scroll:last-child .xtick text")
    whole = {tick.strip("\u2068\u2069") for tick in ticks}
    assert whole == {*MODELS}
    page.load(where, "#study-1")
    page.wait_for("h1", f"s{MARKUP}")
    page.plot("front")
    assert page.texts("#front .xtitle") == [f"m{MARKUP}, to minimize"]
    assert (len(page.all("script")), page.all("img, .plot a")) == (3, [])


def test_the_front_can_be_listed_and_the_keyboard_keeps_its_place(page):
    page.one("select[name=study]").send_keys("\ue015")
    page.wait_for("h1", MARKUP)
    assert focus(page).get_attribute("name") == "study"
    page.press(".tiles", "List them")
    assert page.column(0) == ["0", "1"]
    page.keys(ENTER)
    page.wait_for("#history", "Trial 0")
    page.button("#history", "Next").send_keys(ENTER)
    page.wait_for("#history", "Trial 1")
    assert focus(page).text == "Next"
    page.keys(ESCAPE)
    assert not page.one("#history").is_displayed() and focus(page).text == "1"
    page.choose("study", "s")
    page.wait_for("#trials", "page 1 of 2")
    page.button("#trials", "Next").send_keys(ENTER)
    assert "page 2 of 2" in page.text("#trials") and focus(page).text == "Next"


def test_why_a_trial_ended_comes_first_and_as_it_was_written(page, where):
    page.load(where, f"#trial-{PRUNED}")
    assert "the gradients vanished" in page.wait_for("#history", "reports")[:150]
    page.load(where, f"#trial-{FAILED}")
    said = page.wait_for("#history", "MemoryError")
    assert f"MemoryError: {PERSIAN}\nno room {MARKUP}\\x1b\\u202e" in said[:150]
    assert said.index("Traceback") < said.index("reports")
    assert f"k{MARKUP}\t'{PERSIAN}\n{EMOJI}'" in said and "\\u200" not in said
    assert PERSIAN in page.texts("#history pre bdi bdi")


def test_it_fits_a_narrow_dark_window_where_close_stays_in_sight(page, where):
    paper = "return arguments[0].layout.paper_bgcolor"
    light = page.execute_script(paper, page.plot("progress"))
    with page.screen(380, 700, "dark"):
        assert page.execute_script(paper, page.plot("progress")) != light
        assert page.execute_script("return document.documentElement.scrollWidth") <= 380
        page.load(where, f"#trial-{FAILED}")
        page.wait_for("#history", "reports")
        page.execute_script("document.getElementById('history').scrollTop = 5000")
        box = page.execute_script("return arguments[0].getBoundingClientRect()", page.one("#close"))
        assert 0 <= box["top"] < 100 and box["right"] <= 380


@pytest.mark.parametrize("where", ["live"], indirect=True)
def test_a_change_shows_and_the_reader_keeps_zoom_filter_focus_and_trial(page, where, running):
    page.load(where, f"#trial-{RUNNING}?zoom-curves-0-0=0_9_1_3")
    assert f"runs trial {RUNNING}" in page.wait_for("#workers", "its process is running")
    assert "its process is gone" in page.text("#workers")
    page.filter("running")
    running[1].stdin.write(b"\n")
    page.wait_for("#history", "reports loss=1.5 at step 2")
    assert {each["y"] for each in page.points("curves")} - {None} == {2, 1.5}
    assert drawn(page, "curves") == {RUNNING}
    assert page.ranges("curves") == [[0, 9], [1, 3]] and focus(page) == page.one("#filter")
