// Where the data comes from: the report's own packs, or the server. Either has `news`, which
// gives what has changed of the study in view, and `story`, which gives one trial's history.
// Only the server has `logs`.

const { version, scales, report } = JSON.parse(document.getElementById("data").textContent);
const ARRAYS = { Int32: Int32Array, Float64: Float64Array };

// As atune/web/packing.py describes.
async function unpack(pack) {
  const text = atob(pack);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  const whole = await new Response(stream).arrayBuffer();
  const end = 4 + new DataView(whole).getUint32(0, true);
  const arrays = {};
  return JSON.parse(new TextDecoder().decode(whole.slice(4, end)), (_, value) => {
    if (!value?.$array) return value;
    const [type, start, size] = value.$array;
    return (arrays[value.$array] ??= new ARRAYS[type](
      whole.slice(end + start, end + start + size),
    ));
  });
}

// As atune/web/stories.py describes.
function storyIn({ trials, spaces }, place) {
  const { space, params, facts, ...story } = trials[place];
  const drawn = spaces[space].map(([name, range], at) => [name, params[at], range]);
  return { ...story, facts: [...drawn, ...facts] };
}

const fromReport = {
  async news({ study }, has) {
    const found = report.studies[study];
    const parts = { study: [1, found?.study], slow: [1, found?.slow] };
    return {
      titles: report.studies.map(({ title }) => title),
      journal: report.journals[found?.journal ?? 0],
      notices: [],
      parts: found && (has.study ? {} : parts),
    };
  },
  async story({ study, trial }) {
    const pack = report.studies[study].stories[Math.floor(trial / report.packSize)];
    return storyIn(await unpack(pack), trial % report.packSize);
  },
};

const PATIENCE_MILLIS = 30_000;

async function ask(route, { journal, study }, more) {
  const token = new URLSearchParams(location.search).get("token");
  const query = new URLSearchParams({ token, study, ...(journal && { journal }), ...more });
  const signal = AbortSignal.timeout(PATIENCE_MILLIS);
  const answer = await fetch(`${route}?${query}`, { signal, credentials: "omit" });
  if (!answer.ok) throw new Error(await answer.text());
  return answer.json();
}

const fromServer = {
  news: (view, has) => ask("update", view, { has_study: has.study ?? 0, has_slow: has.slow ?? 0 }),
  story: async (view) => storyIn(await unpack(await ask("trial", view, { number: view.trial })), 0),
  logs: (view) => ask("logs", view, { number: view.trial }),
};

const source = report ? fromReport : fromServer;
