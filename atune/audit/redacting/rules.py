"""What is published of each field of each record. A field that has no rule here is left out."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from atune.audit.redacting.private import Private
from atune.audit.topics.failures import cause_of
from atune.journal.carried import CARRIED
from atune.journal.entry import RANGELESS, RESTART, SEED_OF
from atune.journal.records import Record
from atune.journal.state import JournalState
from atune.journal.values import decode_value
from atune.runners.recorded_files import PREFIX as FILE

REDACTED = "[redacted]"
_LEFT_OUT = object()

# The reasons that atune words itself, with nothing of the user's in them.
_OWN_WORDS = re.compile(
    "sample|enqueue|replace|fork|carried|repair|optuna|optimize|ask|told|returned|raised|exited"
    "|objective|scheduler|fidelity|crashed|cancelled|requeued|interrupted|lost|stopped|error"
    "|bad result|time limit|could not start|worker died|left by an earlier run|KeyboardInterrupt"
    "|trials|deadline|patience|target|continue|prune|pause|start|resume|SIG[A-Z]{2,6}[12]?"
    r"|rerun of trial \d+|no heartbeat for [\d.e+]+ s|its process is gone|it gave its trials up"
    "|it was running when it was imported|its line is lost|grid|signal|end of shift|failures"
)
# `requeue` and `reproduce` tell by an error's start whether the objective itself failed.
_ERROR_START = re.compile(r"(replicate \d+: )?(cancelled\b|its worker\b|TimeLimit\b)?")
_DIGEST = re.compile("[0-9a-f]{12,64}")


class Redactor:
    """Give it a journal's records in order. `state` is that journal's at its head."""

    def __init__(self, state: JournalState, private: Private, keep: Collection[str]) -> None:
        self.workers, self.private, self.keep = state.workers, private, keep
        described = (each.about["sampler"] for each in state.workers if "sampler" in each.about)
        self.built_in_samplers = {it["name"] for it in described if _is_built_in(it)}
        self.record: Record = {}
        # How often each kind of thing was taken out, and the attributes that were, or were kept.
        self.removed: Counter[str] = Counter()
        self.dropped_attrs: dict[str, None] = {}
        self.kept_attrs: set[str] = set()
        # Private texts that stay, each with what it holds: needed ones, and those asked for.
        self.needed: dict[str, str] = {}
        self.asked_for: dict[str, str] = {}
        self._numbers: dict[str, dict[str, int]] = defaultdict(dict)

    def redacted(self, record: Record) -> Record:
        self.record = record
        return self.members(record, RULES[record["op"]])

    def members(self, given: Mapping[str, Any], rules: Mapping[str, "Rule"]) -> Record:
        done = {name: rules.get(name, _unknown)(self, value) for name, value in given.items()}
        return {name: value for name, value in done.items() if value is not _LEFT_OUT}

    def number(self, kind: str, text: str) -> int:
        """By order of appearance, which says nothing of the text, so no guess can be tested."""
        numbers = self._numbers[kind]
        if text not in numbers:
            numbers[text] = len(numbers) + 1
            self.removed[kind] += 1
        return numbers[text]

    def note_private(self, value: Any, into: dict[str, str], as_values: bool) -> None:
        for leaf, is_key in _leaves(value):
            if type(leaf) is str and (held := self.private.within(leaf, as_values and not is_key)):
                into[leaf] = held

    def component(self, role: str) -> Any:
        """That of the worker that wrote the record at hand."""
        return self.workers[self.record["worker"]].about.get(role)


Rule = Callable[[Redactor, Any], Any]


def _leaves(value: Any) -> Iterator[tuple[Any, bool]]:
    """Each scalar and each key within it, and whether it is a key."""
    if isinstance(value, dict):
        yield from ((key, True) for key in value)
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    else:
        yield value, False


def _is_built_in(component: Any) -> bool:
    return component is not None and not component.get("custom")


def _keep(_: Redactor, value: Any) -> Any:
    """For numbers, and for words that the fold checks."""
    return value


def _drop(_: Redactor, value: Any) -> Any:
    return _LEFT_OUT


def _counted(kind: str) -> Rule:
    def rule(r: Redactor, value: Any) -> Any:
        r.removed[kind] += 1
        return _LEFT_OUT

    return rule


_unknown = _counted("unknown field")


def _pseudonym(kind: str) -> Rule:
    return lambda r, text: f"{kind}-{r.number(kind, text)}"


def _only(rules: Mapping[str, Rule]) -> Rule:
    return lambda r, value: r.members(value, rules) if type(value) is dict else _figures(r, value)


def _each(rule: Rule, names: str) -> dict[str, Rule]:
    return dict.fromkeys(names.split(), rule)


def _needed(r: Redactor, value: Any) -> Any:
    r.note_private(value, r.needed, as_values=False)
    return value


def _parameters(r: Redactor, value: Any) -> Any:
    r.note_private(value, r.needed, as_values=True)
    return value


def _seed(r: Redactor, seed: int) -> int:
    if r.private.is_job(seed):
        r.needed[f"seed {seed}"] = "a job id"
    return seed


def _label(r: Redactor, text: str) -> str:
    """A name that no decision depends on."""
    return f"name-{r.number('name', text)}" if r.private.within(text) else text


def _digest(r: Redactor, value: Any) -> Any:
    return value if type(value) is str and _DIGEST.fullmatch(value) else _figures(r, value)


def _is_plain(r: Redactor, value: Any) -> bool:
    """Whether it has only numbers, booleans and nulls. An object's keys are texts too."""
    leaves = (leaf for leaf, _ in _leaves(decode_value(value)))
    return not any(type(it) is str or (type(it) is int and r.private.is_job(it)) for it in leaves)


def _figures(r: Redactor, value: Any) -> Any:
    return value if _is_plain(r, value) else REDACTED


def _named_figures(r: Redactor, members: Any) -> Any:
    if type(members) is not dict:
        return _figures(r, members)
    return {_label(r, name): _figures(r, value) for name, value in members.items()}


def _free_text(r: Redactor, text: str) -> str:
    """In letters, since the audit takes errors that differ only in their figures for one."""
    number, letters = r.number("text", text), ""
    while number:
        number, digit = divmod(number - 1, 26)
        letters = chr(ord("A") + digit) + letters
    return f"[redacted {letters}]"


def _why(r: Redactor, text: str) -> str:
    return text if _OWN_WORDS.fullmatch(text) else _free_text(r, text)


def _error(r: Redactor, text: str) -> str:
    start = _ERROR_START.match(text)
    assert start is not None
    replicate, kind = start[1] or "", start[2] or _label(r, r.record.get("error_type", ""))
    return f"{replicate}{kind}{': ' if kind else ''}{_free_text(r, cause_of(text))}"


def _device(r: Redactor, text: str) -> str:
    """An index is the same on every host, where a UUID names one card."""
    parts = text.split(",")
    return ",".join(it if it.isdecimal() else f"device-{r.number('device', it)}" for it in parts)


_checkpoint = _pseudonym("checkpoint")


def _component(r: Redactor, described: Record) -> Record:
    is_ours = _is_built_in(described)
    rules = {"name": _needed if is_ours else _label, "version": _figures, "custom": _figures}
    return r.members(described, rules | {"settings": _parameters if is_ours else _named_figures})


def _of_scheduler(otherwise: Rule) -> Rule:
    """What a built-in says is derived again, word for word. A user's own may say anything."""
    return lambda r, it: (_needed if _is_built_in(r.component("scheduler")) else otherwise)(r, it)


def _of_sampler(otherwise: Rule) -> Rule:
    """By the record's own `sampler`, since any worker may copy a note to a dead one's successor."""

    def rule(r: Redactor, value: Any) -> Any:
        name, own = r.record.get("sampler"), r.component("sampler") or {}
        is_namesake = own.get("custom") and own["name"] == name
        return (_needed if name in r.built_in_samplers and not is_namesake else otherwise)(r, value)

    return rule


_CONTENT = _only({"size": _figures, "sha256": _digest})
_SYSTEM_ATTRS: dict[str, Rule] = {
    RANGELESS: _parameters,
    SEED_OF: _figures,
    RESTART: lambda r, it: _free_text(r, str(it)),
    CARRIED: _only({"trial": _figures} | _each(_drop, "key file study")),
}


def _attr_key(r: Redactor, key: str, system: bool) -> str:
    if system and key.startswith(FILE):
        return f"{FILE}file-{r.number('file', key)}"
    return key if key in r.keep or (system and key in _SYSTEM_ATTRS) else _label(r, key)


def _attr_value(r: Redactor, key: str, value: Any, system: bool) -> Any:
    if system and (rule := _CONTENT if key.startswith(FILE) else _SYSTEM_ATTRS.get(key)):
        return rule(r, value)
    if key in r.keep:
        r.kept_attrs.add(key)
        r.note_private({key: value}, r.asked_for, as_values=False)
    elif not _is_plain(r, value):
        # It is replaced and not left out, or an earlier value of that key would count again.
        r.dropped_attrs[key] = None
        return None if system else REDACTED
    return value


def _attrs(system: bool) -> Rule:
    return lambda r, attrs: {
        _attr_key(r, key, system): _attr_value(r, key, it, system) for key, it in attrs.items()
    }


def _details(r: Redactor, details: Any) -> Any:
    """Of where content came from: the digests that identify it, and lines and ids."""
    digests = _each(_digest, "sha256 last_hash")
    rules = digests | _each(_figures, "line lines last_seq study_id trial_id")
    given = details if type(details) is dict else {}
    return {name: rules[name](r, value) for name, value in given.items() if name in rules}


_ATTR: dict[str, Rule] = {
    "system": _keep,
    "key": lambda r, key: _attr_key(r, key, r.record.get("system", False)),
    "value": lambda r, it: _attr_value(r, r.record["key"], it, r.record.get("system", False)),
}
_PROVENANCE = _only(
    {
        "git": _only(_each(_digest, "commit changes")),
        "packages": _needed,
        "hardware": _only(_each(_needed, "cpu cpus memory_gib gpus gpu_driver")),
    }
    | _each(_figures, "isolated since")
)
_GROWTH = "low high grow_low grow_high limit_low limit_high factor max_expansions"
_DRAWN = {"params": _parameters} | _each(_needed, "distributions used")
_LINE = _each(_keep, "seq op more skippable time") | {"hash": _drop}
_WORKER = _LINE | {"worker": _keep}
_STUDY = _WORKER | {"study": _keep}
_TRIAL = _STUDY | {"trial": _keep}
_ATTEMPT = _TRIAL | {"epoch": _keep}

RULES: dict[str, dict[str, Rule]] = {
    "journal": _LINE | _each(_keep, "format reader writer lock") | {"id": _drop, "time": _drop},
    "upgrade": _WORKER | _each(_keep, "reader writer"),
    "seal": _LINE | _each(_drop, "line offset lines bytes digest"),
    "origin": _WORKER | {"kind": _label, "details": _details},
    "loss": _TRIAL | {"why": _why, "details": _details},
    "worker": _WORKER
    | {
        "name": lambda r, _: f"worker-{r.record['worker']}",
        **{kind: _pseudonym(kind) for kind in ("host", "user", "job")},
        **_each(_drop, "token pid started machine"),
        **_each(_component, "sampler scheduler"),
        "timeout": _keep,
        "binds": _label,
        "versions": _needed,
        "platform": _only(
            _each(_needed, "system machine libc maths cpu_features blas_threads blas")
        ),
    },
    "heartbeat": _WORKER,
    "distribution": _WORKER
    | _each(_keep, "id kind log")
    | _each(_parameters, "low high step choices")
    | {"growth": _only(_each(_parameters, _GROWTH))},
    "study": _STUDY
    | _each(_label, "name resource_unit")
    | {
        "seed": _seed,
        "directions": _keep,
        "space": _needed,
        "metric_names": lambda r, names: [_label(r, name) for name in names],
        "seed_protocol": _only(_each(_keep, "width aggregate watched")),
    },
    "delete_study": _STUDY,
    "study_attr": _STUDY | _ATTR,
    "start": _STUDY
    | {
        "budget": _only(_each(_needed, "trials fidelity deadline patience target")),
        "jobs": _keep,
        "objective": _label,
        "code": _digest,
    },
    "stop": _STUDY | {"why": _why, "provenance": _PROVENANCE},
    "create": _TRIAL
    | _each(_keep, "id parent replaces")
    | {
        "why": _why,
        "fixed": _parameters,
        "checkpoints": lambda r, pairs: [[step, _checkpoint(r, it)] for step, it in pairs],
        "plan": _named_figures,
    },
    "import": _TRIAL
    | _DRAWN
    | _each(_keep, "id state values reports constraints started finished")
    | {"fixed": _parameters, "error": _error}
    | {"user_attrs": _attrs(system=False), "system_attrs": _attrs(system=True)},
    "transition": _ATTEMPT
    | _each(_keep, "from to ahead values cost")
    | {
        "why": _why,
        "used": _needed,
        "device": _device,
        "error": _error,
        "error_type": _label,
        "traceback": _counted("traceback"),
        "message": _free_text,
        "provenance": _PROVENANCE,
    },
    "params": _ATTEMPT
    | _DRAWN
    | _each(_keep, "view unsure fidelity partial")
    | {"sampler": _of_sampler(_label), "note": _of_sampler(_named_figures)},
    "report": _ATTEMPT | _each(_keep, "step values replicate") | {"checkpoint": _checkpoint},
    "constraints": _ATTEMPT | {"values": _keep},
    "replicate": _ATTEMPT | _each(_keep, "index seed values cost"),
    "trial_attr": _ATTEMPT | _ATTR,
    "decision": _ATTEMPT
    | _each(_keep, "view unsure may_create limit prunes")
    | {"action": _why, "reason": _of_scheduler(_why), "evidence": _of_scheduler(_named_figures)},
    "detach": _ATTEMPT,
    "retry": _ATTEMPT | _each(_keep, "dead policy") | {"why": _why},
    "late": _ATTEMPT | _each(_keep, "to values"),
    "set_aside": _TRIAL | {"why": _why},
    "redaction": _LINE | {"source_seq": _keep, "source_hash": _digest},
    "omitted": _LINE,
}
