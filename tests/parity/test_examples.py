"""Each example prints its pinned block, and the Node reader finds the same in its journal."""

import json
import subprocess
import sys
from functools import cache

import pytest

import atune
from tests.support import need_program
from tools.parity import check, pins
from tools.parity.arms import read_with_node, run_example
from tools.parity.blocks import differences, last_block
from tools.parity.manifest import load

EXAMPLES = {example.name: example for example in load()}
BLESS = "if the change is meant, run: python -m tools.bless"


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    @cache
    def run(name):
        journal = tmp_path_factory.mktemp(name) / "journal.jsonl"
        return journal, run_example(EXAMPLES[name], journal)

    return run


@pytest.mark.slow
@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_prints_its_pinned_block(ran, name):
    _, block = ran(name)
    if reason := pins.why_not_comparable(EXAMPLES[name]):
        pytest.skip(reason)
    assert differences(block, pins.pinned_block(EXAMPLES[name])) == [], BLESS


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in EXAMPLES if EXAMPLES[name].reader])
def test_the_node_reader_agrees_with_an_example(ran, name):
    need_program("node")
    assert check.check_pair(EXAMPLES[name], *ran(name)) == []


def test_the_node_reader_derives_every_random_draw_and_every_replicates_seed(ran):
    need_program("node")
    readings = read_with_node([ran(name)[0] for name in ("rastrigin", "multiseed", "open_range")])
    assert [each["draws"]["checked"] for each in readings] == [200 * 2, 30 * 5, 100]


def test_the_examples_show_what_they_say(ran):
    names = ("pruning", "pbt", "open_range", "multiobjective")
    pruning, pbt, opened, front = (atune.replay(ran(name)[0]).study() for name in names)
    assert min(pruning.counts["pruned"], pruning.counts["complete"]) >= 5
    assert pbt.best_trial.parent is not None
    assert opened.best_params["x"] == pytest.approx(3, abs=0.1)
    assert len(front.pareto_front()) > 2


def test_an_example_without_a_path_leaves_nothing_behind(ran, tmp_path):
    command = [sys.executable, EXAMPLES["resume"].script]
    output = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert "without the stop: True" in output and last_block(output) == ran("resume")[1]
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("key", ["system", "machine", "libc", "numpy", "scipy", "cpu_features"])
def test_only_a_block_that_depends_on_the_platform_is_skipped_elsewhere(monkeypatch, tmp_path, key):
    here = pins.this_platform()
    (tmp_path / "rastrigin.platform").write_text(json.dumps(here))
    monkeypatch.setattr(pins, "PINS", tmp_path)
    assert pins.why_not_comparable(EXAMPLES["rastrigin"]) is None
    monkeypatch.setattr(pins, "this_platform", lambda: here | {key: "other"})
    reason = pins.why_not_comparable(EXAMPLES["rastrigin"])
    assert "cosines" in reason and f"{key} {here[key]} (here other)" in reason
    assert pins.why_not_comparable(EXAMPLES["pbt"]) is None


@pytest.mark.parametrize(("seed", "status", "verdict"), [(42, 0, "equal"), (43, 1, "DIFFERS")])
def test_the_check_fails_when_an_example_prints_another_block(
    ran, monkeypatch, capsys, seed, status, verdict
):
    need_program("node")
    written, block = ran("pbt")

    def run_again(example, journal):
        journal.write_bytes(written.read_bytes())
        return block.replace("seed: 42", f"seed: {seed}")

    monkeypatch.setattr(check, "load", lambda: [EXAMPLES["pbt"]])
    monkeypatch.setattr(check, "run_example", run_again)
    monkeypatch.setattr(check, "GOLDEN_JOURNALS", check.GOLDEN_JOURNALS[:1])
    assert check.main() == status
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert [verdict, "pbt,", "pinned"] in lines and [verdict, "pbt,", "paired"] in lines
