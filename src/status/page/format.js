// Numbers and names as text.

const count = (number) => Math.round(number).toLocaleString("en");

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;

const rate = (number) => (number > 0 && number < 0.95 ? number.toPrecision(1) : count(number));

// Rounding never turns "a few" into none, or "nearly all" into all.
function percent(share) {
  if (share > 0 && share < 0.001) return "<0.1%";
  if (share > 0.999 && share < 1) return ">99.9%";
  return `${Number((share * 100).toFixed(1))}%`;
}

function duration(seconds) {
  if (seconds < 0.9995) return `${Number((seconds * 1000).toFixed(seconds < 0.01 ? 1 : 0))} ms`;
  if (seconds < 120) return `${Number(seconds.toFixed(seconds < 10 ? 1 : 0))} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  return `${count(seconds / 3600)} h`;
}

const lastSeconds = (seconds) => `last ${duration(Math.max(1, Math.round(seconds)))}`;

const timeOfDay = (date) => date.toLocaleTimeString();

function bytes(number) {
  const power = Math.min(3, Math.floor(Math.log2(number || 1) / 10));
  return `${Number((number / 1024 ** power).toFixed(1))} ${["B", "KiB", "MiB", "GiB"][power]}`;
}

const words = (name) => name.replaceAll("_", " ");

// The advice has no capital or full stop, and puts code in backticks.
const sentence = (text) =>
  `${text[0].toUpperCase()}${text.slice(1)}.`
    .split("`")
    .map((part, nth) => (nth % 2 ? html("code", {}, part) : part));
