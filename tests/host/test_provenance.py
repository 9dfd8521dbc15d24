"""What a journal says of the code, the packages and the hardware behind each trial."""

import os
import subprocess
import sys
from textwrap import indent

import pytest

import atune
from tests.support import need_program, records, run_atune

SCRIPT = """
import sys, atune, helper

def objective(trial):
    import library
    return trial.suggest_float("x", 0, 1) ** 2 + library.BIAS + helper.SHIFT

if __name__ == "__main__":
    study = atune.create_study("s", "journal.jsonl")
    study.optimize(objective, len(study.trials) + int(sys.argv[1]), isolate=len(sys.argv) > 2)
"""


class Project:
    def __init__(self, root):
        self.folder, self.site = root / "project", root / "site"
        self.folder.mkdir(), self.site.mkdir()
        self.journal = self.folder / "journal.jsonl"
        path = f"{self.site}:{os.path.dirname(atune.__path__[0])}"
        self.environment = os.environ | {"PYTHONPATH": path, "PYTHONDONTWRITEBYTECODE": "1"}
        self.install("1.0")
        self.write("train.py", SCRIPT), self.write("helper.py", "SHIFT = 0")
        self.git("init"), self.git("remote", "add", "origin", "https://git.invalid/private-name")
        self.commit()

    def install(self, version, bias=0):
        for old in self.site.glob("*.dist-info"):
            old.rmdir()
        (self.site / f"library-{version}.dist-info").mkdir()
        (self.site / "library.py").write_text(f"BIAS = {bias}")

    def write(self, name, text):
        (self.folder / name).write_text(text)

    def git(self, *arguments):
        command = [need_program("git"), "-c", "user.name=x", "-c", "user.email=x@x", *arguments]
        return subprocess.check_output(command, cwd=self.folder, text=True).strip()

    def commit(self):
        self.git("add", "--all"), self.git("commit", "-m", "x")
        return self.git("rev-parse", "HEAD")

    def run(self, trials=1, *more):
        command = [sys.executable, self.folder / "train.py", str(trials), *more]
        subprocess.run(command, cwd=self.folder, env=self.environment, check=True)
        number = len(atune.replay(self.journal).study().trials) - 1
        return atune.audit.history(self.journal, number).provenance


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.mark.parametrize("more", [(), ("isolated",)])
def test_a_trial_has_its_commit_and_what_its_objective_imported(project, more):
    facts = project.run(3, *more)
    commit = project.git("rev-parse", "HEAD")
    assert facts["git"] == {"commit": commit, "changes": None} and facts["hardware"]["cpus"]
    assert facts["packages"]["library"] == "1.0" and facts["isolated"] == bool(more)
    shown = run_atune("history", project.journal, 0).stdout
    assert f"commit {commit}, clean" in shown and "library 1.0" in shown and "CPUs" in shown
    assert sum("provenance" in record for record in records(project.journal)) <= 3


@pytest.mark.slow
def test_the_digest_follows_uncommitted_code_and_holds_none_of_it(project):
    project.run()
    project.commit()  # With the journal, whose growth is no change of the code.
    digests = [project.run()["git"]["changes"] for _ in range(2)]
    for text in ("SHIFT = 0  # private-name", "import new; SHIFT = 0"):
        project.write("helper.py", text), project.write("new.py", "")
        digests.append(project.run()["git"]["changes"])
    project.write("new.py", "# Untracked, but imported.")
    digests.append(project.run()["git"]["changes"])
    assert digests[:2] == [None, None] and len({*digests}) == 4
    assert "private-name" not in project.journal.read_text()


def test_a_slow_git_delays_no_trial_and_its_answer_holds_for_all(project, tmp_path):
    (tmp_path / "git").write_text(
        f'#!/bin/sh\n[ "$1" = diff-index ] && until grep -q \'"to":"complete"\' {project.journal}\n'
        f'do sleep 0.05; done\nexec {need_program("git")} "$@"'
    )
    (tmp_path / "git").chmod(0o755)
    project.environment["PATH"] = f"{tmp_path}:{os.environ['PATH']}"
    project.run(2)
    commit = project.git("rev-parse", "HEAD")
    assert atune.audit.history(project.journal, 0).provenance["git"]["commit"] == commit


@pytest.mark.slow
def test_a_reproduction_says_what_else_is_different_now(project):
    project.run()
    project.install("2.0", bias=1)
    project.write("notes", "")
    commit = project.commit()
    options = {"cwd": project.folder, "env": project.environment}
    done = run_atune(
        "reproduce", project.journal, 0, "--objective", "train.py:objective", **options
    )
    assert done.returncode == 1 and "library changed from 1.0 to 2.0" in done.stdout
    assert f"to {commit[:12]}" in done.stdout


@pytest.mark.slow
def test_the_audit_says_what_changed_before_which_trial_and_whether_results_shifted(project):
    project.run(10)
    project.install("2.0", bias=0.3)
    project.run(10)
    project.write("notes", "")
    commit = project.commit()
    project.run(10)
    library, code = (
        each
        for each in atune.audit.audit(project.journal, topics="changes").findings
        if each.evidence.get("what") == "provenance"
    )
    assert library.text.startswith("before trial 10, library changed from 1.0 to 2.0. The results")
    assert library.text.endswith("value by +0.3") and library.evidence["shifted"]
    assert code.trials == [20] and commit[:12] in code.text and code.evidence["shifted"] is False


def test_a_lazy_module_is_not_loaded(project):
    project.write("broken.py", "raise ImportError")
    lazy = """
import importlib.util as util, sys
spec = util.find_spec("broken")
spec.loader = util.LazyLoader(spec.loader)
sys.modules["broken"] = util.module_from_spec(spec)
spec.loader.exec_module(sys.modules["broken"])
"""
    project.write(
        "train.py",
        SCRIPT.replace("    import library", indent(lazy, "    ") + "    import library"),
    )
    assert project.run(2)["packages"]["library"] == "1.0"


@pytest.mark.parametrize("more", [(), ("isolated",)])
def test_a_version_is_the_one_that_was_loaded_though_an_upgrade_follows(project, more):
    for name in ("early", "late"):
        (project.site / f"{name}.py").write_text("")
        (project.site / f"{name}-1.dist-info").mkdir()
    upgrade = f"""
    for name in ("early", "late") if trial.number == 0 else ():
        os.rename(f"{project.site}/{{name}}-1.dist-info", f"{project.site}/{{name}}-2.dist-info")
    import late, library
    early.__name__"""
    script = SCRIPT.replace("\n    import library", upgrade)
    project.write("train.py", "import os, early" + script)
    packages = project.run(2, *more)["packages"]
    assert (packages["early"], packages["late"]) == ("1", "2")


def test_the_digest_counts_a_submodules_edits_and_no_trials_folder(project):
    (project.folder / "journal.jsonl.trials").mkdir(), (project.folder / "inner").mkdir()
    project.write("journal.jsonl.trials/atune.log", ""), project.write("inner/code", "")
    for command in (["init"], ["add", "code"], ["commit", "-m", "x"]):
        project.git("-C", "inner", *command)
    project.commit()
    digests = []
    for name, text in [
        ("journal.jsonl.trials/atune.log", "x"),
        *(("inner/code", c) for c in "ab"),
    ]:
        project.write(name, text)
        digests.append(project.run()["git"]["changes"])
    assert digests[0] is None and len({*digests}) == 3


def test_the_files_beside_a_long_journal_are_no_change_of_the_code(project):
    project.journal = project.folder / "run[1].jsonl"
    project.write("train.py", SCRIPT.replace("journal.jsonl", project.journal.name))
    beside = [f"{project.journal.name}.{end}" for end in ("checkpoint", "12.history")]
    for name in (*beside, "run1.jsonl.0.history"):
        project.write(name, "")
    project.commit()
    for name in beside:
        project.write(name, "x")
    assert project.run()["git"]["changes"] is None
    project.write("run1.jsonl.0.history", "x")
    assert project.run()["git"]["changes"]


def test_a_running_script_keeps_the_commit_that_it_loaded(project):
    more = """
    import subprocess
    subprocess.run("git -c user.name=x -c user.email=x@x commit --allow-empty -m y".split())
    atune.load_study("s", "journal.jsonl").optimize(objective, 2)
"""
    project.write("train.py", SCRIPT + more)
    commit = project.commit()
    assert project.run()["git"]["commit"] == commit != project.git("rev-parse", "HEAD")


@pytest.mark.parametrize("more", [(), ("isolated",)])
def test_a_script_may_have_more_files_open_than_select_can_watch(project, more):
    crowd = (
        "import os, resource; SHIFT = 0; most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]\n"
        "resource.setrlimit(resource.RLIMIT_NOFILE, (2048, most))\n"
        "files = [open(os.devnull, 'w') for _ in range(1100)]"
    )
    project.write("helper.py", crowd)
    assert project.run(2, *more)["git"]["changes"]
    assert atune.replay(project.journal).study().counts["complete"] == 2
