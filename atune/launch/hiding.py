"""A program that fails often repeats its arguments or its environment. The journal must not."""

import os
import re
from collections.abc import Iterator, Sequence

from atune.launch.arguments import literal_parts

_HIDDEN = "[hidden]"
_SHORTEST_SECRET = 6
_NAME = "(?i:TOKEN|SECRET|PASS|_PWD|KEY|CREDENTIAL|AUTH|BEARER)"
# A secret within a longer text, such as a shell's script, a header or a URL.
_AFTER_ITS_NAME = re.compile(rf"""(?={_NAME}[\w-]{{0,40}}[\s=:"']+([^\s"'&;]+))""")
_URL_PASSWORD = re.compile(r"://[^\s/:@]*:([^\s/]+)@")


def without_secrets(template: Sequence[str], text: str, is_cut: bool = False) -> str:
    """A text that `is_cut` is the end of a longer one, and so may begin inside a secret."""
    secrets = {secret for secret in _secrets(template) if len(secret) >= _SHORTEST_SECRET}
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, _HIDDEN)
        lengths = range(min(len(secret), len(text)), _SHORTEST_SECRET - 1, -1)
        if is_cut and (length := next((n for n in lengths if secret.endswith(text[:n])), 0)):
            text = _HIDDEN + text[length:]
    return text


def _secrets(template: Sequence[str]) -> Iterator[str]:
    given = [value for argument in template[1:] for value in _values(argument)]
    given += _AFTER_ITS_NAME.findall(" ".join(template[1:]))
    yield from (part for text in given for part in literal_parts(text) if not os.path.exists(part))
    for name, value in os.environ.items():
        if re.search(_NAME, name):
            yield from (value, *value.splitlines())
    for text in (*template, *os.environ.values()):
        yield from _URL_PASSWORD.findall(text)


def _values(argument: str) -> list[str]:
    """What is no option's name, in `VALUE`, `-xVALUE`, `--name=VALUE` or `--set=name=VALUE`."""
    assigned = argument.partition("=")[2]
    bare = "" if argument.startswith("--") else argument[2 * argument.startswith("-") :]
    return [bare, assigned, assigned.partition("=")[2]]
