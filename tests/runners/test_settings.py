"""Settings from a TOML file and from flags."""

import pytest

import atune
from atune.cli.settings import read_table, settings_of
from atune.cli.values import component_flag, parameter_flag

FILE = """
name = "café"
direction = ["minimize", "maximize"]
trials = 20
time_limit = 90
sampler = "nsga2"
scheduler = { name = "Asha", max_resource = 81, promote = true }
seed_protocol = { width = 3, aggregate = "median" }
failover = { name = "Replace", timeout = 300 }

[space]
dropout = { float = [0, 1] }
model.depth = { int = [2, 8], step = 2 }
rate = { float = [1e-4, 1e-2], log = true, open = { sides = "low" } }
kind = { choice = ["a", 1, 1.0, true] }
"""


def read(tmp_path, content, **flags):
    path = tmp_path / "study.toml"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return settings_of(read_table(str(path)), flags)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_gives_every_setting_however_it_was_saved(tmp_path, encoding, newline):
    settings = read(tmp_path, FILE.replace("\n", newline).encode(encoding))
    study = settings.study
    assert study["space"] == {
        "dropout": atune.FloatDistribution(0, 1),
        "model.depth": atune.IntDistribution(2, 8, step=2),
        "rate": atune.open(1e-4, 1e-2, log=True, sides="low"),
        "kind": atune.CategoricalDistribution(["a", 1, 1.0, True]),
    }
    assert (study["name"], study["directions"]) == ("café", ["minimize", "maximize"])
    assert (study["budget"], settings.optimize["time_limit"]) == (atune.Budget(trials=20), 90)
    assert isinstance(study["sampler"], atune.samplers.Nsga2)
    assert (study["scheduler"].max_resource, study["scheduler"].promote) == (81, True)
    assert study["seed_protocol"] == atune.SeedProtocol(3, "median")
    assert study["failover"] == atune.Replace(timeout=300)


def test_flags_override_the_file_and_leave_the_rest(tmp_path):
    space = dict([parameter_flag("float", "dropout=-1:.5:0.25")])
    sampler = component_flag("Dehb:min_resource=2,max_resource=18")
    flags = {"trials": 5, "space": space, "seed_protocol": {"width": 5}, "sampler": sampler}
    study = read(tmp_path, FILE, **flags).study
    assert study["space"]["dropout"] == atune.FloatDistribution(-1, 0.5, step=0.25)
    assert len(study["space"]) == 4 and study["budget"].trials == 5
    assert study["seed_protocol"] == atune.SeedProtocol(5, "median")
    assert (study["sampler"].min_resource, study["sampler"].max_resource) == (2, 18)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("trails = 5", "no setting is called 'trails'"),
        ("[space]\nx = [0, 1]", "parameter 'x': write { float"),
        ("[space]\nx = { float = [0, 1] }\ntrials = 5", "parameter 'trials'"),
        ("[space]\nx = { float = [0,1, 0,5] }", r"takes \[LOW, HIGH\]"),
        ("[space]\nx = { float = [0, 1], lgo = true }", "no setting is called 'lgo'"),
        ("[space]\nx = { float = [1, 2], log = 'false' }", "log must be True or False"),
        ("[space]\nx = { int = [0.5, 3] }", "parameter 'x'"),
        ("[space]\nx = { choice = [2020-01-01] }", "parameter 'x'"),
        ("sampler = 'os.system'", "must be one of Auto, Carbs"),
        ("scheduler = { name = 'Asha', eta = 3 }", "scheduler: no setting is called 'eta'"),
        ("time_limit = '1h'", "time_limit"),
        ("timeout = 0", "above 0"),
        ("name = “a”", "line 1"),
        ("name = 'café'".encode("cp1252"), "not UTF-8"),
        ("name = 'a'".encode("utf-16"), "not UTF-8 at byte 0: save it as UTF-8"),
        pytest.param("#" * 2**21, "1 MiB", id="huge"),
        pytest.param("a = " + "[" * 5000, "not valid TOML", id="deep"),
    ],
)
def test_a_slip_gets_a_message_that_names_it(tmp_path, content, cause):
    with pytest.raises(atune.UsageError, match=cause):
        read(tmp_path, content)
