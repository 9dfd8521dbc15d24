// Distributions (records.md) and their grids (seeding.md).

import { isNumber, members, untagged } from "./records.mjs";
import { needShape } from "./refusals.mjs";

/** A distribution with its defaults filled in, as a snapshot shows it. */
export function distributionOf({ kind, choices, low, high, log = false, step, growth }) {
  if (kind === "categorical") {
    needShape(choices, "it has no choices");
    return { kind, choices: choices.map((choice) => untagged(choice)) };
  }
  needShape(isNumber(low) && isNumber(high) && low <= high, "its bounds are wrong");
  needShape(step === undefined || step > 0, "its step is not above 0");
  if (kind === "int") {
    step ??= 1n;
    const fit = (n) => typeof n === "bigint" && BigInt.asIntN(64, n) === n;
    needShape([low, high, step].every(fit), "an int's bounds and step are 64-bit integers");
  } else {
    [low, high, step] = [low, high, step].map((n) => (n === undefined ? n : Number(n)));
  }
  needShape(!log || (low > 0 && (step === undefined || step === 1n)), "its log range is wrong");
  const range = { kind, low, high, log, step, growth: growth && growthOf(members(growth)) };
  if (step === undefined) return range;
  const grid = gridOf(range);
  return { ...range, high: grid.point(grid.size - 1n) };
}

function growthOf(given) {
  const defaults = {
    low: null, high: null, grow_low: true, grow_high: true,
    limit_low: null, limit_high: null, factor: 2, max_expansions: 3n,
  };
  return Object.fromEntries(Object.entries(defaults).map(([k, v]) => [k, given.get(k) ?? v]));
}

export function gridOf({ kind, low, high, step }) {
  if (kind === "int") return { size: (high - low) / step + 1n, point: (i) => low + step * i };
  const decimals = [low, high, step].map(decimalOf);
  const exponent = Math.min(...decimals.map((decimal) => decimal.exponent));
  const [first, last, stride] = decimals.map((d) => d.digits * 10n ** BigInt(d.exponent - exponent));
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
