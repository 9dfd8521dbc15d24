import math
import select
import signal
import socket
import subprocess
import sys
from importlib.resources import files

import pytest
from selenium.webdriver.support.select import Select
from tests.audit.browser import Browser

import atune
from atune.audit import history, set_aside, write_report
from tests.audit.journals import Cluster, cli, climbing
from tests.reading.test_rounding import awkward_floats, has_only_true_digits
from tests.support import run_atune

MARKUP = "</script><img src=x onerror=alert(1)><!--<script>$data&amp;"
DOOMED = """
import atune, os, sys
clock = atune.ManualClock(int(sys.argv[2]))
def objective(trial):
    clock.advance(5)
    trial.report(9.0, 1, checkpoint="9.0")
    os.kill(os.getpid(), 9)
atune.load_study("s", sys.argv[1], clock=clock).optimize(objective, 13)
"""


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    with Browser(tmp_path_factory.mktemp("profile")) as browser:
        yield browser


@pytest.fixture
def browser(chromium):
    """Every test also shows that the console stays silent."""
    yield chromium
    assert chromium.complaints() == []


def page_of(journal, *arguments, status=0):
    cli("report", journal, "-o", page := journal.with_suffix(".html"), *arguments, status=status)
    return page


def column(browser, place):
    return [row.split("\t")[place] for row in browser.text("#trials tbody").strip().split("\n")]


@pytest.fixture(scope="module")
def incident(tmp_path_factory):
    """Trial 3 fails. Trial 12 kills its worker, and another runs it again."""
    cluster, journal = Cluster(), tmp_path_factory.mktemp("incident") / "journal.jsonl"

    def objective(trial):
        cluster.clock.advance(5)
        if trial.number == 3:
            raise MemoryError("out of memory")
        return climbing(trial)

    settings = {"metric_names": ["loss"], "scheduler": atune.schedulers.Asha()}
    cluster.worker(**settings).optimize(objective, 12)
    command = [sys.executable, "-c", DOOMED, cluster.save(journal), str(cluster.clock.micros)]
    assert subprocess.run(command).returncode == -signal.SIGKILL
    cluster.clock.advance(10)
    atune.load_study("s", journal, clock=cluster.clock).optimize(objective, 13)
    return journal


def test_the_page_has_every_part_under_the_metrics_name(browser, incident):
    browser.load(page_of(incident))
    best = atune.replay(incident).study().best_trial
    assert f"Best loss\n\n{best.value:.6g}\n\ntrial {best.number}" in browser.text(".tiles")
    assert "14 attempts, 1 lost" in browser.text(".tiles")
    assert "Parameters against loss" in browser.text("#parameters")
    assert len(browser.all("#parameters canvas")) == 2
    assert "MemoryError: out of memory" in browser.text("#findings")
    assert not browser.all("#front, #lineage")


@pytest.mark.parametrize(
    ("chart", "tone", "number"),
    [
        ("timeline", "lost", 12),
        ("timeline", "failed", 3),
        ("progress", "failed", 3),
        ("parameters", "best", "best"),
        ("curves", "best", "best"),
    ],
)
def test_a_click_in_a_chart_shows_that_trials_whole_history(browser, incident, chart, tone, number):
    browser.load(page_of(incident))
    place = max(browser.pixels(chart, tone))
    browser.drag(place, place)
    told = history(incident, number)
    shown = browser.wait_for("#history", f"Trial {told.trial.number}\n")
    for event in told.events:
        assert f"{event.text} [line {event.line}]" in shown and str(event.who) in shown


def test_the_page_makes_up_no_digit(browser, journal):
    study, seeds = atune.create_study("s", journal), [2**60 + 3, 2**60 + 1, 1234567891]
    for seed in seeds:
        study.enqueue_trial({"seed": seed})
    study.optimize(lambda trial: trial.suggest_int("seed", 0, 2**62) * 0 + 1234567.02, 3)
    browser.load(page_of(journal))
    assert "\n1234567\n" in browser.text(".tiles") and column(browser, 2) == ["1234567"] * 3
    browser.all("#trials th button")[3].click()
    assert column(browser, 3) == list(map(str, sorted(seeds)))
    # The page keeps its functions to itself, so their source is run again here.
    source = (files("atune.audit.report") / "assets" / "text.js").read_text(encoding="utf-8")
    assert browser.execute_script(f"{source} return showSeconds(1234 * 86400)") == "1234 d"
    numbers = awkward_floats()
    script = f"{source} return arguments[0].map((text) => showNumber(Number(text)))"
    for text, number in zip(
        browser.execute_script(script, list(map(repr, numbers))), numbers, strict=True
    ):
        assert has_only_true_digits(text, number)


def test_an_address_or_a_row_opens_a_history_and_escape_closes_it(browser, incident):
    browser.load(page_of(incident), "#trial-3")
    assert 'raise MemoryError("out of memory")' in browser.wait_for("#history", "Trial 3")
    browser.all("#trials tbody tr td:nth-child(2)")[7].click()
    browser.wait_for("#history", "Trial 7")
    browser.one("#history").send_keys("\ue00c")
    browser.settle()
    assert not browser.one("#history").is_displayed()
    browser.load(page_of(incident), "#trial-99")
    browser.wait_for("#history", "no such trial")


def test_a_drag_zooms_in(browser, incident):
    browser.load(page_of(incident))
    before = browser.pixels("timeline", "failed")
    (left, top), (right, _) = min(before), max(before)
    browser.drag((left - 20, top), (right + 20, top))
    assert len(browser.pixels("timeline", "failed")) > 5 * len(before)


def test_it_fits_a_narrow_window_and_follows_the_dark_scheme(browser, incident):
    browser.load(page_of(incident))
    light = browser.one("body").value_of_css_property("background-color")
    narrow = {"width": 360, "height": 700, "deviceScaleFactor": 1, "mobile": False}
    dark = {"features": [{"name": "prefers-color-scheme", "value": "dark"}]}
    try:
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", narrow)
        browser.execute_cdp_cmd("Emulation.setEmulatedMedia", dark)
        assert browser.pixels("timeline", "lost")
        assert browser.one("body").value_of_css_property("background-color") != light
        assert browser.execute_script("return document.documentElement.scrollWidth") <= 360
    finally:
        browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
        browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": []})


def test_users_markup_stays_text(browser, journal):
    def objective(trial):
        trial.suggest_categorical(f"p{MARKUP}", [f"c{MARKUP}"])
        trial.set_user_attr(f"k{MARKUP}", f"v{MARKUP}")
        trial.report(1.0, 1)
        if trial.number:
            raise ValueError(f"e{MARKUP}\x1b")
        return 1.0

    cluster = Cluster()
    study = atune.create_study(f"s{MARKUP}", cluster, metric_names=[f"m{MARKUP}"])
    study.optimize(objective, 2)
    browser.load(page_of(cluster.save(journal)), "#trial-1")
    browser.wait_for("#history", f"e{MARKUP}\\x1b")
    assert all(f"{letter}{MARKUP}" in browser.text() for letter in "pckvesm")
    assert (len(browser.all("script")), browser.all("img")) == (2, [])


def test_the_page_may_not_reach_even_a_server_on_this_machine(browser, incident):
    browser.load(page_of(incident))
    with socket.create_server(("127.0.0.1", 0)) as server:
        ask = "fetch(arguments[0], {signal: AbortSignal.timeout(5000)}).catch(() => arguments[1]())"
        browser.execute_async_script(ask, f"http://127.0.0.1:{server.getsockname()[1]}/")
        assert select.select([server], [], [], 0)[0] == []
    assert "Content Security Policy" in " ".join(browser.complaints())


def test_each_study_has_its_page_with_its_front_or_lineage(browser, journal):
    cluster = Cluster()
    pair = {"directions": ["minimize", "maximize"], "metric_names": ["cost", "gain"]}
    study = atune.create_study("pair", cluster, **pair)
    for values in ([1, 1], [2, 3], [3, 2], [0, 9]):
        study.tell(study.ask(), values)
    breeder = atune.schedulers.Pbt(4, 3, max_resource=9)
    (bred := atune.create_study("bred", cluster, scheduler=breeder)).optimize(climbing, 10)
    set_aside(cluster.save(journal), 3, "a leak", study="pair")

    browser.load(page_of(journal))
    assert "2 feasible trials" in browser.text("#front")
    place = max(browser.pixels("front", "best"))
    browser.drag(place, place)
    browser.wait_for("#history", "Trial 1\n")
    browser.one("#history button").click()
    Select(browser.all("header select")[1]).select_by_visible_text("gain")
    assert "gain by trial" in browser.one("#progress canvas").accessible_name
    Select(browser.one("header select")).select_by_visible_text("bred")
    browser.wait_for("h1", "bred")
    assert browser.all("#lineage canvas")
    fork = next(trial for trial in bred.trials if trial.parent is not None)
    parent = next(trial for trial in bred.trials if trial.id == fork.parent)
    browser.load(page_of(journal), f"#study-1/trial-{fork.number}")
    browser.wait_for("#history", f"Forked from trial {parent.number}")
    assert "pair" not in page_of(journal, "--study", "bred").read_text().split("</script>")[0]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([], "no trial with a result (no trials)"),
        ([math.nan] * 2, "no trial with a result (2 failed)"),
        ([math.inf, -math.inf, 1.0], "Best value\n\n-Infinity"),
        ([sys.float_info.max, -sys.float_info.max], "Best value\n\n-1.79769e+308"),
        ([5e-324, 1e308], "Best value\n\n5e-324"),
        ([0.0], "Best value\n\n0"),
    ],
)
def test_odd_studies_are_drawn(browser, journal, values, expected):
    study = (cluster := Cluster()).worker()
    for value in values:
        trial = study.ask()
        trial.suggest_categorical("c", [math.nan, 2**2000, None])
        trial.report(value, 0)
        study.tell(trial, value)
    browser.load(page_of(cluster.save(journal)))
    assert expected in browser.text()


def test_damage_is_said_first_and_the_journals_folder_is_not(browser, incident, journal):
    lines = incident.read_bytes().splitlines(keepends=True)
    journal.write_bytes(b"".join(lines[:40] + lines[41:]))
    browser.load(page := page_of(journal, status=1))
    assert "journal.jsonl is damaged at line 41" in browser.text("main > :first-child")
    assert 0 < len(column(browser, 0)) < 13
    assert str(journal.parent) not in page.read_text()
    with pytest.raises(atune.Damage):
        write_report(journal, journal.with_name("strict.html"))
    assert not journal.with_name("strict.html").exists()


def test_a_journal_with_no_study_comes_through_a_pipe(browser, incident, tmp_path):
    header = incident.read_text().splitlines(keepends=True)[0]
    (page := tmp_path / "p.html").write_text(
        run_atune("report", "-", "-o", "-", input=header).stdout
    )
    browser.load(page)
    assert browser.text("h1") == "standard input holds no study"


def test_an_optuna_journal_is_reported(browser, tmp_path):
    import optuna
    from optuna.storages.journal import JournalFileBackend, JournalStorage

    path = tmp_path / "optuna.log"
    study = optuna.create_study(storage=JournalStorage(JournalFileBackend(str(path))))
    study.optimize(lambda trial: trial.suggest_float("x", 0, 1), 3)
    browser.load(page_of(path), "#trial-2")
    browser.wait_for("#history", repr(study.trials[2].value))
    assert "no chain" in browser.text(".tiles") and "3 attempts" in browser.text(".tiles")
    assert "seed" not in browser.text("header") and "lost" not in browser.text(".tiles")


def test_twenty_thousand_trials_can_be_sorted_filtered_and_opened(browser, journal):
    def objective(trial):
        if trial.number % 20 == 0:
            trial.report(1.0, 1)
        if trial.number == 12_345:
            raise ValueError("needle")
        return trial.suggest_float("x", 1, 2)

    (study := (cluster := Cluster()).worker()).optimize(objective, 20_000)
    browser.load(page := page_of(cluster.save(journal)), "#trial-19999")
    assert page.stat().st_size < 10e6
    browser.wait_for("#history", repr(study.get_trial(19_999).value))
    browser.one("#history button").click()
    assert browser.pixels("parameters", "best")
    assert "600 of 1,000 curves" in browser.text("#curves")
    assert column(browser, 0) == list(map(str, range(25)))
    browser.all("#trials th button")[2].click()
    assert column(browser, 0)[0] == str(study.best_trial.number)
    browser.all("#trials > .bar button")[-1].click()
    assert column(browser, 0)[-1] == "12345"
    browser.one("#trials input").send_keys("Needle")
    assert column(browser, 0) == ["12345"]
