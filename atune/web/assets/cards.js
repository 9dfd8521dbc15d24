// The parts of the page, each from what is shown and what the reader has chosen.

const LEVELS = { broken: "failed", warning: "best", unknown: "pruned", note: "sound" };
const HEALTH = { true: ["alive", "sound"], false: ["dead", "failed"], null: ["unknown", "pruned"] };

const commonChoices = () => ({
  objective: chosenAmong("objective", shown.study?.objectives ?? []),
  scale: chosenAmong("scale", scales),
});

function header({ study, journal, journals, name, titles = [] }) {
  const about = study && [
    joined(
      study.objectives.map(([name, direction]) => [`${direction} `, said(name)]),
      ", ",
    ),
    ...study.components.map(([name, title]) => element("span", { title }, said(name))),
    ...(study.seed === null ? [] : [`seed ${study.seed}`]),
    said(journal.file),
  ];
  const lacking = titles.length ? `has no study ${view.study}` : "holds no study";
  const title = study ? said(study.title) : journal ? [said(journal.file), ` ${lacking}`] : "atune";
  const attributes =
    study?.attributes.length > 0 && soft(joined(study.attributes.map(prose), " · "));
  return element(
    "header.bar",
    {},
    element("div", {}, element("h1", {}, title), about && soft(joined(about, " · ")), attributes),
    journals?.length > 0 &&
      choice("journal", journals, journals.indexOf(name), (at) =>
        change({ journal: journals[at], study: 0 }, {}),
      ),
    (titles.length > 1 || (titles.length > 0 && view.study > 0)) &&
      choice("study", titles, view.study, (at) => change({ journal: view.journal, study: at }, {})),
  );
}

function controls(study) {
  const { objective, scale } = commonChoices();
  const names = study.objectives.map(([name]) => name);
  return element(
    "div.bar.controls",
    {},
    filterBar(study),
    names.length > 1 && choice("objective", names, objective, (at) => change({ objective: at })),
    choice("scale", scales, scale, (at) => change({ scale: at })),
  );
}

function tiles({ study, journal }) {
  const tile = (title, figure, ...detail) =>
    element("div.card", {}, soft(title), element("p.figure", {}, figure), soft(detail));
  const { attempts, workers, lost, elapsed, busy } = study.work;
  const [[best], [[name]]] = [study.front, study.objectives];
  const caveat = study.caveat && `, ${study.caveat}; no trial is complete`;
  let result = tile("Result", "none");
  if (best !== undefined && study.objectives.length === 1) {
    result = tile(["Best ", said(name)], cellText(study.columns[2], best), trialLink(best), caveat);
  } else if (best !== undefined) {
    const list = button("List them", () => {
      change({ filter: "front", page: undefined });
      document.querySelector("#trials a").focus();
    });
    result = tile("Pareto front", countOf(study.front.length, "trial"), list, caveat);
  }
  const { head, foreign, damage } = journal;
  let chain = ["intact", head && `to seq ${head.seq}, hash ${head.hash.slice(0, 8)}…`];
  if (foreign) chain = ["no chain", foreign];
  if (damage) chain = ["damaged", "only its sound part is shown"];
  const counts = study.counts.toSorted(([, one], [, other]) => other - one);
  return element(
    "div.tiles",
    {},
    result,
    tile(
      "Trials",
      showCount(study.count),
      counts.map(([state, count]) => `${showCount(count)} ${state}`).join(", "),
    ),
    tile(
      "Workers",
      workers === null ? "not recorded" : showCount(workers),
      countOf(attempts, "attempt"),
      lost !== null && `, ${showCount(lost)} lost`,
    ),
    attempts
      ? tile("Elapsed", showSeconds(elapsed), `${showSeconds(busy)} spent in trials`)
      : tile("Elapsed", "unknown", "no attempt is recorded"),
    tile("Journal", ...chain),
  );
}

function chartCard(id, chart) {
  if (!chart) return null;
  const [chosen, pickers] = [commonChoices(), []];
  for (const [name, options] of Object.entries(chart.choices)) {
    if (name === chart.each) continue;
    chosen[name] = chosenAmong(`${id}-${name}`, options, chart.defaults[name]);
    const choose = (at) => change({ [`${id}-${name}`]: at });
    pickers.push(options.length > 1 && choice(name, options, chosen[name], choose));
  }
  const plots = chart.each
    ? chart.choices[chart.each].map((_, at) => plotOf(id, chart, { ...chosen, [chart.each]: at }))
    : plotOf(id, chart, chosen);
  const zooms = Object.keys(view).filter((name) => name.startsWith(`zoom-${id}-`));
  const unzoomed = Object.fromEntries(zooms.map((name) => [name, undefined]));
  const reset = turner("Reset zoom", zooms.length > 0, () => change(unzoomed));
  const body = element(chart.each ? "div.multiples" : "div", {}, plots);
  const tools = element("div.bar.tools", {}, reset, pickers);
  return card(
    id,
    chart.title,
    tools,
    legendOf(chart, chosen),
    body,
    chart.note && soft(chart.note),
  );
}

function adviceCard(advice) {
  if (!advice) return card("advice", "What to do next", null, soft("It is being worked out."));
  const sentences = advice.sentences.map((text) => element("li", {}, prose(text)));
  const code = advice.code && element("pre", {}, prose(advice.code));
  return card("advice", "What to do next", null, element("ul", {}, sentences), code);
}

function healthCard({ health, journal }) {
  if (!health) return null;
  const show = ({ worker, trials, alive, sign, silence }) => {
    const held = trials.length
      ? [
          "runs ",
          joined(
            trials.slice(0, 10).map((n) => trialLink(n)),
            ", ",
          ),
        ]
      : "runs no trial";
    const signs = element("span.soft", {}, ` Last line ${showSeconds(silence)} ago; ${sign}.`);
    const words = element("p", {}, prose(journal.workers[worker]), " ", held, ".", signs);
    return element("div.finding", {}, key(...HEALTH[alive]), words);
  };
  const none = !health.length && soft("No worker is at work.");
  return card("workers", "Workers", null, none, gradualList("workers", health, show, 8));
}

function findingsCard(findings) {
  if (!findings) return card("findings", "Findings", null, soft("They are being worked out."));
  const ordered = Object.keys(LEVELS).flatMap((level) => findings.filter((f) => f.level === level));
  const show = ({ level, topic, text, lines, trials, more }) => {
    const evidence = element(
      "span.soft",
      {},
      lines && ` [line${/\D/.test(lines) ? "s" : ""} ${lines}]`,
      trials.map((trial) => [" ", trialLink(trial, `#${trial}`)]),
      more > 0 && ` and ${showCount(more)} more`,
    );
    const words = element("p", {}, prose(text), evidence);
    return element("div.finding", {}, key(topic, LEVELS[level]), words);
  };
  const levels = [...new Set(ordered.map(({ level }) => level))];
  const legend = element(
    "div.legend",
    {},
    levels.map((level) => key(level, LEVELS[level])),
  );
  return card("findings", "Findings", legend, gradualList("findings", ordered, show, 8));
}

function studyParts({ study, slow }) {
  const row = (...cards) => element("div.row", {}, cards);
  const chart = (kind) => chartCard(kind, study.charts[kind]);
  const advice = slow?.advice[commonChoices().objective];
  return [
    tiles(shown),
    study.noResult && element("p.card", { id: "no-result" }, prose(study.noResult)),
    study.count > 0 && controls(study),
    row(chart("progress"), chart("front"), chart("curves")),
    study.count > 0 && row(adviceCard(advice), chartCard("importances", advice?.chart)),
    healthCard(shown),
    chart("timeline"),
    chart("slice"),
    row(chart("parallel"), chart("contour")),
    chart("lineage"),
    findingsCard(slow?.findings),
    study.count > 0 && trialTable(study),
  ];
}
