"""What only a report has, and studies that are odd. test_page.py has the rest."""

import math
import select
import socket
import sys
from importlib.resources import files

import pytest

import atune
from atune.audit import set_aside, write_report
from tests.audit.journals import Cluster, cli, climbing
from tests.optuna.comparing import optuna_journal
from tests.reading.test_rounding import awkward_floats, has_only_true_digits
from tests.support import bowl, run_atune
from tests.web.packs import data_of

ODD = {
    "empty": ([], "no trial with a result (no trials)"),
    "nan": ([math.nan] * 2, "no trial with a result (2 failed)"),
    "infinite": ([math.inf, -math.inf, 1.0], "Best value\n\n-Infinity"),
    "huge": ([sys.float_info.max, -sys.float_info.max], "Best value\n\n-1.79769e+308"),
    "tiny": ([5e-324, 1e308], "Best value\n\n5e-324"),
    "zero": ([0.0], "Best value\n\n0"),
}
SEEDS = [2**60 + 3, 2**60 + 1, 1234567891]


def page_of(journal, *arguments, status=0):
    cli("report", journal, *arguments, "-o", page := journal.with_suffix(".html"), status=status)
    return page


@pytest.fixture(scope="module")
def studies(tmp_path_factory):
    """One page of many studies, since to load a page is what takes time."""
    cluster, journal = Cluster(), tmp_path_factory.mktemp("studies") / "journal.jsonl"
    for name, (values, _) in ODD.items():
        study = atune.create_study(name, cluster)
        for value in values:
            trial = study.ask()
            trial.suggest_categorical("c", [math.nan, 2**2000, None])
            trial.report(value, 0)
            study.tell(trial, value)
    study = atune.create_study("digits", cluster)
    for seed in SEEDS:
        study.enqueue_trial({"seed": seed})
    study.optimize(lambda trial: trial.suggest_int("seed", 0, 2**62) * 0 + 1234567.02, 3)
    pair = {"directions": ["minimize", "maximize"], "metric_names": ["cost", "gain"]}
    study = atune.create_study("pair", cluster, **pair)
    for values in ([1, 1], [2, 3], [3, 2], [0, 9]):
        study.tell(study.ask(), values)
    breeder = atune.schedulers.Pbt(4, 3, max_resource=9)
    atune.create_study("bred", cluster, scheduler=breeder).optimize(climbing, 10)
    atune.create_study("asha", cluster, scheduler=atune.schedulers.Asha()).optimize(climbing, 8)

    def crowded(trial):
        trial.report(1.0, 1)
        return trial.suggest_float("x", 1, 2) + 2 * (trial.number == 1234)

    atune.create_study("crowd", cluster).optimize(crowded, 2000)
    set_aside(cluster.save(journal), 3, "a leak", study="pair")
    return atune.replay(journal), page_of(journal)


def show(browser, studies, name, rest=""):
    replayed, page = studies
    browser.load(page, f"#study-{list(replayed.state.named).index(name)}{rest}")
    return replayed.study(name)


@pytest.mark.slow
@pytest.mark.parametrize("name", ODD)
def test_odd_studies_are_drawn(browser, studies, name):
    show(browser, studies, name)
    assert ODD[name][1] in browser.text()
    if values := ODD[name][0]:
        assert len(browser.points("progress")) == len(values)


@pytest.mark.slow
def test_the_page_makes_up_no_digit(browser, studies):
    show(browser, studies, "digits", "?sort=.seed")
    assert "\n1234567\n" in browser.text(".tiles") and browser.column(2) == ["1234567"] * 3
    assert browser.column(3) == list(map(str, sorted(SEEDS)))
    browser.filter(f"seed>{SEEDS[1]}")
    assert browser.column(0) == ["0"]
    # The page keeps its functions to itself, so their source is run again here.
    source = (files("atune.web") / "assets" / "text.js").read_text(encoding="utf-8")
    assert browser.execute_script(f"{source} return showSeconds(1234 * 86400)") == "1234 d"
    numbers = awkward_floats()
    script = f"{source} return arguments[0].map((text) => showNumber(Number(text)))"
    texts = browser.execute_script(script, list(map(repr, numbers)))
    assert len(texts) == len(numbers) and all(map(has_only_true_digits, texts, numbers))
    numbers = [*filter(math.isfinite, numbers), -0.0, 1e16, 1e15, 1e-4, 9e-5, 1e-7, 1e22, 5e-324]
    script = f"{source} return arguments[0].map((text) => showFloat(JSON.parse(text)))"
    assert browser.execute_script(script, [*map(repr, numbers)]) == [*map(repr, numbers)]


@pytest.mark.slow
def test_a_history_gives_each_value_exactly_beside_its_own_range(browser, tmp_path):
    def objective(trial):
        trial.set_user_attr("count", 1)
        trial.record_constraints([-0.0])
        trial.suggest_categorical("z", [math.inf])
        trial.suggest_float("rate", *[(1e-5, 1e-5), (2.0, 2.0)][trial.number])
        return 3.0

    atune.create_study("s", tmp_path / "j").optimize(objective, n_trials=2)
    write_report(tmp_path / "j", tmp_path / "page.html")
    for number, rate in enumerate(["1e-05", "2.0"]):
        browser.load(tmp_path / "page.html", f"#trial-{number}")
        assert "z=inf" in browser.wait_for("#history", f"rate={rate}")
        assert browser.texts("#history td") == [
            *("value", "3.0", "minimize"),
            *("rate", rate, f"float from {rate} to {rate}"),
            *("z", "inf", "one of [inf]"),
            *("count", "1", "attribute"),
            *("constraint 0", "-0.0", ""),
        ]


@pytest.mark.slow
def test_the_page_may_not_reach_even_a_server_on_this_machine(browser, studies):
    show(browser, studies, "empty")
    with socket.create_server(("127.0.0.1", 0)) as server:
        ask = "fetch(arguments[0], {signal: AbortSignal.timeout(5000)}).catch(() => arguments[1]())"
        browser.execute_async_script(ask, f"http://127.0.0.1:{server.getsockname()[1]}/")
        assert select.select([server], [], [], 0)[0] == []
    assert "Content Security Policy" in " ".join(browser.complaints())


@pytest.mark.slow
def test_each_study_has_its_front_or_lineage(browser, studies):
    show(browser, studies, "pair")
    assert {each["trial"] for each in browser.points("front") if each["name"] == "best"} == {0, 1}
    browser.choose("objective", "gain")
    assert browser.point("progress", 1)["y"] == 3
    browser.choose("across", "gain")
    assert browser.point("front", 1)["x"] == 3
    trials = studies[0].study("bred").trials
    fork = next(trial for trial in trials if trial.parent is not None)
    parent = next(trial for trial in trials if trial.id == fork.parent)
    show(browser, studies, "bred", f"/trial-{fork.number}")
    assert f"Forked from trial {parent.number}" in browser.text("#history")
    assert browser.point("lineage", fork.number)


@pytest.mark.slow
def test_a_schedulers_reason_comes_first(browser, studies):
    pruned = studies[0].study("asha").get_trials("pruned")[0]
    show(browser, studies, "asha", f"/trial-{pruned.number}")
    assert "The scheduler says prune: " in browser.text("#history")[:100]


@pytest.mark.slow
def test_a_crowd_is_thinned_but_no_lone_trial_is_lost_and_a_zoom_shows_the_rest(browser, studies):
    crowd = show(browser, studies, "crowd", "/trial-1999")
    assert repr(crowd.get_trial(1999).value) in browser.text("#history")
    assert "600 of 2,000 curves" in browser.text("#curves")
    numbers = {each["trial"] for each in browser.points("progress")}
    assert len(numbers) < 1500 and {1234, crowd.best_trial.number} <= numbers
    assert browser.all("#progress .thinned")
    show(browser, studies, "crowd", "?zoom-progress-0-0=100_200_1_2&sort=.value")
    assert {each["trial"] for each in browser.points("progress")} >= {*range(100, 200)}
    assert browser.column(0)[0] == str(crowd.best_trial.number)


def test_the_title_names_the_study_without_a_script(journal):
    atune.create_study("a</title>$b", journal)
    assert "<title>a&lt;/title&gt;$b · atune report</title>" in page_of(journal).read_text()


@pytest.mark.slow
def test_no_long_choice_loses_its_label_at_the_edge_of_a_chart(browser, journal):
    models = ["a", "b", "microsoft/deberta-v3-base", "microsoft/deberta-v3-large", "z"]
    study = atune.create_study("s", journal)
    study.optimize(lambda trial: bowl(trial) + len(trial.suggest_categorical("m", models)), 20)
    with browser.screen(380, 800):
        browser.load(page_of(journal))
        browser.plot("slice")
        ticks = browser.all("#slice .xtick text")
        assert {tick.text for tick in ticks if tick.is_displayed()} >= {*models}


def test_one_study_can_be_named(studies, tmp_path):
    assert write_report(studies[0].file, out := tmp_path / "one.html", "pair").trials == 4
    assert [each["title"] for each in data_of(out.read_text())["studies"]] == ["pair"]


@pytest.mark.slow
def test_studies_are_compared_with_optunas_and_damage_is_said_first(browser, journal, tmp_path):
    import optuna

    (ours := (cluster := Cluster()).worker()).optimize(climbing, 8)
    lines = cluster.content.splitlines(keepends=True)
    journal.write_bytes(b"".join(lines[:-3] + lines[-2:]))
    theirs = optuna.create_study(study_name="o", storage=optuna_journal(tmp_path / "o.log"))
    theirs.optimize(lambda trial: trial.suggest_float("x", 1, 2), 3)
    browser.load(page := page_of(journal, tmp_path / "o.log", status=1), "#study-1/trial-2")
    assert f"journal.jsonl is damaged at line {len(lines) - 2}" in browser.text("main > *")
    assert str(tmp_path) not in str(data_of(page.read_text()))
    assert repr(theirs.trials[2].value) in browser.text("#history")
    assert "no chain" in browser.text(".tiles") and "3 attempts" in browser.text(".tiles")
    assert "seed" not in browser.text("header") and "lost" not in browser.text(".tiles")

    assert browser.texts("#comparison .legend button") == ["journal.jsonl: s", "o.log: o"]
    ends = "return arguments[0].data.map(({x, y}) => [x.at(-1), y.at(-1)])"
    found = [browser.execute_script(ends, browser.plot("comparison", by)) for by in range(3)]
    best = min(trial.value for trial in ours.trials[:7])
    assert found[:2] == [[[7, best], [3, theirs.best_value]], [[63, best], [0, theirs.best_value]]]
    assert found[2][1][0] > 0
    with pytest.raises(atune.Damage):
        write_report(journal, journal.with_name("strict.html"))
    assert not journal.with_name("strict.html").exists()


def test_a_report_overwrites_none_of_its_journals_and_is_as_private_as_each(journal, tmp_path):
    (cluster := Cluster()).worker()
    cluster.save(journal).chmod(0o644)
    (other := cluster.save(tmp_path / "other.jsonl")).chmod(0o600)
    assert page_of(journal, other).stat().st_mode & 0o777 == 0o600
    cli("report", journal, other, "-o", other, status=2)


@pytest.mark.slow
def test_a_journal_with_no_study_comes_through_a_pipe(browser, tmp_path):
    (cluster := Cluster()).worker()
    header = cluster.content.decode().splitlines(keepends=True)[0]
    made = run_atune("report", "-", "-o", "-", input=header, encoding="utf-8")
    (page := tmp_path / "p.html").write_text(made.stdout, "utf-8")
    browser.load(page)
    assert browser.text("h1") == "standard input holds no study"
