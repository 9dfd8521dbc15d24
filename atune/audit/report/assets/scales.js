// An axis is {title, values, log, whole, labels}. Its scale maps a value to a share from 0 to 1.

const drawable = (value, axis) => Number.isFinite(value) && !(axis.log && value <= 0);

function extent(values) {
  let [low, high] = [Infinity, -Infinity];
  for (const value of values) {
    if (value < low) low = value;
    if (value > high) high = value;
  }
  return [low, high];
}

// `zoom` is the part of the whole axis to show, as two shares.
function makeScale(axis, zoom = [0, 1]) {
  // Quartered, so that the distance between the largest floats is finite.
  const warp = axis.log ? Math.log10 : (value) => value / 4;
  const unwarp = axis.log ? (place) => 10 ** place : (place) => place * 4;
  let [low, high] = extent(axis.values.filter((value) => drawable(value, axis)).map(warp));
  if (low > high) [low, high] = [0, 0];
  const margin = axis.labels ? warp(0.5) : (high - low) * 0.03 || Math.abs(low) * 0.1 || 0.25;
  [low, high] = zoom.map((share) => low - margin + share * (high - low + 2 * margin));
  return {
    share: (value) => (warp(value) - low) / (high - low),
    ticks: (most) => ticksOf(axis, unwarp(low), unwarp(high), Math.max(2, most)),
  };
}

// Pairs of a value and its text.
function ticksOf(axis, low, high, most) {
  [low, high] = [Math.max(low, -Number.MAX_VALUE), Math.min(high, Number.MAX_VALUE)];
  if (axis.labels) {
    const named = axis.labels.map((text, place) => [place, text]);
    const seen = named.filter(([place, text]) => text && place >= low && place <= high);
    return seen.filter((_, at) => at % Math.ceil(seen.length / most) === 0);
  }
  const wide = axis.log && high > 8 * low;
  const steps = (count) => (wide ? logSteps : roundSteps)(low, high, count, axis.whole);
  // One tick alone gives no sense of scale.
  const values = steps(most).length > 1 ? steps(most) : steps(2 * most);
  return values.map((value) => [value, showNumber(value, 13)]);
}

function roundSteps(low, high, most, whole) {
  const rough = Math.max(high / most - low / most, whole ? 1 : Math.abs(high) * 1e-12);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const first = Math.ceil(low / step);
  const steps = Array.from({ length: most + 1 }, (_, at) => (first + at) * step);
  return steps.filter((value) => value <= high);
}

function logSteps(low, high, most) {
  const [first, last] = [Math.max(low, Number.MIN_VALUE), high].map(Math.log10);
  const dense = (last - first) * 2 < most;
  const powers = roundSteps(dense ? first - 1 : first, last, dense ? most + 2 : most, true);
  const steps = powers.flatMap((power) =>
    (dense ? [1, 3] : [1]).map((m) => Number(`${m}e${power}`)),
  );
  return steps.filter((value) => value >= low && value <= high);
}
