"""What a worker says about itself. Never its environment or command line, which hold secrets."""

import getpass
import importlib
import math
import os
import platform
import sys
import warnings
from array import array
from collections.abc import Iterable
from functools import cache
from hashlib import sha256
from itertools import chain
from typing import Any

from atune.host.processes import this_process
from atune.model.errors import UsageError
from atune.model.plain import storable
from atune.version import __version__


def describe_process() -> dict[str, Any]:
    process, token = this_process(), os.urandom(6).hex()
    about = {"name": f"{process['host']}:{process['pid']}:{token[:4]}", "token": token} | process
    about["user"] = user_name()
    if job := _slurm_job():
        about["job"] = job
    return {k: storable(v, 500) if isinstance(v, str) else v for k, v in about.items()}


def describe_software(libraries: Iterable[str] = ()) -> dict[str, Any]:
    """What the last bit of a decision may depend on, given the libraries that take it."""
    versions = {"atune": __version__, "python": platform.python_version()}
    versions |= {name: importlib.import_module(name).__version__ for name in sorted(set(libraries))}
    system = {"system": sys.platform, "machine": os.uname().machine, "libc": _libc()}
    system["maths"] = _maths()
    return {"versions": versions, "platform": system | (_numerics() if "numpy" in versions else {})}


def _maths() -> str:
    """A digest of how this process rounds, which its library's version alone does not settle."""
    points = [0.37 * step for step in range(1, 200)]
    results = [(math.log(x), math.exp(-x), x**0.3, math.cos(x), math.erf(x / 40)) for x in points]
    return sha256(array("d", chain(*results))).hexdigest()[:12]


def _numerics() -> dict[str, Any]:
    features = importlib.import_module("numpy._core._multiarray_umath").__cpu_features__
    present = sorted(name for name, on in features.items() if on)
    limits = [os.environ.get(f"{name}_NUM_THREADS", "") for name in ("OPENBLAS", "MKL", "OMP")]
    return {
        "cpu_features": sha256(repr(present).encode()).hexdigest()[:12],
        "blas_threads": next((int(limit) for limit in limits if limit.isdecimal()), cpu_count()),
        "blas": _blas(),
    }


@cache
def _blas() -> str:
    """The BLAS that numpy has loaded, with the kernel that it chose for this CPU."""
    from threadpoolctl import threadpool_info

    # It warns of OpenMP libraries that are not ours.
    with warnings.catch_warnings(action="ignore"):
        loaded = [each for each in threadpool_info() if each["user_api"] == "blas"]
    # A wheel has a copy of its own, and the other copies depend on what else was imported.
    own = [
        each for each in loaded if "numpy" in os.path.basename(os.path.dirname(each["filepath"]))
    ]
    parts = "internal_api", "version", "architecture"
    names = {" ".join(filter(None, map(each.get, parts))) for each in own or loaded}
    return ", ".join(sorted(names))


def cpu_count() -> int:
    """The CPUs that this process may use, which on a cluster is fewer than the node has."""
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def private_folder() -> str:
    """This user's folder on this host. Not under TMPDIR, which may differ from job to job."""
    path = f"/tmp/atune-{os.geteuid()}"
    os.makedirs(path, 0o700, exist_ok=True)
    if (status := os.lstat(path)).st_uid != os.geteuid() or status.st_mode & 0o077:
        raise UsageError(f"{path} must be a folder that only you can use")
    return path


def _libc() -> str:
    try:
        return os.confstr("CS_GNU_LIBC_VERSION") or ""
    except (ValueError, OSError):
        return ""


def user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return str(os.getuid())


def _slurm_job() -> str | None:
    """The job as `squeue` shows it."""
    array, task = os.environ.get("SLURM_ARRAY_JOB_ID"), os.environ.get("SLURM_ARRAY_TASK_ID")
    return f"{array}_{task}" if array and task else os.environ.get("SLURM_JOB_ID")
