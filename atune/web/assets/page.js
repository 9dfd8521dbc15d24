// The page as a whole. `shown` is what its source last said of the study in `view`.

const POLL_MILLIS = 300;
const main = document.querySelector("main");
let shown = { has: {} };
// The comparison of a report's studies, and why the server gives no answer.
let [comparison, lostServer] = [null, null];
let [tasks, lastRequest, timer] = [0, 0, undefined];

// While anything is still to be loaded or drawn, the page says so.
async function busy(work) {
  document.body.ariaBusy = String(++tasks > 0);
  try {
    return await work();
  } finally {
    document.body.ariaBusy = String(--tasks > 0);
  }
}

function render() {
  const { study, journal, notices = [] } = shown;
  const damaged = (report?.journals ?? [journal]).filter((each) => each?.damage);
  const alerts = [
    ...(lostServer ? [`This page is out of date: its server does not answer. ${lostServer}`] : []),
    ...damaged.map(({ damage }) => `This page covers only the part before the damage. ${damage}.`),
    ...notices,
  ];
  const head = journal?.head && ` up to seq ${journal.head.seq}, hash ${journal.head.hash}`;
  const help = "Click a trial for its history, drag across a chart to zoom, or click a legend.";
  document.title = `${study?.title ?? journal?.file ?? ""} · atune${report ? " report" : ""}`;
  fill(
    main,
    element(
      "div.alerts",
      { role: "alert" },
      alerts.map((text) => element("p.card", {}, prose(text))),
    ),
    header(shown),
    chartCard("comparison", comparison),
    element(
      "div.parts",
      {},
      study ? studyParts(shown) : journal?.findings && findingsCard(journal.findings),
    ),
    journal && soft(`Made by atune ${version} from `, said(journal.file), head, `. ${help}`),
  );
  renderHistory();
  paint();
}

// Bring `shown` up to date with the view, unless a later call overtakes this one.
async function load() {
  const [request, asked, place] = [++lastRequest, view, placeOf(view)];
  const before = shown.place === place ? shown : { has: {} };
  const { parts, ...news } = await source.news(asked, before.has);
  const next = { ...news, place, has: {} };
  if (parts)
    Object.assign(next, { study: before.study, slow: before.slow, has: { ...before.has } });
  for (const [name, [stamp, pack]] of Object.entries(parts ?? {})) {
    [next.has[name], next[name]] = [stamp, pack ? await unpack(pack) : undefined];
  }
  if (asked.trial < next.study?.count) {
    const isKept = before.story?.trial === asked.trial && next.study === before.study;
    next.story = isKept ? before.story : { trial: asked.trial, ...(await source.story(asked)) };
    next.logs = await source.logs?.(asked);
  }
  if (request !== lastRequest) return;
  [shown, lostServer] = [next, null];
  // A journal that appears later must not take the place of the one in view.
  if (news.journals && news.name && !view.journal) {
    history.replaceState(null, "", addressOf((view = { ...view, journal: news.name })));
    shown.place = placeOf(view);
  }
  render();
}

const placeOf = ({ journal, study }) => `${study} ${journal}`;

async function refresh() {
  clearTimeout(timer);
  try {
    if (!document.hidden || !shown.place) await load();
  } catch (error) {
    if (report) throw error;
    lostServer = `${error.message.replace(/\.$/, "")}.`;
    render();
  }
  clearTimeout(timer);
  if (!report) timer = setTimeout(refresh, POLL_MILLIS);
}

function follow() {
  const before = view;
  view = readView();
  tip.hidden = true;
  const isElsewhere = placeOf(view) !== shown.place;
  if (isElsewhere) listLengths.clear();
  else render();
  if (isElsewhere || (view.trial !== undefined && view.trial !== before.trial)) busy(refresh);
}

addEventListener("hashchange", follow);
addEventListener("visibilitychange", refresh);
busy(async () => {
  comparison = report && (await unpack(report.comparison));
  await refresh();
});
