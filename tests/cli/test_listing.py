import json
import math
import signal
import subprocess
import sys

import pytest

import atune
from tests.audit.journals import Cluster, cli, cli_json
from tests.cli.terminal import on_terminal
from tests.support import bowl


@pytest.fixture
def listed(journal):
    cluster = Cluster()
    workers = [cluster.worker(f"node{n}", direction="maximize") for n in range(2)]
    for number, (value, seconds) in enumerate([(2, 5), (9, 1), (math.nan, 3), (7, 9), (8, 2)]):
        worker = workers[number % 2]
        worker.enqueue_trial({"x": -number})
        trial = worker.ask()
        trial.suggest_float("x", -5, 5)
        cluster.clock.advance(seconds)
        worker.tell(trial, value)
    atune.audit.set_aside(cluster, 1, "a leak")
    return cluster.save(journal)


@pytest.mark.parametrize(
    ("options", "numbers"),
    [
        ("--state failed", [2]),
        ("--worker node1", [1, 3]),
        ("--worker 0 --state complete", [0, 4]),
        ("--worker 77_1 --worker nobody", [1, 3]),
        ("--sort value", [4, 3, 0, 1, 2]),
        ("--sort value --reverse", [0, 3, 4, 1, 2]),
        ("--top 2", [4, 3]),
        ("--top 9", [4, 3, 0]),
        ("--sort time --top 2", [3, 0]),
        ("--sort x", [4, 3, 2, 1, 0]),
    ],
)
def test_trials_are_filtered_sorted_and_cut(listed, options, numbers):
    [study] = cli_json("replay", listed, *options.split())["studies"]
    assert [trial["number"] for trial in study["trials"]] == numbers
    rows = cli("replay", listed, *options.split()).stdout.partition("\n\n")[0].splitlines()[1:]
    assert [int(row.split()[0]) for row in rows] == numbers


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--sort y", "choose from x"),
        ("--at soon", "neither a sequence number nor"),
        ("--at :", "neither"),
    ],
)
def test_a_wrong_option_is_named(listed, options, message):
    result = cli("replay", listed, *options.split(), status=2)
    assert (message in result.stderr, result.stdout) == (True, "")


def test_a_time_without_a_date_is_the_latest_such(listed):
    assert "5 trials" in cli("replay", listed, "--at", "3:00").stdout
    assert "nothing was written by then" in cli("replay", listed, "--at", "1999-01-01").stderr


def test_follow_shows_each_change_until_it_is_interrupted(journal):
    study = atune.create_study("s", journal)
    study.optimize(bowl, 2)
    command = [
        sys.executable,
        "-m",
        "atune",
        "replay",
        journal,
        "--follow",
        "--json",
        "--state",
        "complete",
    ]
    # A test run that was started in the background would hand down an ignored SIGINT.
    heeding = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, **heeding) as follower:
        seen = [json.loads(follower.stdout.readline())["trial"]["number"] for _ in range(2)]
        study.optimize(bowl, 3)
        seen.append(json.loads(follower.stdout.readline())["trial"]["number"])
        follower.send_signal(signal.SIGINT)
    assert (seen, follower.returncode) == ([0, 1, 2], 0)


def test_a_long_read_shows_a_bar_on_a_terminal_only(listed):
    script = (
        "import sys, atune.reading.opening as p; p._QUIET_SECONDS = 0\n"
        "import atune; atune.audit.verify(sys.argv[1])"
    )
    assert "reading" in on_terminal([sys.executable, "-c", script, listed])
    assert subprocess.run([sys.executable, "-c", script, listed], capture_output=True).stderr == b""


def test_users_text_is_inert_in_every_command(journal, tmp_path):
    text = "\x1b[2J\x9b31m\u202e\r"

    def objective(trial):
        trial.set_user_attr(text, trial.suggest_categorical(text, [text]))
        trial.report(1.0, 1, checkpoint=text)
        if trial.number:
            raise ValueError(text)
        return 1.0

    atune.create_study(text, journal).optimize(objective, 2)
    commands = [["set-aside", 0, "--reason", text], ["history", 0], ["history", 1], ["audit"]]
    for name, *rest in commands:
        printed = cli(name, journal, *rest).output
        assert "[2J" in printed and printed.replace("\n", "").isprintable()


def test_a_value_that_has_no_range_has_its_column(journal):
    study = atune.create_study("s", journal)
    study.enqueue_trial({"told": 31})
    study.tell(study.ask(), 1.0)
    study.enqueue_trial({"queued": 47})
    header, *rows = (line.split() for line in cli("replay", journal).stdout.splitlines()[:3])
    assert [cells[3:5] for cells in (header, *rows)] == [
        ["queued", "told"],
        ["-", "31"],
        ["47", "-"],
    ]
