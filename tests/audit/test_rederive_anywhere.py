import math
import os
import platform
import subprocess
import sys

import pytest

import atune
from atune import samplers, schedulers
from atune.host.identity import describe_software
from tests.audit.journals import cli, cli_json, climbing, forge
from tests.audit.other_maths import other_maths
from tests.audit.test_rederive import SAMPLERS, SCHEDULERS, nudge, played, rederived
from tools.bench_rederive import branching, discrete, growing, mixed, training


def by_an_ulp(record):
    name = next(name for name, value in record["params"].items() if type(value) is float)
    record["params"][name] = math.nextafter(record["params"][name], 0)


def lie_about_the_platform(journal):
    def lie(record):
        record["platform"].update(machine="riscv", blas_threads=999, blas="other")
        record["versions"].update(numpy="1.0", python="3.0", atune="0.0.1")

    forge(journal, lie, op="worker")


def at_fidelity(objective):
    def trained(trial):
        trial.report(value := objective(trial), trial.fidelity or 1)
        return value

    return trained


@pytest.mark.parametrize("name", SAMPLERS)
def test_a_value_moved_by_an_ulp_matches_within_rounding_and_spoils_no_later_trial(journal, name):
    played(journal, **SAMPLERS[name]())
    line = forge(journal, by_an_ulp, 0, op="params", trial=11)["seq"]
    result = rederived(journal)
    assert (result.verdict, result.trials_matched) == ("within rounding", 20)
    assert result.within_rounding[0][:3] == ("trial", 11, line)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("objective", "name", "trials"),
    [
        (mixed, "Tpe", 30),
        (branching, "Tpe", 30),
        (growing, "Tpe", 30),
        (mixed, "Nsga2", 30),
        (discrete, "Nsga2", 60),
        (mixed, "Cmaes", 30),
        (discrete, "Cmaes", 60),
        (branching, "Dehb", 60),
    ],
)
def test_an_honest_study_from_another_maths_library_is_never_forged(
    journal, objective, name, trials
):
    arguments = SAMPLERS[name]() | {"objective": at_fidelity(objective)}
    with other_maths(salt=2):
        played(journal, trials=trials, **arguments)
    result = rederived(journal)
    assert (result.mismatches, result.unchecked) == ([], [])
    assert result.trials_matched >= (0.95 if name == "Tpe" else 0.8) * trials
    assert result.verdict != "exact" or objective is discrete


@pytest.mark.parametrize(
    "scheduler", [schedulers.Pbt(4, resample_probability=1, max_resource=9), schedulers.Auto(9)]
)
def test_forks_and_forecasts_from_another_maths_library_match_within_rounding(journal, scheduler):
    with other_maths():
        played(journal, training, 12, scheduler=scheduler)
    result = rederived(journal)
    assert result.decisions_matched == result.decisions
    assert result.decisions_within_rounding > 0


def test_a_whole_bound_that_a_last_bit_moved_differs_and_is_not_forged(journal):
    def objective(trial):
        return -trial.suggest("n", atune.open(1, 8, log=True, integer=True, factor=3))

    verdicts = set()
    for salt in range(4):
        with other_maths(salt):
            played(journal, objective, 25, workers=1, sampler=samplers.Tpe(1))
        verdicts.add(rederived(journal).verdict)
    assert "differs" in verdicts
    assert "forged" not in verdicts


@pytest.mark.parametrize(
    ("high", "verdicts"), [(4, {"exact", "within rounding"}), (5, {"exact", "forged"})]
)
def test_a_log_integer_may_be_one_off_only_from_halfway_between(journal, high, verdicts):
    # The middle of 0.5 and 4.5 on a log scale is 1.5.
    played(journal, lambda t: t.suggest_int("n", 1, high, log=True), 1, 1, sampler=samplers.Auto())
    found = set()
    for value in (1, 2):
        forge(journal, lambda record, n=value: record["params"].update(n=n), op="params")
        found.add(rederived(journal).verdict)
    assert found == verdicts


@pytest.mark.slow
@pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="it names x86 kernels"
)
def test_a_study_from_another_blas_kernel_matches_even_if_its_record_hides_that(journal):
    from numpy._core._multiarray_umath import __cpu_dispatch__, __cpu_features__

    script = (
        "import sys, atune; from tools.bench_rederive import mixed\n"
        "for name in ('Tpe', 'Cmaes'):\n"
        "    sampler = getattr(atune.samplers, name)()\n"
        "    atune.create_study(name, sys.argv[1], seed=1, sampler=sampler).optimize(mixed, 30)"
    )
    features = " ".join(name for name in __cpu_dispatch__ if __cpu_features__[name])
    variables = {"OPENBLAS_CORETYPE": "Nehalem", "NPY_DISABLE_CPU_FEATURES": features}
    root = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    subprocess.run(
        [sys.executable, "-c", script, journal], env=os.environ | variables, cwd=root, check=True
    )
    here = describe_software(["numpy"])["platform"]
    if "openblas" in here["blas"]:
        assert "Nehalem" in journal.read_text()
    for index in (0, -1):
        forge(journal, lambda record: record.update(platform=here), index, op="worker")
    results = atune.audit.audit(journal, topics=(), rederive=True).rederived
    assert [result.trials_matched for result in results] == [30, 30]


@pytest.mark.parametrize(
    ("sampler", "number", "share"),
    [
        (samplers.Random(), 14, 1e-12),
        (samplers.Sobol(), 13, 1e-12),
        (samplers.Grid({"rate": [0.2, 0.4, 0.6], "depth": [1, 2, 3, 4, 5]}), 14, 1e-12),
        (samplers.Tpe(), 3, 1e-12),
        (samplers.GpEi(n_startup_trials=15), 14, 1e-12),
        (samplers.Tpe(), 14, 1e-4),
        (samplers.Cmaes(), 14, 1e-4),
        (samplers.Nsga2(population_size=4), 14, 1e-4),
    ],
)
def test_a_forger_gains_nothing_by_lying_about_the_platform(journal, sampler, number, share):
    played(journal, climbing, 15, workers=1, sampler=sampler)
    lie_about_the_platform(journal)
    assert rederived(journal).verdict == "exact"
    where = {"used": ["rate"]} if isinstance(sampler, samplers.Sobol) else {}
    forge(journal, lambda record: nudge(record, share), 0, op="params", trial=number, **where)
    assert rederived(journal).mismatches[0].number == number


def test_a_candidate_of_tpe_that_clearly_lost_is_forged(journal):
    # With one candidate, Tpe takes the first of the usual 24.
    played(journal, climbing, 11, workers=1, sampler=samplers.Tpe(n_ei_candidates=1))
    forge(journal, lambda r: r["sampler"]["settings"].update(n_ei_candidates=24), op="worker")
    assert [doubt.number for doubt in rederived(journal).mismatches] == [10]


@pytest.mark.parametrize(
    ("name", "change", "where"),
    [
        ("Asha", lambda r: r.update(action="prune"), {"action": "continue"}),
        ("Asha", lambda r: r.update(view=r["view"] - 1), {"op": "decision"}),
        ("Pbt", lambda r: r["fixed"].update(rate=r["fixed"]["rate"] - 1e-12), {"why": "fork"}),
    ],
)
def test_a_forged_decision_is_forged_on_any_platform(journal, name, change, where):
    played(journal, climbing, 12, workers=1, scheduler=SCHEDULERS[name]())
    lie_about_the_platform(journal)
    forge(journal, change, **where)
    assert rederived(journal).mismatches[0].kind == "decision"


def test_a_forecast_that_was_no_close_call_cannot_be_turned(journal):
    played(journal, training, 12, workers=1, scheduler=schedulers.Auto(9))
    forge(journal, lambda record: record.update(action="prune"), 0, action="continue")
    assert rederived(journal).verdict == "forged"


def test_the_text_the_json_and_the_status_tell_the_four_classes_apart(journal):
    def audited(status):
        [result] = cli_json("audit", journal, "--rederive", status=status)["rederived"]
        return result, cli("audit", journal, "--rederive", status=status).stdout

    played(journal, climbing, 12, workers=1, sampler=samplers.GpEi())
    assert audited(0)[0]["verdict"] == "exact"

    forge(journal, by_an_ulp, 0, op="params", trial=11)
    result, text = audited(0)
    assert (result["verdict"], result["trials_within_rounding"]) == ("within rounding", 1)
    assert "within rounding: 1 trial and 0 decisions" in text

    rate = forge(journal, lambda record: None, 0, op="params", trial=11)["params"]["rate"]
    moved = rate + math.copysign(0.09, 0.5 - rate)
    forge(journal, lambda record: record["params"].update(rate=moved), 0, op="params", trial=11)
    assert "on a platform that rounds as this one does" in audited(1)[1]
    lie_about_the_platform(journal)
    result, text = audited(0)
    assert (result["verdict"], result["differences"][0]["size"]) == ("differs", pytest.approx(0.1))
    assert "differs: trial 11, by 0.1 of the range, while 10 of the 10 around it match" in text
    assert "machine riscv there" in text

    forge(journal, nudge, 0, op="params", trial=2)
    result, text = audited(1)
    assert (result["verdict"], "X forged: the first" in text) == ("forged", True)


@pytest.mark.parametrize(
    ("release", "advice"),
    [("0.1.0", "install atune 0.1.0 to"), ("0.1.0; rm -r ~", "did not record a different release")],
)
def test_another_version_of_an_algorithm_names_its_release(journal, release, advice):
    def older(record):
        record["scheduler"].update(version=1, settings={"gone": 1})
        record["versions"].update(atune=release)

    played(journal, climbing, 6, workers=1, scheduler=schedulers.Asha())
    forge(journal, older, op="worker")
    result = rederived(journal)
    assert (result.trials_matched, len(result.unchecked)) == (6, result.decisions)
    assert advice in result.unchecked[0].why
    assert "rm -r" not in result.unchecked[0].why
