// A whole journal: what counts in it, and why the rest does not.

import { gunzipSync } from "node:zlib";
import { Fold } from "./fold.mjs";
import { Commits } from "./recovery.mjs";
import { Refusal, onLine } from "./refusals.mjs";

export function replay(bytes) {
  const content = bytes[0] === 0x1f && bytes[1] === 0x8b ? gunzipSync(bytes) : bytes;
  const commits = new Commits(content);
  const fold = new Fold();
  const result = (rest) => ({ head: commits.head, studies: [...fold.live.values()], ...rest });
  let unfolded;
  try {
    for (unfolded of commits) {
      for (const { number, record } of unfolded) onLine(number, () => fold.apply(record));
      unfolded = undefined;
    }
    return result({ torn: commits.torn });
  } catch (refusal) {
    if (!(refusal instanceof Refusal)) throw refusal;
    // The fold cannot undo the first part of a refused commit, so read again up to that commit.
    const sound = unfolded ? replay(content.subarray(0, unfolded[0].start)) : result();
    return { ...sound, torn: null, refusal };
  }
}
