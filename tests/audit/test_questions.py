"""The questions of docs/forensics.md, each put with one command to a journal of known history."""

import shlex
import subprocess
import sys
import time

import pytest

import atune
from atune import samplers, schedulers
from atune.study.failover import fail_over
from tests.audit.journals import Cluster, cli, cli_json, climbing, forge, line_of
from tests.support import ROOT, bowl, records


@pytest.fixture(autouse=True)
def in_india():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "IST-5:30")
        time.tzset()
        yield
    time.tzset()


@pytest.fixture
def cluster():
    return Cluster()


def findings(path, topic, **where):
    found = cli_json("audit", path, "--only", topic)["findings"]
    return [f for f in found if where.items() <= f["evidence"].items()]


def bury(by, worker):
    by._session.worker.commit(lambda d, s: fail_over(d, s, worker, "silent", atune.Requeue(), None))


@pytest.fixture
def retried(cluster, journal):
    """node1 takes trial 0 and falls silent. node2 buries it, and finishes the trial."""
    first, second = cluster.worker("node1"), cluster.worker("node2")
    slow = first.ask()
    bowl(slow)
    cluster.clock.advance(10)
    slow.report(1.0, 1)
    cluster.clock.advance(60)
    bury(second, 0)

    def objective(trial):
        cluster.clock.advance(30)
        return bowl(trial)

    second.optimize(objective, 2)
    first.tell(slow, 0.25)
    return cluster.save(journal)


def test_who_ran_a_trial(retried):
    printed = cli("history", retried, 0).stdout
    claims = [line_of(retried, n, to="running", trial=0) for n in (0, 1)]
    assert (
        "attempt 1: worker 0 (user ml, host node1, pid 100, Slurm job 77_1), from "
        "2026-01-01 17:30:00.000+05:30, last heard from at 2026-01-01 17:30:10.000+05:30, "
        f"waiting after 70.00 s (worker died) [lines {claims[0]}, "
    ) in printed
    attempts = cli_json("history", retried, 0)["attempts"]
    assert [(a["who"]["host"], a["line"]) for a in attempts] == [
        ("node1", claims[0]),
        ("node2", claims[1]),
    ]
    lines = [event["line"] for event in cli_json("history", retried, 0)["events"]]
    assert lines == [record["seq"] for record in records(retried) if record.get("trial") == 0]


@pytest.mark.slow
def test_why_trials_fail_and_where_failures_gather(cluster, journal):
    def objective(trial):
        x = trial.suggest_float("x", 0, 1)
        trial.suggest_float("y", 0, 1)
        if cluster.host == "node7":
            raise OSError("no GPU")
        if x > 0.75:
            raise ValueError(f"diverged at {x}")
        return x

    cluster.worker("node1").optimize(objective, 60)
    cluster.worker("node7").optimize(objective, 66)
    diverged, broken = findings(cluster.save(journal), "failures")
    large = [t.number for t in atune.replay(journal).study().trials[:60] if t.params["x"] > 0.75]
    assert diverged["trials"] == large
    assert diverged["lines"] == [line_of(journal, to="failed", trial=n) for n in large]
    assert [place["parameter"] for place in diverged["evidence"]["gathered"]] == ["x"]
    assert "failed with OSError: no GPU (trials 60-65), raised at File" in broken["text"]
    assert [place["where"] for place in broken["evidence"]["gathered"]] == ["the host is node7"]
    assert '      |     raise OSError("no GPU")' in cli("history", journal, 60).stdout


@pytest.mark.slow
def test_failures_that_fall_at_random_gather_nowhere(cluster, journal):
    cluster.worker().optimize(lambda trial: bowl(trial) / (trial.number % 5), 80)
    assert "than chance would explain" in findings(cluster.save(journal), "failures")[0]["text"]


def test_where_the_compute_went(retried, cluster, journal):
    third = cluster.worker("node3")
    for seconds, state in [(7, "pruned"), (3, "failed")]:
        trial = third.ask()
        cluster.clock.advance(seconds)
        third.tell(trial, state=state)
        cluster.clock.advance(100)
    spent = [f["evidence"] for f in findings(cluster.save(journal), "compute")]
    by_outcome = {each["outcome"]: each["seconds"] for each in spent if "outcome" in each}
    assert by_outcome == {"complete": 60, "pruned": 7, "failed": 3, "lost": 10}
    assert spent[-1] == {"worker": 2, "busy_seconds": 10, "idle_seconds": 100}


def test_what_the_sampler_knew(cluster, journal):
    study = cluster.worker(sampler=samplers.Tpe())
    trials = [study.ask() for _ in range(4)]
    study.tell(trials[2], 1.0)
    study.tell(trials[0], state="failed")
    study.ask()
    study.tell(trials[1], 1.0)
    view = line_of(cluster.save(journal), to="running", trial=4)
    printed = cli("history", journal, 4).stdout
    assert f"finished: 2; still running: 1, 3; failed: 0 [line {view}]" in printed


def test_who_led_at_three_and_since_when_the_best_leads(cluster, journal):
    study = cluster.worker()
    for value in [5, 3, 4, 0, 2]:  # They end at 20:30, 23:30, 02:30, 05:30 and 08:30 in India.
        trial = study.ask()
        cluster.clock.advance(3 * 3600)
        study.tell(trial, value)
    atune.audit.set_aside(cluster, 3, "a leak")
    printed = cli("audit", cluster.save(journal), "--only", "best").stdout
    line = line_of(journal, to="complete", trial=1)
    span = "from 2026-01-01 23:30:00.000+05:30 to 2026-01-02 05:30:00.000+05:30"
    assert f"trial 1 led with 3.0 {span} [line {line}]" in printed
    present = findings(journal, "best", to_micros=None)
    assert [(f["trials"], f["lines"]) for f in present] == [
        ([4], [line_of(journal, op="set_aside")])
    ]
    for at in ["2026-01-02 03:00", "2026-01-01T21:30Z", "2026-01-01 23:30:00.000+05:30"]:
        assert "best: trial 1," in cli("replay", journal, "--at", at).stdout
    assert "best: trial 0," in cli("replay", journal, "--at", "2026-01-01 23:29").stdout


def test_why_the_study_is_stuck(journal):
    script = "import atune, os, sys\nstudy = atune.create_study('s', sys.argv[1])\n"
    script += "study.optimize(lambda trial: os._exit(9), 1)"
    subprocess.run([sys.executable, "-c", script, journal])
    atune.audit.enqueue(journal, {"x": 1})
    held, waiting = findings(journal, "running")
    assert (held["level"], held["trials"], held["evidence"]["alive"]) == ("warning", [0], False)
    assert "+05:30; its process is gone" in held["text"]
    assert line_of(journal, to="running") in held["lines"]
    assert waiting["text"] == "waiting: trial 1. No worker appears to be alive"
    seen = []
    study = atune.load_study(storage=journal)
    study.optimize(lambda trial: len(seen.append(findings(journal, "running")) or ()), 2)
    assert [finding["level"] for finding in seen[0]] == ["note", "note"]
    assert "Workers that are alive: worker 2" in seen[0][1]["text"]


def test_why_a_trial_was_pruned(cluster, journal):
    study = cluster.worker(scheduler=schedulers.Asha())
    study.optimize(climbing, 12)
    trial = [trial for trial in study.trials if trial.state == "pruned"][-1]
    step, values = trial.intermediates[-1]
    pruning = cli_json("history", cluster.save(journal), trial.number)["pruning"]
    assert pruning["rivals"] == [
        t.number for t in study.trials[: trial.number] if len(t.intermediates) >= step
    ]
    assert pruning["line"] == line_of(journal, action="prune", trial=trial.number)
    assert f"pruned at step {step} on {values[0]}: " in cli("history", journal, trial.number).stdout


def test_what_changed_part_way(cluster, journal):
    def wider(trial):
        return trial.suggest_float("x", -9, 9) + trial.suggest_float("new", 0, 1)

    cluster.worker("node1").optimize(lambda trial: trial.suggest_float("x", -5, 5), 4)
    assert "nothing that the journal" in findings(cluster.save(journal), "changes")[0]["text"]
    cluster.worker("node2", sampler=samplers.Tpe()).optimize(wider, 8)
    forge(cluster.save(journal), lambda r: r["versions"].update(python="4.0"), op="worker")
    found = {f["evidence"]["what"]: f for f in findings(journal, "changes")}
    assert found.keys() == {"sampler", "versions", "code", "budget", "range of x", "space"}
    assert all("by worker 1 (user ml, host node2" in finding["text"] for finding in found.values())
    assert found["sampler"]["lines"] == [line_of(journal, -1, op="worker")]
    assert found["code"]["lines"] == found["budget"]["lines"] == [line_of(journal, -1, op="start")]
    assert "from float from -5.0 to 5.0 to float from -9.0 to 9.0" in found["range of x"]["text"]
    assert (found["space"]["evidence"]["change"], found["space"]["trials"]) == ("gained new", [4])


@pytest.mark.parametrize("highest", [1.0, 2.0])
def test_a_range_for_each_branch_is_no_change_of_range(cluster, journal, highest):
    ranges = {"adam": (1e-5, 1e-2), "sgd": (1e-3, 1.0)}

    def objective(trial):
        return trial.suggest_float("rate", *ranges[trial.suggest_categorical("by", [*ranges])])

    cluster.worker().optimize(objective, 12)
    ranges["sgd"] = 1e-3, highest
    cluster.worker().optimize(objective, 24)
    found = [f["evidence"] for f in findings(cluster.save(journal), "changes")]
    changed = [(e["before"], e["after"]) for e in found if e["what"] == "range of rate"]
    assert changed == [("float from 0.001 to 1.0", "float from 0.001 to 2.0")] * (highest == 2)


def test_one_library_more_is_no_change_of_versions(cluster, journal):
    cluster.worker().optimize(bowl, 2)
    cluster.worker(sampler=samplers.Tpe()).optimize(bowl, 4)
    found = {f["evidence"]["what"] for f in findings(cluster.save(journal), "changes")}
    assert found == {"sampler", "budget"}


def test_whether_this_is_the_file_that_was_written(cluster, journal):
    study = cluster.worker()
    study.optimize(bowl, 5)
    head = cli_json("verify", cluster.save(journal))["head"]
    study.optimize(bowl, 8)
    command = ["verify", cluster.save(journal), "--expect-head", head["hash"].upper()]
    assert f"the expected head is at line {head['line']}:" in cli(*command).stdout
    lines = journal.read_bytes().splitlines(keepends=True)
    journal.write_bytes(b"".join(lines[: head["line"] - 1]))
    assert "removed from its end" in cli(*command, status=1).stderr
    forge(cluster.save(journal), lambda record: record.update(values=[0.0]), 0, to="complete")
    assert cli_json("verify", journal)["sound"] and not cli_json(*command, status=1)["sound"]
    for at in (0, 9):
        journal.write_bytes(
            b"".join([*lines[:at], lines[at].replace(b'"op"', b'"oq"'), *lines[at + 1 :]])
        )
        assert f"the first bad line is {at + 1} " in cli(*command, status=1).stdout
    assert "32 hex digits" in cli("verify", journal, "--expect-head", "abc", status=2).stderr


def test_how_to_run_the_winner_again(cluster, journal):
    study, seeds = cluster.worker(seed=3), {}
    study.enqueue_trial({"x": 0.0, "layers": 1, "kind": "a", "rate": 0.001})
    study.optimize(lambda trial: seeds.update({trial.number: trial.seed}) or bowl(trial), 6)
    told = cli_json("history", cluster.save(journal), "best")
    assert (told["origin"], told["seeds"], told["trial"]["params"]) == (
        "enqueued",
        [seeds[0]],
        study.best_params,
    )
    printed = cli("history", journal, 5).stdout
    assert f"origin: sampled [line {line_of(journal, op='create', trial=5)}]" in printed
    assert f"trial.seed: {seeds[5]}\n" in printed
    assert f"x = {study.trials[5].params['x']!r} " in printed


def test_a_second_call_within_an_attempt_is_told_with_its_cause(journal, tmp_path, monkeypatch):
    def objective(trial):
        start = trial.checkpoint.step if trial.checkpoint else 0
        if start == (last := trial.suggest_int("last", 3, 9)):
            raise ValueError("no step for hunter2-hunter2 in /home/private\x1b[2J")
        for step in range(start + 1, last + 1):
            (path := trial.folder / str(step)).touch()
            trial.report(trial.number + 1 / step, step, checkpoint=path)
            if trial.should_prune():
                raise atune.TrialPruned
        return 0

    monkeypatch.setenv("MY_PASSWORD", "hunter2-hunter2")
    study = atune.create_study(storage=journal, scheduler=schedulers.Asha(1, 9, promote=True))
    study.enqueue_trial({"last": 9})
    study.enqueue_trial({"last": 3})
    study.optimize(objective, 18)
    [found] = findings(journal, "attempts", restart=True)
    assert found["lines"] == [line_of(journal, key="atune:restart")]
    audit = cli("audit", journal).stdout
    for printed in audit, cli("history", journal, found["trials"][0]).stdout:
        assert (
            "runs again from step 2. It resumed and ended without a report (ValueError" in printed
        )
        assert "\x1b" not in printed
    assert "no trial was run twice" not in audit and "hunter2" not in journal.read_text()
    cli("redact", journal, "-o", copy := tmp_path / "public.jsonl")
    assert findings(copy, "attempts", restart=True) and "private" not in copy.read_text()


def test_what_ran_twice_what_came_late_and_why_it_stopped(retried):
    printed = cli("audit", retried, "--only", "attempts").stdout
    assert (
        f"trial 0 was run 2 times (attempt 1: worker died) [line {line_of(retried, to='waiting')}]"
        in printed
    )
    assert "Lost with it: from 10.00 s to 70.00 s of work on trial 0" in printed
    assert findings(retried, "attempts", late=True)[0]["lines"] == [line_of(retried, op="late")]
    [stop] = findings(retried, "attempts", stopped="trials")
    assert ("the budget of trials was met" in stop["text"], stop["lines"]) == (
        True,
        [line_of(retried, op="stop")],
    )


def test_clocks_that_disagree_sealed_tails_and_a_doubtful_best(cluster, journal):
    def objective(trial):
        trial.report(trial.suggest_int("n", 1, 3), 1)
        raise atune.TrialPruned

    cluster.worker("node1").optimize(objective, 8)
    torn = cluster.content.count(b"\n") + 1
    cluster.content += b'{"seq":99,"op":"cut here'
    slow = atune.ManualClock(cluster.clock.micros - 90_000_000)
    cluster.worker("node2", clock=slow).optimize(objective, 9)
    printed = cli("audit", cluster.save(journal)).stdout
    assert "the clock of node2 is behind that of node1 by at least 90.00 s" in printed
    assert f'It begins: {{"seq":99,"op":"cut here~ [lines {torn}-{torn + 1}]' in printed
    for words in ["was pruned at step 1", "n=1, at the lower bound", "6 trials repeated"]:
        assert words in printed
    last = cli_json("history", journal, 8)["events"][-1]
    assert last["line"] == last["record"]["seq"] + 1


@pytest.fixture(scope="module")
def of_optuna(tmp_path_factory):
    optuna = pytest.importorskip("optuna")
    path = tmp_path_factory.mktemp("optuna") / "optuna.log"
    backend = optuna.storages.journal.JournalFileBackend(str(path))
    study = optuna.create_study(storage=optuna.storages.JournalStorage(backend), study_name="s")
    study.optimize(lambda t: t.suggest_float("x", 0, 1) / (t.number % 3), 6, catch=[Exception])
    cli("import", path, "-o", imported := path.with_name("imported.jsonl"))
    return path, imported


@pytest.mark.parametrize("which", [0, 1], ids=["as it is", "imported"])
def test_an_imported_history_says_what_it_lacks(of_optuna, which):
    path = of_optuna[which]
    told = cli_json("history", path, 3)
    assert (told["origin"], told["seeds"], told["knowledge"]) == ("imported", [], None)
    for lack in ["who ran it", "what its sampler knew", "its seed"]:
        assert f"an imported history does not record {lack}" in told["unknown"]
    found = cli_json("audit", path, "--rederive")
    lacking = {finding["topic"] for finding in found["findings"] if finding["level"] == "unknown"}
    assert lacking >= {"failures", "attempts", "compute", "changes", "rederive"}
    assert (found["rederived"][0]["trials_matched"], found["rederived"][0]["mismatches"]) == (0, [])
    assert "no trial was run twice" not in cli("audit", path).stdout


def test_an_import_that_is_resumed_is_derived_from_there_on(of_optuna, journal):
    journal.write_bytes(of_optuna[1].read_bytes())
    study = atune.load_study(storage=journal, sampler=samplers.Tpe(n_startup_trials=2))
    study.optimize(lambda trial: trial.suggest_float("x", 0, 1), 9)
    [result] = atune.audit.audit(journal, rederive=True).rederived
    assert (result.trials_matched, len(result.unchecked), result.mismatches) == (3, 6, [])


def test_another_tuners_file_is_cited_by_its_own_lines_and_never_verified(of_optuna):
    path = of_optuna[0]
    assert cli_json("history", path, 3)["events"][0]["line"] == line_of(path, 3, op_code=4)
    assert cli_json("verify", path)["chain_verified"] is False
    for command in ("verify", "audit"):
        printed = cli(command, path).stdout
        assert "no hashes to verify" in printed and "are valid" not in printed


def test_each_command_in_the_table_of_questions_runs(cluster, journal):
    cluster.worker().optimize(bowl, 58)
    head = atune.replay(cluster.save(journal)).head.hash
    page = (
        (ROOT / "docs/forensics.md").read_text().partition("## Questions")[2].partition("\n## ")[0]
    )
    rows = [row.split("`")[1] for row in page.splitlines() if "| `atune " in row]
    assert len(rows) == 11
    for row in rows:
        words = [{"J": journal, "HASH": head}.get(word, word) for word in shlex.split(row)[1:]]
        assert "line" in cli(*words).stdout
        assert cli_json(*words)
