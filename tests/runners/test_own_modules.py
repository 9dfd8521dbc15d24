"""An isolated trial sees the user's own modules as a trial in the script's process does."""

import json
import subprocess
import sys
from textwrap import dedent

import pytest

from tests.support import need_module

pytestmark = pytest.mark.slow

STUDY = """
import json, atune
study = atune.create_study(seed=0)
study.optimize(objective, 2, show_progress_bar=False, {options})
print(json.dumps([trial.error or trial.value for trial in study.trials]))
"""


def run(folder, script, options="isolate=True", **modules):
    for name, code in modules.items():
        (folder / f"{name}.py").write_text(dedent(code))
    (folder / "main.py").write_text(dedent(script) + STUDY.format(options=options))
    ended = subprocess.run([sys.executable, "main.py"], cwd=folder, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    return json.loads(ended.stdout.splitlines()[-1]), ended.stderr


# Each has a `cfg` with a name from the clock, as real ones do.
CONFIGS = {
    "a namespace": "cfg = argparse.Namespace(rate=0, epochs=100, tags=['a', f'{time.time()}'])",
    "an object": "class C: pass\ncfg = C(); cfg.rate, cfg.epochs, cfg.name = 0, 100, time.time()",
    "a class": "class cfg:\n rate, epochs, name = 0, 100, time.time_ns()",
    "a dict": "class C(dict):\n __getattr__, __setattr__ = dict.get, dict.__setitem__\n"
    "cfg = C(rate=0, epochs=100, name=time.time_ns())",
    "a nested class": "class Outer:\n class cfg:\n  rate, epochs = 0, 100\ncfg = Outer.cfg",
    "one with slots": "import dataclasses\n"
    "fields = ['rate', 'epochs', 'name']\nC = dataclasses.make_dataclass('C', fields, slots=True)\n"
    "C.__module__ = __name__\ncfg = C(0, 100, time.time())",
    "one with sets": "cfg = argparse.Namespace(rate=0, epochs=100, drop={*'abcdefgh'})",
    "a module": "import sys; cfg = sys.modules[__name__]; rate, epochs, name = 0, 100, time.time()",
}
OBJECTIVES = {
    "by its name": "def objective(trial):\n cfg.rate = rate(trial)\n return train.run()",
    "by its module": "def objective(trial):\n config.cfg.rate = rate(trial)\n return train.run()",
    "imported late": "def objective(trial):\n cfg.rate = rate(trial)\n import train\n"
    " return train.run()",
}


@pytest.mark.parametrize("use", OBJECTIVES)
@pytest.mark.parametrize("kind", CONFIGS)
def test_a_modules_config_has_the_scripts_settings_and_the_trials_parameters(tmp_path, kind, use):
    script = "import config, train\nfrom config import cfg\ncfg.epochs = 5\n"
    script += "rate = lambda trial: trial.suggest_float('rate', 0.1, 1)\n" + OBJECTIVES[use]
    modules = {
        "config": "import argparse, time\n" + CONFIGS[kind],
        "train": "from config import cfg\ndef run(given=cfg): return given.rate * cfg.epochs",
    }
    inline, _ = run(tmp_path, script, "", **modules)
    assert run(tmp_path, script) == (inline, "") and all(0.5 < value < 5 for value in inline)


def test_whatever_the_script_assigns_reaches_a_module(tmp_path):
    config = """
        args, _given = None, 1
        LAYERS, MODELS, TABLE = [1], {}, {"old": 1, "nested": {"kept": 1}}
        def configure(value):
            global _given
            _given = value
        def activation(x): return 0
        def total():
            return activation(args.rate) + _given + sum(LAYERS) + MODELS["mine"]() + NEW
    """
    script = """
        import argparse, config
        args = config.args = argparse.Namespace(rate=0)
        config.configure(10), config.LAYERS.append(99), config.TABLE.pop("old")
        config.MODELS["mine"], config.activation, config.NEW = lambda: 1000, abs, 10000
        config.TABLE["nested"]["new"] = 2
        def objective(trial):
            assert config.TABLE == {"nested": {"kept": 1, "new": 2}}
            args.rate = -trial.number
            return config.total()
    """
    assert run(tmp_path, script, config=config) == ([11110, 11111], "")


def test_a_module_that_cannot_be_forked_gets_them_too_and_is_compared_once(tmp_path):
    config = "SIZE = 1\nsource = open(__file__)\nprint('x', end='', file=open('imports', 'a'))"
    script = "import config\nconfig.SIZE = 7\ndef objective(trial): return config.SIZE\n"
    assert run(tmp_path, script, config=config)[0] == [7, 7]
    assert len((tmp_path / "imports").read_text()) == len(["worker", "server", "fresh", 0, 1])


@pytest.mark.parametrize("holder", ["config.cfg", "cfg"])
def test_what_a_module_reads_of_its_gpu_is_the_trials_own(tmp_path, monkeypatch, holder):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    config = """
        import os
        GPUS = os.environ["CUDA_VISIBLE_DEVICES"]
        cfg = {"gpus": len(GPUS.split(",")), "seed": 1, "workers": 2, "epochs": 100}
    """
    script = f"""
        import config
        from config import cfg
        cfg["epochs"] = 500
        def objective(trial):
            return int(config.GPUS) * 10 + {holder}["gpus"] + config.cfg["epochs"]
    """
    assert run(tmp_path, script, "devices=[1]", config=config)[0] == [561, 561]


def test_a_split_that_a_module_draws_is_not_mixed_with_the_workers(tmp_path):
    data = """
        import random, numpy
        order = random.sample(range(200), 200)
        X, y = numpy.outer(order, numpy.ones(1000)), numpy.array(order)
        split = {"train": order[:150], "valid": order[150:]}
        parity = {position: row % 2 for position, row in enumerate(order)}
        chosen = dict.fromkeys(order[:50])
        def faults():
            rows = X[:, 0].astype(int).tolist()
            wanted = rows, rows, [row % 2 for row in rows], rows[:50]
            found = y.tolist(), split["train"] + split["valid"], [*parity.values()], [*chosen]
            return sum(a != b for a, b in zip(wanted, found))
    """
    script = """
        import data
        from data import X, split
        def objective(trial):
            return data.faults() + 0 * (len(X) + len(split))
    """
    values, printed = run(tmp_path, script, data=data)
    assert values == [0, 0] and "has its own copy of data.split" in printed


DATA = """
    import numpy
    X, y, SCALE = numpy.outer(range(200), numpy.ones(1000)), numpy.arange(200), 1
    def first(): return X[0, 0] * SCALE + y[0]
"""


@pytest.mark.parametrize("options", ["isolate=True", "isolate=True, n_jobs=2"])
@pytest.mark.parametrize("extra", ["", "    import os; os.open(__file__, os.O_RDONLY)"])
def test_large_data_that_the_script_has_changed_arrives_with_its_labels(tmp_path, options, extra):
    script = """
        import data
        data.X, data.y, data.SCALE = data.X[::-1], data.y[::-1].copy(), 2
        def objective(trial): return data.first()
    """
    values, printed = run(tmp_path, script, options, data=DATA + extra)
    assert values == [597, 597] and "lack" not in printed and ("anew" in printed) == bool(extra)


# What the module has besides, and the script's new X.
UNSENT = {
    "a map of a file": ("numpy.save('x.npy', X + 1)", "numpy.load('x.npy', mmap_mode='r')"),
    "over the limit": ("", "numpy.broadcast_to(1.0, (2**14, 2**14))"),
    "beside a draw": ("order = numpy.random.permutation(200)", "data.X[data.order]"),
    "no array": ("", "{(0, 0): 1, 'rows': data.X}"),
    "beside a list that is not read whole": ("names = [*range(10**6)]", "data.X + 1"),
    "beside a private set-up": ("_mean = None", "data._mean = data.X + 1"),
    "beside a view of it": ("", "data.X + 1; data.rest = data.X[1:]"),
}


@pytest.mark.parametrize("name", UNSENT)
def test_labels_stay_behind_with_data_that_cannot_be_sent(tmp_path, name):
    extra, new = UNSENT[name]
    script = f"""
        import data, numpy
        data.y, data.SCALE = data.y[::-1].copy(), 2
        data.X = {new}
        def objective(trial): return data.first() + data.SCALE
    """
    values, printed = run(tmp_path, script, data=f"{DATA}    {extra}")
    assert values == [1, 1] and "changes to the module data" in printed and "anew" not in printed


# What a module holds, a change far from both of its ends, and a sum that shows it.
MIDDLES = {
    "numpy": ("numpy.zeros((600, 600), order='F')", "X[300, 300] = 7", "X.sum()"),
    "torch": ("torch.zeros(600, 600)", "X[300, 300] = 7", "X.sum()"),
    "pandas": (
        "pandas.DataFrame({'text': ['a' * 9] * 200_000, 'n': 0})",
        "X.loc[99_999] = ['b', 6]",
        "X.n.sum() + (X.text == 'b').sum()",
    ),
}


@pytest.mark.parametrize("library", MIDDLES)
def test_a_change_within_large_data_arrives(tmp_path, library):
    need_module(library)
    made, change, total = MIDDLES[library]
    data = f"import {library}\nX = {made}\ndef total(): return float({total})"
    script = f"import data\ndata.{change}\ndef objective(trial): return data.total()"
    assert run(tmp_path, script, data=data) == ([7, 7], "")


def test_a_change_at_the_end_of_a_long_list_is_named(tmp_path):
    script = "import data\ndata.rows.pop()\ndef objective(trial): return len(data.rows)"
    assert "because data.rows cannot" in run(tmp_path, script, data="rows = [*range(10**6)]")[1]


def test_an_array_is_not_sent_beside_a_draw_of_a_module_that_was_imported_earlier(tmp_path):
    script = """
        import data, numpy, split
        data.X = data.X[split.order]
        def objective(trial):
            import data
            return data.first() + 0 * len(split.order)
    """
    split = "import numpy\norder = numpy.random.permutation(200)"
    values, printed = run(tmp_path, script, data=DATA, split=split)
    assert values == [0, 0] and "because data.X cannot" in printed


def test_large_data_that_the_objective_holds_is_the_modules_too(tmp_path):
    script = """
        import data
        from data import X
        X += 3
        def objective(trial): return data.first() + X[0, 0]
    """
    assert run(tmp_path, script, data=DATA) == ([6, 6], "")


def test_a_module_does_its_own_set_up_in_the_trial(tmp_path):
    model = """
        import os, threading
        _is_ready, _name, _lock = False, None, None
        def load(name):
            global _name, _lock
            if _name != name:
                _name, _lock = name, threading.Lock()
            return _lock.locked()
    """
    patch = """
        import math
        _is_patched, initialized = False, {}
        def apply():
            global _is_patched
            if not (_is_patched or initialized):
                math.answer, _is_patched, initialized["math"] = 42, True, True
            return math.answer
    """
    script = """
        import model, patch
        def objective(trial): return model.load("a") + patch.apply()
        objective(None)
    """
    assert run(tmp_path, script, model=model, patch=patch) == ([42, 42], "")


def test_a_modules_weights_stay_those_of_its_optimizer(tmp_path):
    need_module("torch")
    model = """
        import torch
        net = torch.nn.Linear(1, 1)
        optimizer = torch.optim.SGD(net.parameters(), 0.1)
        def is_tied(): return optimizer.param_groups[0]["params"][0] is net.weight
    """
    script = """
        from model import is_tied, net
        def objective(trial): return float(is_tied()) * net.in_features
    """
    assert run(tmp_path, script, model=model)[0] == [1, 1]


# The module `lib`, the script, and the two trials' values. Other modules follow.
PROJECTS = {
    "the script's class in a registry": (
        "MODELS = {}\ndef build(name): return MODELS[name]()",
        """
        import lib
        params = {"size": 0}
        class Net:
            def score(self): return params["size"]
        lib.MODELS["net"] = Net
        def objective(trial):
            params["size"] = trial.number + 1
            return lib.build("net").score() + Net().score()
        """,
        [2, 4],
    ),
    "a config that other objects hold": (
        """
        import functools, types
        cfg = {"inner": {"size": 0}}
        def read(given): return given["size"]
        holders = [types.SimpleNamespace(cfg=cfg), functools.partial(read, cfg["inner"])]
        closure = (lambda held: lambda: held["inner"]["size"])(cfg)
        class Model: _cfg = cfg
        def total():
            held = holders[0].cfg, Model._cfg
            return sum(it["inner"]["size"] for it in held) + holders[1]() + closure()
        [total() for _ in range(99)]
        """,
        """
        from lib import cfg, total
        cfg["epochs"] = 5
        def objective(trial):
            cfg["inner"]["size"] = trial.number + 1
            return total()
        """,
        [4, 8],
    ),
    **{
        f"another preset, read as {name}": (
            """
            PRESETS = {"small": {"size": 1}, "large": {"size": 20}}
            ACTIVE, cfg = PRESETS["small"], {"model": PRESETS["small"]}
            def total(): return PRESETS["small"]["size"] + ACTIVE["size"] + cfg["model"]["size"]
            """,
            f"""
            import lib
            ACTIVE = lib.ACTIVE = lib.cfg["model"] = lib.PRESETS["large"]
            cfg = lib.cfg
            def objective(trial): return lib.total() + {name}["size"]
            """,
            [61, 61],
        )
        for name in ("lib.ACTIVE", "ACTIVE", "cfg['model']")
    },
    "imports whose order counts": (
        "import time, first\nNOW, SIZE, first.ROOT = time.time(), 1, 'data'\nimport second",
        "import lib\nlib.SIZE = 5\ndef objective(trial): return lib.SIZE",
        [5, 5],
        ("first", "ROOT = None"),
        ("second", "import first\nPATH = first.ROOT + '/train'"),
    ),
    "a library's generator under the module's name": (
        "import random\nfrom random import randint\nrandom.seed(0)\ndraw = lambda: randint(0, 999)",
        """
        import lib, random
        from random import randint
        lib.draw()
        def objective(trial):
            random.seed(trial.number)
            return lib.draw() + 0 * randint(0, 1)
        """,
        [864, 137],
    ),
    "an import after the trial has written": (
        "cfg = {'size': 0}",
        """
        import lib, late
        lib.cfg["size"] = 3
        def objective(trial):
            lib.cfg["size"] = trial.number
            from late import read
            return read()
        """,
        [0, 1],
        ("late", "from lib import cfg\ndef read(): return cfg['size']"),
    ),
    "a config whose pickle does not load": (
        """
        import time
        class Config:
            def __init__(self, **given): self._given = given
            def __getattr__(self, name):
                if name.startswith("__"): raise AttributeError(name)
                return self._given[name]
            def __setstate__(self, state): raise RecursionError
        cfg, SIZE = Config(size=2, name=time.time()), 1
        """,
        "import lib\nlib.SIZE = 5\ndef objective(trial): return lib.SIZE * lib.cfg.size",
        [10, 10],
    ),
    "an object whose copy would behave otherwise": (
        """
        class Config(dict):
            def __init__(self, **given): self.__dict__ = self; self.update(given)
        cfg = Config(size=0, epochs=1)
        def total(): return cfg["size"] * cfg.epochs
        """,
        """
        from lib import cfg, total
        cfg.epochs = 5
        def objective(trial):
            cfg.size = trial.number + 1
            return total()
        """,
        [5, 10],
    ),
    **{
        f"a section of a config, {how}": (
            "cfg = {'layers': [{'size': 0}]}\ndef read(): return cfg['layers'][0]['size']",
            f"""
            import collections, lib
            last = lib.cfg["layers"][0]
            held = collections.namedtuple("Held", "cfg")(lib.cfg)
            def objective(trial):
                last["size"] = trial.number + 1
                return {result}
            """,
            [1, 2],
        )
        for how, result in [
            ("alone", "lib.read()"),
            ("beside the whole", "lib.read() * held.cfg['layers'][0]['size'] // last['size']"),
        ]
    },
    "a config in a local variable before its module is imported": (
        "cfg = {'size': 0}\ndef read(): return cfg['size']",
        """
        from lib import cfg
        def objective(trial, cfg=cfg):
            import lib
            cfg["size"] = trial.number + 1
            return lib.read()
        """,
        [1, 2],
    ),
    "a library's object in place of another": (
        """
        import logging, math, numpy, string
        ROUND, log = math.floor, logging.getLogger("a")
        cfg = {"mean": numpy.mean, "dtype": numpy.dtype("f4"), "names": string.__all__}
        """,
        """
        import lib, logging, math, numpy, string
        from lib import cfg
        lib.ROUND, lib.log = math.ceil, lib.log.getChild("b")
        cfg.update(mean=numpy.median, dtype=numpy.dtype("f8"), names=[])
        def objective(trial):
            assert logging.getLogger("a").name == "a" and lib.log.name == "a.b" and string.__all__
            assert (lib.ROUND(0.5), math.floor(0.5), lib.cfg["dtype"].itemsize) == (1, 0, 8)
            return cfg["mean"]([0, 0, 3]) + numpy.mean([0, 0, 3])
        """,
        [1, 1],
    ),
    "objects that are keys, and that free something as they end": (
        """
        class Model:
            def __init__(self): self.handle = ["open"]
            def __del__(self): self.handle.clear()
        model = Model()
        def size(): return len(model.handle)
        """,
        """
        import gc
        from lib import model, size
        RANGES = {model: 2}
        def objective(trial): return gc.collect() * 0 + RANGES[model] * size()
        """,
        [2, 2],
    ),
    "paths that are made from the time": (
        "import time\ncfg = {'out': str(time.time_ns())}\nBEST = cfg['out'] + '/best'",
        """
        import lib
        from lib import cfg
        out = cfg["out"]
        def objective(trial): return float(lib.BEST == cfg["out"] + "/best" == out + "/best")
        """,
        [1, 1],
    ),
    "a cache that a first run has filled": (
        "_cache, EPOCHS = {}, 1\ntotal = lambda: EPOCHS * len(_cache.setdefault(0, 'a' * 2**21))",
        "import lib\nlib.EPOCHS = 2\nlib.total()\ndef objective(trial): return lib.total()",
        [2**22, 2**22],
    ),
    "data that a first run has loaded into another module": (
        """
        import numpy, store
        cfg = {"rows": None}
        def total():
            if cfg["rows"] is None:
                store.X, cfg["rows"] = numpy.ones(2**21), 2
            return len(store.X) * cfg["rows"]
        """,
        "import lib\nlib.total()\ndef objective(trial): return lib.total()",
        [2**22, 2**22],
        ("store", "X = None"),
    ),
    "a set that the script has changed": (
        "DROP = {*'abcdefgh'}",
        "import lib\nlib.DROP.add('i')\ndef objective(trial): return len(lib.DROP)",
        [9, 9],
    ),
}


@pytest.mark.parametrize("name", PROJECTS)
def test_a_project_gives_what_it_does_without_isolation(tmp_path, name):
    lib, script, values, *others = PROJECTS[name]
    assert run(tmp_path, script, "", lib=lib, **dict(others))[0] == values
    assert run(tmp_path, script) == (values, "")


def test_a_module_that_cannot_be_imported_once_more_is_named_and_the_study_runs(tmp_path):
    lib = "import os\nRUN = len(os.listdir('runs'))\nos.mkdir(f'runs/{min(RUN, 1)}')"
    (tmp_path / "runs").mkdir()
    values, printed = run(tmp_path, "import lib\ndef objective(trial): return lib.RUN", lib=lib)
    assert values == [1, 1] and "in lib: an import to compare failed with FileExists" in printed


def test_what_the_objective_only_reads_stays_the_modules_own(tmp_path):
    """Each import draws other pictures, and the fitted object has no length."""
    data = """
        import numpy
        from sklearn.dummy import DummyRegressor
        y, X = numpy.random.permutation(200), numpy.zeros((200, 1000))
        X[:, 500], first = y, DummyRegressor().fit(X[:9], y[:9] + numpy.random.rand())
        mean = first.constant_.item()
        def faults(): return sum(X[:, 500] != y) + (first.constant_.item() != mean)
    """
    script = """
        from data import X, faults, first
        def objective(trial): return faults() * X.shape[1] * first.n_outputs_
    """
    assert run(tmp_path, script, data=data)[0] == [0, 0]


@pytest.mark.parametrize("line", ["rows.size", "rows.size = 2"])
def test_a_write_that_a_module_cannot_see_is_named(tmp_path, line):
    data = "import types\nrows = types.SimpleNamespace(text='a' * 2**21, size=1)"
    script = (
        f"import data\nrows = data.rows\ndef objective(trial):\n {line}\n return data.rows.size"
    )
    assert ("its own copy of data.rows" in run(tmp_path, script, data=data)[1]) == ("=" in line)


def test_the_import_that_compares_is_not_on_a_trials_clock(tmp_path):
    lib = """
        import os, time
        SIZE = 1
        time.sleep(4 * (os.environ.get("PYTHONHASHSEED") == "random"))
    """
    script = "import lib\nlib.SIZE = 5\ndef objective(trial):\n import lib\n return lib.SIZE\n"
    assert run(tmp_path, script, "time_limit=3, n_jobs=2", lib=lib) == ([5, 5], "")


@pytest.mark.parametrize("name", ["COLUMNS", "cfg['columns']"])
def test_names_in_an_order_of_chance_stay_with_what_each_side_has_made_of_them(tmp_path, name):
    data = """
        import random
        COLUMNS = random.sample("abcdefghijklmnop", 16)
        cfg, header = {"columns": COLUMNS, "rate": 1}, "".join(COLUMNS).encode()
        def fits(): return "".join(COLUMNS).encode() == header
    """
    script = f"""
        from data import COLUMNS, cfg, fits
        header = "".join(COLUMNS)
        def objective(trial): return fits() + ("".join({name}) == header)
    """
    values, printed = run(tmp_path, script, data=data)
    assert values == [2, 2] and "has its own copy of data.COLUMNS" in printed
