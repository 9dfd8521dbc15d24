import gzip
import json
import os
import shlex
import stat
import subprocess
import sys

import pytest

import atune
from atune import schedulers
from atune.audit import repair, verify
from tests.audit.journals import Cluster, cli, cli_json, climbing, forge, interleave, line_of
from tests.support import ROOT, bowl, records

STUDY = {"seed": 7, "direction": "maximize"}


def played(path, workers=1, objective=bowl, trials=60, **arguments):
    cluster = Cluster()
    handles = [cluster.worker(f"node{n}", **STUDY | arguments) for n in range(workers)]
    interleave(handles, objective, trials)
    return cluster.save(path).read_bytes().splitlines(keepends=True)


def results(source):
    """Each trial that ranks, with all that its rank means."""
    reader = source if isinstance(source, atune.Study) else atune.replay(source).study()
    with reader.folded() as (_, study):
        return {
            t.number: (t.state, t.params()[0], t.values, t.extras.constraints)
            for t in study.trials
            if t.objective_value() and t.extras.set_aside is None
        }


def mend(journal, lines, **told):
    """Repair a journal of these lines. The path of the new one."""
    journal.write_bytes(b"".join(lines))
    (out := journal.with_name("out.jsonl")).unlink(missing_ok=True)
    repair(journal, out, **told)
    return out


def fenced(trial):
    value = bowl(trial)
    trial.record_constraints([value - 12])
    return value


@pytest.mark.slow
@pytest.mark.parametrize(
    ("workers", "objective"), [(1, bowl), (4, fenced)], ids=["sequential", "parallel"]
)
def test_any_one_line_costs_at_most_three_finished_trials(journal, workers, objective):
    lines = played(journal, workers, objective)
    truth = results(journal)
    for at in range(len(lines)):
        out = mend(journal, lines[:at] + lines[at + 1 :])
        # Resumed as by the same script, in memory to be quick. Opening it checks every line.
        study = atune.create_study("s", atune.MemoryStorage(out.read_bytes()), **STUDY)
        kept = results(study)
        assert len(kept) >= 57, at
        assert all(truth[number] == kept[number] for number in kept), at
        assert not study.counts["running"], at
        study.optimize(objective, 61)
        assert study.counts["complete"] + study.counts["failed"] == 61, at
        assert study.counts["failed"] <= 1 and study.get_trial(60).state == "complete", at


@pytest.mark.parametrize(
    "scheduler",
    [
        schedulers.Asha(promote=True, max_resource=9),
        schedulers.Pbt(population_size=3, interval_steps=4, max_resource=9),
    ],
)
def test_pauses_and_forks_survive_the_loss_of_a_line(journal, scheduler):
    lines = played(journal, 2, climbing, 5, scheduler=scheduler)
    truth = results(journal)
    for at in range(4, len(lines), 2):
        out = mend(journal, lines[:at] + lines[at + 1 :])
        kept = results(out)
        assert all(truth[number] == kept[number] for number in kept), at
        assert len(kept) >= len(truth) - 2, at
        assert not any("cannot be carried" in loss["why"] for loss in records(out, "loss")), at
        study = atune.create_study("s", atune.MemoryStorage(out.read_bytes()), scheduler=scheduler)
        study.optimize(climbing, 6)
        assert not study.counts["running"] + study.counts["waiting"], at


@pytest.fixture
def lines(journal):
    return played(journal, trials=30)


def test_an_edited_result_is_never_believed(journal, lines):
    truth, at = results(journal), line_of(journal, to="complete", trial=10) - 1
    lines[at] = lines[at].replace(b'"values":[', b'"values":[9')
    out = mend(journal, lines)
    assert results(out) == {number: truth[number] for number in truth if number != 10}
    assert atune.replay(out).study().trials[10].state == "waiting"
    [origin], losses = records(out, "origin"), records(out, "loss")
    assert origin["details"]["damage"] == f"wrong-hash at line {at + 1}"
    assert origin["details"]["journal"] == json.loads(lines[0])["id"] != records(out)[0]["id"]
    assert [(loss["details"]["lines"], loss.get("trial")) for loss in losses] == [
        ([at + 1], None),
        ([], 10),
    ]
    assert "lost: it has no end" in cli("history", out, 10).stdout


def test_a_result_after_a_gap_is_not_believed_either(journal, lines):
    at = line_of(journal, to="complete", trial=10) - 1
    lines[at - 1 : at + 1] = [lines[at].replace(b'"values":[', b'"values":[9')]
    assert 10 not in results(mend(journal, lines))


def _flip_hash(line):
    return line[:-4] + (b"0" if line[-4:-3] != b"0" else b"1") + line[-3:]


HARMLESS = {
    "swapped": lambda ls: [*ls[:40], ls[41], ls[40], *ls[42:]],
    "repeated": lambda ls: [*ls[:40], *ls[37:]],
    "run together": lambda ls: [*ls[:40], ls[40].rstrip(), *ls[41:]],
    "CR for LF": lambda ls: [line.replace(b"\n", b"\r") for line in ls],
    "junk": lambda ls: [*ls[:40], b"\xff\xfe<<<<<<< HEAD\n", b"\0" * 5000, *ls[40:]],
    "a flipped hash": lambda ls: [*ls[:40], _flip_hash(ls[40]), *ls[41:]],
    "text before the header": lambda ls: [b"$ cat journal.jsonl\n", *ls],
    "spaces from a formatter": lambda ls: [
        json.dumps(json.loads(x)).encode() + b"\r\n" for x in ls
    ],
    "another journal after it": lambda ls: [*ls, (ROOT / "golden/studies/fan.jsonl").read_bytes()],
}


@pytest.mark.parametrize("name", HARMLESS)
def test_damage_that_destroys_nothing_costs_nothing(journal, lines, name):
    truth = atune.replay(journal).study().trials
    out = mend(journal, HARMLESS[name](lines))
    assert not verify(journal).sound
    assert atune.replay(out).study().trials == truth


def test_a_block_of_nuls_costs_only_the_trials_in_it(journal, lines):
    truth, content = results(journal), b"".join(lines)
    out = mend(journal, [content[:10_000], b"\0" * 4096, content[14_096:]])
    kept = results(out)
    assert all(truth[number] == kept[number] for number in kept)
    assert 23 <= len(kept) < 30
    assert len(atune.replay(out).study().trials) == 30


@pytest.mark.parametrize("path", sorted(ROOT.glob("golden/*/*.jsonl")), ids=lambda path: path.stem)
def test_no_golden_loses_a_result_that_a_reader_shows(path, tmp_path):
    try:
        before = atune.replay(path, partial=True)
    except (atune.NotAJournal, atune.NewerFormat) as error:
        with pytest.raises(type(error)):
            repair(path, tmp_path / "out")
        return
    except atune.Damage:
        return
    if before.state.writer_version > 1:
        with pytest.raises(atune.NewerFormat):
            repair(path, tmp_path / "out")
        return
    repair(path, tmp_path / "out")
    after = atune.replay(tmp_path / "out")
    for study in before.studies:
        mended = after.study(study.name).trials
        assert all(repr(t) == repr(mended[t.number]) for t in study.trials if t.state.is_finished())
        assert before.damage or len(mended) == len(study.trials)


def test_a_torn_commit_stays_void_even_if_its_seal_is_lost(journal):
    study = atune.create_study("s", journal)
    study.optimize(bowl, 5)
    journal.write_bytes(b"".join(journal.read_bytes().splitlines(keepends=True)[:-1]))
    study = atune.create_study("s", journal)
    study.enqueue_trial({"x": 4.0}, {"a": 1, "b": 2})
    journal.write_bytes(journal.read_bytes()[:-30])
    atune.create_study("s", journal).optimize(bowl, 12)
    lines = [x for x in journal.read_bytes().splitlines(keepends=True) if b'"op":"seal"' not in x]
    truth = results(journal)
    out = mend(journal, lines)
    assert results(out) == truth
    assert atune.replay(out).study().trials[5].user_attrs == {}


def test_a_lost_study_line_is_proved_by_the_next_hash(journal):
    space = {"x": atune.FloatDistribution(-5, 5)}
    lines = played(journal, trials=5, space=space, seed=2026)
    config = atune.replay(journal).study().config
    at = line_of(journal, op="study") - 1
    for edited in ([], [lines[at].replace(b"maximize", b"minimize")]):
        out = mend(journal, [*lines[:at], *edited, *lines[at + 1 :]])
        assert atune.replay(out).study().config == config


def test_a_direction_that_cannot_be_proved_is_asked_for_and_never_guessed(journal, tmp_path):
    lines = played(journal, trials=5, metric_names=["score"])
    best = atune.replay(journal).study().best_trial
    journal.write_bytes(b"".join(lines[:2] + lines[3:]))
    out = tmp_path / "new.jsonl"
    assert "Give --direction" in cli("repair", journal, "-o", out, status=2).stderr
    assert not out.exists()
    cli("repair", journal, "-o", out, "--direction", "maximize", "--seed", 7)
    assert atune.replay(out).study().best_trial.values == best.values


def test_numbers_that_are_choices_stay_choices_and_the_user_can_say_so(journal):
    def objective(trial):
        batch, heads = (
            trial.suggest_categorical("batch", [16, 64, 256]),
            trial.suggest_categorical("heads", [1, 2, 3]),
        )
        return batch + heads

    lines = played(journal, objective=objective, trials=30)
    left = [line for line in lines if b'"op":"distribution"' not in line]
    out = mend(journal, left)
    assert any("--kind heads=KIND" in loss["why"] for loss in records(out, "loss"))
    out = mend(journal, left, kinds={"heads": "categorical"})
    study = atune.load_study(storage=out)
    study.optimize(objective, 33)
    assert study.counts["complete"] == 33


def test_a_record_that_breaks_a_rule_is_a_loss_and_the_rest_goes_on(journal, lines):
    forge(journal, lambda record: record.update(values=[1.0, 2.0]), to="complete", trial=3)
    assert len(results(mend(journal, [journal.read_bytes()]))) == 29


@pytest.mark.parametrize("name", ["distributions", "dead", "view", "used"])
def test_a_later_versions_field_is_not_taken_for_one_of_ours(journal, lines, name):
    forge(journal, lambda record: record.update({name: "?"}), op="create", trial=3)
    assert records(mend(journal, [journal.read_bytes()]), "loss") == []


def test_the_original_is_not_touched_and_nothing_is_overwritten(journal, lines, tmp_path):
    journal.write_bytes(content := b"".join(lines[:40] + lines[41:]))
    journal.chmod(0o400)
    (link := tmp_path / "link").symlink_to(tmp_path / "nowhere")
    for taken in (journal, link, tmp_path):
        assert "overwrites nothing" in cli("repair", journal, "-o", taken, status=2).stderr
    assert "no folder" in cli("repair", journal, "-o", tmp_path / "a/b", status=2).stderr
    printed = cli_json("repair", journal, "-o", out := tmp_path / "out")
    assert printed["head"] == verify(out).head._asdict()
    assert printed["damage"] == {"case": "wrong-seq", "line": 41}
    assert journal.read_bytes() == content
    assert stat.S_IMODE(out.stat().st_mode) == 0o600
    assert sorted(os.listdir(tmp_path)) == ["journal.jsonl", "link", "out"]


@pytest.mark.parametrize(
    "command", [["replay"], ["verify"], ["audit"], ["history", 29], ["cancel", 1]]
)
def test_every_damage_message_names_repair(journal, lines, command):
    journal.write_bytes(b"".join(lines[:40] + lines[41:]))
    assert "`atune repair`" in cli(command[0], journal, *command[1:], status=1).stderr


def test_a_pruned_trial_never_ranks_by_an_earlier_report(journal):
    def ranked(path):
        with atune.replay(path).study().folded() as (_, study):
            trials = [trial for trial in study.trials if trial.extras.set_aside is None]
            return {t.number: t.objective_value() for t in trials if t.objective_value()}

    lines = played(journal, 3, climbing, 12, scheduler=schedulers.Asha(min_resource=2))
    truth, ends = ranked(journal), records(journal, "decision")
    lasts = [decision["view"] - 1 for decision in ends if decision["action"] == "prune"]
    assert lasts
    for at in (at - before for at in lasts for before in (0, 1)):
        kept = ranked(mend(journal, lines[:at] + lines[at + 1 :]))
        assert kept.items() <= truth.items() and len(kept) >= len(truth) - 3, at


def test_a_false_winner_stays_aside_though_that_line_cannot_be_checked(journal):
    played(journal, trials=5)
    winner = atune.replay(journal).study().best_trial.number
    at = atune.audit.set_aside(journal, winner, "a leak").line - 2
    lines = journal.read_bytes().splitlines(keepends=True)
    assert {*results(mend(journal, lines[:at] + lines[at + 1 :]))} == {*range(5)} - {winner}


def test_pruned_trials_show_what_parameter_a_complete_one_has_lost(journal):
    def objective(trial):
        if trial.suggest_categorical("deep", [True, False]):
            trial.suggest_int("layers", 1, 9 + trial.number)
        trial.report(1.0, 1)
        if trial.params["deep"] and trial.number:
            raise atune.TrialPruned
        return 1.0

    study = atune.create_study("s", journal)
    for deep in [True] * 6 + [False]:
        study.enqueue_trial({"deep": deep})
    study.optimize(objective, 7)
    lines = journal.read_bytes().splitlines(keepends=True)
    at = line_of(journal, op="params", trial=0, used=["layers"]) - 1
    lines[at] = lines[at].replace(b'"trial"', bytes(7))
    assert 0 not in results(mend(journal, lines))


def test_the_advice_for_a_cut_gzip_copy_salvages_it(journal, tmp_path):
    packed = gzip.compress(b"".join(played(journal)))
    (tmp_path / "FILE").write_bytes(packed[: len(packed) // 2])
    advice = cli("replay", tmp_path / "FILE", status=1).stderr.partition("run: ")[2]
    script = advice.replace("atune", f"{shlex.quote(sys.executable)} -m atune")
    subprocess.run(script, shell=True, cwd=tmp_path, check=True, capture_output=True)
    kept = results(tmp_path / "OUT")
    assert len(kept) > 10 and kept.items() <= results(journal).items()
