// From a study's seed to a parameter's value (seeding.md).

import { createHash } from "node:crypto";
import { gridOf } from "./distributions.mjs";

const QUARTERS = [
  [0, 4, 8, 12],
  [1, 5, 9, 13],
  [2, 6, 10, 14],
  [3, 7, 11, 15],
  [0, 5, 10, 15],
  [1, 6, 11, 12],
  [2, 7, 8, 13],
  [3, 4, 9, 14],
];
const DOUBLE_ROUNDS = 4;

function u64(n) {
  const bytes = Buffer.alloc(8);
  bytes.writeBigUInt64LE(n);
  return bytes;
}

const sha256 = (...parts) =>
  parts.reduce((h, part) => h.update(part), createHash("sha256")).digest();

export const trialSeed = (studySeed, number, tag) =>
  sha256(u64(studySeed), u64(number), tag).readBigUInt64LE();

export const objectiveSeed = (studySeed, number, replicate) =>
  trialSeed(studySeed, number, replicate === null ? "objective" : `replicate:${replicate}`) %
  2n ** 32n;

export const streamKey = (seed, name) => sha256(u64(seed), name);

/** ChaCha8's output under `key`, as 64-bit words. */
export function* words(key) {
  for (let counter = 0n; ; counter++) {
    const bytes = Buffer.concat([Buffer.from("expand 32-byte k"), key, u64(counter), u64(0n)]);
    const start = Uint32Array.from({ length: 16 }, (_, i) => bytes.readUInt32LE(4 * i));
    const x = start.slice();
    const mix = (sum, addend, target, bits) => {
      x[sum] += x[addend];
      const mixed = x[target] ^ x[sum];
      x[target] = (mixed << bits) | (mixed >>> (32 - bits));
    };
    for (let round = 0; round < DOUBLE_ROUNDS; round++) {
      for (const [a, b, c, d] of QUARTERS) {
        mix(a, b, d, 16);
        mix(c, d, b, 12);
        mix(a, b, d, 8);
        mix(c, d, b, 7);
      }
    }
    const block = x.map((word, i) => word + start[i]);
    for (let i = 0; i < 16; i += 2) yield BigInt(block[i]) | (BigInt(block[i + 1]) << 32n);
  }
}

export function draw(distribution, word) {
  const { kind, choices, low, high, log, step } = distribution;
  const unit = Number(word >> 11n) * 2 ** -53;
  const below = (n) => (word * n) >> 64n;
  const between = (a, b) => a * (1 - unit) + b * unit;
  const logs = (a, b) => Math.exp(Math.min(between(Math.log(a), Math.log(b)), Math.log(b)));
  const clamp = (value) => (value < low ? low : value > high ? high : value);
  if (kind === "categorical") return choices[below(BigInt(choices.length))];
  if (kind === "int" && log) {
    return clamp(BigInt(Math.floor(logs(Number(low) - 0.5, Number(high) + 0.5) + 0.5)));
  }
  if (step === undefined) return clamp(log ? logs(low, high) : between(low, high));
  const grid = gridOf(distribution);
  return grid.point(below(grid.size));
}
