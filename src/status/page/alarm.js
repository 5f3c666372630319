// The alarm and the advice, in words.

const ALARMS = {
  quiet: {
    level: "good",
    name: "Quiet",
    says: (counts) =>
      counts.hit_rate + counts.empty_hit_ratio + counts.absorbed_share > 0
        ? `${percent(counts.hit_rate)} of lookups find their record, and ` +
          `${percent(counts.empty_hit_ratio)} reach storage and find nothing.`
        : "No lookup has ended within the window.",
  },
  absorbing: {
    level: "busy",
    name: "Absorbing misses",
    says: (counts) =>
      `${percent(1 - counts.hit_rate)} of lookups are for missing keys, and ` +
      `${percent(counts.absorbed_share)} of those are kept off storage.`,
  },
  limiting: {
    level: "warn",
    name: "Limiting",
    says: (counts) =>
      `The miss limit has told ${count(counts.refused)} of ${count(counts.calls)} requests to try again later.`,
  },
  storage_hit: {
    level: "bad",
    name: "Misses are reaching storage",
    says: (counts) => `${percent(counts.empty_hit_ratio)} of lookups reach storage and find nothing.`,
  },
};

const MODES = { shadow: "Shadow mode: nothing is rejected or held", off: "Off: only counting" };

const NO_REMEDY = ["too_few_misses", "nothing_needed", "misses_are_checks"];
const TROUBLE = ["requests_fail", "passed"];
const NOTABLE_FAILURES = 0.01;

// The alarm counts only lookups that end, so it can be quiet while storage or a guard is down.
function levelOf({ alarm, missing }) {
  const { level } = ALARMS[alarm];
  return level !== "bad" && TROUBLE.includes(missing.advice.remedy) ? "warn" : level;
}

function alarm({ advice, report }) {
  const { name, says } = ALARMS[report.alarm];
  const { remedy } = report.missing.advice;
  const failed = (report.window.errors + report.window.cancelled) / report.window.calls;
  return html("div", { class: `alarm ${levelOf(report)}` },
    mark(levelOf(report)),
    html("div", {},
      html("p", {},
        html("strong", { role: "status" }, `${name}.`),
        ` ${says(report.window)}`,
        failed >= NOTABLE_FAILURES && remedy !== "requests_fail" &&
          ` ${percent(failed)} of requests fail or are given up.`),
      html("p", { class: "advice" },
        html("b", {}, NO_REMEDY.includes(remedy) ? "Nothing to do. " : "Advice. "),
        sentence(advice))));
}
