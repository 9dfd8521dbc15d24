from dataclasses import dataclass

import pytest

import atune
from atune import samplers, schedulers
from atune.study.failover import fail_over
from tests.audit.journals import Cluster, cli, cli_json, climbing, forge, interleave, line_of
from tests.support import bowl


def rederived(path):
    [result] = atune.audit.audit(path, topics=(), rederive=True).rederived
    return result


def played(path, objective=bowl, trials=20, workers=3, **arguments):
    cluster = Cluster()
    handles = [cluster.worker(f"node{n}", seed=5, **arguments) for n in range(workers)]
    interleave(handles, objective, trials)
    return cluster.save(path)


def edging(trial):
    return -trial.suggest("x", atune.open(0.0, 1.0))


def nudge(record, share=1e-2):
    name = next(name for name, value in record["params"].items() if type(value) is float)
    record["params"][name] *= 1 - share


SAMPLERS = {
    "Random": dict,
    "Tpe": lambda: {"sampler": samplers.Tpe()},
    "Cmaes": lambda: {"sampler": samplers.Cmaes(popsize=4)},
    "Nsga2": lambda: {"sampler": samplers.Nsga2(population_size=5)},
    "GpEi": lambda: {"sampler": samplers.GpEi(n_startup_trials=15)},
    "Carbs": lambda: {"sampler": samplers.Carbs(n_startup_trials=15), "objective": climbing},
    "Dehb": lambda: {"sampler": samplers.Dehb(max_resource=9), "objective": climbing},
}
SCHEDULERS = {
    "Median": schedulers.Median,
    "Asha": schedulers.Asha,
    "Asha that pauses": lambda: schedulers.Asha(promote=True, max_resource=9),
    "Hyperband": lambda: schedulers.Hyperband(max_resource=9),
    "Pbt": lambda: schedulers.Pbt(population_size=4, interval_steps=2, max_resource=9),
}


@pytest.mark.parametrize("name", SAMPLERS)
def test_each_sampler_is_derived_again_and_a_forged_value_is_caught(journal, name):
    played(journal, **SAMPLERS[name]())
    result = rederived(journal)
    assert (result.trials_matched, result.mismatches, result.unchecked) == (20, [], [])
    forged = forge(journal, nudge, 0, op="params", trial=18)
    assert atune.audit.verify(journal).sound
    result = rederived(journal)
    assert result.mismatches[0][:3] == ("trial", 18, forged["seq"])


@pytest.mark.parametrize("width", [1, 2])
@pytest.mark.parametrize("name", SCHEDULERS)
def test_each_scheduler_is_derived_again_and_forged_evidence_is_caught(journal, name, width):
    fan = atune.SeedProtocol(width)
    played(journal, climbing, 12, scheduler=SCHEDULERS[name](), seed_protocol=fan)
    result = rederived(journal)
    assert (result.mismatches, result.unchecked) == ([], [])
    assert result.decisions_matched == journal.read_text().count('"op":"decision"') > 5
    forged = forge(journal, lambda record: record.update(evidence={"rank": 0}), op="decision")
    assert [doubt[::2] for doubt in rederived(journal).mismatches] == [("decision", forged["seq"])]


def test_the_command_counts_the_trials_and_names_the_first_forgery(journal):
    played(journal, trials=60, sampler=samplers.Tpe())
    assert "60 of 60 trials" in cli("audit", journal, "--rederive").stdout
    line = forge(journal, nudge, 0, op="params", trial=41)["seq"]
    printed = cli("audit", journal, "--rederive", status=1).stdout
    assert "the first that does not match is trial 41: it has x=" in printed
    assert f"of the range away [line {line}]" in printed
    assert cli_json("audit", journal, "--rederive", status=1)["sound"] is False


def test_a_draw_on_demand_and_a_view_from_before_the_trial_are_derived(journal):
    played(journal, workers=1)
    assert any(
        (h := atune.audit.history(journal, n)).knowledge.line < h.events[0].line for n in range(20)
    )
    assert rederived(journal).trials_matched == 20
    forged = forge(journal, nudge, op="params", used=["rate"])
    assert rederived(journal).mismatches[0].line == forged["seq"]


def test_a_note_and_a_fidelity_count(journal):
    played(journal, **SAMPLERS["Dehb"]())
    forge(journal, lambda record: record.update(fidelity=2), 0, op="params", trial=15)
    assert "fidelity=2" in rederived(journal).mismatches[0].why


def test_an_open_range_must_have_grown_as_the_rule_says(journal):
    played(journal, edging, 40, sampler=samplers.Tpe())
    assert rederived(journal).trials_matched == 40
    grown = forge(journal, lambda record: record.update(high=7.0), op="distribution")
    [first, *_] = rederived(journal).mismatches
    assert (first.line, "range of 'x'" in first.why) == (grown["seq"] + 1, True)


def test_an_enqueued_value_must_be_the_one_given_and_is_counted_apart(journal):
    study = atune.create_study("s", journal)
    study.enqueue_trial({"x": 1})
    study.optimize(bowl, 3)
    assert (rederived(journal).trials_matched, rederived(journal).trials_given) == (3, 1)
    forge(journal, nudge, op="params", trial=0, used=["x"])
    assert "was created with 1" in rederived(journal).mismatches[0].why


def test_a_sampled_trial_cannot_be_given_its_values(journal):
    played(journal)
    forge(journal, lambda record: record["params"].update(x=0.0), 0, op="params", trial=9)
    forge(journal, lambda record: record.update(fixed={"x": 0.0}), op="create", trial=9)
    assert [doubt.number for doubt in rederived(journal).mismatches] == [9]


def test_a_replacement_must_copy_its_original(journal):
    cluster = Cluster()
    dying, other = (cluster.worker(sampler=samplers.Tpe()) for _ in range(2))
    dying.optimize(bowl, 12)
    bowl(dying.ask(detached=False))
    other._session.worker.commit(
        lambda d, study: fail_over(d, study, 0, "test", atune.Replace(), None)
    )
    other.optimize(bowl, 15)
    assert rederived(cluster.save(journal)).trials_matched == 15
    forge(journal, nudge, 0, op="params", trial=13)
    assert "it replaces trial 12" in rederived(journal).mismatches[0].why


@pytest.mark.parametrize(
    ("sampler", "view", "why"),
    [
        (
            "Tpe",
            lambda path: line_of(path, op="transition", trial=3),
            "before its worker took the trial",
        ),
        ("Tpe", lambda path: None, "does not record what the sampler had seen"),
        ("Random", lambda path: 1, "before the study existed"),
        ("Random", lambda path: line_of(path, op="create", trial=8), "in the middle of a write"),
    ],
)
def test_a_view_that_no_worker_could_have_had_is_caught(journal, sampler, view, why):
    def flat(trial):
        return trial.suggest_float("x", 0, 1)

    # In Tpe's random start, no value depends on the view.
    played(journal, flat, 10, workers=1, **SAMPLERS[sampler]())
    seq = view(journal)
    change = (lambda record: record.update(view=seq)) if seq else (lambda r: r.pop("view"))
    forge(journal, change, op="params", trial=8)
    [doubt] = rederived(journal).mismatches
    assert (doubt.number, why in doubt.why) == (8, True)


def test_a_verdict_on_a_view_without_the_report_is_caught(journal):
    played(journal, climbing, 12, scheduler=schedulers.Asha())
    forge(journal, lambda record: record.update(view=record["view"] - 1), op="decision")
    assert len(rederived(journal).mismatches) == 1


@pytest.mark.parametrize(
    ("name", "action", "why"),
    [("Asha", "prune", "no such decision"), ("Pbt", "fork", "no scheduler decision")],
)
def test_a_prune_or_a_fork_needs_a_decision(journal, name, action, why):
    played(journal, climbing, 12, scheduler=SCHEDULERS[name]())
    forge(journal, lambda record: record.update(op="later", skippable=True), action=action)
    assert why in rederived(journal).mismatches[0].why


@pytest.mark.parametrize(
    "change",
    [lambda r: r["fixed"].update(rate=0.5), lambda r: r.update(checkpoints=[[2, "1.0 mine"]])],
)
def test_a_fork_must_be_the_one_that_was_decided(journal, change):
    played(journal, climbing, 12, scheduler=SCHEDULERS["Pbt"]())
    forged = forge(journal, change, op="create", why="fork")
    assert rederived(journal).mismatches[0][:2] == ("decision", forged["trial"])


@dataclass
class Mine:
    def sample(self, request):
        return samplers.Random().sample(request)


@pytest.mark.parametrize(
    ("change", "why"),
    [
        (lambda r: r["sampler"].update(custom=True), "not built into atune"),
        (lambda r: r["sampler"].update(name="os.system"), "not built into"),
        (lambda r: r["sampler"].update(version=99), "version 99"),
        (lambda r: r["sampler"]["settings"].update(n_ei_candidates=10**12), "at most"),
        (lambda r: r["sampler"].update(name="Cmaes", settings={"popsize": 10_000}), "too large"),
        (lambda r: r["sampler"].update(name="Dehb", settings={"max_resource": 2**53}), "too large"),
    ],
)
def test_what_cannot_be_derived_is_neither_passed_nor_forged(journal, change, why):
    played(journal, trials=12, workers=1, sampler=samplers.Tpe())
    forge(journal, change, op="worker")
    forge(journal, nudge, 0, op="params", trial=11)
    result = rederived(journal)
    assert (result.trials_matched, result.mismatches, len(result.unchecked)) == (0, [], 12)
    assert why in result.unchecked[0].why
    assert "unchecked: 12 trials" in cli("audit", journal, "--rederive").stdout


def test_a_users_sampler_is_unchecked(journal):
    assert len(rederived(played(journal, trials=4, sampler=Mine())).unchecked) == 4


def test_a_repaired_past_is_unchecked_and_what_follows_is_derived(journal, tmp_path):
    lines = played(journal, sampler=samplers.Tpe()).read_bytes().splitlines(keepends=True)
    journal.write_bytes(b"".join(lines[:50] + lines[51:]))
    atune.audit.repair(journal, mended := tmp_path / "mended.jsonl")
    atune.load_study(storage=mended).optimize(bowl, 25)
    result = rederived(mended)
    assert (result.mismatches, result.trials_matched >= 5, len(result.unchecked) >= 18) == (
        [],
        True,
        True,
    )


def test_what_rests_on_vanished_lines_is_unchecked(journal):
    def objective(trial):
        trial.suggest_float(f"new in {trial.number}", 0, 1)
        return climbing(trial)

    played(journal, objective, 6, scheduler=schedulers.Asha())
    forge(journal, lambda record: record.update(unsure=True), 0, op="params", trial=5)
    forge(journal, lambda record: record.update(unsure=True, evidence={}), op="decision")
    later = line_of(journal, op="params", trial=5, used=["new in 5"])
    forge(journal, nudge, seq=later)
    result = rederived(journal)
    assert (result.trials_matched, result.mismatches) == (5, [])
    assert sorted(doubt.kind for doubt in result.unchecked) == ["decision", "trial"]
