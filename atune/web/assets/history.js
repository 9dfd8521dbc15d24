// The panel that tells one trial's history: first why it ended, then what it was, then each line.

const panel = document.getElementById("history");
// Where the focus was before the panel opened, and the trial that the panel last showed.
let [opener, told] = [null, undefined];

function renderHistory() {
  const { study, story } = shown;
  const trial = study ? view.trial : undefined;
  const [wasOpen, isOpen] = [!panel.hidden, trial !== undefined];
  if (isOpen && !wasOpen) opener = document.activeElement;
  if (wasOpen && !isOpen) returnFocus();
  panel.hidden = !isOpen;
  if (!isOpen) return;
  const exists = trial < study.count;
  const head = element(
    "div.bar.head",
    {},
    element("h1", {}, `Trial ${trial}`),
    turner("Previous", exists && trial > 0, () => change({ trial: trial - 1 })),
    turner("Next", trial + 1 < study.count, () => change({ trial: trial + 1 })),
    button("Close", () => change({ trial: undefined }), { id: "close" }),
  );
  const absent = soft(`There is no such trial: the study has ${countOf(study.count, "trial")}.`);
  const parts = exists ? story?.trial === trial && storyParts(study, story) : absent;
  fill(panel, head, element("div.body", {}, parts));
  if (trial !== told) panel.scrollTop = 0;
  if (!wasOpen || (trial !== told && !panel.contains(document.activeElement))) {
    panel.focus({ preventScroll: true });
  }
  told = trial;
}

function returnFocus() {
  if (!panel.contains(document.activeElement)) return;
  const row = [...document.querySelectorAll("#trials a")].find(({ trial }) => trial === told);
  const cameFromRow = opener === document.body || opener?.closest("#trials");
  const place = (cameFromRow && row) || (opener !== document.body && opener?.isConnected && opener);
  (place || document.getElementById("filter"))?.focus({ preventScroll: true });
}

function storyParts(study, story) {
  const results = story.values.map((value, at) => study.objectives[at].toSpliced(1, 0, value));
  const facts = [...results, ...story.facts].map(([name, value, kind]) =>
    element(
      "tr",
      {},
      element("td", {}, said(name)),
      element("td", {}, said(typeof value === "number" ? showFloat(value) : value)),
      element("td.soft", {}, prose(kind)),
    ),
  );
  const showEvent = ([line, millis, worker, text, traceback], at) => {
    const [, before, other] = story.events[at - 1] ?? [];
    const isFresh =
      other !== worker || showMoment(before).slice(0, 10) !== showMoment(millis).slice(0, 10);
    const when = element("span.soft", {}, ` ${showMoment(millis)}`);
    const cited = line !== null && [" ", element("span.soft.line", {}, `[line ${line}]`)];
    const words = element("p", {}, prose(text), cited);
    const trace =
      traceback && traceback !== story.traceback && element("pre", {}, prose(traceback));
    return [
      isFresh && element("p.who", {}, prose(shown.journal.workers[worker]), when),
      element("div.event", {}, soft(showClock(millis)), element("div", {}, words, trace)),
    ];
  };
  const origin = story.replaces ?? story.parent;
  const relation = story.replaces === null ? "Forked from " : "In place of ";
  const isInfeasible = study.tags.infeasible.includes(story.trial);
  const reasons = [...story.reasons, ...(isInfeasible ? ["It violates a constraint."] : [])];
  const curve = () =>
    plotOf(`trial-${story.trial}`, study.charts.trial, commonChoices(), story.curve);
  return [
    key(cellText(study.columns[1], story.trial), toneOf(study, story.trial)),
    story.error && element("pre.why", {}, prose(story.error)),
    story.traceback && element("pre", {}, prose(story.traceback)),
    element(
      "div.list",
      {},
      reasons.map((text) => element("p.why", {}, prose(text))),
    ),
    origin !== null && element("p", {}, relation, trialLink(origin)),
    element("table", {}, element("tbody", {}, facts)),
    story.curve.length > 0 && curve(),
    element("div", {}, (shown.logs ?? []).map(showLog)),
    element("h3", {}, "History"),
    gradualList(`trial-${story.trial}`, story.events, showEvent, 300),
  ];
}

// Its box runs from the bottom up, so it stays at the newest line until the reader scrolls.
const showLog = ([name, text]) => [
  element("h3", {}, said(name)),
  element("div.log", { tabIndex: 0 }, element("pre", {}, prose(text))),
];

addEventListener("keydown", ({ key }) => {
  if (key === "Escape" && !panel.hidden) change({ trial: undefined });
});
