// Elements and words. A string only ever becomes a text node, so it is never read as markup.

function element(kind, properties, ...children) {
  const [tag, ...classes] = kind.split(".");
  const made = Object.assign(document.createElement(tag), properties);
  made.classList.add(...classes);
  fill(made, children);
  return made;
}

function fill(parent, ...children) {
  parent.replaceChildren(...children.flat(Infinity).filter(Boolean));
}

const soft = (...children) => element("p.soft", {}, children);
const button = (text, onclick) => element("button", { onclick }, text);
const showCount = (count) => count.toLocaleString("en");
const countOf = (count, noun) => `${showCount(count)} ${noun}${count === 1 ? "" : "s"}`;

function key(text, tone = text) {
  const made = element("span.key", {}, text);
  made.style.setProperty("--tone", `var(--${tone})`);
  return made;
}

function choice(label, options, chosen, choose) {
  const select = element(
    "select",
    {},
    options.map((text) => element("option", {}, text)),
  );
  select.selectedIndex = chosen;
  select.onchange = () => choose(select.selectedIndex);
  return element("label", {}, element("span.soft", {}, `${label} `), select);
}

// A long list comes a part at a time. `first` is how many items show at once.
function gradualList(items, render, first) {
  const list = element("div.list", {});
  const showUpTo = (from, to) => {
    list.append(...items.slice(from, to).flatMap((item, at) => render(item, from + at)));
    if (to >= items.length) return;
    const more = button(`Show more (${showCount(items.length - to)} left)`, () => {
      more.remove();
      showUpTo(to, to + 500);
    });
    list.append(more);
  };
  showUpTo(0, first);
  return list;
}

// So many significant digits, or all those before the point: no zero stands in for a digit.
// `rounded` in atune/journal/words.py does the same.
function showNumber(value, digits = 6) {
  if (value === null) return "";
  if (!Number.isFinite(value) || value === 0) return String(value); // A BigInt too.
  const size = Math.abs(value);
  const whole = size < 1e9 ? size.toFixed(0).length : 0;
  const rounded = Number(value.toPrecision(Math.max(digits, whole)));
  return size < 1e-3 || size >= 1e9 ? rounded.toExponential() : String(rounded);
}

function timeUnit(seconds) {
  const units = [
    ["d", 86400],
    ["h", 3600],
    ["min", 60],
  ];
  return units.find(([, size]) => seconds >= 2 * size) ?? (seconds < 1 ? ["ms", 1e-3] : ["s", 1]);
}

function showSeconds(seconds) {
  if (seconds === null) return "";
  const [unit, size] = timeUnit(seconds);
  return `${showNumber(seconds / size, 3)} ${unit}`;
}

const showMoment = (millis) =>
  `${new Date(millis).toISOString().slice(0, 19).replace("T", " ")} UTC`;
const showClock = (millis) => new Date(millis).toISOString().slice(11, 23);

// The first study's trials need no prefix.
const address = (study, number) => `#${study.index ? `study-${study.index}/` : ""}trial-${number}`;
const trialLink = (study, number, text = `trial ${number}`) =>
  element("a", { href: address(study, number) }, text);
