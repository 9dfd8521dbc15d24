// One trial under the fold: its moves, parameters and curves (fold.md).

import { floats, isNumber, members } from "./records.mjs";
import { needRule, needShape } from "./refusals.mjs";

const MOVES = {
  waiting: ["running", "failed"],
  running: ["waiting", "paused", "complete", "pruned", "failed"],
  paused: ["running", "pruned", "failed"],
};

export class Trial {
  state = "waiting";
  epoch = 0n;
  owner = null;
  heard = null; // When the owner had last been heard, as of the last move out of running.
  finished = null;
  values = null;
  error = null;
  parent = null;
  retries = 0n;
  unconfirmed = false;
  proposals = new Map();
  used = new Set();
  reports = []; // Of all its curves, in the order written.
  reached = new Map(); // The highest step that each curve has kept.
  replicates = new Map();
  constraints = [];
  userAttrs = new Map();
  systemAttrs = new Map();

  constructor(study, record, creator) {
    this.study = study;
    this.creator = creator;
    this.id = record.id;
    this.number = record.trial;
    this.created = record.time;
    this.fixed = members(record.fixed);
    this.inherited = record.checkpoints ?? [];
  }

  get final() {
    return !(this.state in MOVES);
  }

  /** A record about the trial must come from the attempt that is under way, if one is. */
  admit({ epoch }) {
    needRule(!this.final, "the trial is final");
    needRule(epoch === (this.state === "running" ? this.epoch : undefined), "the epoch is wrong");
  }

  objectives(list) {
    const values = floats(list);
    needRule(
      !values || values.length === this.study.directions.length,
      "not one value a direction",
    );
    return values ?? null;
  }

  addCost(cost) {
    if (cost === undefined) return;
    needRule(cost > 0, "the cost is not above 0");
    this.cost = (this.cost ?? 0) + Number(cost);
  }

  move(record, worker) {
    const { from, to } = record;
    needRule(
      from === this.state && MOVES[from]?.includes(to),
      `it cannot go from ${from} to ${to}`,
    );
    if (to === "running") {
      needRule(record.epoch === this.epoch + 1n, "a claim has the next epoch");
      this.epoch = record.epoch;
      this.owner = worker;
      this.unconfirmed = record.ahead ?? false;
    } else {
      this.admit(record);
    }
    if (from === "running") {
      this.heard = this.owner.heard;
      this.use(record.used);
      if (record.used) this.unconfirmed = false;
    }
    this.state = to;
    if (to === "waiting") this.#requeue();
    if (this.final) {
      this.values = this.objectives(record.values);
      this.error = record.error ?? null;
      this.finished = record.time;
      this.addCost(record.cost);
    }
  }

  propose(values, distributions, sampler) {
    const sameNames = [...values.keys()].every((name) => distributions.has(name));
    needRule(sameNames && values.size === distributions.size, "a parameter lacks its distribution");
    for (const [name, distribution] of distributions) {
      const value = values.get(name);
      needShape(distribution.choices || isNumber(value), "a parameter's value is no number");
      this.proposals.set(name, { value, distribution, sampler });
    }
  }

  use(names = []) {
    for (const name of names) {
      needRule(this.proposals.has(name), "a used name was never proposed");
      this.used.add(name);
    }
  }

  report({ step, values, checkpoint, replicate }) {
    const { width } = this.study.protocol;
    needRule(replicate === undefined || replicate < width, "the fan has no such replicate");
    const start = this.reached.get(replicate) ?? this.inherited[replicate ?? 0]?.[0] ?? 0n;
    const isSummary = width > 1n && replicate === undefined;
    if (step > start && !isSummary) this.study.fidelity += step - start;
    this.#keep({ step, values: this.objectives(values), checkpoint, replicate });
  }

  #keep(report) {
    this.reports.push(report);
    const reached = this.reached.get(report.replicate) ?? -1n;
    if (report.step > reached) this.reached.set(report.replicate, report.step);
  }

  #requeue() {
    const reports = this.reports.splice(0);
    const lastCheckpoints = new Map();
    for (const [at, { checkpoint, replicate }] of reports.entries()) {
      if (checkpoint !== undefined) lastCheckpoints.set(replicate, at);
    }
    this.reached.clear();
    let stays = false;
    for (const [at, report] of reports.entries()) {
      const { replicate } = report;
      // A fan's own report shares the fate of the replicate's report before it.
      if (replicate !== undefined || this.study.protocol.width === 1n) {
        stays = this.replicates.has(replicate) || at <= lastCheckpoints.get(replicate);
      }
      if (stays) this.#keep(report);
    }
  }
}
