// From bytes to whole commits, by the steps under "Reading" in recovery.md.

import {
  NO_HASH, digest, hashOf, isRecordShaped, linesOf, objectOf, partBeforeMore, verifies,
} from "./lines.mjs";
import { checkShape } from "./records.mjs";
import { Refusal, needShape, needVersion, onLine } from "./refusals.mjs";

const MAX_HEADER_BYTES = 4096;
const MAX_TEXT_BYTES = 2 ** 24;
const MAX_LINE_BYTES = 2 ** 27;
const MAX_COMMIT_BYTES = 2 ** 26;
const HEADER_START = '{"seq":1,"op":"journal","format":"atune-journal",';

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
    const { text } = line;
    const part = partBeforeMore(text);
    if (line.end <= MAX_HEADER_BYTES && text.startsWith(HEADER_START)) {
      if (verifies(part ?? text, NO_HASH)) {
        const record = objectOf(part ?? text);
        needShape(record, "the header is not a JSON object");
        needVersion(!(record.get("reader") > 1n), `it needs reader ${record.get("reader")}`);
        checkShape(record);
        this.head = { seq: 1n, hash: hashOf(part ?? text) };
        return part && this.#rest(line, part);
      }
      if (isRecordShaped(text, NO_HASH)) throw new Refusal("wrong-hash", "the header was changed");
    }
    const cut = text.replace(/\0+$/, "");
    if (HEADER_START.startsWith(cut) || cut.startsWith(HEADER_START)) {
      throw new Refusal("cut-header", "it ends inside its header");
    }
    const opening = this.content.toString("latin1", 0, MAX_HEADER_BYTES);
    if (/"format"\s*:\s*"atune-journal"/.test(opening)) {
      throw new Refusal("reserialised", "a JSON formatter rewrote it");
    }
    throw new Refusal("not-a-journal", "its first line is no header");
  }

  #line(line) {
    const { text } = line;
    const last = this.#pending.at(-1) ?? this.head;
    const beforeNul = text.split("\0", 1)[0].replace(/~+$/, "");
    if (beforeNul.length > MAX_TEXT_BYTES || line.end - line.start > MAX_LINE_BYTES) {
      throw new Refusal("past-limit", "the line is too long");
    }
    if (!this.#void.length && verifies(text, last.hash)) return this.#record(line, last.seq + 1n);
    const part = partBeforeMore(text);
    if (part && (verifies(part, last.hash) || verifies(part, this.head.hash))) {
      if (text[part.length] !== "\0") throw new Refusal("run-on", "a newline was lost");
      const commit = this.#line({ ...line, text: part });
      this.#rest(line, part);
      return commit;
    }
    const seal = verifies(text, this.head.hash) && objectOf(text);
    if (seal && seal.get("op") === "seal") return this.#seal(line, seal);
    if (!isRecordShaped(text, last.hash)) return this.#addFragment(line);
    if (this.#fragment) {
      throw new Refusal("junk-inside", "no seal follows this fragment", this.#fragment.number);
    }
    const seq = /^\{"seq":(\d+),/.exec(text)?.[1];
    if (seq && BigInt(seq) !== last.seq + 1n) throw new Refusal("wrong-seq", `it has seq ${seq}`);
    throw new Refusal("wrong-hash", "it does not verify");
  }

  #record(line, seq) {
    const record = objectOf(line.text);
    needShape(record, "it is not a JSON object");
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
    const matches =
      seal.get("lines") === BigInt(lines.length) &&
      seal.get("bytes") === BigInt(texts.length - lines.length) &&
      seal.get("digest") === digest(texts);
    if (!matches) throw new Refusal("wrong-seal", "other lines were sealed", lines[0]?.number);
    if (seal.get("seq") !== this.head.seq + 1n) throw new Refusal("wrong-seq", "the seal's seq");
    checkShape(seal);
    this.#void = [];
    this.#fragment = undefined;
    this.head = { seq: this.head.seq + 1n, hash: hashOf(line.text) };
  }

  #rest(line, part) {
    if (line.text[part.length] !== "\0") throw new Refusal("run-on", "a newline was lost");
    this.#addFragment({ ...line, text: line.text.slice(part.length) });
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
