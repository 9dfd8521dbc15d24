"""Every record and its fields. The rules that go beyond shape are in the fold."""

from typing import Any, NamedTuple

from atune.journal.values import decode_value
from atune.model.errors import NewerFormat

Record = dict[str, Any]

FORMAT = "atune-journal"
VERSION = 1


class Shape(NamedTuple):
    required: dict[str, type]
    optional: dict[str, type]


_LINE: dict[str, type] = {"seq": int, "op": str, "hash": str}
_WHO_AND_WHEN: dict[str, type] = {"time": int, "worker": int}
_STUDY = _WHO_AND_WHEN | {"study": int}
_TRIAL = _STUDY | {"trial": int}
_ATTEMPT = _TRIAL | {"epoch": int}


def _shape(base: dict[str, type], optional: dict[str, type], /, **required: type) -> Shape:
    return Shape(_LINE | base | required, {"more": bool, "skippable": bool} | optional)


# `object` stands for any value.
SHAPES: dict[str, Shape] = {
    "journal": _shape({}, {}, format=str, reader=int, writer=int, id=str, lock=str),
    "upgrade": _shape(_WHO_AND_WHEN, {}, reader=int, writer=int),
    "seal": _shape({}, {}, time=int, line=int, offset=int, lines=int, bytes=int, digest=str),
    "origin": _shape(_WHO_AND_WHEN, {}, kind=str, details=dict),
    "loss": _shape(_WHO_AND_WHEN, {"study": int, "trial": int}, why=str, details=dict),
    "worker": _shape(
        _WHO_AND_WHEN,
        dict.fromkeys(["name", "token", "host", "user", "job", "machine", "binds"], str)
        | dict.fromkeys(["versions", "platform", "sampler", "scheduler"], dict)
        | {"pid": int, "started": int, "timeout": float},
    ),
    "heartbeat": _shape(_WHO_AND_WHEN, {}),
    "distribution": _shape(
        _WHO_AND_WHEN,
        dict.fromkeys(["low", "high", "step"], object)
        | {"log": bool, "choices": list, "growth": dict},
        id=int,
        kind=str,
    ),
    "study": _shape(
        _STUDY,
        {"space": list, "metric_names": list, "resource_unit": str, "seed_protocol": dict},
        name=str,
        seed=int,
        directions=list,
    ),
    "delete_study": _shape(_STUDY, {}),
    "study_attr": _shape(_STUDY, {"system": bool}, key=str, value=object),
    "start": _shape(_STUDY, {"objective": str, "code": str}, budget=dict, jobs=int),
    "stop": _shape(_STUDY, {"provenance": dict}, why=str),
    "create": _shape(
        _TRIAL,
        {"fixed": dict, "parent": int, "checkpoints": list, "replaces": int, "plan": dict},
        id=int,
        why=str,
    ),
    "import": _shape(
        _TRIAL,
        dict.fromkeys(["params", "distributions", "fixed", "user_attrs", "system_attrs"], dict)
        | dict.fromkeys(["used", "values", "reports", "constraints"], list)
        | {"started": int, "finished": int, "error": str},
        id=int,
        state=str,
    ),
    "transition": _shape(
        _TRIAL | {"from": str},
        {"epoch": int, "ahead": bool, "device": str, "used": list, "values": list, "cost": float}
        | {"error": str, "error_type": str, "traceback": str, "message": str, "provenance": dict},
        to=str,
        why=str,
    ),
    "params": _shape(
        _TRIAL,
        {"epoch": int, "view": int, "params": dict, "distributions": dict, "used": list}
        | {"sampler": str, "note": dict, "fidelity": int, "partial": bool, "unsure": bool},
    ),
    "report": _shape(
        _TRIAL, {"epoch": int, "checkpoint": str, "replicate": int}, step=int, values=list
    ),
    "constraints": _shape(_TRIAL, {"epoch": int}, values=list),
    "replicate": _shape(_ATTEMPT, {"cost": float}, index=int, seed=int, values=list),
    "trial_attr": _shape(_TRIAL, {"epoch": int, "system": bool}, key=str, value=object),
    "decision": _shape(
        _TRIAL,
        {"epoch": int, "evidence": dict, "may_create": bool, "limit": int, "prunes": int}
        | {"unsure": bool},
        view=int,
        action=str,
        reason=str,
    ),
    "detach": _shape(_ATTEMPT, {}),
    "retry": _shape(_ATTEMPT, {}, dead=int, policy=str, why=str),
    "late": _shape(_ATTEMPT, {"values": list}, to=str),
    "set_aside": _shape(_TRIAL, {}, why=str),
}

# Records that came after version 1. Every fold skips them, so that all readers agree on what is
# damage, and whoever uses one checks its shape.
SKIPPABLE_SHAPES: dict[str, Shape] = {
    "signature": _shape({"time": int}, {}, signed_seq=int, signed_hash=str, signature=str),
    "redaction": _shape({"time": int}, {}, source_seq=int, source_hash=str),
    "omitted": _shape({}, {}),
}

_TYPE_NAMES = {
    int: "an integer",
    float: "a float",
    str: "a string",
    bool: "true or false",
    list: "a list",
    dict: "an object",
}


def check_shape(record: Record) -> bool:
    """Raise ValueError unless the record has its fields, in their types. Whether it has no more."""
    shape = SHAPES.get(record["op"], Shape({}, {}))
    if missing := [name for name in shape.required if name not in record]:
        raise ValueError(f"it lacks {', '.join(missing)}")
    fields = shape.required | shape.optional
    for name, value in record.items():
        if name not in fields:
            decode_value(value)  # A later version's field is ignored, but the limits bind it.
        elif fields[name] not in (object, type(value)):
            raise ValueError(f"its {name} must be {_TYPE_NAMES[fields[name]]}")
    return record.keys() <= fields.keys()


def has_skippable_shape(record: Record) -> bool:
    shape = SKIPPABLE_SHAPES[record["op"]]
    return all(type(record.get(name)) is kind for name, kind in shape.required.items())


def check_version(needed: int, role: str) -> None:
    if needed > VERSION:
        raise NewerFormat(
            f"the journal is in a newer format: it needs a {role} of {FORMAT} version {needed}, "
            f"and this atune knows version {VERSION}. Upgrade atune"
        )
