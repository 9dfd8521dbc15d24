"""The docs are true of the code: links, the reference, the layout and the code that they show."""

import ast
import dataclasses
import inspect
import re
import tomllib
from graphlib import TopologicalSorter
from importlib import import_module
from pathlib import Path

import pytest

import atune
from atune import cli
from atune.runners.program_arguments import VARIABLES
from tests.docs_support import code_blocks, run_page
from tests.support import ROOT, need_module
from tools import reference

FOLDERS = [".", "docs", "examples", "golden", "journal_spec", "tools/**"]
PAGES = sorted(str(p.relative_to(ROOT)) for folder in FOLDERS for p in ROOT.glob(f"{folder}/*.md"))
MANUAL = [page for page in PAGES if page.startswith("docs/")]
PACKAGES = ["atune", "atune.samplers", "atune.schedulers", "atune.audit", "atune.optuna"]
# How the API page writes the members of a class.
OWNERS = {"study": atune.Study, "trial": atune.Trial, "view": atune.StudyView}


def prose(page):
    return re.sub(r"(?ms)^```.*?^```$", "", (ROOT / page).read_text("utf-8"))


def spans(text):
    return re.findall(r"`([^`]+)`", text)


def rows(page, heading=None):
    """The cells of each row of a page's tables, or of those under one heading."""
    text = prose(page)
    if heading:
        text = text.split(f"\n## {heading}\n")[1].partition("\n## ")[0]
    return [line[1:-1].split("|") for line in text.splitlines() if line.startswith("| `")]


def entries(page, heading=None):
    return [span for row in rows(page, heading) for span in spans(row[0])]


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"(?m)^#+ (.*)$", prose(page))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.fixture(scope="module")
def public():
    packages = [import_module(name) for name in PACKAGES]
    found = {name: getattr(package, name) for package in packages for name in dir(package)}
    return {name: value for name, value in found.items() if not inspect.ismodule(value)}


def is_error(value):
    return inspect.isclass(value) and issubclass(value, Exception)


@pytest.mark.parametrize("page", PAGES)
def test_every_link_leads_somewhere(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", re.sub(r"`[^`]+`", "", prose(page))):
        path, _, anchor = link.partition("#")
        target = (ROOT / page).parent / path if path else ROOT / page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def test_the_readme_links_to_every_page_of_the_manual():
    readme = prose("README.md")
    assert [page for page in MANUAL if f"({page})" not in readme] == []


def test_every_public_name_is_in_the_reference(public):
    shown = {entry.partition("(")[0] for entry in entries("docs/api.md")}
    shown |= {*re.findall(r"(?m)^## (\w+)$", prose("docs/api.md"))}
    assert {name for name, value in public.items() if not is_error(value)} - shown == set()


def test_the_members_shown_are_those_of_studies_trials_and_views():
    samples = {}

    class Spy:
        def sample(self, request):
            samples["view"] = request.view
            return atune.samplers.draw_at_random(request, request.space)

    samples["study"] = atune.create_study(sampler=Spy())
    samples["trial"] = samples["study"].ask()
    samples["trial"].suggest_float("x", 0, 1)
    samples["study"].tell(samples["trial"], 0)
    real = {f"{key}.{name}" for key in OWNERS for name in dir(samples[key]) if name[0] != "_"}
    shown = {entry.partition("(")[0] for entry in entries("docs/api.md")}
    for_other_modules = {"study.folded"}
    assert {name for name in shown if "." in name} == real - for_other_modules


def test_the_signatures_shown_are_the_real_ones(public):
    def parameters(function):
        found = inspect.signature(function).parameters.values()
        return [(p.name, p.kind, p.default) for p in found if p.name != "self"]

    calls = [entry.partition("(") for entry in entries("docs/api.md") if entry.endswith(")")]
    assert calls
    # Two packages have an `Auto`, and the page shows them in this order.
    autos = [atune.samplers.Auto, atune.schedulers.Auto]
    for name, _, arguments in calls:
        shown = eval(f"lambda {arguments[:-1]}: None", dict(public))
        real = autos.pop(0) if name == "Auto" else eval(name, public | OWNERS)
        assert parameters(shown) == parameters(real), name
    assert not autos


def test_the_fields_shown_are_the_real_ones(public):
    frozen = [field.name for field in dataclasses.fields(atune.FrozenTrial)]
    shown = entries("docs/api.md", "FrozenTrial")
    assert len(frozen) == 18 and shown[:18] == frozen
    assert {*shown} == {name for name in dir(atune.FrozenTrial) if name[0] != "_"}
    for name, fields in rows("docs/api.md", "Results"):
        result = public[spans(name)[0]]
        real = {*dir(result), *inspect.signature(result).parameters}
        assert {*spans(fields.partition(".")[0])} <= real, name


def test_every_extra_is_in_the_reference():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    assert {*entries("docs/api.md", "Extras")} == {*project["optional-dependencies"]}


def test_every_error_is_shown_with_its_bases_and_exit_status(public):
    shown = {
        spans(name)[0]: (spans(bases), int(status))
        for name, bases, status, *_ in rows("docs/errors.md", "Errors")
    }
    assert shown == {
        name: (
            [base.__name__ for base in error.__bases__],
            cli.WRONG_CALL if issubclass(error, cli._WRONG_CALLS) else cli.BROKEN,
        )
        for name, error in public.items()
        if is_error(error) and error is not atune.TrialPruned
    }


def test_every_environment_variable_is_in_the_reference():
    source = "".join(path.read_text("utf-8") for path in ROOT.glob("atune/**/*.py"))
    read = re.findall(r'(?:environ\.get\(|environ\[|getenv\()"(\w+)"', source)
    assert read and {*read, *VARIABLES} <= {*entries("docs/errors.md", "Environment variables")}


def test_the_page_of_commands_is_their_own_help():
    assert reference.PAGE.read_text("utf-8") == reference.page(), "run python -m tools.reference"
    assert {*cli.COMMANDS} <= anchors("docs/commands.md")


def module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


@pytest.fixture(scope="module")
def imports():
    """The modules of ours that each one imports, inside a function or for its types too."""
    trees = {module_name(p): ast.parse(p.read_text("utf-8")) for p in ROOT.glob("atune/**/*.py")}
    found = {name: set() for name in trees}
    for name, tree in trees.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                found[name] |= {alias.name for alias in node.names} & trees.keys()
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{name} has a relative import"
                members = (f"{node.module}.{alias.name}" for alias in node.names)
                found[name] |= {m if m in trees else node.module for m in members} & trees.keys()
    assert "atune.journal.fold" in found["atune.journal.appender"]
    return found


@pytest.mark.slow
def test_imports_point_up_the_layout(imports):
    layout = rows("docs/development.md", "Layout")
    rank = {part: index for index, row in enumerate(layout) for part in spans(row[0])}
    part = {name: f"{name}.__init__".split(".")[1] for name in imports}
    assert {*rank} == {*part.values()}
    edges = [(user, used) for user in imports for used in imports[user]]
    between = {(part[user], part[used]) for user, used in edges if part[user] != part[used]}
    assert [
        f"{user} imports {used}"
        for user, used in edges
        if rank[part[used]] > rank[part[user]] or (part[used], part[user]) in between
    ] == []


@pytest.mark.slow
def test_no_two_files_import_each_other_even_through_others(imports):
    TopologicalSorter(imports).prepare()  # It raises a CycleError that names the files.


def test_the_words_of_the_core_each_name_one_class():
    source = "".join(path.read_text("utf-8") for path in ROOT.glob("atune/**/*.py"))
    names = re.findall(r"(?m)^class _?(Run|Claim|Attempt|Event|Checkpoint)\b", source)
    assert sorted(names) == ["Attempt", "Checkpoint", "Claim", "Event", "Run"]


# These have tests of their own, most of them beside the tests of their subject.
RUN_ELSEWHERE = ["any-program", "clusters", "forensics", "incident", "optuna", "reports", "sqlite"]
RUN_ELSEWHERE += ["frameworks", "tutorial"]
# What the text around a page's code says that it prints.
PRINTED = {
    "docs/isolation.md": ["4 complete"],
    "README.md": ["60 of 60 trials"],
    "docs/open-spaces.md": ["\n4.0\n"],
}
# The tools need the checkout, and run for minutes.
CALLS_A_TOOL = re.compile(r"\btools[/.]").search


def scripts(page):
    return [code for mark, code in code_blocks(page) if mark in ("python", "sh")]


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [
        page
        for page in ["README.md", *MANUAL]
        if Path(page).stem not in RUN_ELSEWHERE and not all(map(CALLS_A_TOOL, scripts(page)))
    ],
)
def test_the_code_on_a_page_runs(page, tmp_path):
    skip = list(filter(CALLS_A_TOOL, scripts(page)))
    printed = run_page(page, tmp_path, skip)
    assert [text for text in PRINTED.get(page, []) if text not in printed] == []


@pytest.mark.slow
def test_the_tutorial_prints_what_it_shows(tmp_path):
    need_module("sklearn")
    blocks = code_blocks("docs/tutorial.md")
    # The reader saves each Python block under the name in its first line.
    files = [code for mark, code in blocks if mark == "python"]
    for code in files:
        (tmp_path / code.splitlines()[0].removeprefix("# ")).write_text(code, "utf-8")
    printed = run_page("docs/tutorial.md", tmp_path, skip=files)
    lines = iter(printed.splitlines())
    for shown in "".join(code for mark, code in blocks if mark == "text").splitlines():
        pattern = ".*".join(map(re.escape, shown.split("...")))
        assert any(re.fullmatch(pattern, line) for line in lines), f"{shown}\n{printed}"
    assert (tmp_path / "report.html").exists()
