// Seeds and draws made again, and held against what a journal or the vectors say.

import { readFileSync } from "node:fs";
import { distributionOf } from "./distributions.mjs";
import { parse, print } from "./json.mjs";
import { SPEC } from "./records.mjs";
import { draw, objectiveSeed, streamKey, trialSeed, words } from "./seeding.mjs";

/** Each yields [what, recorded, derived]. */
export function* journalDraws(studies) {
  for (const study of studies) {
    for (const { number, proposals, fixed, replicates } of study.trials) {
      const where = `study ${print(study.name)}, trial ${number}`;
      const seed = trialSeed(study.seed, number, "sampler");
      for (const [name, { value, distribution, sampler }] of proposals) {
        const byRandom = sampler?.get("name") === "Random" && !sampler.get("custom");
        if (!byRandom || fixed.has(name) || distribution.log) continue;
        const [word] = words(streamKey(seed, name));
        yield [`${where}, ${print(name)}`, value, draw(distribution, word)];
      }
      for (const { index, seed } of replicates.values()) {
        yield [`${where}, replicate ${index}`, seed, objectiveSeed(study.seed, number, index)];
      }
    }
  }
}

export function* vectorDraws(path = new URL("seed_vectors.json", SPEC)) {
  const vectors = parse(readFileSync(path));
  const rows = (kind) => vectors.get(kind).map((row) => [print(row), Object.fromEntries(row)]);
  const hex = (text) => BigInt(`0x${text}`);
  for (const [what, { study_seed, number, tag, seed }] of rows("trial_seeds")) {
    yield [what, hex(seed), trialSeed(study_seed, number, tag)];
  }
  for (const [what, { study_seed, number, replicate, seed }] of rows("objective_seeds")) {
    yield [what, seed, objectiveSeed(study_seed, number, replicate)];
  }
  for (const [what, row] of rows("streams")) {
    const key = streamKey(hex(row.seed), row.name);
    yield [what, row.key, key.toString("hex")];
    const stream = words(key);
    for (const word of row.words) yield [what, hex(word), stream.next().value];
  }
  for (const [what, { distribution, word, value }] of rows("draws")) {
    yield [what, value, draw(distributionOf(Object.fromEntries(distribution)), hex(word))];
  }
}

export function tally(draws) {
  const all = [...draws];
  const wrong = all.filter(([, recorded, derived]) => !Object.is(recorded, derived));
  const describe = ([what, recorded, derived]) =>
    `${what}: ${print(recorded)}, not ${print(derived)}`;
  return { checked: BigInt(all.length), wrong: wrong.map(describe) };
}
