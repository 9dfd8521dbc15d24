// A second reader of atune's journals, written from journal_spec/ with nothing but Node 20.

import { readFileSync } from "node:fs";
import { parityBlock } from "./block.mjs";
import { journalDraws, tally, vectorDraws } from "./derive.mjs";
import { print } from "./json.mjs";
import { replay } from "./replay.mjs";
import { studySnapshot } from "./snapshots.mjs";

const USAGE = `usage: node main.mjs block JOURNAL     the parity block of each study
       node main.mjs read JOURNAL...   a line of JSON for each: status, replay, blocks and draws
       node main.mjs vectors [FILE]    check the seed vectors`;

function read(path) {
  const { head, studies, torn, refusal } = replay(readFileSync(path));
  const shown = head && refusal?.status !== 2 ? studies : null;
  const snapshots = shown?.map(studySnapshot);
  const damage = refusal ? { case: refusal.label, line: BigInt(refusal.line ?? 1) } : null;
  return {
    status: BigInt(refusal?.status ?? 0),
    refusal: damage && { ...damage, why: refusal.message },
    replay: shown && { head, studies: snapshots, torn, damage },
    blocks: snapshots?.map(parityBlock) ?? [],
    draws: tally(journalDraws(shown ?? [])),
  };
}

// Each returns the exit status.
const COMMANDS = {
  block([path]) {
    const { status, refusal, blocks } = read(path);
    if (refusal)
      console.error(`${path}, line ${refusal.line}: ${refusal.case}: ${print(refusal.why)}`);
    else console.log(blocks.join("\n\n"));
    return Number(status);
  },
  read(paths) {
    for (const path of paths) console.log(print(read(path)));
    return 0;
  },
  vectors([path]) {
    const result = tally(vectorDraws(path));
    console.log(print(result));
    return result.wrong.length ? 1 : 0;
  },
};

function main([command, ...paths]) {
  if (!Object.hasOwn(COMMANDS, command) || (command !== "vectors" && !paths.length)) {
    console.error(USAGE);
    return 2;
  }
  try {
    return COMMANDS[command](paths);
  } catch (error) {
    if (error.errno === undefined) throw error;
    console.error(error.message); // The file could not be read or unpacked.
    return 2;
  }
}

process.exitCode = main(process.argv.slice(2));
