"""What lies behind a result: the code's commit, the imported packages and the hardware.

Never a remote's address, a diff's text, the environment or the command line: they hold secrets.
"""

import glob
import os
import re
import site
import subprocess
import sys
import sysconfig
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import IO, Any

from atune.host.helper import readable
from atune.host.identity import cpu_count

Facts = dict[str, Any]

# It prints the commit, and a digest of the changes to tracked files and of the untracked sources.
# The journal, its summary and histories, and its trials' folders are results, and not code.
# It goes on in the background, and so is no child for an objective's `os.wait()` to find.
_ASK_GIT = r"""
top=$(git rev-parse --show-toplevel) && cd "$top" || exit
journal=. trials=. summary=. histories=.
case $1 in "$top"/*)
    journal=":(exclude,literal)$1"
    trials=$journal.trials summary=$journal.checkpoint
    histories=":(exclude)$(printf %s "${1#"$top"/}" | sed 's/[][*?\]/\\&/g').[0-9]*.history"
esac
shift
for file; do shift; case $file in "$top"/*) set -- "$@" "$file" ;; esac; done
{
    git rev-parse --verify --quiet HEAD && {
        git diff-index --patch --binary --full-index --submodule=diff HEAD \
            -- . "$journal" "$trials" "$summary" "$histories" || echo failed
        [ $# = 0 ] || git --literal-pathspecs ls-files --others -- "$@" |
            git hash-object --stdin-paths
    } | git hash-object --stdin
} &
"""
# What git makes of no bytes, with SHA-1 and with SHA-256.
_NO_CHANGES = ("e69de29bb2d1d643", "473a0f4c3be8a936")
_OWN_FOLDER = os.path.dirname(os.path.dirname(os.path.realpath(__file__))) + os.sep
# Git's first answer for each objective's file.
_LOADED: dict[str | None, Facts | None] = {}


class Watcher:
    """One process's provenance. `facts` is replaced, and never changed, when there is news."""

    def __init__(self, source: str | None, journal: str, with_packages: bool, **more: Any) -> None:
        """`source` is the objective's file, if it has one."""
        self.facts: Facts = {"hardware": hardware(), "packages": {}, **more}
        self._modules = 0 if with_packages else None
        # A script keeps the code that it loaded. A notebook or a child process may load it anew.
        is_script = isinstance(
            getattr(sys.modules["__main__"], "__loader__", None), SourceFileLoader
        )
        is_fixed = is_script and with_packages and not more.get("isolated")
        self._source, self._known = source, _LOADED if is_fixed else {}
        self._answer, self._git = b"", None if source in self._known else _ask_git(source, journal)
        if self._git is None:
            self.facts["git"] = self._known.get(source)

    def look(self, wait_seconds: float = 0.0) -> Facts:
        """It costs next to nothing unless a module was imported, or git has yet to answer."""
        if self._modules is not None and self._modules != len(sys.modules):
            self._modules = len(sys.modules)
            self.add_packages(imported_packages())
        while self._git and readable([self._git.fileno()], wait_seconds):
            self._answer += (more := self._git.read(256))
            if not more:
                self._git.close()
                git = self._known[self._source] = _git_facts(self._answer)
                self._git, self.facts = None, self.facts | {"git": git}
        return self.facts

    def add_packages(self, versions: Mapping[str, str]) -> None:
        if not versions.items() <= self.facts["packages"].items():
            self.facts = self.facts | {"packages": {**self.facts["packages"], **versions}}


def imported_packages() -> dict[str, str]:
    """The version of each imported package that has one, by the name that it is imported as."""
    found = {}
    for name, module in sorted(sys.modules.copy().items()):
        if "." in name or name.startswith("_") or name in sys.stdlib_module_names:
            continue
        version = members_of(module).get("__version__")
        if not isinstance(version, str) and (file := module_file(module)):
            version = _installed_version(name, file)
        if isinstance(version, str) and re.fullmatch(r"[\w.+!-]{1,60}", version, re.ASCII):
            found[name] = "".join(version)
    return found


def module_file(module: object) -> str | None:
    return file if isinstance(file := members_of(module).get("__file__"), str) else None


def members_of(module: object) -> Mapping[str, object]:
    """A lazy module would be loaded, and might fail, if it were asked for anything."""
    with suppress(Exception):
        if isinstance(members := object.__getattribute__(module, "__dict__"), dict):
            return members
    return {}


@cache
def _installed_version(name: str, file: str) -> str | None:
    """As it was when the module was first seen: an upgrade does not change what is loaded."""
    folder = os.path.dirname(file.removesuffix(f"{os.sep}__init__.py"))
    with suppress(OSError):
        return _installed_in(folder, os.stat(folder or ".").st_mtime_ns).get(name.lower())
    return None


@cache
def _installed_in(folder: str, changed_nanos: int) -> dict[str, str]:
    """By the names of the metadata's folders. `importlib.metadata` would take up to seconds."""
    names = glob.glob("*-*.dist-info", root_dir=folder or ".")
    pairs = (name.removesuffix(".dist-info").rpartition("-") for name in names)
    return {name.lower(): version for name, _, version in pairs}


@cache
def hardware() -> Facts:
    """With no serial number. A GPU is known by its driver's files, so that none is opened."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    gpus = sorted(glob.glob("/proc/driver/nvidia/gpus/*/information"))
    facts = {
        "cpu": _found("/proc/cpuinfo", r"model name\s*: (.*)") or os.uname().machine,
        "cpus": cpu_count(),
        "memory_gib": round(memory / 2**30),
        "gpus": [_found(path, r"Model:\s*(.*)") for path in gpus]
        + [_found(path, "(.*)") for path in glob.glob("/sys/class/drm/card?/device/product_name")],
        "gpu_driver": _found("/proc/driver/nvidia/version", r" (\d+\.\d+[.\d]*) "),
    }
    return {name: value for name, value in facts.items() if value}


def _found(path: str, pattern: str) -> str | None:
    with suppress(OSError), open(path, errors="replace") as file:
        return match[1].strip() if (match := re.search(pattern, file.read(2048))) else None
    return None


def _ask_git(source: str | None, journal: str) -> IO[bytes] | None:
    """Of the repository that holds the objective, the script or else the working folder."""
    script = getattr(sys.modules["__main__"], "__file__", None)
    own = [os.path.realpath(each) for each in (source, script) if each and _is_users(each)]
    with suppress(OSError):
        folder = Path(own[0]).parent if own else Path.cwd()
        if not any((each / ".git").exists() for each in (folder, *folder.parents)):
            return None
        files = [module_file(module) for module in [*sys.modules.values()]]
        sources = sorted({*own, *(os.path.realpath(f) for f in files if f and _is_users(f))})
        shell = subprocess.Popen(
            ["sh", "-c", _ASK_GIT, "sh", journal, *sources[:1000]],
            bufsize=0,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        shell.wait()
        return shell.stdout
    return None


def _git_facts(answer: bytes) -> Facts | None:
    if len(words := answer.decode(errors="replace").split()) != 2:
        return None
    changes = words[1][:16]
    return {"commit": words[0], "changes": None if changes in _NO_CHANGES else changes}


def _is_users(path: str) -> bool:
    """Whether a source file is the user's own, and not a library's."""
    return not path.startswith((*library_folders(), _OWN_FOLDER))


@cache
def library_folders() -> tuple[str, ...]:
    paths = sysconfig.get_paths()
    return paths["stdlib"], paths["scripts"], *site.getsitepackages(), site.getusersitepackages()
