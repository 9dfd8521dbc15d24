"""`atune run` with scripts that know nothing of atune."""

import json
import random
import re
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from click.testing import CliRunner

import atune
from atune.cli import main
from atune.runners import program_patterns
from atune.runners.program import Program
from atune.runners.program_arguments import STYLES
from atune.runners.program_lines import Splitter
from atune.runners.program_metrics import Scanner
from atune.runners.program_numbers import read_value
from atune.runners.program_patterns import Metric
from atune.runners.program_result import ResultFile
from atune.storage.logs import logs_in
from tests.support import need_module, run_atune

LOSS, EPOCH_AND_LOSS = r"loss=(\S+)", r"epoch (\S+).*loss=(\S+)"


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def tune(script, *patterns, file=None, trials=1, arguments=(), **settings):
    study = atune.create_study(space={"x": atune.FloatDistribution(0, 1)}, **settings)
    command = ["bash", "-c", script, "bash", "{x}", *arguments]
    program = Program(command, False, metrics=list(map(Metric, patterns)), result_file=file)
    with suppress(atune.TooManyFailures):
        study.optimize(program, trials, grace=1)
    return study.trials


def scan(pieces, *patterns):
    """The reports and the result. A piece is of standard error unless it is text."""
    scanner = Scanner(list(map(Metric, patterns)), str, 0)
    splitters = {str: Splitter(False), bytes: Splitter(True)}
    lines = []
    for arrival, piece in enumerate(pieces):
        data = piece.encode() if isinstance(piece, str) else piece
        lines += splitters[type(piece)].feed(data, arrival)
    lines += [line for splitter in splitters.values() for line in splitter.finish()]
    reports = [report for line in lines for report in scanner.reports(line)]
    return dict([*reports, *scanner.last_report()]), scanner.result()


def trials_of(journal="j.jsonl"):
    return atune.replay(journal).study().trials


def test_a_number_is_read_through_punctuation_unless_it_could_mean_two_things():
    clear = "0.31, 0.31] .31) 0.31% 0.31. '0.31'} 3.1e-1; tensor(0.31) tensor(0.31, tensor([0.31],"
    for text in [*clear.split(), "np.float32(0.31),", "0.31,acc=0.9", "[0.31]"]:
        assert read_value(text) == 0.31, text
    unclear = "0,31 1,234.5 12ms 1.2k 3/10 1.2.3 [0.31, 1:30 N/A info 1_0 0.3±0.1 -"
    for text in [*unclear.split(), "0.3, 0.4"]:
        with pytest.raises(ValueError, match=r"comma|not one plain number"):
            read_value(text)


@pytest.mark.parametrize(
    ("pattern", "pieces", "reports", "result"),
    [
        (LOSS, ["loss=N/A\nloss=3\r", "\nloss=3\r\nlo", "ss=2"], {1: 3, 2: 3, 3: 2}, 2),
        (LOSS, [b"\rloss=3]" * 50, b"\r\x1b[1mloss=\x1b[0m2\x08\x08" * 50], {1: 3, 2: 2}, 2),
        # Ties after a bar that is cleared, at the end of an open one, and in Keras's last draw.
        (LOSS, [b"\r50%\r   \rloss=3\n" * 2], {1: 3, 2: 3}, 3),
        (LOSS, [b"\r 0%| loss=3\n\r50%| loss=3\n"], {1: 3, 2: 3}, 3),
        (LOSS, ["Epoch\n\r1/2\x08\r2/2 - loss=3\n" * 2], {1: 3, 2: 3}, 3),
        (LOSS, ["\rloss=3\rloss=3 saved\n\rloss=3\n\r1/2\x1b[A\rloss=2\n"], {1: 3, 2: 2}, 2),
        # A bar within a bar.
        (LOSS, [b"\rall" + b"\n\rloss=3\x1b[A" * 3 + b"\n"], {1: 3}, 3),
        (EPOCH_AND_LOSS, [b"\n\repoch 1 loss=3\x1b[A\n\repoch 1 loss=2\x1b[A\n"], {1: 2}, 2),
        (EPOCH_AND_LOSS, [b"\r \repoch 1 loss=3\n\r \repoch 1 loss=2\n"], {1: 3}, 2),
        (LOSS, [b"loss=3\n", "loss=3\n", "loss=2\n", b"loss=2\n"], {1: 3, 2: 2}, 2),
        (LOSS, [b"\rloss=3", b"\rloss=2", "final loss=1\n", b"\n"], {1: 3}, 1),
        (EPOCH_AND_LOSS, ["epoch 0/9 loss=3\nepoch 5: loss=4\nepoch 0 loss=3"], {0: 3, 5: 4}, 3),
        (
            EPOCH_AND_LOSS,
            [b"\repoch 0 loss=3\repoch 1 loss=3\n\rValidation\x1b[A\repoch 1 loss=2\n"],
            {0: 3, 1: 2},
            2,
        ),
        (r"(a|b)=(?P<value>\S+) at (?P<step>\d+)", ["b=7 at 20\n"], {20: 7}, 7),
        (LOSS, ["loss=3 best_loss=9\nloss=2 val/loss=8\nbest_loss=7\n"], {1: 3, 2: 2}, 2),
        (EPOCH_AND_LOSS, ["epoch 1 ema_loss=8 loss=3 best_loss=9\n"], {1: 3}, 3),
        (EPOCH_AND_LOSS, ["epoch 1 | loss=3 | best loss=1\n"], {1: 3}, 3),
        (r"Val Loss: (\S+)", ["Val Loss: 3\nBest Val Loss: 3\nVal Loss: 4\n"], {1: 3, 2: 4}, 4),
        (r"Val Loss: (\S+)", ["Best Val Loss: 3\n"], {1: 3}, 3),
        (LOSS, ["loss=mse\nval_loss=3\nval_loss=2\n"], {1: 3, 2: 2}, 2),
        (r"(?i)loss=([0-9.+eE-]+)", ["Loss=1e-1 BestLoss=9\n"], {1: 0.1}, 0.1),
        (LOSS, ["loss=3\nbatch 2/2loss=2\n"], {1: 3, 2: 2}, 2),
        (r"val.*?loss (\S+)", ["val/loss 3 | train loss 1\n"], {1: 3}, 3),
        (r"[Ll]oss=(\S+)", ["Loss=3\nbest_loss=1\n"], {1: 3}, 3),
        (r"epoch.*loss=(\S+)", ["epoch 1 loss=3 best_loss=1\n"], {1: 3}, 3),
        (r".*loss=(\S+)", ["loss=4 loss=3 best_loss=1\n"], {1: 3}, 3),
        (r"acc\W+([\d.]+)", ["{'eval_acc': '3'}\neval_acc           =  2\n"], {1: 3, 2: 2}, 2),
        (r"loss=([\d.]+)", ["loss=3\n2027-01-01 info: lr=1e-05, min=-inf\n"], {1: 3}, 3),
        (LOSS, ["loss=3 and so loss=3.0\n"], {1: 3}, 3),
        (LOSS, ["\r[9/9, loss=3] loss=2\n"], {1: 2}, 2),
        (r"(\d+): loss=(\S+)", ["1: loss=3 2: loss=2\n"], {2: 2}, 2),
        (r"loss=([\d.]+)", ["loss=3\nloss=nan\nloss=2\nloss=N/A\n"], {1: 3, 2: 2}, 2),
        (r"loss=(?!nan)(\S+)", ["loss=3\nloss=nan\n"], {1: 3}, 3),
        (r"val loss=([\d.]+)", ["val loss=3\ntest loss=-1\n"], {1: 3}, 3),
        (
            r"'eval_loss': (?P<value>\S+).*'epoch': (?P<step>\S+)",
            ["{'eval_loss': '3', 'epoch': '1'}\n{'eval_loss': 2, 'epoch': 2.0}\n"],
            {1: 3, 2: 2},
            2,
        ),
    ],
)
def test_matches_are_reports_and_the_last_is_the_result(pattern, pieces, reports, result):
    assert scan(pieces, pattern) == ({step: [v] for step, v in reports.items()}, [result])


def test_a_step_is_reported_once_every_objective_has_it():
    log = "loss=3\nacc=50%\nloss=2\nacc=60%\nloss=1\n"
    assert scan([log], LOSS, r"acc=(\S+)") == ({1: [3, 50], 2: [2, 60]}, [1, 60])


@pytest.mark.parametrize(
    ("pattern", "script", "error"),
    [
        (LOSS, "echo loss=1; exit 3", "exit status 3"),
        (LOSS, "echo 0.5", "matched no line"),
        (LOSS, "echo loss=1; echo loss=nan,", "NaN"),
        (LOSS, "echo loss=1; echo loss=0,5", "'0,5', has a comma"),
        (r"loss=([\d.]+)", "echo loss=1e-05", "only a part of a number"),
        (r"loss.*(\d+\.\d+)", "echo loss=12.5", "only a part of a number"),
        (r"loss.*?([\d.]+)", "echo loss=-2.5", "only a part of a number"),
        (r"loss=([\d.]+)", "echo loss=1; echo loss=nan", "'nan', does not fit"),
        (r"loss=([\d.]+)", "echo loss=1; echo loss=-0.2 best_loss=1", "does not fit"),
        (r"loss: (\d+\.\d+)", "echo loss: 0.5; echo loss: 1e-05", "'1e-05', does not fit"),
        (r"loss: ([\d.]+)", "printf 'loss: %5.2f\\n' 12.5 nan", "'nan', does not fit"),
        (r"loss: ([\d.]+)", "printf 'loss: %5.2f\\n' 12.5 2.5", "'2.50', does not fit"),
        (r"a=[\d.]+ b=([\d.]+)", "printf 'a=%s b=%s\\n' 1 1 nan inf", "'inf', does not fit"),
        (r"epoch (\d+): ([\d.]+)", "printf 'epoch %s: %s\\n' 1 1 2 nan", "'nan', does not fit"),
        (LOSS, "echo loss=9; echo val_loss=2; echo val_loss=1", "under a longer name"),
        (LOSS, "echo loss=2, test loss=1", "one of several"),
        (LOSS, "echo train_loss=1; echo val_loss=2", "give the whole name"),
        (r"loss=(\S+) epoch (\d+)", "echo loss=0.5 epoch 1", "the first is the step"),
        (r"(?:a|aa)+=(\d)", f"echo {'a' * 80}=x", "too slow on a line of 82"),
    ],
)
def test_a_log_without_a_result_fails_its_trial_with_the_cause(pattern, script, error, monkeypatch):
    monkeypatch.setattr(program_patterns, "MATCH_SECONDS", 0.1)
    [trial] = tune(script, pattern)
    assert trial.state == "failed" and error in trial.error


def test_a_logged_curve_is_pruned_as_a_reported_one_is():
    def run(line, *patterns):
        scheduler = atune.schedulers.Asha(max_resource=4, reduction_factor=2)
        script = f"for i in 1 2 3 4; do {line}; done"
        trials = tune(script, *patterns, trials=4, scheduler=scheduler)
        return [(trial.state, trial.intermediates) for trial in trials]

    expected = run("echo atune: report $i $1")
    assert {state for state, _ in expected} == {"complete", "pruned"}
    assert run("echo INFO epoch $i: loss=$1, >&2", EPOCH_AND_LOSS) == expected


@pytest.mark.parametrize("pattern", [r"loss=(\S+)", r"loss=.(\S{7})", None])
def test_a_secret_that_is_caught_or_written_stays_out_of_the_error(pattern):
    source = {"file": None if pattern else ResultFile("r"), "arguments": ["xhunter2hunter2"]}
    [trial] = tune("echo loss=$2; echo $2 >r", *filter(None, [pattern]), **source)
    assert "[hidden]" in trial.error and "hunter2" not in trial.error


@pytest.mark.parametrize(
    ("content", "keys", "expected"),
    [
        (b"\xef\xbb\xbf.5\r\n", [], 0.5),
        ("0.5\r\n".encode("utf-16"), [], 0.5),
        ('{"a": 1, "loss": 0.5}'.encode("utf-16"), [], 0.5),
        (b'{"note": "caf\xe9", "a.b": "0.5"}', ["a.b"], 0.5),
        (b'{"val": {"loss": [2, 1, 0.5]}}', ["val.loss.-1"], 0.5),
        (b'{"val": {}, "val.loss": [2, 0.5]}', ["val.loss.-1"], 0.5),
        (b"[0.5]", [], 0.5),
        (b'{"a": 1, "b": 2}', [], "has no key 'loss': it has a, b"),
        (b'{"loss": true}', [], "has true where a number should be"),
        (b'{"loss": 1', [], "not valid JSON"),
        (b"loss = 0.5", ["loss"], "is not a JSON object"),
        (b"0,5", [], "has a comma"),
        (b"1\n2\n", [], "several lines"),
        (b"", [], "is empty"),
    ],
)
def test_a_result_file_is_read_or_refused_with_the_cause(content, keys, expected):
    Path("saved").write_bytes(content)
    [trial] = tune("cp saved r", file=ResultFile("r", keys, ["loss"]))
    assert expected in trial.error if isinstance(expected, str) else trial.value == expected


def test_a_file_from_an_earlier_trial_is_neither_a_result_nor_deleted():
    script = "[[ $ATUNE_TRIAL_NUMBER = [13] ]] && echo 7 >r; true"
    missing, first, stale, again = tune(script, file=ResultFile("r"), trials=4)
    assert "cannot read r: No such file" in missing.error and "left from earlier" in stale.error
    assert first.value == again.value == 7 and Path("r").read_text() == "7\n"


def test_a_changed_metric_or_script_is_named_and_a_changed_argument_is_not():
    def is_noticed(pattern, *arguments):
        call = ["run", "j.jsonl", "--float", "x=0:1", "-n", "1", "--metric", pattern]
        return "code has changed" in run_atune(*call, "--", "sh", "t.sh", *arguments).stderr

    Path("t.sh").write_text("echo loss=1 val_loss=2")
    assert not is_noticed(LOSS) and not is_noticed(LOSS, "--token=hunter2")
    assert is_noticed(r"val_loss=(\S+)")
    Path("t.sh").write_text("echo loss=3")
    assert is_noticed(LOSS)


def test_a_program_keeps_its_own_log_in_its_folder():
    [trial] = tune('echo mine >"$ATUNE_FOLDER/output.log"; echo loss=1', LOSS)
    assert (trial.saved_folder / "output.log").read_text() == "mine\n"
    assert [log.read_text() for log in logs_in(trial.saved_folder)] == ["loss=1\n"]


def test_trials_that_a_wrong_pattern_failed_are_rerun_as_the_message_says():
    def run(*flags):
        program = "--", "sh", "-c", "echo loss={x}"
        return run_atune("run", "j.jsonl", "--float", "x=0:1", "-n", 2, *flags, *program)

    run("--metric", r"los=(\S+)")
    assert "--rerun-failed runs the 2 that failed" in run("--metric", LOSS).stderr
    run("--metric", LOSS, "--rerun-failed")
    trials = trials_of()
    assert [trial.value for trial in trials[2:]] == [trial.params["x"] for trial in trials[:2]]


def test_the_log_shows_the_end_of_a_long_error(caplog):
    tune("seq 1000 >&2; echo the cause >&2; exit 1")
    assert "exit status 1" in caplog.messages[0] and "the cause" in caplog.messages[0]


def test_a_second_worker_is_refused_a_shared_result_file():
    call = ["run", "j.jsonl", "--float", "x=0:1", "-n", "1", "--result-file", "./r", "--", "true"]
    with ResultFile("r").reserved("j.jsonl"):
        done = run_atune(*call)
    assert done.returncode == 2 and "another worker is using ./r" in done.stderr
    assert not trials_of()


@pytest.mark.parametrize(
    ("flags", "error"),
    [
        ("--metric loss", "no group for the value"),
        ("--metric (", "not a regular expression"),
        ("--metric (a)(b)(c)", "too many groups"),
        ("--metric (a) --metric (b)", "2 time(s) for 1 objective(s)"),
        ("--metric (a) --metric (b)(c) --direction minimize --direction minimize", "or in none"),
        ("--result-key a", "needs --result-file"),
        ("--result-file {x}.json -j 2", "2 programs at once would share"),
        ("--result-file {ATUNE_TRAIL_NUMBER}", "did you mean {ATUNE_TRIAL_NUMBER}"),
        ("--switch x", "only be true and false"),
        ("--switch --amp", "a name alone"),
    ],
)
def test_a_wrong_call_is_refused_before_anything_is_written(flags, error):
    call = ["run", "j.jsonl", "--float", "x=0:1", "-n", "1", *flags.split(), "--", "true"]
    done = CliRunner().invoke(main, call)
    assert done.exit_code == 2 and error in done.stderr and not list(Path().iterdir())


def test_a_forgotten_direction_adds_no_study_to_a_journal_that_exists():
    atune.create_study("first", "j.jsonl")
    before = Path("j.jsonl").read_bytes()
    call = "run j.jsonl --study second --float x=0:1 -n 1 --metric (a) --metric (b) -- true"
    done = CliRunner().invoke(main, call.split())
    assert "2 time(s) for 1 objective(s)" in done.stderr
    assert Path("j.jsonl").read_bytes() == before


ARGPARSE = """
import argparse, json, os
parser = argparse.ArgumentParser()
parser.add_argument("--shift", type=float)
parser.add_argument("--tag")
parser.add_argument("--amp", action="store_true")
args = parser.parse_args()
with open(os.environ["ATUNE_TRIAL_NUMBER"] + ".json", "w") as file:
    json.dump({"seen": vars(args), "loss": args.shift, "cost": args.amp + 1}, file)
"""


@pytest.mark.slow
def test_argparse_gets_spaced_values_and_switches_from_a_settings_file():
    Path("train.py").write_text(ARGPARSE)
    settings = """
        style = "space"
        switch = "amp"
        result_file = "{ATUNE_TRIAL_NUMBER}.json"
        direction = ["minimize", "minimize"]
        metric_names = ["cost", "loss"]
        sampler = "Grid"
    """
    Path("s.toml").write_text(settings)
    space = ["--choice", "shift=-1.5e-07,-1e+22", "--choice", "tag=-a"]
    for more in ([*space, "-n", 2], ["-n", 4]):  # The second call leaves the space out.
        run_atune(
            "run", "j.jsonl", "-c", "s.toml", "-j", 2, *more, "--", sys.executable, "train.py"
        )
    assert len({(trial.params["shift"], trial.params["amp"]) for trial in trials_of()}) == 4
    for trial in trials_of():
        assert json.loads(Path(f"{trial.number}.json").read_text())["seen"] == trial.params
        assert trial.values == (trial.params["amp"] + 1, trial.params["shift"])


def test_a_switch_goes_where_its_placeholder_is():
    show = ["sh", "-c", "echo atune: attr seen $*; echo atune: value 1", "sh"]
    flags = ["--switch", "amp", "--sampler", "Grid"]
    run_atune("run", "j.jsonl", *flags, "--", *show, "{amp}", "fit", "amp-{amp}")
    seen = {trial.params["amp"]: trial.user_attrs["seen"] for trial in trials_of()}
    assert seen == {True: "--amp fit amp-true", False: "fit amp-false"}


def test_a_result_key_is_not_taken_for_a_secret():
    flags = ["--float", "x=0:1", "-n", 1, "--result-file", "r", "--result-key", "eval_loss"]
    run_atune("run", "j.jsonl", *flags, "--", "sh", "-c", "echo {} >r")
    assert "has no key 'eval_loss'" in trials_of()[0].error


def test_hydras_parser_reads_each_value_back():
    need_module("hydra")
    from hydra.core.override_parser.overrides_parser import OverridesParser

    draw, parser = random.Random(0), OverridesParser.create()
    values = [1e-05, -1e22, float("inf"), -3, True, None, "", "8", "True", "nan", "[CLS]", "a/b-c"]
    values += [
        "".join(draw.choices("\\\\''\"a1 ,=[({$é\n", k=draw.randint(1, 7))) for _ in range(300)
    ]
    for value in values:
        read = parser.parse_overrides(STYLES["hydra"]("a.b", value))[0].value()
        assert (read, type(read)) == (value, type(value))


HYDRA = """
import json, logging, hydra, omegaconf

@hydra.main(version_base=None, config_path=".", config_name="config")
def main(cfg):
    with open("seen.json", "w") as file:
        json.dump(omegaconf.OmegaConf.to_container(cfg), file)
    logging.info(f"val_loss={cfg.model.rate}")

main()
"""


def test_a_hydra_script_gets_values_of_the_types_that_were_typed():
    need_module("hydra")
    Path("train.py").write_text(HYDRA)
    Path("config.yaml").write_text("{model: {rate: 1}, dims: [], bias: true, tag: a, amp: 0}")
    choices = ["model.rate=1e-3", "dims=[64,32]", "bias=False", 'tag="it\'s, 8"', "+id=007"]
    flags = [word for choice in choices for word in ("--choice", choice)]
    flags += ["--style", "hydra", "--switch", "amp", "--metric", LOSS, "-n", 1]
    run_atune("run", "j.jsonl", *flags, "--", sys.executable, "train.py")
    [trial] = trials_of()
    expected = {"model": {"rate": 0.001}, "dims": [64, 32], "bias": False, "tag": "it's, 8"}
    expected |= {"id": "007", "amp": trial.params["amp"]}
    assert json.loads(Path("seen.json").read_text()) == expected and trial.value == 0.001
    assert "val_loss" in (trial.saved_folder / "hydra/train.log").read_text()


@pytest.mark.parametrize(
    ("word", "seen"),
    [("hydra.run.dir=a", "hydra.run.dir=a x=1"), ("y={x}", "y=1 hydra.run.dir=.*/0/hydra'")],
)
def test_hydra_gets_the_users_folder_or_else_the_trials_even_with_placeholders_alone(word, seen):
    flags = "--choice", "x=1", "--style", "hydra", "-n", 1
    run_atune("run", "j.jsonl", *flags, "--", "sh", "-c", 'echo "$@" >seen; echo 1', "sh", word)
    assert re.fullmatch(seen, Path("seen").read_text().strip())
