"""A redacted copy holds nothing private, and proves what its source does."""

import gzip
import os
import re
import subprocess
import sys
from dataclasses import replace

import pytest
from click.testing import CliRunner

import atune
from atune.audit import audit, diff, redact, repair, verify
from atune.audit.redacting.private import Private
from atune.audit.redacting.rules import RULES
from atune.cli import main
from atune.journal.records import SHAPES, SKIPPABLE_SHAPES
from atune.storage.converting import convert
from tests.journal.reading import chained, golden, records_in
from tests.support import run_atune
from tools.goldens.stage import forge
from tools.goldens.studies import STORIES

USER, HOST, JOB, FOLDER = "zebulon", "quasar", "86753091", "xylophone"
SCRIPT = """
import dataclasses, getpass, os, pathlib, platform, signal, socket, sys
real = os.uname()
name = f"quasar{sys.argv[1]}.example.org"
socket.gethostname = platform.node = lambda: name
os.uname = lambda: os.uname_result((real[0], name, *real[2:]))
import atune
from atune.cli import main
from atune.samplers.protocol import Proposal
from atune.schedulers.protocol import Decision

HERE = pathlib.Path.cwd()
ME = f"{getpass.getuser()} on {name} in {HERE}, job {os.environ['SLURM_JOB_ID']}"

def train(trial):
    rate, saved = trial.suggest_float("rate", 0, 1), trial.checkpoint
    loss = float(pathlib.Path(saved.reference).read_text()) if saved else 1.0
    for step in range(saved.step + 1 if saved else 1, 7):
        loss *= 1 - rate / 2
        (path := trial.folder / f"{step}.pt").write_text(repr(loss))
        trial.report(loss, step, checkpoint=str(path))
        if trial.should_prune():
            raise atune.TrialPruned(ME)
    return loss

def mixed(trial):
    x = trial.suggest_float("x", 0, 1)
    attrs = {"output_dir": str(HERE), "nested": {ME: 1}, ME: 2, "val/loss": [x, True], "tag": "v2"}
    for key, value in (attrs | {"job": int(os.environ["SLURM_JOB_ID"])}).items():
        trial.set_user_attr(key, value)
    trial.report(x, 1)
    if trial.number == 1 and sys.argv[1] == "1":
        os.kill(os.getpid(), signal.SIGKILL)
    if trial.number in (3, 4):
        raise (OSError(ME) if trial.number == 3 else OSError("the disk is full"))
    if trial.number == 5:
        raise atune.TrialPruned(ME)
    (model := HERE.parent / f"xylophone-{trial.number}.pt").write_text(repr(x))
    trial.record_file(model)
    return x

@dataclasses.dataclass
class Own:
    where: str = ME
    def sample(self, request):
        return Proposal(dict.fromkeys(request.space, 0.5), {"by": ME})
    def judge(self, view, number):
        return Decision("continue", ME, {"by": ME, ME: 1})

if __name__ == "__main__":
    failover = atune.Replace()
    study = atune.create_study("mixed", "j.jsonl", sampler=atune.samplers.Tpe(), failover=failover)
    study.optimize(mixed, 7, catch=(OSError,))
    study.set_user_attr("about", ME)
    study.enqueue_trial({"x": 0.25})
    atune.audit.cancel("j.jsonl", 7, "mixed", reason=ME)
    atune.audit.set_aside("j.jsonl", 0, ME, "mixed")
    pbt = atune.schedulers.Pbt(population_size=4, interval_steps=2, max_resource=6)
    atune.create_study("forks", "j.jsonl", scheduler=pbt, seed=1).optimize(train, 8)
    atune.create_study("zebulon's", "j.jsonl", sampler=Own(), scheduler=Own()).optimize(mixed, 1)
    other = atune.create_study("zebulon's", HERE / "xylophone.jsonl")
    other.optimize(mixed, 1)
    atune.create_study("carried", "j.jsonl").add_trials(other.trials)
    program = ["sh", "-c", 'echo "$0" >&2; exit 3', ME]
    options = ["--study", "program", "-n", "1", "--float", "x=0:1"]
    main(["run", "j.jsonl", *options, "--", *program, "{x}"])
"""


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """An import, a kill, a torn line, forks, a program, carried trials and a user's own classes."""
    optuna = pytest.importorskip("optuna")
    (folder := tmp_path_factory.mktemp("private") / FOLDER).mkdir()
    backend = optuna.storages.journal.JournalFileBackend(str(old := folder / f"{USER}.log"))
    theirs = optuna.create_study(storage=optuna.storages.JournalStorage(backend), study_name="old")
    theirs.optimize(lambda t: t.set_user_attr("at", str(old)) or t.suggest_float("x", 0, 1), 2)
    old.write_text(old.read_text() + f"{USER} is torn\n")
    (folder / "train.py").write_text(SCRIPT)
    options = {"cwd": folder, "env": os.environ | {"LOGNAME": USER, "SLURM_JOB_ID": JOB}}
    run_atune("import", old, "-o", path := folder / "j.jsonl", **options)
    for worker in "12":
        command = [sys.executable, "train.py", worker]
        done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
        if worker == "1":
            path.write_bytes(path.read_bytes() + f'{{"seq":99,"op":"report","{folder}'.encode())
    assert "program" in [it.study_name for it in atune.replay(path).studies], done.stderr
    return path


@pytest.fixture(scope="module")
def copy(source):
    return redact(source, source.parent.parent / "public.jsonl")


def call(*arguments):
    done = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    return done.exit_code, done.output


def read(path):
    with open(path, "rb") as file:
        return file.read()


def test_every_field_of_every_record_has_a_rule():
    for op, shape in (SHAPES | SKIPPABLE_SHAPES).items():
        if op != "signature":  # It is never copied.
            assert RULES[op].keys() >= (shape.required | shape.optional).keys(), op


def test_no_user_host_job_or_path_is_in_the_copy(source, copy):
    before, after = read(source).decode(), read(copy.path).decode()
    tokens = [
        it.about[k] for it in atune.replay(source).state.workers[1:] for k in ("token", "machine")
    ]
    for secret in (USER, HOST, JOB, FOLDER, "Traceback", '"pid"', "train.py", *tokens):
        assert secret in before and secret not in after, secret
    for op in ("seal", "retry", "origin", "loss", "import", "set_aside", "decision"):
        assert after.count(f'"op":"{op}"') == before.count(f'"op":"{op}"') > 0, op
    assert set(re.findall(r'[^"]*/[^"]*', after)) <= {"val/loss"}


def test_the_copy_verifies_replays_and_rederives_the_same(source, copy):
    head = atune.replay(source).head
    assert verify(copy.path).redactions[0][0] == head == copy.source_head
    assert head.hash in call("verify", copy.path)[1] and head.hash in call("audit", copy.path)[1]
    ours, theirs = (audit(path, rederive=True) for path in (source, copy.path))
    assert theirs.sound and sum(each.decisions_matched for each in theirs.rederived) > 10
    for one, other in zip(ours.rederived, theirs.rederived, strict=True):
        assert replace(one, study=other.study) == other
        assert diff(source, copy.path, one.study, other.study) is None

    def essence(found):
        kept = (it for it in found.findings if "source_head" not in it.evidence)
        heads = {found.replayed.line(seq) for seq in (head.seq, copy.head.seq)}
        return [(it.topic, it.level, {*it.lines} - heads, it.trials) for it in kept]

    assert essence(ours) == essence(theirs)


def test_a_fork_and_a_failure_are_reproduced_and_a_file_is_known_from_the_copy(source, copy):
    fork = [t for t in atune.replay(copy.path).study("forks").trials if t.parent is not None][-1]
    options = {"cwd": source.parent, "env": os.environ | {"SLURM_JOB_ID": JOB}}
    script = SCRIPT.replace("sys.argv[1]", "'2'").partition("if __name__")[0]
    (source.parent / "again.py").write_text(script)
    for study, number, name in ("forks", fork.number, "train"), ("mixed", 3, "mixed"):
        which = "--study", study, "--objective", f"again.py:{name}"
        done = run_atune("reproduce", copy.path, number, *which, **options)
        assert done.returncode == 0, done.stdout + done.stderr
    [check] = verify(copy.path, files=[source.parent.parent / f"{FOLDER}-6.pt"]).files
    assert check[1:] == ("same", "mixed", 6)


def test_attributes_keep_their_numbers_and_the_command_says_what_it_dropped(source, tmp_path):
    status, said = call("redact", source, "-o", out := tmp_path / "o.db", "--keep-attr", "tag")
    attrs = (trial := atune.replay(out).study("mixed").trials[6]).user_attrs
    assert attrs["val/loss"] == [trial.value, True] and attrs["tag"] == "v2"
    assert attrs["output_dir"] == attrs["job"] == attrs["nested"] == "[redacted]"
    assert status == 0 and "'output_dir'" in said and "'tag'" not in said and "atune sign" in said
    said = call("redact", source, "-o", tmp_path / "p.jsonl", "--keep-attr", "output_dir")[1]
    assert f"the copy contains '{source.parent}' (a path)" in said
    assert call("redact", source, "-o", tmp_path / "q.jsonl", "--keep-attr", "typo")[0] == 2


@pytest.mark.parametrize("choice", ["/data/a", "data/a.csv", f"{USER}s-net", "C:\\data"])
def test_a_private_choice_is_published_only_on_request(journal, tmp_path, monkeypatch, choice):
    monkeypatch.setenv("LOGNAME", USER)
    atune.create_study(storage=journal).ask().suggest_categorical("data", ["plain", choice])
    monkeypatch.setenv("LOGNAME", "another")
    status, said = call("redact", journal, "-o", out := tmp_path / "out.jsonl")
    assert status == 2 and repr(choice) in said and not out.exists()
    status, said = call("redact", journal, "-o", out, "--allow-private")
    assert status == 0 and repr(choice) in said and diff(journal, out) is None


def test_a_short_name_is_private_only_as_a_word():
    private = Private([{"user": "al", "host": "n1.example.org", "job": "4711_3"}])
    texts = ["AL_run", "al2", "on n1", "run4711", "val/loss", "normal", "cnn1", "147110"]
    assert list(map(private.within, texts)) == ["a user"] * 2 + ["a host", "a job id"] + [None] * 4


@pytest.mark.parametrize("story", STORIES)
def test_every_golden_story_keeps_its_seqs_and_its_trials(story, tmp_path):
    (path := tmp_path / "j.jsonl").write_bytes(golden(f"studies/{story}"))
    done = redact(path, tmp_path / "out.jsonl", allow_private=True)
    assert "unknown field" not in done.removed and done.head.seq == done.source_head.seq + 1
    assert not verify(done.path).signatures
    for one, other in zip(*(atune.replay(it).studies for it in (path, done.path)), strict=True):
        assert diff(path, done.path, one.study_name, other.study_name) is None


def test_what_a_later_version_adds_is_left_out_and_counted(tmp_path):
    records = records_in(golden("studies/published"))
    for record in records:
        for name in ("sampler", "platform", "provenance", "budget", "seed_protocol"):
            record.get(name, {})["later"] = USER
        record["later"] = USER
    later = {"op": USER, "skippable": True}
    (path := tmp_path / "j.jsonl").write_bytes(forge(chained(records), later, {"op": "heartbeat"}))
    done = redact(path, tmp_path / "out.jsonl")
    assert USER.encode() not in read(done.path) and verify(done.path).sound
    assert done.removed["unknown record"] == done.removed["signature"] == 1
    assert done.removed["unknown field"] > len(records)


def test_a_gpu_keeps_its_index_and_loses_its_uuid(tmp_path):
    records = records_in(golden("studies/optimize"))
    claims = [it | {"device": "1,GPU-8f3a"} if it.get("to") == "running" else it for it in records]
    (path := tmp_path / "j.jsonl").write_bytes(chained(claims))
    copied = records_in(read(redact(path, tmp_path / "out.jsonl").path))
    assert {record.get("device") for record in copied} == {None, "1,device-1"}


def test_any_sound_copy_is_read_and_nothing_else(source, copy, tmp_path):
    (packed := tmp_path / "j.gz").write_bytes(gzip.compress(read(source)))
    for index, path in enumerate([packed, convert(source, tmp_path / "j.db").path]):
        assert redact(path, tmp_path / f"{index}.jsonl").removed == copy.removed
    (damaged := tmp_path / "bad.jsonl").write_bytes(read(source).replace(b"cancelled", b"x", 1))
    before, out = sorted(tmp_path.iterdir()), tmp_path / "out.jsonl"
    assert call("redact", damaged, "-o", out)[0] == 1
    assert "atune import" in call("redact", source.parent / f"{USER}.log", "-o", out)[1]
    assert "overwrites nothing" in call("redact", source, "-o", damaged)[1]
    assert sorted(tmp_path.iterdir()) == before
    redact(repair(damaged, tmp_path / f"{USER}.jsonl").path, out)
    assert not re.search(f"{USER}|{HOST}|{JOB}|{FOLDER}", out.read_text())
