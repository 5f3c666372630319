// A card for each guard that is in use. A row whose value is false, null or 0 is left out.

function healthCard(id, title, [level, state], rows, errors = []) {
  const row = ([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value));
  const error = ([name, text]) => html("p", { class: "error" }, `${name}: `, html("code", {}, text));
  const hasValue = ([, value]) => value;
  return html("div", { class: `card health ${id}` },
    html("h3", {}, `${title} `, html("span", { class: `state ${level}` }, mark(level), state)),
    html("dl", {}, rows.filter(hasValue).map(row)),
    errors.filter(hasValue).map(error));
}

const ifAny = (number) => number && count(number);

const byReason = (what, reasons) =>
  Object.entries(reasons).map(([reason, number]) => [`${what}: ${words(reason)}`, count(number)]);

const rejections = (guard) => [
  ["Checked against the handler", count(guard.checked)],
  ["Wrong rejections", count(guard.wrong_rejections)],
  ["Would have rejected", ifAny(guard.shadowed)],
  ...byReason("Passed on", guard.passed),
];

const NOT_READY = {
  not_loaded: ["warn", "Not loaded"],
  stood_down: ["bad", "Stood down"],
  too_old: ["bad", "Too old"],
  feed_behind: ["bad", "Feed is behind"],
};

function filterState({ not_ready, rejecting, rebuild_error }) {
  if (not_ready) return NOT_READY[not_ready] ?? ["warn", words(not_ready)];
  if (rebuild_error) return ["warn", "Last scan failed"];
  return rejecting ? ["good", "In use"] : ["idle", "Not enforced"];
}

const filterCard = ({ filter, confirm }) =>
  healthCard("filter", "Filter", filterState(filter), [
    ["Keys", count(filter.keys)],
    ["Keys added since the scan", ifAny(filter.recent_keys)],
    ["Memory", bytes(filter.bytes)],
    ["Age", filter.age_seconds !== null && duration(filter.age_seconds)],
    ["Last scan took", filter.last_rebuild_seconds !== null && duration(filter.last_rebuild_seconds)],
    ["Scanning now", filter.scan_progress !== null && `${count(filter.scan_progress)} keys`],
    ["Failed scans", ifAny(filter.failed_rebuilds)],
    ["False positives in window", percent(filter.observed_false_positive_rate)],
    // The confirm query's card has the same counts.
    ...(confirm ? [] : rejections(filter)),
  ], [["Scan", filter.rebuild_error], ["Snapshot", filter.snapshot_error]]);

function confirmState({ confirm, mode }) {
  if (mode === "off") return ["idle", "Off"];
  if (confirm.available) return ["good", "Trusted"];
  if (confirm.queries === 0) return ["idle", "Not asked yet"];
  return ["bad", confirm.trusted ? "Failing" : "Not trusted"];
}

const confirmCard = ({ confirm, mode }) =>
  healthCard("confirm", "Confirm query", confirmState({ confirm, mode }), [
    ["Calls", count(confirm.queries)],
    ["Failed calls", ifAny(confirm.failures)],
    ["Keys a call in window", rate(confirm.keys_per_query)],
    ["Mean wait in window", duration(confirm.mean_wait_seconds)],
    ["Waiting now", ifAny(confirm.waiting)],
    ["New keys found", ifAny(confirm.learned)],
    ...rejections(confirm),
  ], [["Last error", confirm.last_error]]);

function limitState({ limit, mode, window }) {
  if (!limit.enabled || mode === "off") return ["idle", "Off"];
  if (mode === "shadow") return ["idle", "Not enforced"];
  if (window.refused > 0 && limit.waiting > 0) return ["warn", "Refusing"];
  if (limit.waiting > 0) return ["busy", "Queueing"];
  return ["good", limit.armed ? "Armed, no queue" : "Standing by"];
}

const limitCard = (report) => {
  const { limit } = report;
  return healthCard("limit", "Miss limit", limitState(report), !limit.enabled ? [] : [
    ["Places taken", `${count(limit.places_taken)} of ${count(limit.places)}`],
    ["Waiting now", count(limit.waiting)],
    ["Mean wait in window", duration(limit.mean_wait_seconds)],
    ["Have waited", count(limit.waited)],
    ["Refused", count(limit.refused)],
    ["Would have waited", ifAny(limit.shadowed)],
  ]);
};

const feedCard = ({ feed }) =>
  healthCard("feed", "Change feed", feed.caught_up ? ["good", "Caught up"] : ["bad", "Behind"], [
    ["Last caught up", feed.lag_seconds === null ? "never" : `${duration(feed.lag_seconds)} ago`],
    ["Waiting to be sent", count(feed.queued)],
    ["Failed announcements", count(feed.failed_announcements)],
    ["Resyncs", count(feed.resyncs)],
  ], [["Error", feed.error]]);

function cacheState({ negative_cache, mode }) {
  if (mode === "off") return ["idle", "Off"];
  return negative_cache.entries ? ["good", "In use"] : ["idle", "Empty"];
}

const cacheCard = (report) => {
  const cache = report.negative_cache;
  return healthCard("cache", "Negative cache", cacheState(report), [
    ["Entries", count(cache.entries)],
    ["Memory", bytes(cache.bytes)],
    ["Answers stored", count(cache.stored)],
    ["Answers replayed", count(report.total.negative_hits)],
    ["Emptied by a write", ifAny(cache.flushes)],
    ...byReason("Passed on", cache.passed),
    ...byReason("Not stored", cache.not_stored),
  ]);
};

function health(report) {
  const { stored, passed, not_stored } = report.negative_cache;
  const hasCache = !report.confirm && (stored > 0 || Object.keys({ ...passed, ...not_stored }).length > 0);
  return html("div", { class: "cards" },
    report.filter && filterCard(report),
    report.confirm && confirmCard(report),
    limitCard(report),
    hasCache && cacheCard(report),
    report.feed && feedCard(report));
}
