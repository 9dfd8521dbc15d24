"""journal_spec/schema.json: the code's own table of records, and what that table cannot say."""

from typing import Any

from atune.journal.header import LOCK_MODES
from atune.journal.records import FORMAT, SHAPES, SKIPPABLE_SHAPES, Shape
from atune.journal.trial_rules import MAX_STEP, RETRY_POLICIES
from atune.model.aggregates import AGGREGATES
from atune.model.clock import MICROS_RANGE
from atune.model.config import SIGNS
from atune.model.distributions import KINDS, MAX_EXPANSIONS, MAX_FACTOR
from atune.model.states import TrialState

Schema = dict[str, Any]


def _ref(name: str) -> Schema:
    return {"$ref": f"#/$defs/{name}"}


def _tuple(*items: Schema) -> Schema:
    return {"type": "array", "prefixItems": items, "minItems": len(items), "items": False}


def _tagged(tag: str, content: Schema) -> Schema:
    return {"type": "object", "required": [tag], "properties": {tag: content}, "maxProperties": 1}


_TYPES = {int: "integer", float: "number", str: "string", bool: "boolean"}
_TYPES |= {list: "array", dict: "object"}
_TEXT = {"type": "string"}
_COUNT = {"type": "integer", "minimum": 0}
_POSITIVE = {"type": "integer", "minimum": 1}
_HEX = {"pattern": "^[0-9a-f]{32}$"}
_NOT_FINITE = "^(-?Infinity|NaN(:[7f]ff(?!0{13})[0-9a-f]{13})?)$"
_TIME = {"minimum": MICROS_RANGE.start, "exclusiveMaximum": MICROS_RANGE.stop}
_STEP = _COUNT | {"maximum": MAX_STEP}
_COMPONENT = {"required": ["name"], "properties": {"name": _TEXT, "settings": {"type": "object"}}}
_GROWTH = {
    **{side: {"type": "number"} for side in ("low", "high")},
    **{f"grow_{side}": {"type": "boolean"} for side in ("low", "high")},
    **{f"limit_{side}": {"type": ["number", "null"]} for side in ("low", "high")},
    "factor": {"type": "number", "exclusiveMinimum": 1, "maximum": MAX_FACTOR},
    "max_expansions": _COUNT | {"maximum": MAX_EXPANSIONS},
}

_VALUES = {
    "float": {"type": ["number", "string"], "pattern": _NOT_FINITE},
    "floats": {"type": "array", "items": _ref("float")},
    "scalar": {
        "anyOf": [
            {"type": ["null", "boolean", "number", "string"]},
            _tagged("$float", _ref("float")),
            _tagged("$int", _TEXT | {"pattern": "^-?[1-9][0-9]*$"}),
        ]
    },
    "members": {"type": "object", "additionalProperties": _ref("value")},
    "value": {
        "anyOf": [
            _ref("scalar"),
            {"type": "array", "items": _ref("value")},
            _tagged("$object", _ref("members")),
            _ref("members")
            | {"not": {"anyOf": [_tagged(tag, {}) for tag in ("$float", "$int", "$object")]}},
        ]
    },
}

# By "op.field", or else by "field". A field that is not here has only its type checked.
_REFINED: dict[str, Schema] = {
    "hash digest journal.id signed_hash source_hash": _HEX,
    "time import.started import.finished": _TIME,
    "seq epoch view reader writer line lines signed_seq source_seq": _POSITIVE,
    "worker study trial id parent replaces dead": _COUNT,
    "seed index replicate offset bytes": _COUNT,
    "from to state": {"enum": list(map(str, TrialState))},
    "values constraints": _ref("floats"),
    "details plan note evidence budget": _ref("members"),
    "user_attrs system_attrs": _ref("members"),
    "fixed params": {"additionalProperties": _ref("scalar")},
    "used metric_names": {"items": _TEXT},
    "worker.sampler worker.scheduler": _COMPONENT,
    "low high distribution.step": {"type": "number"},
    "format": {"const": FORMAT},
    "lock": {"enum": LOCK_MODES},
    "value": _ref("value"),
    "distribution.kind": {"enum": list(KINDS)},
    "choices": {"items": _ref("scalar"), "minItems": 1},
    "growth": {"required": ["low", "high"], "properties": _GROWTH},
    "distributions": {"additionalProperties": _COUNT},
    "directions": {"items": {"enum": list(SIGNS)}, "minItems": 1},
    "space": {"items": _tuple(_TEXT, _COUNT)},
    "seed_protocol": {
        "properties": {"width": _POSITIVE, "watched": _POSITIVE, "aggregate": {"enum": AGGREGATES}}
    },
    "checkpoints": {"items": _tuple(_STEP, _TEXT)},
    "reports": {"items": _tuple(_STEP, _ref("floats"))},
    "report.step": _STEP,
    "policy": {"enum": RETRY_POLICIES},
}
_REFINEMENTS = {name: rule for names, rule in _REFINED.items() for name in names.split()}
_COMMON = {"seq": int, "op": str, "hash": str, "more": bool, "skippable": bool}


def schema() -> Schema:
    def is_op(*ops: str) -> Schema:
        return {"properties": {"op": {"enum": ops}}}

    later = {"required": ["skippable"], "properties": {"skippable": {"const": True}}}
    # A fold needs only those named "op.": it skips the others, whatever they hold.
    tables = {"op": SHAPES, "skippable": SKIPPABLE_SHAPES}
    named = [(f"{kind}.{op}", op, it) for kind, table in tables.items() for op, it in table.items()]
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": f"One line of an {FORMAT}, version 1",
        "type": "object",
        "required": ["seq", "op", "hash"],
        "properties": _properties("", _COMMON),
        "anyOf": [is_op(*SHAPES), later],
        "allOf": [{"if": is_op(op), "then": _ref(name)} for name, op, _ in named],
        "$defs": _VALUES | {name: _record(op, shape) for name, op, shape in named},
    }


def _record(op: str, shape: Shape) -> Schema:
    own = {k: kind for k, kind in (shape.required | shape.optional).items() if k not in _COMMON}
    return {"required": [k for k in shape.required if k in own], "properties": _properties(op, own)}


def _properties(op: str, fields: dict[str, type]) -> Schema:
    return {
        name: ({"type": _TYPES[kind]} if kind in _TYPES else {})
        | _REFINEMENTS.get(f"{op}.{name}", _REFINEMENTS.get(name, {}))
        for name, kind in fields.items()
    }
