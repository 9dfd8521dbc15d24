// The panel that tells one trial's history.

const panel = document.getElementById("history");

async function unpack(pack) {
  const bytes = Uint8Array.from(atob(pack), (character) => character.charCodeAt(0));
  return new Response(
    new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate")),
  ).json();
}

function closeHistory(study) {
  // An address that names no element, since an empty one would scroll to the top.
  location.hash = `study-${study.index}`;
}

async function showHistory(study, number, { packSize, workers }) {
  const exists = number < study.numbers.length;
  const story =
    exists && (await unpack(study.stories[Math.floor(number / packSize)]))[number % packSize];
  if (location.hash.match(/trial-(\d+)$/)?.[1] !== String(number)) return; // Another was asked for since.
  const head = element(
    "div.bar",
    {},
    element("h1", {}, `Trial ${number}`),
    exists && key(study.states[number]),
    exists && number > 0 && trialLink(study, number - 1, "← previous"),
    number + 1 < study.numbers.length && trialLink(study, number + 1, "next →"),
    button("Close", () => closeHistory(study)),
  );
  const absent = soft(
    `There is no such trial: the study has ${countOf(study.numbers.length, "trial")}.`,
  );
  fill(panel, head, exists ? storyParts(study, number, story, workers) : absent);
  panel.hidden = false;
  panel.scrollTop = 0;
  panel.focus({ preventScroll: true });
}

function storyParts(study, number, story, workers) {
  const source = study.sources[number];
  const relation = study.replaces[number] === null ? "Forked from " : "In place of ";
  const results = story.values.map((value, at) => [
    study.objectives[at].name,
    value,
    study.objectives[at].direction,
  ]);
  const facts = [...results, ...story.facts].map(([name, value, kind]) =>
    element(
      "tr",
      {},
      element("td", {}, name),
      element("td", {}, value),
      element("td.soft", {}, kind),
    ),
  );
  const showEvent = ([line, millis, worker, text, traceback], at) => {
    const [, before, other] = story.events[at - 1] ?? [];
    const fresh =
      other !== worker || showMoment(before).slice(0, 10) !== showMoment(millis).slice(0, 10);
    const who = element(
      "p.who",
      {},
      workers[worker].full,
      element("span.soft", {}, ` ${showMoment(millis)}`),
    );
    const words = element(
      "p",
      {},
      text,
      line !== null && [" ", element("span.soft.line", {}, `[line ${line}]`)],
    );
    const said = element("div", {}, words, traceback && element("pre", {}, traceback));
    const entry = element("div.event", {}, soft(showClock(millis)), said);
    return fresh ? [who, entry] : [entry];
  };
  return [
    story.error && element("pre", {}, story.error),
    story.setAside !== null && element("p", {}, `Set aside: ${story.setAside}`),
    study.excluded[number] === "infeasible" &&
      element("p", {}, "Infeasible: it violates a constraint."),
    source !== null && element("p", {}, relation, trialLink(study, source)),
    element("table", {}, element("tbody", {}, facts)),
    story.curve.length && curvesPlot(study, [[number, story.curve]], 170),
    element("h3", {}, "History"),
    gradualList(story.events, showEvent, 300),
  ];
}
