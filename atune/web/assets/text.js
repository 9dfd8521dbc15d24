// Numbers and times in words.

const showCount = (count) => count.toLocaleString("en");
const countOf = (count, noun) => `${showCount(count)} ${noun}${count === 1 ? "" : "s"}`;

// So many significant digits, or all those before the point: no zero stands in for a digit.
// `rounded` in atune/journal/words.py does the same.
function showNumber(value, digits = 6) {
  if (!Number.isFinite(value) || value === 0) return String(value);
  const size = Math.abs(value);
  const whole = size < 1e9 ? size.toFixed(0).length : 0;
  const rounded = Number(value.toPrecision(Math.max(digits, whole)));
  return size < 1e-3 || size >= 1e9 ? rounded.toExponential() : String(rounded);
}

// With every digit, as Python spells a float.
function showFloat(value) {
  const size = Math.abs(value);
  if (size >= 1e16 || (size && size < 1e-4)) {
    return value.toExponential().replace(/e([+-])(\d)$/, (_, sign, digit) => `e${sign}0${digit}`);
  }
  return Object.is(value, -0) ? "-0.0" : Number.isInteger(value) ? `${value}.0` : String(value);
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
  const [unit, size] = timeUnit(seconds);
  return `${showNumber(seconds / size, 3)} ${unit}`;
}

const showMoment = (millis) =>
  `${new Date(millis).toISOString().slice(0, 19).replace("T", " ")} UTC`;
const showClock = (millis) => new Date(millis).toISOString().slice(11, 23);
