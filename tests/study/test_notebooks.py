"""What a study says of itself: in a real kernel, in a log, and with a bar."""

import copy
import logging
import subprocess
import sys
from functools import partial

import pytest

import atune
from tests.support import bowl, need_module

OBJECTIVE = """
def objective(trial):
    x = trial.suggest_float("x", 0, 1)
    return x if trial.number % 3 else RESULT
"""
OPTIMIZE = "study = atune.create_study('net', 'j.jsonl'); study.optimize(objective, n_trials=6)"


@pytest.fixture
def run_cell(tmp_path):
    """Returns what a notebook would show below a cell, with each update in its place."""
    need_module("ipykernel")
    from jupyter_client.manager import KernelManager

    manager = KernelManager(transport="ipc", ip=str(tmp_path / "kernel"))
    manager.kernel_spec.argv[0] = sys.executable
    manager.start_kernel(cwd=tmp_path)
    (client := manager.client()).start_channels()
    client.wait_for_ready(120)

    def hear(shown, message):
        content = message["content"]
        if "data" in content:
            assert [*content["data"]] == ["text/plain"]
            shown[content.get("transient", {}).get("display_id")] = content["data"]["text/plain"]
        elif "text" in content:
            shown[len(shown)] = content["text"]

    def run_cell(code):
        hook = partial(hear, shown := {})
        reply = client.execute_interactive(code, timeout=120, output_hook=hook)["content"]
        assert reply["status"] == "ok", reply
        return "\n".join(text.strip() for text in shown.values())

    yield run_cell
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def test_a_notebook_shows_progress_says_why_nothing_ran_and_reruns_failures(run_cell):
    run_cell("import sys, atune; sys.modules['ipywidgets'] = None")
    run_cell(OBJECTIVE.replace("RESULT", "typo"))
    first, *_ = (shown := run_cell(OPTIMIZE)).splitlines()
    assert first.startswith("study 'net': sampler Random") and "samplers.Auto()" in first
    [bar] = [line for line in shown.splitlines() if "█" in line]
    assert "6/6" in bar and "2 failed; best is trial" in bar

    shown = run_cell(OPTIMIZE)
    assert "so none was run" in shown and "code has changed" not in shown
    run_cell(OBJECTIVE.replace("RESULT", "-x"))
    shown = run_cell(OPTIMIZE)
    assert "code has changed" in shown and "rerun_failed(objective) runs the 2 that" in shown

    assert run_cell("study.rerun_failed(objective)").endswith("[6, 7]")
    assert "no failed trial is left" in run_cell("study.rerun_failed(objective)")
    assert run_cell("study.trials[6].params == study.trials[0].params") == "True"
    assert "6 complete, 2 failed; best is trial 6 with -0." in run_cell("study")
    assert run_cell("study.best_trial").startswith("FrozenTrial(number=6, state='complete', value=")
    assert "'complete': 6" in run_cell("study.counts")


def test_a_log_names_the_sampler_and_has_each_trials_parameters_and_the_best(caplog):
    study = atune.create_study("net", sampler=atune.samplers.Tpe())
    for x in (0.25, 0.5, 0.0):
        study.enqueue_trial({"x": x})
    with caplog.at_level(logging.INFO, "atune"):
        study.optimize(lambda trial: -1 / trial.suggest_float("x", 0, 1), 3)
    assert caplog.messages == [
        "study 'net': sampler Tpe, scheduler Never; it has 3 waiting",
        "trial 0 complete: -4.0 (x=0.25); best is trial 0 with -4.0",
        "trial 1 complete: -2.0 (x=0.5); best is trial 0 with -4.0",
        "trial 2 failed: ZeroDivisionError: float division by zero (x=0.0)",
    ]


def test_a_small_study_in_which_all_fail_shows_where():
    def objective(trial):
        return {}["rate"]

    with pytest.raises(atune.TooManyFailures) as raised:
        atune.create_study().optimize(objective, 2)
    assert 'return {}["rate"]' in raised.value.__notes__[0]


def test_a_copy_of_a_snapshots_dict_is_a_plain_one():
    study = atune.create_study()
    study.optimize(lambda trial: trial.set_user_attr("sizes", [{"a": 1}]) or bowl(trial), 1)
    trial = study.best_trial
    assert type(copy.copy(trial.params)) is type(copy.deepcopy(trial.params)) is dict
    copy.deepcopy(trial.user_attrs)["sizes"].pop().pop("a")
    copy.copy(trial.user_attrs["sizes"]).pop()
    assert study.best_trial.user_attrs == trial.user_attrs == {"sizes": [{"a": 1}]}


def test_a_bar_comes_under_a_line_that_tells_of_random_search_that_nobody_chose(capsys):
    for sampler, is_told in [(None, True), (atune.samplers.Random(), False)]:
        atune.create_study(sampler=sampler).optimize(bowl, 2, show_progress_bar=True)
        first, bar = capsys.readouterr().err.splitlines()
        assert "sampler Random" in first and ("This is random search" in first) == is_told
        assert "2/2" in bar and "best is trial" in bar


@pytest.mark.slow
def test_a_failure_is_rerun_once_and_a_cancelled_trial_never(journal):
    study = atune.create_study("s", journal, budget=atune.Budget(trials=4))
    study.optimize(lambda trial: bowl(trial) / (trial.number == 0), 3)
    atune.audit.cancel(journal, study.enqueue_trial({}), reason="a slip")
    assert atune.audit.requeue(journal, 1).number == 4
    assert study.rerun_failed(lambda trial: bowl(trial) / (trial.number == 4)) == [5]
    assert study.rerun_failed(bowl) == [6]
    assert [t.number for t in study.get_trials(["complete"])] == [0, 4, 6]
    assert study.trials[6].params == study.trials[2].params


def test_a_rerun_that_was_killed_is_finished_by_the_next_call(journal):
    study = atune.create_study("s", journal)
    study.optimize(lambda trial: bowl(trial) / trial.number, 2)
    with pytest.raises(TypeError, match="n_job"):
        study.rerun_failed(bowl, n_job=2)
    assert len(study.trials) == 2
    code = "import atune, os, sys; atune.load_study('s', sys.argv[1]).rerun_failed(lambda t: "
    subprocess.run([sys.executable, "-c", f"{code}os.kill(os.getpid(), 9))", journal])
    assert study.counts["running"] == 1 and study.rerun_failed(bowl) == []
    assert study.trials[2].state == "complete"


def test_a_change_is_noticed_however_the_objective_is_written(run_cell):
    cells = [
        "def train(t, data): return SIGN\nstudy.optimize(lambda t: train(t, None), n_trials=COUNT)",
        "class O:\n def __call__(self, t): return SIGN\nstudy.optimize(O(), COUNT)",
        "class O:\n def f(self, t): return self.g()\n def g(self): return SIGN\n"
        "study.optimize(O().f, COUNT)",
        "def outer(f): return lambda t: f()\ndef g(): return SIGN\nstudy.optimize(outer(g), COUNT)",
        "%%time\ndef objective(t, x=SIGN): return x\nstudy.optimize(objective, COUNT)",
        "import time\nSIZE = SIGN\nNOW = time.time()\nstudy.optimize(lambda t: SIZE * NOW, COUNT)"
        "\nSIZE = SIZE * COUNT",
        "%%time\nTIMED = SIGN\nstudy.optimize(lambda t: TIMED, COUNT)",
        "seen, cfg = [], {'x': SIGN}\nstudy.optimize(lambda t: seen.append(t) or cfg['x'], COUNT)",
        "class Config: x = SIGN\nstudy.optimize(lambda t: Config.x, COUNT)",
        "class A:\n @property\n def x(self): return SIGN\n"
        "MODELS = {'a': A}\nstudy.optimize(lambda t: MODELS['a']().x, COUNT)",
        "import functools\n@functools.cache\ndef g(): return SIGN\ndef f(t, h): return h()\n"
        "study.optimize(functools.partial(f, h=g), COUNT)",
    ]
    for cell in cells:
        run_cell("import atune; study = atune.create_study()")
        shown = [
            run_cell(cell.replace("SIGN", sign).replace("COUNT", count))
            for sign, count in [("1", "1"), ("1", "2"), ("-1", "2")]
        ]
        assert ["code has changed" in each for each in shown] == [False, False, True], cell


def test_timing_a_cell_or_defining_another_function_is_no_change(run_cell):
    cell = "def objective(trial): return 1.5.real\nstudy.optimize(objective, 1)"
    run_cell(f"import atune; study = atune.create_study()\n{cell}")
    shown = run_cell(f"%%time\ndef real(): pass\n{cell}")
    assert "none was run" in shown and "code has changed" not in shown
