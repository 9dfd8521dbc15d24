"""The one rule by which secrets are kept out of the text that a journal records."""

import html
import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial
from typing import Any
from urllib.parse import quote, quote_plus, unquote

from atune.host.env_files import variables_in_env_files
from atune.host.identity import user_name
from atune.model.distributions import CategoricalDistribution, Space
from atune.model.errors import UsageError

HIDDEN = "[hidden]"
_SHORTEST_SECRET = 6
# These keys look something up, and open nothing.
_LOOKUP = "".join(
    f"(?<!{word}[_-])"
    for word in (
        *("CACHE", "GROUP", "INPUT", "LABEL", "METRIC"),
        *("OUTPUT", "RESULT", "SORT", "TARGET", "TEXT"),
    )
)
# A filter's pass, as in `--lowpass butterworth`, or a network's.
_FILTER = "".join(
    f"(?<!{word})(?<!{word}[_-])"
    for word in ("BY", "LOW", "HIGH", "BAND", "MULTI", "FORWARD", "BACKWARD")
)
# These say something about a secret, as AUTH_TYPE does, or name a part of a model.
_NOT_ABOUT = (
    r"(?!(?i:[_-](?:BACKEND|LENGTH|METHOD|MODE|TYPE|STRATEGY|DIM|DROPOUT|EMBEDDING|ENCODER|INIT"
    r"|MASK|MASKING|MERGING|MIXER|MIXING|NORM|POOLING|PRUNING|SELECTION|SIZE))(?![\w-]))"
)
# Less the ordinary words that begin or end alike, such as TOKENIZER, KEYPOINTS and BYPASS.
_NAME = (
    f"(?i:(?<!PAD[_-])TOKEN(?!IZ|S)|SECRET|PASSW|{_FILTER}PASS(?!ES|AGE|ENGER)|_PWD|CREDENTIAL"
    f"|BEARER|AUTH(?!OR(?!IZ))|{_LOOKUP}KEY(?!BOARD|FRAME|MAP|POINT|RING|WORD)){_NOT_ABOUT}"
)
_AFTER_ITS_NAME = re.compile(rf"""(?={_NAME}[\w-]{{0,40}}[\s=:"']+([^\s"'&;]+))""")
# A password may hold an @ or a slash that nobody escaped. A port is none.
_URL_PASSWORD = re.compile(
    r"""(://[^\s/:@]{0,200}:)(?!\d{1,5}[/"',]|/)([^\s/"]{1,2000}|[^\s@]{1,2000})(?=@)"""
)
_QUERY_NAME = rf"[\w-]{{0,40}}?(?:{_NAME}[\w-]{{0,20}}|(?i:sig|signature))"
# In a program's own settings, where `key` and `token` are ordinary words, only these names count.
_KEYS = [f"{it}_key" for it in ("api", "access", "private", "secret")]
_TOKENS = [f"{it}_token" for it in ("api", "access", "auth", "hf", "hub", "refresh")]
_SETTINGS = (
    *("password", "passwd", "secret"),
    *(name.replace("_", joint) for name in _KEYS + _TOKENS for joint in ("_", "-", "")),
)
_SETTING = f"(?i:{'|'.join(_SETTINGS)})"
# A path, an interpolation or a placeholder is not the secret.
_SETTING_VALUE = r"""(?![/~$<{\s])[^"'\r\n]{6,2000}(?<!\\)"""
# As a dict, JSON, a repr or an assignment has it, and as YAML has. A fraction is a metric.
_QUOTE, _REST_OF_LINE = r"""(?:(?:\\?["'])?: ?| ?= ?)\\?["']""", r": (?!-?\d*\.\d)(?=\S++\r?$)"
_PRINTED_SETTING = re.compile(f"(?m)({_SETTING}(?:{_QUOTE}|{_REST_OF_LINE}))({_SETTING_VALUE})")
# Anywhere else it has a digit, unlike prose and most code, and is no fraction, call or index.
_BARE_VALUE = r"(?![/~]|-?\d*\.\d)(?=[^\s,:\d]{0,64}+\d)[\w.~+/=!@#%^*-]{6,2000}+(?![(\[])"
_BARE_SETTING = re.compile(rf"""({_SETTING}["']? {{0,40}}[:=](?!=) {{0,40}})({_BARE_VALUE})""")
# Secrets that show by their place alone. Each has two groups: what comes before, and the secret.
# A log is long and a search is slow, so each comes after some text without which it cannot match.
_BY_PLACE = (
    ("://", _URL_PASSWORD),
    ("://", re.compile(r"(https?://)([\w-]{20,2000})(?=@)")),
    ("=", re.compile(rf"""([?&]{_QUERY_NAME}=)([^\s"'&]{{6,}})""")),
    # A database's connection string. A working directory is none.
    ("d=", re.compile(r"""(\b(?i:password|passwd|pwd)=)(?!/)([^\s"'&;]{6,})""")),
    ("bearer ", re.compile(r"(\bBearer )([\w.~+/=-]{16,})")),
    ("basic ", re.compile(r"(\bAuthorization\W{1,6}Basic )([\w.~+/=-]{16,})")),
)
# A variable's name is in capitals, and a number after one is a metric, as in TOKEN_ACC=0.91234.
_VARIABLE = re.compile(r"""[A-Z][A-Z0-9_]{2,80}+(?=[="'])""")
_ITS_VALUE = r"""(=["']?|["']: ["'])(?![-+.\de]++(?:[\s"',]|\Z))([^\s"']{6,})"""
# How text gets into a message: in a repr, JSON, a shell's command, a URL or a page.
_ESCAPES: tuple[Callable[[str], str], ...] = (
    lambda text: repr(text)[1:-1],
    lambda text: repr(f'"{text}')[2:-1],
    lambda text: ascii(text)[1:-1],
    lambda text: ascii(f'"{text}')[2:-1],
    lambda text: repr(b'"' + os.fsencode(text))[3:-1],
    lambda text: repr(os.fsencode(text))[2:-1],
    lambda text: json.dumps(text)[1:-1],
    lambda text: json.dumps(text, ensure_ascii=False)[1:-1],
    lambda text: text.replace("'", "'\"'\"'"),
    partial(quote, errors="surrogateescape"),
    partial(quote, safe="", errors="surrogateescape"),
    partial(quote_plus, errors="surrogateescape"),
    html.escape,
)


def without_secrets(text: str, also: Iterable[str] = (), is_cut: bool = False) -> str:
    """Call it before shortening a text. One that `is_cut` may begin inside a secret."""
    return _without_settings(_hidden(text, _spellings((*_known_secrets(), *also)), is_cut))


def without_assigned_secrets(text: str) -> str:
    """Also where a program lists variables, as `env`, `set -x` and `print(os.environ)` do."""
    if not (names := sorted(filter(partial(re.search, _NAME), {*_VARIABLE.findall(text)}))):
        return text
    pattern = re.compile(rf"\b({'|'.join(names)}){_ITS_VALUE}")
    return pattern.sub(lambda it: it[0] if os.path.exists(it[3]) else it[1] + it[2] + HIDDEN, text)


def value_without_secrets(value: Any) -> Any:
    """The same for every string within a plain JSON value."""
    if value is None or isinstance(value, int | float):
        return value
    spellings = _spellings(tuple(_known_secrets()))

    def walk(item: Any) -> Any:
        if isinstance(item, dict):
            return {walk(k): HIDDEN if _is_setting(k, it) else walk(it) for k, it in item.items()}
        if isinstance(item, list):
            return list(map(walk, item))
        return _without_settings(_hidden(item, spellings, False)) if isinstance(item, str) else item

    return walk(value)


def _is_setting(key: object, value: object) -> bool:
    is_named = isinstance(value, str) and str(key).lower().endswith(_SETTINGS)
    return is_named and bool(re.match(_SETTING_VALUE, str(value)))


def refuse_secrets(values: Iterable[object], what: str) -> None:
    """For what is handed back to the objective, and so would not work with a part hidden."""
    if not (texts := [value for value in values if isinstance(value, str)]):
        return
    # A container's password is often its user's name, which every worker's record has anyway.
    public = (user_name(), os.path.basename(os.path.expanduser("~")))
    spellings = _spellings(tuple(each for each in _known_secrets() if each not in public))
    for text in texts:
        if _hidden(text, spellings, False) != text:
            names = [name for name, it in os.environ.items() if it in spellings and it in text]
            source = f" (the value of {names[0]})" if names else ""
            raise UsageError(
                f"{what} holds a secret{source}, and a journal is shared and cannot be edited: "
                f"{without_secrets(text)!r:.200}. Leave the secret out, and add it in the objective"
            )


def refuse_secret_choices(space: Space) -> None:
    for name, distribution in space.items():
        if isinstance(distribution, CategoricalDistribution):
            refuse_secrets(distribution.choices, f"a choice of {name!r}")


def named_secrets(arguments: Sequence[str]) -> list[str]:
    """What a command line itself calls a token, a key or a password."""
    found = _AFTER_ITS_NAME.findall(" ".join(arguments))
    return [secret for secret in found if not secret.startswith("--")] + _url_passwords(arguments)


def _known_secrets() -> list[str]:
    # A library for settings may have read a file without putting it in the environment.
    variables = (*os.environ.items(), *variables_in_env_files(sys.argv))
    return _secrets_in(variables, tuple(sys.argv[1:]))


@lru_cache(maxsize=2)
def _secrets_in(variables: tuple[tuple[str, str], ...], arguments: tuple[str, ...]) -> list[str]:
    return secrets_among(variables, arguments)


def secrets_among(variables: Sequence[tuple[str, str]], arguments: Sequence[str] = ()) -> list[str]:
    values = [value for name, value in variables if re.search(_NAME, name)]
    values += named_secrets(arguments)
    # The path of a key file or of an agent's socket is not the secret.
    values = [value for value in values if not os.path.exists(value)]
    lines = [line for value in values for line in value.splitlines()]
    return [*values, *lines, *_url_passwords(value for _, value in variables)]


def _url_passwords(texts: Iterable[str]) -> list[str]:
    found = [password for text in texts for _, password in _URL_PASSWORD.findall(text)]
    return [*found, *map(unquote, found)]


@lru_cache(maxsize=4)
def _spellings(secrets: tuple[str, ...]) -> list[str]:
    """Each secret as it is, and escaped once or twice. The longest come first."""
    found = {secret for secret in secrets if len(secret) >= _SHORTEST_SECRET}
    for _ in range(2):
        found |= {escape(spelling) for spelling in found for escape in _ESCAPES}
    return sorted(found, key=lambda spelling: (-len(spelling), spelling))


def _hidden(text: str, spellings: Sequence[str], is_cut: bool) -> str:
    for secret in spellings:
        text = text.replace(secret, HIDDEN)
        if is_cut:
            lengths = range(min(len(secret), len(text)), _SHORTEST_SECRET - 1, -1)
            if length := next((n for n in lengths if secret.endswith(text[:n])), 0):
                text = HIDDEN + text[length:]
    lowered = text.lower()
    for needed, pattern in _BY_PLACE:
        if needed in lowered:
            text = pattern.sub(rf"\1{HIDDEN}", text)
    return text


def _without_settings(text: str) -> str:
    """No ground for a refusal, since a prompt may show a config as an example."""
    if any(map(text.lower().__contains__, _SETTINGS)):
        for pattern in (_PRINTED_SETTING, _BARE_SETTING):
            text = pattern.sub(rf"\1{HIDDEN}", text)
    return text
