"""`atune run` with real programs."""

import json
import os
import signal
import subprocess
import sys
import tracemalloc
from pathlib import Path

import pytest

import atune
from atune.runners.program import Program
from tests.cluster.harness import until
from tests.support import ROOT, outcomes, records, run_atune

SPACE = {"x": atune.FloatDistribution(0, 1)}


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def bash(script):
    return ["bash", "-c", script, "bash", "{x}"]


def tune(script, trials=1, time_limit=None, **settings):
    """The study's trials, even if all of them fail."""
    study = atune.create_study(storage="j.jsonl", space=SPACE, **settings)
    try:
        study.optimize(Program(bash(script), echo=False), trials, time_limit=time_limit, grace=1)
    except atune.TooManyFailures as error:
        assert "all" in str(error)
    return study.trials


def start(script, *options):
    command = [sys.executable, "-m", "atune", "run", "j.jsonl", "--float", "x=0:1", *options]
    return subprocess.Popen([*command, "--", *bash(script)], start_new_session=True)


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def pids():
    return Path("pids").read_text().split() if Path("pids").exists() else []


# A child, and a daemon that has left both the session and its parent.
FAMILY = "sleep 600 & echo $! $$ >>pids; (setsid sleep 600 & echo $! >>pids); "


def test_parameters_arrive_as_arguments_and_no_shell_sees_them():
    nasty = "$(touch hacked); `touch hacked` {x} *"
    show = "import json, os, sys; print('atune: attr seen', json.dumps([sys.argv[1:], "
    show += "os.environ['ATUNE_SEED'], os.environ['ATUNE_TRIAL_NUMBER']])); print('atune: value 1')"
    space = ["--float", "x=1e-5:1:log", "--int", "n=2:8:2", "--choice", f"c={nasty}"]
    arguments = ["--x={x}", "{c}", "{{x}}", "${x}", "{print}", "{ATUNE_SEED}"]
    done = run_atune(
        "run", "j.jsonl", *space, "-n", 2, "--", sys.executable, "-c", show, *arguments
    )
    assert done.returncode == 0 and "best: trial 0" in done.stdout
    twin = atune.create_study()
    for trial in atune.replay("j.jsonl").study().trials:
        seed, x, n = str(twin.ask().seed), trial.params["x"], trial.params["n"]
        expected = [f"--x={x!r}", nasty, "{x}", "${x}", "{print}", seed, f"--n={n}"]
        assert json.loads(trial.user_attrs["seen"]) == [expected, seed, str(trial.number)]
    assert not Path("hacked").exists()


@pytest.mark.parametrize(
    ("script", "value"),
    [
        ("echo atune: report 1 5; echo atune: value -1e-3; echo 7", -1e-3),
        ("echo atune: report 1 5; echo atune: report 2 4; echo 7", 4),
        ("echo 3; echo done; echo 0.25; echo", 0.25),
        (r"printf '10%%\r99%%INFO atune: value 2\r\n\xff\xfe'", 2),
        ("cat; printf 'atune: value inf'", float("inf")),
        ("exec > >(sleep 0.1; cat); echo atune: value 6", 6),
    ],
)
def test_the_result_is_the_value_or_the_last_report_or_a_bare_last_line(script, value):
    [trial] = tune(script)
    assert (trial.state, trial.values) == ("complete", (value,))


def test_several_values_constraints_and_cost_come_back():
    script = "echo atune: checkpoint 3 1 2 my file.pt; echo atune: constraints -1 0.5; "
    script += "echo atune: cost 9; echo atune: value 3 4"
    [trial] = tune(script, directions=["minimize", "maximize"])
    assert (trial.values, trial.constraints) == ((3, 4), (-1, 0.5))
    assert trial.intermediates == ((3, (1, 2)),) and trial.user_attrs == {"exit_status": 0}
    assert records("j.jsonl", "report")[0]["checkpoint"] == "my file.pt"
    assert [line["cost"] for line in records("j.jsonl") if "cost" in line] == [9]


@pytest.mark.parametrize(
    ("script", "error", "status"),
    [
        ("echo atune: value 1; echo oh no >&2; exit 3", "exit status 3; stderr ends: oh no", 3),
        ("echo atune: report 1 1; kill -KILL $$", "killed by signal 9", -9),
        ("echo 0.5; echo bye", "no line such as `atune: value", 0),
        ("echo atune: value 0,5", "'atune: value 0,5': expected value VALUE", None),
        ("echo atune: valeu 1", "expected one of value", None),
        ("echo atune: attr lonely", "expected attr KEY TEXT", None),
        ("echo atune: report 1 2 3", "2 values for 1 objective", None),
        ("echo atune: value nan", "NaN", 0),
    ],
)
def test_a_failure_is_recorded_with_its_cause(script, error, status):
    [trial] = tune(script)
    assert trial.state == "failed" and error in trial.error
    assert trial.user_attrs.get("exit_status") == status


def test_the_time_limit_ends_even_a_program_that_ignores_sigterm():
    [trial] = tune(f"trap '' TERM; {FAMILY} echo slow >&2; wait", time_limit=1)
    assert trial.error == "TimeLimit: stopped after 1 s; stderr ends: slow"
    assert len(pids()) == 3 and not any(map(is_alive, pids()))


@pytest.mark.parametrize("ending", ["echo atune: value 1", "echo atune: prune; wait"])
def test_nothing_that_a_program_started_outlives_its_trial(ending):
    [trial] = tune(FAMILY + ending)
    assert trial.state == ("pruned" if "prune" in ending else "complete")
    assert len(pids()) == 3 and not any(map(is_alive, pids()))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("signum", "jobs", "status", "state"),
    [
        (signal.SIGTERM, 1, -15, "waiting"),
        (signal.SIGINT, 2, 130, "waiting"),
        (signal.SIGKILL, 2, -9, "running"),
    ],
)
def test_nothing_outlives_atune_however_it_ends(signum, jobs, status, state):
    worker = start(f"trap 'echo atune: value 1; exit' TERM; {FAMILY} wait", "-j", str(jobs))
    until(lambda: len(pids()) == 3 * jobs)
    os.killpg(worker.pid, signum)
    assert worker.wait() == status
    until(lambda: not any(map(is_alive, pids())))
    assert [trial.state for trial in atune.replay("j.jsonl").study().trials] == [state] * jobs


def test_a_signal_that_reaches_the_program_first_does_not_fail_its_trial():
    worker = start("echo $$ >pids; exec sleep 600", "-n", "1")
    [pid] = until(pids)
    os.kill(int(pid), signal.SIGTERM)
    until(lambda: not is_alive(pid))
    worker.terminate()
    worker.wait()
    assert [trial.state for trial in atune.replay("j.jsonl").study().trials] == ["waiting"]


def test_a_killed_keeper_takes_its_program_with_it():
    [trial] = tune("echo $$ >pids; echo atune: value 1; kill -KILL $PPID; exec sleep 600")
    assert "killed by signal 9" in trial.error
    until(lambda: not is_alive(pids()[0]))


def curve(trial):
    x, start = trial.params["x"], trial.checkpoint.step if trial.checkpoint else 0
    for step in range(start + 1, 5):
        trial.report(x, step, checkpoint=f"{trial.number}-{trial.replicate}-{step}")
        if trial.should_prune():
            raise atune.TrialPruned
    return x


CURVE = """
for ((step = ${ATUNE_CHECKPOINT_STEP:-0} + 1; step <= ${ATUNE_FIDELITY:-4}; step++)); do
    [[ -z $ATUNE_CHECKPOINT || -f $ATUNE_CHECKPOINT ]] || exit 1
    : >"$ATUNE_TRIAL_NUMBER-$ATUNE_REPLICATE-$step"
    echo atune: checkpoint $step $1 $ATUNE_TRIAL_NUMBER-$ATUNE_REPLICATE-$step
done
"""


@pytest.mark.slow
@pytest.mark.parametrize(("promote", "width"), [(False, 1), (True, 1), (True, 2)])
def test_a_program_is_pruned_paused_and_resumed_as_a_function_is(promote, width):
    def settings():
        scheduler = atune.schedulers.Asha(max_resource=4, reduction_factor=2, promote=promote)
        return {"scheduler": scheduler, "seed_protocol": atune.SeedProtocol(width)}

    expected = atune.create_study(space=SPACE, **settings())
    expected.optimize(curve, n_trials=5)
    trials = tune(CURVE, 5, **settings())
    assert outcomes(atune.replay("j.jsonl").study()) == outcomes(expected)
    assert [t.intermediates for t in trials] == [t.intermediates for t in expected.trials]
    assert {t.state for t in trials} == {"complete", "paused" if promote else "pruned"}


def test_a_program_is_told_its_fidelity():
    trials = tune(CURVE, 2, sampler=atune.samplers.Dehb(min_resource=1, max_resource=9))
    assert [trial.last_intermediate[0] for trial in trials] == [1, 1]


def test_one_checkpoint_name_for_two_steps_is_refused_where_trials_pause():
    scheduler = atune.schedulers.Asha(min_resource=3, max_resource=9, promote=True)
    with pytest.raises(atune.NeedsCheckpoint, match="name of its own"):
        tune("echo atune: checkpoint 1 1 a; echo atune: checkpoint 2 1 a", scheduler=scheduler)


def test_endless_output_takes_no_memory():
    flood = "head -c 50M /dev/zero"
    tracemalloc.start()
    try:
        [trial] = tune(f"{flood}; {flood} >&2; echo the end >&2; exit 1")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert trial.error.endswith("the end") and len(trial.error) <= 2000
    assert peak < 20 * 2**20


@pytest.mark.slow
def test_a_program_that_cannot_start_stops_the_run_with_one_message():
    Path("bad").write_text("#!/bin/sh\r\n")
    for program, cause in [("missing", "no such program"), ("./bad", "not executable")]:
        done = run_atune("run", "j.jsonl", "--float", "x=0:1", "--", program)
        assert (done.returncode, done.stderr.count("\n")) == (2, 1) and cause in done.stderr
    assert not Path("j.jsonl").exists()
    Path("bad").chmod(0o755)
    done = run_atune("run", "j.jsonl", "--float", "x=0:1", "-q", "--", "./bad")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1) and "#! line" in done.stderr
    assert [trial.state for trial in atune.replay("j.jsonl").study().trials] == ["waiting"]


def test_a_misspelt_placeholder_is_refused():
    with pytest.raises(atune.UsageError, match="did you mean {rate}"):
        Program(["echo", "--lr={rat}"]).check(["rate"])


def test_the_journal_holds_neither_the_command_line_nor_the_environment():
    program = ["sh", "-c", 'echo "bad call: $* $MY_TOKEN" >&2; exit 1', "sh"]
    secrets = ["--password=opensesame", "--key", "swordfish"]
    environment = os.environ | {"MY_TOKEN": "abracadabra", "OTHER": "xyzzy-plugh"}
    options = ["--float", "x=0:1", "-n", 1, "--"]
    done = run_atune("run", "j.jsonl", *options, *program, *secrets, env=environment)
    text = Path("j.jsonl").read_text()
    assert done.returncode == 1 and "bad call: --password=[hidden] --key [hidden]" in text
    assert not any(s in text for s in ("opensesame", "swordfish", "abracadabra", "xyzzy", "echo"))


def test_the_same_command_again_adds_a_worker():
    # Neither gets on until the other has a trial too.
    script = "touch $ATUNE_TRIAL_NUMBER; until [ -f 1 ]; do sleep 0.02; done; echo $1"
    assert [worker.wait() for worker in [start(script, "-n", "6") for _ in range(2)]] == [0, 0]
    study, expected = atune.replay("j.jsonl").study(), atune.create_study(space=SPACE)
    expected.optimize(lambda trial: trial.params["x"], n_trials=6)
    assert outcomes(study) == outcomes(expected) and len({t.worker for t in study.trials}) == 2


@pytest.mark.slow
def test_a_study_is_resumed_without_its_settings():
    config = ROOT / "examples/slurm/study.toml"
    assert run_atune("run", "j.db", "-c", config, "-n", 1, "--", "echo").returncode == 1
    done = run_atune("run", "j.db", "-n", 2, "-q", "--", "sh", "-c", "echo 4")
    assert (done.returncode, done.stderr) == (0, "") and "study slurm" in done.stdout


def test_neither_colours_nor_another_encoding_cost_a_finished_run():
    [trial] = tune(r"printf 'atune: attr city K\366ln\n\033[32matune: value 2\033[0m\n'")
    assert (trial.values, trial.user_attrs["city"]) == ((2.0,), r"K\udcf6ln")


def test_a_program_has_its_grace_to_write_a_checkpoint_which_counts():
    saving = "sleep 4; echo atune: checkpoint 1 0.5 saved; exit"
    worker = start(f"trap '{saving}' TERM; {FAMILY} wait", "--grace", "60")
    until(lambda: len(pids()) == 3)
    worker.terminate()
    assert worker.wait() == -signal.SIGTERM
    [trial] = atune.replay("j.jsonl").study().trials
    assert (trial.state, trial.intermediates) == ("waiting", ((1, (0.5,)),))


SAVER = """
import multiprocessing, pathlib, signal, sys, time
(loader := multiprocessing.Process(target=time.sleep, args=[600], daemon=True)).start()
def save(*_):
    time.sleep(0.3)
    if loader.is_alive():
        print("atune: checkpoint 1 0.5 saved")
    sys.exit()
signal.signal(signal.SIGTERM, save)
pathlib.Path("ready").touch()
time.sleep(600)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "launch",
    [
        "exec $PYTHON save.py",
        "$PYTHON save.py; true",
        "trap true TERM; $PYTHON save.py; true",
        "$PYTHON save.py | tee log",
        "echo y | $PYTHON save.py",
        "exec $PYTHON -c 'import os; os.system(\"$PYTHON save.py\")'",
    ],
    ids=["alone", "shell", "trap", "tee", "reader", "launcher"],
)
def test_a_program_that_saves_as_it_stops_still_has_its_data_loader(launch, monkeypatch):
    monkeypatch.setenv("PYTHON", sys.executable)
    Path("save.py").write_text(SAVER)
    worker = start(launch, "--grace", "6000")
    until(Path("ready").exists)
    worker.terminate()
    assert worker.wait(60) == -signal.SIGTERM
    [trial] = atune.replay("j.jsonl").study().trials
    assert (trial.state, trial.intermediates) == ("waiting", ((1, (0.5,)),))


@pytest.mark.slow
def test_cancel_stops_a_program_that_prints_nothing():
    worker = start(f"{FAMILY} wait", "-n", "1")
    until(lambda: len(pids()) == 3)
    run_atune("cancel", "j.jsonl", 0)
    worker.wait(100)
    assert not any(map(is_alive, pids()))
