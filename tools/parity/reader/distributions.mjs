// Distributions (records.md) and their grids (seeding.md).

import { isNumber, members, untagged } from "./records.mjs";
import { needShape } from "./refusals.mjs";

/** A distribution with its defaults filled in, as a snapshot shows it. */
export function distributionOf({ kind, choices, low, high, log = false, step, growth }) {
  if (kind === "categorical") {
    needShape(choices, "it has no choices");
    return { kind, choices: choices.map((choice) => untagged(choice)) };
  }
  const number = NUMBERS[kind];
  [low, high] = [low, high].map(number);
  step = step === undefined ? (kind === "int" ? 1n : undefined) : number(step);
  needShape(low <= high && (step === undefined || step > 0), "its bounds or step are wrong");
  needShape(!log || (low > 0 && (step === undefined || step === 1n)), "its log range is wrong");
  const range = { kind, low, high: lowered({ kind, low, high, step }), log, step };
  return { ...range, growth: growth && growthOf(Object.fromEntries(members(growth)), range) };
}

// A number in the type of each kind of range.
const NUMBERS = {
  float(n) {
    needShape(isNumber(n) && Number.isFinite(Number(n)), "a bound is no finite number");
    return Number(n) + 0; // Adding 0 turns -0.0 into 0.0.
  },
  int(n) {
    const whole = Number.isInteger(n) ? BigInt(n) : n;
    needShape(typeof whole === "bigint" && BigInt.asIntN(64, whole) === whole, "a bound is no int");
    return whole;
  },
};

function lowered(range) {
  if (range.step === undefined) return range.high;
  const grid = gridOf(range);
  return grid.point(grid.size - 1n);
}

function growthOf(given, range) {
  const { grow_low = true, grow_high = true, factor = 2, max_expansions = 3n } = given;
  const number = NUMBERS[range.kind];
  const [low, high] = [given.low, given.high].map(number);
  const [least, most] = [given.limit_low ?? null, given.limit_high ?? null].map((limit) =>
    limit === null ? null : number(limit),
  );
  const holds = (n) => range.low <= n && n <= range.high && lowered({ ...range, high: n }) === n;
  needShape(low < high && holds(low) && holds(high), "the declared bounds do not fit the range");
  needShape(
    (least ?? range.low) <= range.low && (most ?? range.high) >= range.high,
    "a limit cuts in",
  );
  needShape(!range.log || least === null || least > 0, "a log range's limit is not above 0");
  return {
    low,
    high,
    grow_low,
    grow_high,
    limit_low: least,
    limit_high: most,
    factor: Number(factor),
    max_expansions,
  };
}

export function gridOf({ kind, low, high, step }) {
  if (kind === "int") return { size: (high - low) / step + 1n, point: (i) => low + step * i };
  const decimals = [low, high, step].map(decimalOf);
  const exponent = Math.min(...decimals.map((decimal) => decimal.exponent));
  const [first, last, stride] = decimals.map(
    (d) => d.digits * 10n ** BigInt(d.exponent - exponent),
  );
  // Reading a decimal gives the nearest float, however many digits it has.
  const point = (i) => Number(`${first + i * stride}e${exponent}`);
  const k = (last - first) / stride;
  return { size: point(k + 1n) === high && point(k) !== high ? k + 2n : k + 1n, point };
}

/** The float's shortest spelling, as digits * 10^exponent. */
function decimalOf(float) {
  const [mantissa, exponent] = float.toExponential().split("e");
  const [whole, fraction = ""] = mantissa.split(".");
  return { digits: BigInt(whole + fraction), exponent: Number(exponent) - fraction.length };
}
