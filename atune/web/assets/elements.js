// Elements, described as plain objects. A string only ever becomes a text node, never markup.

function element(kind, properties, ...children) {
  const [tag, ...classes] = kind.split(".");
  return { tag, properties: { className: classes.join(" "), ...properties }, children };
}

// Make the children of `parent` so. A node that can stay does, and so keeps the focus, its scroll
// and an open menu. A child that is left out still holds its place, so that the others do not move.
function fill(parent, ...children) {
  const wanted = children.flat(Infinity);
  wanted.forEach((child, at) => {
    let node = parent.childNodes[at];
    const kind = child?.tag ? `${child.tag}#${child.properties.id}` : "text";
    if (node?.kind !== kind) {
      const made = child?.tag ? document.createElement(child.tag) : new Text();
      node ? node.replaceWith(made) : parent.append(made);
      node = Object.assign(made, { kind, given: {} });
    }
    if (child?.tag) update(node, child);
    else if (node.data !== (child || "")) node.data = child || "";
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

function update(node, { properties, children }) {
  if (!properties.plot) fill(node, children);
  for (const name in node.given) if (!(name in properties)) node[name] = "";
  for (const [name, value] of Object.entries(properties)) {
    // The reader changes these two, so what was last given says nothing.
    const now = name === "value" || name === "selectedIndex" ? node[name] : node.given[name];
    if (now !== value) node[name] = value;
  }
  node.given = properties;
}

const soft = (...children) => element("p.soft", {}, children);
// Users' text runs in its own direction, and cannot reorder its neighbours.
const said = (text) => element("bdi", {}, text);
// A sentence of ours runs left to right, whatever it quotes, and even if it begins with a quotation.
const LEFTWARD = String.raw`[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\u200f]`;
const QUOTED = new RegExp(String.raw`(${LEFTWARD}(?:[ \d\u200c\u200d]{0,20}${LEFTWARD})*)`);
function prose(text) {
  const parts = text.split(QUOTED).map((part, at) => (at % 2 ? said(part) : part));
  return element("bdi", { dir: "ltr" }, parts);
}
const button = (text, onclick, more) => element("button", { onclick, ...more }, text);
const key = (text, tone = text) => element("span.key", { style: `--tone: var(--${tone})` }, text);
const joined = (parts, between) => parts.map((part, at) => [at > 0 && between, part]);

// A disabled button would lose the focus.
const turner = (text, possible, turn) =>
  button(text, () => possible && turn(), { ariaDisabled: String(!possible) });

function choice(label, options, selectedIndex, choose) {
  const onchange = ({ target }) => choose(target.selectedIndex);
  const items = options.map((text) => element("option", {}, text));
  const select = element("select", { name: label, selectedIndex, onchange }, items);
  return element("label", {}, element("span.soft", {}, `${label} `), select);
}

function card(id, title, controls, ...content) {
  const head = element("div.bar", {}, element("h2", {}, title), controls);
  return element("section.card", { id }, head, element("div.body", {}, content));
}

// A long list comes a part at a time. `first` is how many items show at once.
const listLengths = new Map();
function gradualList(name, items, show, first) {
  const length = listLengths.get(name) ?? first;
  const more = () => {
    listLengths.set(name, length + 500);
    render();
  };
  const left = Math.max(0, items.length - length);
  return [
    element("div.list", {}, items.slice(0, length).map(show)),
    items.length > first && turner(`Show more (${showCount(left)} left)`, left > 0, more),
  ];
}
