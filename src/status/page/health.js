// A card for each guard. Its rows never come or go, so that nothing moves. What does is in the last card.

const rowList = (rows) =>
  html("dl", {}, rows.map(([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value))));

const healthCard = (id, title, [level, state], rows) =>
  html("div", { class: `card health ${id}` },
    html("h3", {}, `${title} `, html("span", { class: `state ${level}` }, mark(level), state)),
    rowList(rows));

const durationOrDash = (seconds) => (seconds === null ? "–" : duration(seconds));

const inWindow = (what, report) => `${what}, ${lastSeconds(report.window_seconds)}`;

const checkRows = (guard) => [
  ["Misses the handler checked", count(guard.checked)],
  ["Records wrongly left out", count(guard.wrong_rejections)],
];

const FILTER_NOT_READY = {
  not_loaded: ["warn", "Not loaded"],
  stood_down: ["bad", "Awaits a rebuild"],
  too_old: ["bad", "Too old"],
  feed_behind: ["bad", "Feed is behind"],
};

function filterState({ not_ready, rejecting, rebuild_error }) {
  if (not_ready) return FILTER_NOT_READY[not_ready] ?? ["warn", words(not_ready)];
  if (rebuild_error) return ["warn", "Last scan failed"];
  return rejecting ? ["good", "In use"] : ["idle", "Not enforced"];
}

function filterCard(report) {
  const { filter } = report;
  const scan = filter.scan_progress === null
    ? ["Last scan took", durationOrDash(filter.last_rebuild_seconds)]
    : ["Scanning now", `${count(filter.scan_progress)} keys`];
  return healthCard("filter", "Filter", filterState(filter), [
    ["Keys", count(filter.keys + filter.recent_keys)],
    ["Memory", bytes(filter.bytes)],
    ["Age", durationOrDash(filter.age_seconds)],
    scan,
    ["Failed scans", count(filter.failed_rebuilds)],
    [inWindow("False positives", report), percent(filter.observed_false_positive_rate)],
    // The confirm query's card has the same counts.
    ...(report.confirm ? [] : checkRows(filter)),
  ]);
}

function confirmState({ confirm, mode }) {
  if (mode === "off") return ["idle", "Off"];
  if (confirm.available) return ["good", "In use"];
  if (confirm.queries === 0) return ["idle", "Not asked yet"];
  return confirm.trusted ? ["bad", "Failing"] : ["warn", "Paused"];
}

function confirmCard(report) {
  const { confirm } = report;
  return healthCard("confirm", "Confirm query", confirmState(report), [
    ["Calls", count(confirm.queries)],
    ["Failed calls", count(confirm.failures)],
    [inWindow("Keys per call", report), rate(confirm.keys_per_query)],
    [inWindow("Mean wait", report), duration(confirm.mean_wait_seconds)],
    ...checkRows(confirm),
  ]);
}

function limitState({ limit, mode, recent }) {
  if (!limit.enabled || mode === "off") return ["idle", "Off"];
  if (mode === "shadow") return ["idle", "Not enforced"];
  if (limit.waiting > 0) return recent.refused > 0 ? ["warn", "Refusing"] : ["busy", "Queueing"];
  return ["good", "No queue"];
}

function limitCard(report) {
  const { limit } = report;
  return healthCard("limit", "Miss limit", limitState(report), [
    ["Limited requests running", count(limit.places_taken)],
    ["Allowed at once in a flood", count(limit.places)],
    ["Waiting now", count(limit.waiting)],
    [inWindow("Mean wait", report), duration(limit.mean_wait_seconds)],
    ["Had to wait", count(limit.waited)],
    ["Refused", count(limit.refused)],
  ]);
}

const feedCard = ({ feed }) =>
  healthCard("feed", "Change feed", feed.caught_up ? ["good", "Caught up"] : ["bad", "Behind"], [
    ["Last caught up", feed.lag_seconds === null ? "never" : `${duration(feed.lag_seconds)} ago`],
    ["Waiting to be sent", count(feed.queued)],
    ["Failed announcements", count(feed.failed_announcements)],
    ["Gaps in the feed", count(feed.resyncs)],
  ]);

function cacheState({ negative_cache, mode }) {
  if (mode !== "enforce") return ["idle", mode === "off" ? "Off" : "Not enforced"];
  return negative_cache.entries ? ["good", "In use"] : ["idle", "Empty"];
}

function cacheCard(report) {
  const cache = report.negative_cache;
  return healthCard("cache", "Negative cache", cacheState(report), [
    ["Entries", count(cache.entries)],
    ["Memory", bytes(cache.bytes)],
    ["Answers stored", count(cache.stored)],
    ["Answers replayed", count(report.total.negative_hits)],
    ["Emptied by a write", count(cache.flushes)],
  ]);
}

const REASONS = {
  key_unreadable: "no key could be read",
  key_too_long: "the key was too long",
  feed_behind: "the change feed was behind",
  off: "the guard was off",
  not_loaded: "the filter was not loaded",
  stood_down: "the filter awaited a rebuild",
  too_old: "the filter was too old",
  confirm_failed: "the confirm query failed",
  confirm_untrusted: "rejections were paused",
  storage_slow: "a wait timed out",
  undisclosed: "the caller may not learn that a key is missing",
  caller_unknown: "the answer may be private",
  held_off: "the key had just been written",
  invalidated: "the key changed meanwhile",
  expired: "it was stale on arrival",
  forbidden: "its headers forbid it",
  set_cookie: "it sets a cookie",
  too_large: "it was too large",
  incomplete: "its body was incomplete",
  second_hand: "it came from another guard",
};

function detailsCard({ filter, confirm, feed, limit, negative_cache }) {
  const guard = confirm ?? filter;
  const byReason = (what, reasons = {}) =>
    Object.entries(reasons).map(([reason, number]) => [`${what}: ${REASONS[reason] ?? words(reason)}`, number]);
  const rows = [
    ["Would have been rejected, but for shadow mode", guard?.shadowed],
    ["Would have been replayed, but for shadow mode", negative_cache.shadowed],
    ["Would have waited, but for shadow mode", limit.shadowed],
    ["The confirm query and the handler disagreed", confirm?.disagreements],
    ...byReason("Not screened", guard?.passed),
    ...byReason("Negative cache not used", negative_cache.passed),
    ...byReason("Answer not stored", negative_cache.not_stored),
  ].filter(([, number]) => number > 0);
  const errors = [
    ["Last error of the confirm query", confirm?.last_error],
    ["Scan", filter?.rebuild_error],
    ["Snapshot", filter?.snapshot_error],
    ["Change feed", feed?.error],
  ].filter(([, text]) => text);
  return html("div", { class: "card details" },
    html("h3", {}, "Errors and exceptions"),
    errors.map(([name, text]) => html("p", { class: "error" }, `${name}: `, html("code", {}, text))),
    rowList(rows.map(([name, number]) => [name, count(number)])),
    rows.length + errors.length === 0 && html("p", { class: "note" }, "None."));
}

const health = (report) => [
  html("h3", { class: "guards" }, "Guards ", html("small", {}, "counts since the process started")),
  html("div", { class: "cards" },
    report.filter && filterCard(report),
    report.confirm ? confirmCard(report) : cacheCard(report),
    limitCard(report),
    report.feed && feedCard(report)),
  detailsCard(report),
];
