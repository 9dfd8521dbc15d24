"""The package works outside the checkout, however it was installed."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT, need_program

pytestmark = pytest.mark.slow

STUDY = """
import atune
assert "site" in atune.__file__, atune.__file__
study = atune.create_study("s", "journal.jsonl")
study.optimize(lambda trial: trial.suggest_float("x", 0, 1), n_trials=5, n_jobs=2)
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_an_installed_atune_runs_a_study_and_replays_it(tmp_path, route):
    source, pip = tmp_path / "source", [sys.executable, "-m", "pip"]
    for name in ("atune", "hydra_plugins"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    if route == "wheel":
        run(*pip, "wheel", "--no-deps", "--no-build-isolation", "-w", tmp_path, source)
        [package] = tmp_path.glob("*.whl")
    else:
        git = [need_program("git"), "-C", source, "-c", "user.name=test", "-c", "user.email=test"]
        for step in (["init"], ["add", "."], ["commit", "-m", "Test"]):
            run(*git, *step)
        package = f"git+{source.as_uri()}"
    site = tmp_path / "site"
    run(*pip, "install", "--no-deps", "--no-build-isolation", "--target", site, package)
    shutil.rmtree(source)

    outside = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    run(sys.executable, "-c", STUDY.replace('"site"', repr(str(site))), **outside)
    assert "5 complete" in run(site / "bin" / "atune", "replay", "journal.jsonl", **outside)
    assert (site / "atune" / "py.typed").exists()
    # An __init__.py in the namespace itself would hide every other plugin of Hydra's.
    assert [path.relative_to(site).parts for path in site.glob("hydra_plugins/**/*.py")] == [
        ("hydra_plugins", "atune_sweeper", "__init__.py")
    ]


def test_it_can_be_imported_from_a_zip_file(tmp_path):
    packed = shutil.make_archive(tmp_path / "site", "zip", ROOT, "atune")
    outside = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": packed}}
    program = STUDY.replace('"site"', repr(packed)) + (
        "atune.audit.write_report('journal.jsonl', 'page.html')\n"
        "try: atune.samplers.TPESampler\n"
        "except AttributeError as error: print(error)"
    )
    assert run(sys.executable, "-c", program, **outside).endswith("use atune.samplers.Tpe\n")
    assert "5 complete" in run(sys.executable, "-m", "atune", "replay", "journal.jsonl", **outside)
