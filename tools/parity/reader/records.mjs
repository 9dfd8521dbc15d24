// A record's fields: their shapes from schema.json, and the rules under "Values" in README.md.

import { readFileSync } from "node:fs";
import { needShape } from "./refusals.mjs";

export const SPEC = new URL("../../../journal_spec/", import.meta.url);
const SCHEMA = JSON.parse(readFileSync(new URL("schema.json", SPEC), "utf8"));
const MAX_NESTING = 64;
const MAX_INTEGER_BITS = 4096;
const FLOAT_FIELDS = ["cost", "timeout"];
const FLOAT_STRING = new RegExp(SCHEMA.$defs.float.pattern);

// The schema also describes later records, as "skippable.OP". A fold skips those unchecked.
export const isKnown = (op) => Object.hasOwn(SCHEMA.$defs, `op.${op}`);

export function checkShape(record) {
  const op = record.get("op");
  const own = typeof op === "string" && isKnown(op) ? SCHEMA.$defs[`op.${op}`] : {};
  const { required, properties } = SCHEMA;
  needShape(fits(record, { required, properties }) && fits(record, own), "a field is wrong");
  // What a schema cannot say: that 1 is no float, and the limits on values.
  for (const [name, value] of record) {
    const described = Object.hasOwn(own.properties ?? {}, name) && own.properties[name];
    if (!described) untagged(value);
    else if (FLOAT_FIELDS.includes(name)) floatOf(value);
    else if (described.$ref === "#/$defs/floats") floats(value);
    else if (described.$ref === "#/$defs/members") members(value);
  }
}

function typeOf(value) {
  if (value === null) return "null";
  if (Array.isArray(value)) return "array";
  return typeof value === "bigint" ? "integer" : typeof value;
}

const BOUNDS = {
  minimum: (value, bound) => value >= bound,
  maximum: (value, bound) => value <= bound,
  exclusiveMinimum: (value, bound) => value > bound,
  exclusiveMaximum: (value, bound) => value < bound,
};

// Just the keywords that the schema uses. Each binds values of one type only, or all.
const KEYWORDS = {
  any: {
    $ref: (value, path) => fits(value, SCHEMA.$defs[path.replace("#/$defs/", "")]),
    type: (value, names) =>
      [names]
        .flat()
        .some((name) => name === typeOf(value) || (name === "number" && isNumber(value))),
    const: (value, wanted) => value === wanted,
    enum: (value, wanted) => wanted.includes(value),
    anyOf: (value, schemas) => schemas.some((schema) => fits(value, schema)),
    not: (value, schema) => !fits(value, schema),
  },
  integer: BOUNDS,
  number: BOUNDS,
  string: { pattern: (value, pattern) => new RegExp(pattern).test(value) },
  array: {
    minItems: (list, count) => list.length >= count,
    prefixItems: (list, schemas) => schemas.every((s, i) => i >= list.length || fits(list[i], s)),
    items: (list, schema, { prefixItems = [] }) =>
      list.slice(prefixItems.length).every((item) => fits(item, schema)),
  },
  object: {
    required: (object, keys) => keys.every((key) => object.has(key)),
    maxProperties: (object, count) => object.size <= count,
    properties: (object, schemas) =>
      Object.entries(schemas).every(([key, s]) => !object.has(key) || fits(object.get(key), s)),
    additionalProperties: (object, schema) => [...object.values()].every((v) => fits(v, schema)),
  },
};

function fits(value, schema) {
  return (
    schema &&
    Object.entries(schema).every(([keyword, argument]) => {
      const check = KEYWORDS.any[keyword] ?? KEYWORDS[typeOf(value)]?.[keyword];
      return !check || check(value, argument, schema);
    })
  );
}

export const isNumber = (value) => typeof value === "number" || typeof value === "bigint";

// JavaScript has one NaN, so a NaN's payload is lost here. No snapshot shows it.
function floatOf(item) {
  if (typeof item === "number") return item;
  needShape(typeof item === "string" && FLOAT_STRING.test(item), "a float is spelled wrongly");
  return Number(item);
}

export const floats = (list) => list?.map(floatOf);

/** A value with its tags replaced by what they stand for. */
export function untagged(value, depth = 0) {
  if (value === null || typeof value !== "object") return value;
  if (value.size === 1 && value.has("$float")) return floatOf(value.get("$float"));
  if (value.size === 1 && value.has("$int")) return integerOf(value.get("$int"));
  needShape(depth < MAX_NESTING, "a value is nested too deeply");
  if (Array.isArray(value)) return value.map((item) => untagged(item, depth + 1));
  const object = value.size === 1 && value.has("$object") ? value.get("$object") : value;
  needShape(object instanceof Map, "$object holds no object");
  return members(object, depth + 1);
}

export const members = (object = [], depth = 0) =>
  new Map([...object].map(([key, value]) => [key, untagged(value, depth)]));

function integerOf(text) {
  needShape(typeof text === "string" && /^-?[1-9]\d*$/.test(text), "$int holds no decimal");
  const bits = BigInt(text.replace("-", "")).toString(2).length;
  needShape(bits <= MAX_INTEGER_BITS, "an integer is too large");
  return BigInt(text);
}
