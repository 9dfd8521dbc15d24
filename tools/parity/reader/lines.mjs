// Lines and their hashes (README.md). A text is a latin1 string here: one character a byte.

import { createHash } from "node:crypto";
import { parse } from "./json.mjs";

export const NO_HASH = "0".repeat(32);
const MARK = ',"hash":"';
const SUFFIX = /,"hash":"([0-9a-f]{32})"\}/;
const SUFFIX_BYTES = 43;
const CUT_SUFFIX = /^(?:[0-9a-f]{0,32}|[0-9a-f]{32}")$/;

/** Each line that is not blank: its number, its text, and the bytes at which it starts and ends. */
export function* linesOf(content) {
  let start = content.toString("latin1", 0, 3) === "\xef\xbb\xbf" ? 3 : 0;
  for (let number = 1; start < content.length; number++) {
    const newline = content.indexOf("\n", start);
    const end = newline < 0 ? content.length : newline;
    const text = trimmed(content.toString("latin1", start, end), " \t\r");
    if (text) yield { number, text, start, end };
    start = end + 1;
  }
}

export function trimmed(text, characters) {
  let end = text.length;
  while (end && characters.includes(text[end - 1])) end--;
  return text.slice(0, end);
}

export const digest = (text) =>
  createHash("sha256").update(text, "latin1").digest("hex").slice(0, 32);

export const hashOf = (text) => text.slice(-34, -2);

export function verifies(text, previous) {
  const body = text.slice(0, -SUFFIX_BYTES);
  return text.endsWith(`${MARK}${digest(previous + body)}"}`);
}

/** The text up to the end of its first suffix, if it goes on past that. */
export function partBeforeMore(text) {
  const found = SUFFIX.exec(text);
  const end = found && found.index + SUFFIX_BYTES;
  return found && end < text.length ? text.slice(0, end) : undefined;
}

export function objectOf(text) {
  const value = parse(Buffer.from(text, "latin1"));
  return value instanceof Map ? value : undefined;
}

export function isRecordShaped(text, previous) {
  if (text.includes("\0") || text.endsWith("~")) return false;
  const mark = text.indexOf(MARK);
  if (mark >= 0 && !CUT_SUFFIX.test(text.slice(mark + MARK.length))) return true;
  const hashes = (cut) => text.endsWith(`${digest(previous + text.slice(0, -cut))}"}`);
  if ([42, 43, 44].some(hashes)) return true;
  const object = objectOf(text);
  return ["seq", "op", "hash"].every((key) => object?.has(key));
}
