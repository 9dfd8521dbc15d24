"""The code on the pages about programs, clusters and SQLite."""

import pytest

import atune
from tests.docs_support import code_blocks, run_page
from tests.support import ROOT


@pytest.mark.slow
def test_the_page_on_any_program_runs(tmp_path):
    run_page("docs/any-program.md", tmp_path)
    for name, count in {"first": 8, "second": 6, "third": 2}.items():
        counts = atune.replay(tmp_path / f"{name}.jsonl").study().counts
        assert counts["complete"] + counts["pruned"] == count
        assert bool(counts["pruned"]) == (name != "third")
    for name in ("logged", "filed"):
        study = atune.replay(tmp_path / f"{name}.jsonl").study()
        rate, amp = study.best_params["rate"], study.best_params.get("amp", False)
        assert study.best_value == pytest.approx((rate - 0.3) ** 2 + 0.1 * amp + 1 / 9, abs=1e-4)


@pytest.mark.slow
def test_the_page_on_clusters_runs_and_shows_the_recipe_that_is_tested(tmp_path):
    pytest.importorskip("distributed")
    recipe = (ROOT / "examples/slurm/job.sh").read_text()
    assert ("bash", recipe) in code_blocks("docs/clusters.md")
    assert "40 trials" in run_page("docs/clusters.md", tmp_path)


@pytest.mark.slow
def test_the_page_on_sqlite_runs(tmp_path):
    printed = run_page("docs/sqlite.md", tmp_path)
    best = atune.replay(tmp_path / "copy.db").study().best_trial
    assert printed.startswith(f"[({best.number}, ")
