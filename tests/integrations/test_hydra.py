"""`hydra/sweeper=atune`, through real apps. Most run in this process, which saves their imports."""

import json
import logging
import os
import runpy
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import atune
from tests.support import ROOT, need_module, records

pytestmark = pytest.mark.slow

APP = """
import json, os, hydra
from omegaconf import OmegaConf
from hydra.core.hydra_config import HydraConfig

@hydra.main(version_base="1.3", config_path="conf", config_name="config")
def main(cfg):
    number = HydraConfig.get().job.num
    line = json.dumps([number, os.getpid(), OmegaConf.to_container(cfg, resolve=True)])
    with open("seen", "a") as file:
        print(line, file=file)
    return eval(os.environ.get("RESULT", "cfg.x"))

main()
"""
CONFIG = """
defaults: [{model: small}, {override hydra/sweeper: atune}, _self_]
x: 0.5
epochs: 1
data: ${oc.env:DATA,digits}
db: {dsn: from-the-file}
hydra: {sweeper: {n_trials: 2, sampler: Random, storage: j.jsonl, params: {x: "interval(0,1)"}}}
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    need_module("hydra")
    (tmp_path / "conf/model").mkdir(parents=True)
    files = {"app.py": APP, "conf/config.yaml": CONFIG}
    files |= {"conf/model/small.yaml": "width: 1", "conf/model/large.yaml": "width: 9"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    # Hydra takes over the root logger.
    monkeypatch.setattr(root := logging.getLogger(), "handlers", [])
    level = root.level
    yield
    root.setLevel(level)


@pytest.fixture
def sweep(monkeypatch, capsys):
    def run(*overrides, app="app.py", fails=False):
        """What it printed."""
        monkeypatch.setattr(sys, "argv", [str(app), "-m", *overrides])
        try:
            runpy.run_path(os.path.abspath(app), run_name="__main__")
            failed = False
        except SystemExit as error:
            failed = bool(error.code)
        printed = "".join(capsys.readouterr())
        assert failed == fails, printed
        return printed

    return run


def seen():
    return [json.loads(line) for line in Path("seen").read_text().splitlines()]


def study():
    return atune.load_study(storage="j.jsonl")


def results():
    import yaml

    [path] = Path().glob("**/optimization_results.yaml")
    return yaml.safe_load(path.read_text())


def test_every_other_hydra_app_starts_without_atune_or_numpy():
    program = (
        "import sys; from hydra.core.plugins import Plugins; Plugins.instance();"
        "print([m for m in sys.modules if 'atune' in m or m == 'numpy'])"
    )
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed == "['hydra_plugins.atune_sweeper']\n"


def test_a_range_or_an_interval_means_what_it_does_in_hydra(sweep):
    expected = {
        "range(1,5)": atune.IntDistribution(1, 4),
        "range(10,0,-3)": atune.IntDistribution(1, 10, step=3),
        "sort(range(0,6,2),reverse=true)": atune.IntDistribution(0, 4, step=2),
        "shuffle(range(3))": atune.IntDistribution(0, 2),
        "range(0,0.9,0.3)": atune.FloatDistribution(0, 0.6, step=0.3),
        "range(0,10,3.3)": atune.FloatDistribution(0, 9.9, step=3.3),
        "float(range(1,3))": atune.FloatDistribution(1, 2, step=1),
        "tag(log,int(interval(1,64)))": atune.IntDistribution(1, 64, log=True),
        "tag(log,interval(0.5,1))": atune.FloatDistribution(0.5, 1, log=True),
        "shuffle(e,d,c,b,a)": atune.CategoricalDistribution(list("edcba")),
        "sort(3,1,2)": atune.CategoricalDistribution([1, 2, 3]),
    }
    sweep(*(f"+p{i}={text}" for i, text in enumerate(expected)), "x=1", "hydra.sweeper.n_trials=1")
    assert study().config.space == {f"p{i}": each for i, each in enumerate(expected.values())}


def test_every_value_reaches_the_app_exactly_and_the_best_can_be_pasted(sweep):
    listed = (
        r"""1,1.0,true,null,'1',str(2),'a, b','it\'s "é"\\',[1,'2'],'[1]',{k:[x]},${epochs},''"""
    )
    values = [1, 1.0, True, None, "1", "2", "a, b", 'it\'s "é"\\', [1, "2"], "[1]", {"k": ["x"]}]
    fixed = ["++x=0.1234567890123456", "epochs=3", "+code=str(7)", "~db"]
    first = [f"+v={listed}", *fixed, "hydra.sweeper.sampler=Grid", "hydra.sweeper.n_trials=99"]
    sweep(*first)
    assert sorted(repr(cfg["v"]) for *_, cfg in seen()) == sorted(map(repr, [*values, 3, ""]))
    assert {(c["x"], c["code"], "db" in c) for *_, c in seen()} == {
        (0.1234567890123456, "7", False)
    }
    best = results()
    sweep(*shlex.split(best["best_overrides"]), "+again=range(1)", "hydra.sweeper.study_name=b")
    assert seen()[-1][2] == seen()[best["best_trial"]][2] | {"again": 0}
    jobs = seen()
    sweep(*first)  # It still finds its own study, which is finished.
    assert seen() == jobs


def test_groups_are_swept_under_any_package_for_several_objectives(sweep, monkeypatch):
    monkeypatch.setenv("RESULT", "cfg.model.width, cfg.other.width")
    settings = ["sampler={name:Grid}", "n_trials=4", "direction=[minimize,maximize]"]
    swept = ["x=0", "model=glob(*)", "+model@other=small,large"]
    sweep(*swept, *(f"hydra.sweeper.{each}" for each in settings))
    [best] = results()["solutions"]
    assert (best["values"], best["params"]) == ([1, 9], {"model": "small", "model@other": "large"})


def test_only_the_same_sweep_shares_a_study(sweep, monkeypatch):
    def refused(*overrides, **options):
        before = Path("j.jsonl").read_bytes()
        printed = sweep(*overrides, "hydra.sweeper.sampler=Tpe", fails=True, **options)
        assert Path("j.jsonl").read_bytes() == before
        return printed

    both = "model=small,large"
    sweep(both, "hydra.sweeper.n_trials=1")
    assert "parameter x was FloatDistribution(low=0.0" in refused(both, "x=interval(0,2)")
    assert "differs at epochs" in refused(both, "epochs=2")
    assert "direction was minimize" in refused(both, "hydra.sweeper.direction=maximize")
    Path("other.py").write_text(APP)
    assert "app was app.py:main, and is other.py:main" in refused(both, app="other.py")
    with monkeypatch.context() as patch:
        patch.setenv("DATA", "letters")
        assert "differs at data" in refused(both)
        sweep(both, "hydra.sweeper.ignore=[data]", "hydra.sweep.dir=later")
    Path("conf/model/large.yaml").write_text("width: 8")
    assert "differs at model.width" in refused(both)
    folders = [Path(trial.user_attrs["output_dir"]) for trial in study().trials]
    assert [each.name for each in folders] == ["0", "1"]
    assert all((each / ".hydra").is_dir() for each in folders)


@pytest.mark.parametrize("jobs", [1, 2])
def test_an_edit_of_the_config_does_not_reach_a_running_sweep(sweep, monkeypatch, jobs):
    files = "'conf/config.yaml', 'conf/model/small.yaml', 'conf/model/large.yaml'"
    edit = f"[open(each, 'w').write('epochs: 2') for each in ({files})]"
    monkeypatch.setenv("RESULT", f"{edit} and cfg.x")
    grid = "hydra.sweeper.sampler=Grid", "hydra.sweeper.n_trials=4", f"hydra.sweeper.n_jobs={jobs}"
    sweep("model=small,large", "x=1,2", *grid)
    got = sorted((cfg["epochs"], cfg["model"]["width"]) for *_, cfg in seen())
    assert got == [(1, 1), (1, 1), (1, 9), (1, 9)]


def test_a_study_that_no_sweep_made_is_refused(sweep):
    atune.create_study(storage="j.jsonl").optimize(lambda trial: 0, n_trials=1)
    assert "no Hydra sweep made its trials" in sweep(fails=True)


@pytest.mark.parametrize(
    ("override", "message"),
    [("typo=1,2", "typo"), ("x=range(1,1)", "empty"), ("hydra.sweeper.sampler=Tp", "one of")],
)
def test_a_wrong_call_is_refused_before_there_is_a_journal(sweep, override, message):
    assert message in sweep(override, fails=True)
    assert not Path("j.jsonl").exists()


def test_a_failure_is_recorded_without_the_config_and_the_sweep_goes_on(sweep, monkeypatch):
    monkeypatch.setenv(
        "RESULT", "int(cfg.db.dsn + cfg.login) if number == 0 else [0, cfg, 7][number]"
    )
    overrides = ["+login=from-the-shell", "hydra.sweep.subdir=${hydra.job.override_dirname}"]
    assert "all 2 trials of the study failed" in sweep(*overrides, fails=True)
    sweep(*overrides, fails=True)  # It runs nothing, and still has no result.
    sweep(*overrides, "hydra.sweeper.n_trials=3")
    errors = [each["error_type"] for each in records("j.jsonl") if "error_type" in each]
    assert (errors, results()["best_value"]) == (["ValueError", "BadResult"], 7)
    assert "invalid literal" in (text := Path("j.jsonl").read_text()) and "from-the" not in text


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_a_stopped_trial_runs_again_with_its_parameters(sweep, stop):
    result = f"os.kill(os.getpid(), {int(stop)}) if number else 1"
    command, env = [sys.executable, "app.py", "-m"], os.environ | {"RESULT": result}
    assert subprocess.run(command, env=env, capture_output=True).returncode == -stop
    assert study().trials[1].state == ("running" if stop == signal.SIGKILL else "waiting")
    sweep()
    _, stopped, again = seen()
    assert (again[0], again[2]) == (1, stopped[2])
    assert [trial.state for trial in study().trials] == ["complete"] * 2


def test_the_best_runs_once_when_pasted_though_a_config_group_turns_the_sweep_on():
    Path("conf/search").mkdir()
    text = "# @package _global_\nepochs: 7\nhydra: {mode: MULTIRUN, sweeper: {study_name: null}}"
    Path("conf/search/all.yaml").write_text(text)
    Path("app.py").write_text(APP.replace("job.num", "job.get('num')"))
    subprocess.run([sys.executable, "app.py", "+search=all"], check=True)
    best = results()
    subprocess.run([sys.executable, "app.py", *shlex.split(best["best_overrides"])], check=True)
    assert len(seen()) == 3 and seen()[2][2] == seen()[best["best_trial"]][2]


def test_a_database_url_is_named_as_the_cause(sweep):
    assert "not a URL such as sqlite://" in sweep("hydra.sweeper.storage=sqlite:///a", fails=True)


def test_jobs_that_run_at_once_each_have_a_process_and_their_trial(sweep, monkeypatch):
    module = "__import__('atune.integrations.hydra').integrations.hydra"
    monkeypatch.setenv("RESULT", f"{module}.current_trial().number + cfg.x")
    sweep("hydra.sweeper.n_jobs=2", "hydra.sweeper.n_trials=3")
    assert len({pid for _, pid, _ in seen()} - {os.getpid()}) == 3
    assert [t.value for t in study().trials] == [t.number + t.params["x"] for t in study().trials]


def test_the_example_prunes_and_finds_the_model_that_fits(sweep):
    printed = sweep(app=ROOT / "examples/frameworks/hydra/app.py")
    [journal] = Path("multirun").glob("*/*/journal.jsonl")
    assert atune.load_study(storage=journal).counts[atune.TrialState.PRUNED]
    assert results()["best_params"]["model"] == "large" and results()["best_overrides"] in printed
    assert "Error" not in printed
