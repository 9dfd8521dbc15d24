// The table of trials, and the filter, which the charts obey too.

const PAGE_ROWS = 25;
const MOST_IN_A_GLANCE = 20;
const COMPARISONS = {
  "<=": (order) => order <= 0,
  ">=": (order) => order >= 0,
  "!=": (order) => order !== 0,
  "==": (order) => order === 0,
  "=": (order) => order === 0,
  "<": (order) => order < 0,
  ">": (order) => order > 0,
};
const WORD = String.raw`"[^"]*"?|[^\s"<>=!]+`;
const TERM = new RegExp(
  String.raw`(${WORD})\s*(<=|>=|!=|==|=|<|>)\s*(${WORD})?|("[^"]*"?|\S+)`,
  "g",
);

function cellText({ values, labels, exact, whole, role }, trial) {
  const value = values[trial];
  if (exact?.[trial] || Number.isNaN(value)) return exact?.[trial] ?? "";
  if (labels) return labels[value];
  return role === "seconds" ? showSeconds(value) : whole ? String(value) : showNumber(value);
}

// A float cannot tell long integers apart.
const exactValue = ({ values, exact, whole }, trial) =>
  whole && exact?.[trial] ? BigInt(exact[trial]) : values[trial];
const compare = (one, other) => (one > other) - (one < other);

// What a chart says of the trial under the pointer.
function glance(trial) {
  const roles = ["number", "state", "objective", "step", "parameter"];
  const columns = shown.study.columns.filter(({ role }) => roles.includes(role));
  const lines = columns.map((column) => [column.name, cellText(column, trial)]);
  return lines.filter(([, text]) => text).slice(0, MOST_IN_A_GLANCE);
}

function comparisonTest({ columns }, name, sign, wanted) {
  const column =
    columns.find((each) => each.name === name) ??
    columns.find((each) => each.name.toLowerCase() === name.toLowerCase());
  if (!column) throw new Error(`There is no column ${name}. To search for such text, quote it.`);
  if (wanted === undefined) return () => true; // It is still being typed.
  const [holds, { labels, values }, number] = [COMPARISONS[sign], column, Number(wanted)];
  const isEquality = !/[<>]/.test(sign);
  if (Number.isNaN(number) && !(labels && isEquality)) throw new Error(`${wanted} is no number.`);
  if (labels) {
    const passes = labels.map((label) => {
      const parts = (column.role === "state" ? label.split(", ") : [label]).map(lower);
      const isNumber = label.trim() !== "" && !Number.isNaN(Number(label) - number);
      if (isNumber) return holds(compare(Number(label), number));
      return isEquality && holds(parts.includes(lower(wanted)) ? 0 : 1);
    });
    return (trial) => passes[values[trial]];
  }
  const bound = /^-?\d+$/.test(wanted) && column.whole ? BigInt(wanted) : number;
  // A number as the table shows it equals the number that it was rounded from.
  const order = (trial) =>
    isEquality && cellText(column, trial) === wanted
      ? 0
      : compare(exactValue(column, trial), bound);
  return (trial) => !Number.isNaN(values[trial]) && holds(order(trial));
}

const lower = (text) => text.toLowerCase();

function wordTest({ columns, tags }, word) {
  const [, number] = word.match(/^#?(\d+)$/) ?? [];
  if (number) return (trial) => trial === Number(number);
  if (Object.hasOwn(tags, lower(word))) {
    const members = new Set(tags[lower(word)]);
    return (trial) => members.has(trial);
  }
  const text = lower(unquoted(word));
  const tests = columns.flatMap((column) => {
    const passes = column.labels?.map((label) => lower(label).includes(text));
    if (passes) return (trial) => passes[column.values[trial]];
    return /^[-+.\de]+$/.test(text) ? (trial) => cellText(column, trial).includes(text) : [];
  });
  return (trial) => tests.some((test) => test(trial));
}

const unquoted = (word) => word?.replace(/^"|"$/g, "");

function select(study, filter = "", sort = "") {
  let [tests, fault] = [[() => false], null];
  try {
    tests = [...filter.matchAll(TERM)].map(([, name, sign, wanted, word]) =>
      word ? wordTest(study, word) : comparisonTest(study, unquoted(name), sign, unquoted(wanted)),
    );
  } catch (error) {
    fault = error.message;
  }
  const every = Array.from({ length: study.count }, (_, trial) => trial);
  const matches = every.map((trial) => tests.every((test) => test(trial)));
  const found = every.filter((trial) => matches[trial]);
  const column = study.columns.find(({ name }) => name === sort.slice(1)) ?? study.columns[0];
  const sign = sort[0] === "-" ? -1 : 1;
  const isBlank = (trial) => Number.isNaN(column.values[trial]);
  // Values from different steps are not alike, so the complete trials come first either way.
  const tier = column.role === "objective" ? (trial) => study.tiers[trial] : () => 0;
  const order = (one, other) =>
    tier(one) - tier(other) || sign * compare(exactValue(column, one), exactValue(column, other));
  const rows = [...found.filter((trial) => !isBlank(trial)).sort(order), ...found.filter(isBlank)];
  return { matches, rows, fault, column, sign };
}

let lastSelection = {};

// The trials that pass the filter: as `matches` by number, and as `rows` in the table's order.
function selection() {
  const basis = [shown.study, view.filter, view.sort];
  if (!shown.study) return { matches: [] };
  if (basis.some((part, at) => part !== lastSelection.basis?.[at])) {
    lastSelection = { basis, ...select(...basis) };
  }
  return lastSelection;
}

function filterBar(study) {
  const { rows, fault } = selection();
  const filter = (text) => change({ filter: text, page: undefined });
  const search = element("input", {
    id: "filter",
    type: "search",
    dir: "auto",
    ariaLabel: "Filter",
    placeholder: "Filter, as in: lr>0.01 complete",
    value: view.filter ?? "",
    oninput: ({ target }) => filter(target.value),
  });
  const other = study.objectives.length > 1 ? "best" : "front";
  const tags = Object.keys(study.tags).filter((tag) => study.tags[tag].length && tag !== other);
  const only = choice("only", ["any", ...tags], tags.indexOf(view.filter) + 1, (at) =>
    filter(tags[at - 1]),
  );
  const count = view.filter && `${showCount(rows.length)} of ${countOf(study.count, "trial")}`;
  return [search, only, element("span.soft", { id: "found", role: "status" }, fault ?? count)];
}

function trialTable(study) {
  const { rows, column: sorted, sign } = selection();
  const last = Math.max(1, Math.ceil(rows.length / PAGE_ROWS));
  const page = Math.min(last, Math.max(1, parseInt(view.page) || 1));
  const heads = study.columns.map((column) => {
    const order = `${column === sorted && sign > 0 ? "-" : "."}${column.name}`;
    const ariaSort = column !== sorted ? "none" : sign > 0 ? "ascending" : "descending";
    const sort = () => change({ sort: order, page: undefined });
    return element("th", { title: column.name, ariaSort }, button(said(column.name), sort));
  });
  const cell = (column, trial) => {
    const text = cellText(column, trial);
    if (column.role === "number") return element("td", {}, trialLink(trial, text));
    if (column.role === "state") return element("td", {}, key(text, toneOf(study, trial)));
    return element("td", { title: text }, said(text));
  };
  const row = (trial) => {
    const onclick = ({ target, currentTarget }) => {
      if (target.closest("a")) return;
      currentTarget.querySelector("a").focus({ preventScroll: true });
      change({ trial });
    };
    return element(
      "tr",
      { onclick },
      study.columns.map((column) => cell(column, trial)),
    );
  };
  const body = element("tbody", {}, rows.slice((page - 1) * PAGE_ROWS, page * PAGE_ROWS).map(row));
  const table = element("table", {}, element("thead", {}, element("tr", {}, heads)), body);
  const turns = { First: 1, Previous: page - 1, Next: page + 1, Last: last };
  const pager = [
    soft(`${countOf(rows.length, "trial")}, page ${page} of ${showCount(last)}`),
    Object.entries(turns).map(([text, to]) =>
      turner(text, to !== page && to >= 1 && to <= last, () => change({ page: to })),
    ),
  ];
  return card("trials", "Trials", pager, element("div.scroll", {}, table));
}

function toneOf(study, trial) {
  const [state, remark = "retried"] = cellText(study.columns[1], trial).split(", ");
  return study.front.includes(trial) ? "best" : remark.startsWith("retried") ? state : "excluded";
}
