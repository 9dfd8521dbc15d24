// JSON that bends nothing. An integer is a BigInt and a float is a Number, so 1 is not 1.0 and
// 2^64 - 1 is exact. An object is a Map, because a plain one moves keys such as "2" to the front.

const SPACE = /[ \t\r\n]*/y;
const NUMBER = /-?(?:0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?/y;
const WORDS = new Map([
  ["true", true],
  ["false", false],
  ["null", null],
]);
const MAX_DEPTH = 1024; // Spares the stack. The format's own limit is far lower.
const UTF8 = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });

/** The value that these UTF-8 bytes spell, or undefined if they are not JSON. */
export function parse(bytes) {
  try {
    return new Parser(UTF8.decode(bytes)).document();
  } catch (error) {
    if (error instanceof SyntaxError || error.code === "ERR_ENCODING_INVALID_ENCODED_DATA") return;
    throw error;
  }
}

class Parser {
  constructor(text) {
    this.text = text;
    this.at = 0;
  }

  document() {
    const value = this.value(0);
    this.match(SPACE);
    if (this.at < this.text.length) throw new SyntaxError("text after the value");
    return value;
  }

  value(depth) {
    if (depth > MAX_DEPTH) throw new SyntaxError("nested too deeply");
    if (this.takes("[")) return this.items("]", () => this.value(depth + 1));
    if (this.takes("{")) return new Map(this.items("}", () => this.member(depth + 1)));
    if (this.text[this.at] === '"') return this.string();
    for (const [word, value] of WORDS) if (this.takes(word)) return value;
    return this.number();
  }

  items(closer, item) {
    const found = [];
    if (this.takes(closer)) return found;
    do found.push(item());
    while (this.takes(","));
    this.expect(closer);
    return found;
  }

  member(depth) {
    const key = this.string();
    this.expect(":");
    return [key, this.value(depth)];
  }

  string() {
    this.expect('"');
    const start = this.at - 1;
    while (this.at < this.text.length && this.text[this.at] !== '"') {
      this.at += this.text[this.at] === "\\" ? 2 : 1;
    }
    const text = JSON.parse(this.text.slice(start, ++this.at));
    if (/\p{Surrogate}/u.test(text)) throw new SyntaxError("a lone surrogate");
    return text;
  }

  number() {
    const [text, fraction, exponent] = this.match(NUMBER);
    if (!fraction && !exponent) return BigInt(text);
    if (!Number.isFinite(Number(text))) throw new SyntaxError("a float out of range");
    return Number(text);
  }

  match(pattern) {
    pattern.lastIndex = this.at;
    const found = pattern.exec(this.text);
    if (!found) throw new SyntaxError("no value");
    this.at = pattern.lastIndex;
    return found;
  }

  takes(token) {
    this.match(SPACE);
    const found = this.text.startsWith(token, this.at);
    if (found) this.at += token.length;
    return found;
  }

  expect(token) {
    if (!this.takes(token)) throw new SyntaxError(`no ${token}`);
  }
}

/** One line of ASCII JSON. A float that is not finite becomes a string. */
export function print(value) {
  if (typeof value === "string") return quote(value);
  if (typeof value === "number") return Number.isFinite(value) ? floatText(value) : `"${value}"`;
  if (value === null || typeof value !== "object") return String(value);
  if (Array.isArray(value)) return `[${value.map(print)}]`;
  const members = value instanceof Map ? [...value] : Object.entries(value);
  const present = members.filter(([, member]) => member !== undefined);
  return `{${present.map(([key, member]) => `${quote(key)}:${print(member)}`)}}`;
}

export function quote(text) {
  const escape = (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return JSON.stringify(text).replace(/[^ -~]/g, escape);
}

/** The shortest digits, laid out as parity.md asks. JavaScript alone would write -0.0 as "0". */
export function floatText(float) {
  if (!Number.isFinite(float)) return String(float);
  if (Object.is(float, -0)) return "-0.0";
  const [digits, exponent] = float.toExponential().split("e");
  if (exponent < -4 || exponent >= 16) {
    return `${digits}e${exponent[0]}${exponent.slice(1).padStart(2, "0")}`;
  }
  return Number.isInteger(float) ? `${float}.0` : String(float);
}

/** Members by code point. JavaScript's own order, by UTF-16 unit, puts U+1F600 before U+FB01. */
export function sortedByName(members) {
  const byCodePoint = ([a], [b]) => Buffer.compare(Buffer.from(a), Buffer.from(b));
  return new Map([...members].sort(byCodePoint));
}
