// What the reader has chosen. It lives in the address, so it outlasts a reload and can be shared:
// #study-1/trial-57?filter=lr>0.01&sort=loss&page=2

function readView() {
  const [, path, query] = location.hash.match(/^#?([^?]*)\??(.*)$/);
  const [, study = 0, trial] = path.match(/^(?:study-(\d+)\/?)?(?:trial-(\d+))?$/) ?? [];
  const chosen = Object.fromEntries(new URLSearchParams(query));
  return { ...chosen, study: Number(study), trial: trial && Number(trial) };
}

let view = readView();

function addressOf({ study, trial, ...chosen }) {
  const kept = Object.entries(chosen).filter(([, value]) => value !== undefined && value !== "");
  const isOpen = trial !== undefined;
  // The first study's trials need no prefix. An empty address would scroll to the top.
  const path = [(study || !isOpen) && `study-${study}`, isOpen && `trial-${trial}`].filter(Boolean);
  return `#${path.join("/")}${kept.length ? "?" : ""}${new URLSearchParams(kept)}`;
}

// Going to another trial or study is a step that Back undoes. Any other change is not.
function change(changes, base = view) {
  const next = { ...base, ...changes };
  const isStep = ["trial", "study"].some((name) => next[name] !== view[name]) || base !== view;
  history[isStep ? "pushState" : "replaceState"](null, "", addressOf(next));
  follow();
}

// An option's place. One that does not exist, as in an address that was mistyped, is the default.
const chosenAmong = (name, options, usual = 0) =>
  /^\d+$/.test(view[name]) && view[name] < options.length ? Number(view[name]) : usual;

const trialLink = (trial, text = `trial ${trial}`) =>
  element("a", { href: addressOf({ ...view, trial }), trial }, text);
