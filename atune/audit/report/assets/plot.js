// A canvas with two axes. `draw` gets a pen, and whatever it draws for a trial can be clicked.

const REACH_PIXELS = 12;
// In a study of more trials than this, a chart is painted only as it comes into view.
const MANY_TRIALS = 2000;
const darkScheme = matchMedia("(prefers-color-scheme: dark)");
const tip = document.getElementById("tip");
// Selection and colour scheme are shared, so a change in either paints every canvas again.
const repaint = () => document.querySelectorAll("canvas").forEach((canvas) => canvas.paint());
darkScheme.onchange = repaint;

function plot(study, { title, x, y, height, draw }) {
  const canvas = element("canvas", { role: "img", ariaLabel: title });
  canvas.style.height = `${height}px`;
  let [zoom, targets, frame, dragFrom] = [[0, 1], [], null, null];
  let inView = study.numbers.length <= MANY_TRIALS;

  canvas.paint = (dragTo) => {
    if (!inView || !canvas.clientWidth) return;
    const [width, ratio] = [canvas.clientWidth, devicePixelRatio];
    [canvas.width, canvas.height] = [width * ratio, height * ratio];
    const context = canvas.getContext("2d");
    context.scale(ratio, ratio);
    const style = getComputedStyle(canvas);
    const colours = {};
    const colour = (tone) => (colours[tone] ??= style.getPropertyValue(`--${tone}`));
    frame = drawAxes(context, colour, { x, y, zoom, width, height });
    context.beginPath();
    context.rect(frame.left, 0, frame.width, frame.bottom);
    context.clip();
    targets = [];
    draw(makePen(context, colour, frame, targets, study.selected));
    if (dragTo === undefined) return;
    Object.assign(context, { globalAlpha: 0.15, fillStyle: colour("complete") });
    context.fillRect(dragFrom, 0, dragTo - dragFrom, height);
  };

  const dragged = (event) => dragFrom !== null && Math.abs(event.offsetX - dragFrom) > 8;
  canvas.onpointerdown = (event) => {
    dragFrom = event.offsetX;
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointermove = (event) => {
    if (dragged(event)) canvas.paint(event.offsetX);
    const target = dragged(event) ? null : nearest(targets, event.offsetX, event.offsetY);
    canvas.style.cursor = target ? "pointer" : "crosshair";
    showTip(event, target && describe(study, target));
  };
  canvas.onpointerup = (event) => {
    const target = nearest(targets, event.offsetX, event.offsetY);
    if (dragged(event)) {
      const shares = [dragFrom, event.offsetX].map((at) => (at - frame.left) / frame.width);
      zoom = extent(shares).map((share) => zoom[0] + share * (zoom[1] - zoom[0]));
    } else if (target && dragFrom !== null) {
      location.hash = address(study, target.number);
    }
    canvas.onpointercancel();
  };
  canvas.onpointercancel = () => {
    [dragFrom, tip.hidden, reset.hidden] = [null, true, zoom[0] === 0 && zoom[1] === 1];
    canvas.paint();
  };
  canvas.onpointerleave = () => (tip.hidden = true);
  const reset = button("Zoom out", () => {
    zoom = [0, 1];
    canvas.onpointercancel();
  });
  reset.hidden = true;
  new ResizeObserver(() => canvas.paint()).observe(canvas);
  const onScroll = (entries) => {
    inView = entries.at(-1).isIntersecting;
    canvas.paint();
  };
  if (!inView) new IntersectionObserver(onScroll, { rootMargin: "400px" }).observe(canvas);
  return element("div", {}, canvas, reset);
}

function drawAxes(context, colour, { x, y, zoom, width, height }) {
  context.font = "11px system-ui, sans-serif";
  const measure = (text) => context.measureText(text).width;
  const write = (text, atX, atY, room) => {
    let kept = Math.min(text.length, 150);
    const cut = () => (kept < text.length ? `${text.slice(0, kept)}…` : text);
    while (kept > 1 && measure(cut()) > room) kept--;
    context.fillText(cut(), atX, atY);
  };
  const [across, up] = [makeScale(x, zoom), makeScale(y)];
  const [top, bottom] = [6, height - 38];
  const rows = y.bare ? [] : up.ticks(Math.floor((bottom - top) / (y.labels ? 14 : 30)));
  const room = Math.min(width * 0.3, Math.max(0, ...rows.map(([, text]) => measure(text))));
  const left = room + (y.title ? 26 : 10);
  const frame = { left, bottom, width: width - left - 6, height: bottom - top };
  frame.x = (value) => left + across.share(value) * frame.width;
  frame.y = (value) => top + (y.downward ? up.share(value) : 1 - up.share(value)) * frame.height;
  frame.holds = (atX, atY) => drawable(atX, x) && drawable(atY, y);
  const columns = across.ticks(Math.floor(frame.width / (x.labels ? 36 : 55)));

  context.fillStyle = colour("line");
  context.fillRect(left, bottom, frame.width, 1);
  if (!y.labels)
    for (const [at] of rows) context.fillRect(left, Math.round(frame.y(at)), frame.width, 1);
  if (!x.labels)
    for (const [at] of columns) context.fillRect(Math.round(frame.x(at)), top, 1, frame.height);
  Object.assign(context, { fillStyle: colour("soft"), textBaseline: "middle", textAlign: "right" });
  for (const [at, text] of rows) write(text, left - 7, frame.y(at), room + 1);
  context.textAlign = "center";
  for (const [at, text] of columns) {
    const centre = x.labels ? frame.x(at) : Math.min(frame.x(at), width - measure(text) / 2);
    write(text, centre, bottom + 12, x.labels ? frame.width / columns.length - 4 : width);
  }
  context.fillStyle = colour("ink");
  write(x.title, left + frame.width / 2, height - 8, frame.width);
  context.save();
  context.rotate(-Math.PI / 2);
  write(y.title ?? "", -(top + bottom) / 2, 7, frame.height);
  context.restore();
  return frame;
}

function makePen(context, colour, frame, targets, selected) {
  const use = (tone, globalAlpha = 1, lineWidth = 1) => {
    Object.assign(context, { globalAlpha, lineWidth });
    context.fillStyle = context.strokeStyle = colour(tone);
    context.beginPath();
  };
  const aim = (number, left, top, width = 0, height = 0, remark = "") =>
    number !== undefined && targets.push({ number, left, top, width, height, remark });
  const box = (number, tone, left, top, width, height, remark) => {
    use(number === selected ? "ink" : tone);
    context.fillRect(left, top, width, height);
    aim(number, left, top, width, height, remark);
  };
  return {
    selected,
    dot(number, tone, x, y, radius, { alpha = 0.85, jitter = 0 } = {}) {
      if (!frame.holds(x, y)) return;
      // The golden ratio spreads neighbours evenly, and the same way each time.
      const [left, top] = [frame.x(x + jitter * (((number * 0.618034) % 1) - 0.5)), frame.y(y)];
      use(tone, alpha);
      if (radius < 2) context.rect(left - radius, top - radius, 2 * radius, 2 * radius);
      else context.arc(left, top, radius, 0, 2 * Math.PI);
      context.fill();
      aim(number, left, top);
      if (number !== selected) return;
      use("ink", 1, 1.5);
      context.arc(left, top, radius + 4, 0, 2 * Math.PI);
      context.stroke();
    },
    // A point that cannot be drawn breaks the line.
    line(tone, points, { number, alpha = 1, width = 1.5 } = {}) {
      use(tone, alpha, width);
      let joined = false;
      for (const [x, y] of points) {
        if (frame.holds(x, y)) {
          context[joined ? "lineTo" : "moveTo"](frame.x(x), frame.y(y));
          aim(number, frame.x(x), frame.y(y));
        }
        joined = frame.holds(x, y);
      }
      context.stroke();
    },
    // A mark on the horizontal axis, for a trial that has no place on the other.
    notch: (number, tone, x) => box(number, tone, frame.x(x) - 1, frame.bottom - 7, 2, 7),
    // Solid from `start` to `heard`, and faint from there to `end`.
    bar(number, tone, row, [start, heard, end], least, remark) {
      const thickness = Math.max(1, Math.abs(frame.y(1) - frame.y(0)) * 0.72);
      const [left, top] = [frame.x(start), frame.y(row) - thickness / 2];
      if (heard < end) {
        use(tone, 0.25);
        context.fillRect(left, top, frame.x(end) - left, thickness);
        aim(number, left, top, frame.x(end) - left, thickness, remark);
      }
      box(number, tone, left, top, Math.max(least, frame.x(heard) - left - 1), thickness, remark);
    },
  };
}

// Of two that are as near, the one drawn last, which lies on top.
function nearest(targets, x, y) {
  let [found, least] = [null, REACH_PIXELS ** 2];
  for (const target of targets) {
    const across = Math.max(target.left - x, x - target.left - target.width, 0);
    const up = Math.max(target.top - y, y - target.top - target.height, 0);
    if (across ** 2 + up ** 2 <= least) [found, least] = [target, across ** 2 + up ** 2];
  }
  return found;
}

function describe(study, { number, remark }) {
  const results = study.objectives.filter(({ values }) => values[number] !== null);
  const lines = results.map(({ name, values }) => `${name} ${showNumber(values[number])}`);
  const head = `trial ${number}: ${study.states[number]}`;
  return [head, study.excluded[number], ...lines, remark].filter(Boolean).join("\n");
}

function showTip({ clientX, clientY }, text) {
  tip.hidden = !text;
  if (!text) return;
  tip.textContent = text;
  tip.style.left = "0";
  tip.style.left = `${Math.min(clientX + 14, innerWidth - tip.offsetWidth - 20)}px`;
  tip.style.top = `${Math.min(clientY + 14, innerHeight - tip.offsetHeight - 4)}px`;
}
