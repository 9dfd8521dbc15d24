"""`ssh-keygen -Y`, which does all the cryptography, and the search for the user's usual key."""

import codecs
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from atune.model.errors import JournalNotFound, UsageError

# A signature that was made for another purpose, such as git's, does not hold under this name.
NAMESPACE = "atune-journal"

_DEFAULT_KEYS = ("id_ed25519", "id_ed25519_sk", "id_ecdsa", "id_ecdsa_sk", "id_rsa")
_SECONDS = 10
_MOST_PRINCIPALS = 20


def signature_of(message: bytes, key: str | os.PathLike[str] | None) -> str:
    """ssh-keygen has the terminal, where it may ask for a passphrase for as long as it takes."""
    with TemporaryDirectory() as name:
        folder = Path(name)
        path = _usual_key(folder) if key is None else Path(key).expanduser()
        if not path.exists():
            raise JournalNotFound(f"no such key: {path}")
        (folder / "head").write_bytes(message)
        command = [*_keygen("sign"), "-q", "-n", NAMESPACE, "-f", str(path), str(folder / "head")]
        if subprocess.run(command, stdout=subprocess.DEVNULL).returncode:
            raise UsageError(f"ssh-keygen could not sign with {path}, so nothing was written")
        return (folder / "head.sig").read_text("ascii")


class Checker:
    """A journal's text reaches ssh-keygen in a file or on its input, and never as an argument."""

    def __init__(self, folder: Path) -> None:
        self._signers, self._signature = folder / "signers", folder / "signature"

    def key_of(self, signature: str, message: bytes) -> str | None:
        """The fingerprint of the key that made it, if it is a true signature of `message`."""
        said = self._ask("check-novalidate", signature, message, "-n", NAMESPACE)
        return None if said is None else said.rpartition(" ")[2]

    def signer_of(self, signature: str, message: bytes) -> str | None:
        """The name under which the allowed signers have that key, if they allow it for this."""
        listed = ("-f", str(self._signers))
        names = self._ask("find-principals", signature, b"", *listed) or ""
        for name in names.splitlines()[:_MOST_PRINCIPALS]:
            if self._ask("verify", signature, message, *listed, "-n", NAMESPACE, "-I", name):
                return name
        return None

    def _ask(self, verb: str, signature: str, message: bytes, *options: str) -> str | None:
        self._signature.write_text(signature, "utf-8")
        return _output([*_keygen(verb), "-s", str(self._signature), *options], message)


@contextmanager
def checker(signers: str | os.PathLike[str]) -> Iterator[Checker]:
    try:
        content = Path(signers).expanduser().read_bytes()  # Once, since it may be a pipe.
    except OSError as error:
        raise JournalNotFound(f"cannot read {signers}: {error.strerror}") from None
    if re.match(rb"(ssh|ecdsa|sk)-\S+ AAAA|-----BEGIN", content):
        raise UsageError(
            f"{signers} is a key, not an allowed_signers file. Each line of such a file has a name "
            "and then a public key, as in: name@example.org ssh-ed25519 AAAA..."
        )
    with TemporaryDirectory() as name:
        (Path(name) / "signers").write_bytes(content.removeprefix(codecs.BOM_UTF8))
        yield Checker(Path(name))


def _usual_key(folder: Path) -> Path:
    """Git's, a default file, or an agent's first. A public key stands for the agent's own."""
    public, named = None, _git_setting("user.signingkey")
    if named.startswith(("key::", "ssh-")) and " " in named:
        public = named.removeprefix("key::")
    elif named and (_git_setting("gpg.format") == "ssh" or Path(named).is_file()):
        return Path(named)
    if public is None:
        for path in (Path.home() / ".ssh" / name for name in _DEFAULT_KEYS):
            if path.is_file():
                return path
        public = (_output(["ssh-add", "-L"]) or "").partition("\n")[0]
    if not public:
        raise UsageError(
            "found no SSH key in git's user.signingkey, in ~/.ssh or in an agent. "
            "Name one with --key, or make one with ssh-keygen"
        )
    (path := folder / "agent-key.pub").write_text(public + "\n", "utf-8")
    return path


def _git_setting(name: str) -> str:
    return _output(["git", "config", "--path", "--get", name]) or ""


def _keygen(verb: str) -> list[str]:
    if not shutil.which("ssh-keygen"):
        raise UsageError("signatures need ssh-keygen, of OpenSSH 8.2 or later: install it")
    return ["ssh-keygen", "-Y", verb]


def _output(command: list[str], given: bytes = b"") -> str | None:
    """None if the program fails, or is not installed."""
    try:
        done = subprocess.run(command, input=given, capture_output=True, timeout=_SECONDS)
    except FileNotFoundError:
        return None
    except subprocess.TimeoutExpired:
        raise UsageError(f"{command[0]} gave no answer within {_SECONDS} s") from None
    return None if done.returncode else done.stdout.decode(errors="replace").strip()
