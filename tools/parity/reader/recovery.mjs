// From bytes to whole commits, by the steps under "Reading" in recovery.md.

import { readHeader } from "./header.mjs";
import {
  digest,
  hashOf,
  isRecordShaped,
  linesOf,
  objectOf,
  partBeforeMore,
  trimmed,
  verifies,
} from "./lines.mjs";
import { checkShape } from "./records.mjs";
import { Refusal, needShape, onLine } from "./refusals.mjs";

const MAX_TEXT_BYTES = 2 ** 24;
const MAX_LINE_BYTES = 2 ** 27;
const MAX_COMMIT_BYTES = 2 ** 26;

/** Yields each commit after the header, as lines with their records. Throws a Refusal. */
export class Commits {
  head = null;
  #pending = [];
  #pendingBytes = 0;
  #void = [];
  #fragment; // The first among the void lines.

  constructor(content) {
    this.content = content;
  }

  get torn() {
    const lines = [...this.#void, ...this.#pending];
    return lines.length ? { line: BigInt(lines[0].number), lines: BigInt(lines.length) } : null;
  }

  *[Symbol.iterator]() {
    for (const whole of linesOf(this.content)) {
      const steps = () => (this.head ? this.#line(whole) : this.#header(whole));
      const commit = onLine(whole.number, steps);
      if (commit) yield commit;
    }
    if (!this.head) throw new Refusal("cut-header", "it is empty");
  }

  #header(line) {
    const { head, text } = readHeader(this.content, line.start);
    this.head = head;
    this.#addRest(line, line.text.indexOf(text) + text.length);
  }

  #line(line) {
    const { text } = line;
    const last = this.#pending.at(-1) ?? this.head;
    const beforeNul = trimmed(text.split("\0", 1)[0], "~ \t\r");
    if (beforeNul.length > MAX_TEXT_BYTES || line.end - line.start > MAX_LINE_BYTES) {
      throw new Refusal("past-limit", "the line is too long");
    }
    if (!this.#void.length && verifies(text, last.hash)) return this.#record(line, last.seq + 1n);
    const part = partBeforeMore(text);
    if (part && (verifies(part, last.hash) || verifies(part, this.head.hash))) {
      if (text[part.length] !== "\0") throw new Refusal("run-on", "a newline was lost");
      const commit = this.#line({ ...line, text: part });
      this.#addRest(line, part.length);
      return commit;
    }
    const seal = verifies(text, this.head.hash) && objectOf(text);
    if (seal && seal.get("op") === "seal") return this.#seal(line, seal);
    if (!isRecordShaped(text, last.hash)) return this.#addFragment(line);
    if (this.#fragment) {
      throw new Refusal("junk-inside", "no seal follows this fragment", this.#fragment.number);
    }
    const seq = /^\{"seq":(\d{1,18}),/.exec(text)?.[1];
    if (seq && BigInt(seq) !== last.seq + 1n) throw new Refusal("wrong-seq", `it has seq ${seq}`);
    throw new Refusal("wrong-hash", "it does not verify");
  }

  #record(line, seq) {
    const record = objectOf(line.text);
    needShape(typeof record?.get("seq") === "bigint", "it is no JSON object with a seq");
    needShape(typeof record.get("op") === "string", "it has no op");
    if (record.get("seq") !== seq) throw new Refusal("wrong-seq", `seq ${seq} was due`);
    if (record.get("op") === "seal") throw new Refusal("wrong-seal", "nothing is torn before it");
    this.#pending.push({ ...line, record, seq, hash: hashOf(line.text) });
    if (record.get("more") === true) {
      this.#pendingBytes += line.text.length;
      if (this.#pendingBytes <= MAX_COMMIT_BYTES) return;
      throw new Refusal("past-limit", "the commit is too long");
    }
    this.head = { seq, hash: hashOf(line.text) };
    return this.#takePending();
  }

  #seal(line, seal) {
    const lines = [...this.#void, ...this.#takePending()];
    const texts = lines.map(({ text }) => `${text}\n`).join("");
    if (seal.get("seq") !== this.head.seq + 1n) throw new Refusal("wrong-seq", "the seal's seq");
    const matches =
      !seal.has("more") &&
      seal.get("lines") === BigInt(lines.length) &&
      seal.get("bytes") === BigInt(texts.length - lines.length) &&
      seal.get("digest") === digest(texts);
    if (!matches) throw new Refusal("wrong-seal", "other lines were sealed", lines[0]?.number);
    checkShape(seal);
    this.#void = [];
    this.#fragment = undefined;
    this.head = { seq: this.head.seq + 1n, hash: hashOf(line.text) };
  }

  #addRest(line, from) {
    if (from < line.text.length) this.#addFragment({ ...line, text: line.text.slice(from) });
  }

  #addFragment(line) {
    for (const voided of [...this.#takePending(), line]) this.#void.push(voided);
    this.#fragment ??= line;
  }

  #takePending() {
    this.#pendingBytes = 0;
    return this.#pending.splice(0);
  }
}
