// The first line, by the steps under "The header" in recovery.md.

import { NO_HASH, digest, hashOf, objectOf, trimmed, verifies } from "./lines.mjs";
import { checkShape } from "./records.mjs";
import { Refusal, needShape, needVersion } from "./refusals.mjs";

const FORMAT = "atune-journal";
const MAX_HEADER_BYTES = 4096;
const OPENING_BYTES = 400;
const BEFORE_ID = `{"seq":1,"op":"journal","format":"${FORMAT}","reader":1,"writer":1,"id":"`;

/** The first head and the header's text. `start` is the first byte after any blank lines. */
export function readHeader(content, start) {
  const first = content.toString("latin1", start, MAX_HEADER_BYTES).replace(/^[ \t\r]+/, "");
  const text = trimmed(first.split(/[\n\0]/, 1)[0], " \t\r");
  const record = objectOf(text) ?? new Map();
  if (!verifies(text, NO_HASH)) throw whyNot(first, record);
  const isOurs = record.get("format") === FORMAT;
  const reader = record.get("reader");
  needVersion(!(isOurs && typeof reader === "bigint" && reader > 1n), `it needs reader ${reader}`);
  if (!isOurs || record.get("op") !== "journal" || record.get("seq") !== 1n) {
    throw new Refusal("not-a-journal", "its first line is no header");
  }
  checkShape(record);
  needShape(!record.has("more"), "the header stands alone");
  return { head: { seq: 1n, hash: hashOf(text) }, text };
}

function whyNot(first, record) {
  if (isCutHeader(trimmed(first, "\0\r\n"))) return new Refusal("cut-header", "it holds no record");
  const opening = first.slice(0, OPENING_BYTES);
  if (opening.includes(FORMAT) || opening.startsWith('{"seq":')) {
    if (
      [...record.keys()].indexOf("seq") > 0 ||
      opening.includes('"seq": ') ||
      opening[0] === "["
    ) {
      return new Refusal("reserialised", "a JSON formatter rewrote it");
    }
    if (record.has("hash") && record.get("op") !== "journal" && record.get("seq") !== 1n) {
      return new Refusal("wrong-seq", "the header is missing");
    }
    if (opening.includes(FORMAT) || opening.includes('"op":"journal"')) {
      return new Refusal("wrong-hash", "the header was changed");
    }
  }
  return new Refusal("not-a-journal", "its first line is no header");
}

function isCutHeader(cut) {
  const id = cut.slice(BEFORE_ID.length, BEFORE_ID.length + 32);
  return (
    /^[0-9a-f]*$/.test(id) &&
    ["kernel", "soft"].some((lock) => {
      const body = `${BEFORE_ID}${id.padEnd(32, "0")}","lock":"${lock}"`;
      return `${body},"hash":"${digest(NO_HASH + body)}"`.startsWith(cut);
    })
  );
}
