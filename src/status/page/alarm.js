// The banner: a headline, what was seen in the recent seconds, and any advice.

// From the best to the worst.
const LEVELS = ["idle", "good", "busy", "warn", "bad"];

const MODES = { shadow: "Shadow mode: the guard answers nothing", off: "Off: only counting" };

const ALARM_HEADLINES = {
  quiet: ["good", "Quiet"],
  absorbing: ["busy", "Absorbing misses"],
  limiting: ["warn", "Holding back callers who miss"],
  storage_hit: ["bad", "Misses are reaching storage"],
  failing: ["bad", "Requests are failing"],
};

// Faults that raise no alarm. The page must not look well while they last.
const ADVICE_HEADLINES = {
  requests_fail: ["warn", "Some requests fail"],
  passed: ["warn", "Requests go round the guard"],
  one_key_per_call: ["warn", "Each miss costs a query"],
};

// These say no more than the banner's own figures do.
const NO_ADVICE = ["too_few_misses", "nothing_needed", "unexplained", "requests_fail", "limiting"];

function headline({ alarm, recent, missing }) {
  const fault = ADVICE_HEADLINES[missing.advice.remedy];
  let [level, name] = ALARM_HEADLINES[alarm];
  if (alarm === "storage_hit" && missing.declined > recent.empty_hits) {
    name = "A flood of requests is being declined";
  } else if (fault && (alarm === "quiet" || alarm === "absorbing")) {
    [level, name] = fault;
  } else if (alarm === "quiet" && recent.calls === 0) {
    [level, name] = ["idle", "No requests"];
  }
  return { level, name };
}

// The largest shares of the recent requests, as a sentence.
function whatWasSeen({ recent, recent_seconds, missing, limit }) {
  const when = `In the ${lastSeconds(recent_seconds)}`;
  if (recent.calls === 0) return `${when}, no request that this keyspace guards has ended.`;
  const parts = [
    [recent.cache_hits + recent.storage_hits, "found their record"],
    [recent.empty_hits, "missed in storage"],
    [recent.rejected + recent.negative_hits + recent.coalesced, "were misses that the guard answered"],
    [missing.declined, "were declined by the handler, as with a 401 or 403"],
    [recent.refused, "were refused by the miss limit"],
    [recent.errors, "failed"],
    [recent.cancelled, "were given up"],
    [recent.other - missing.declined, "were not lookups"],
  ];
  const largest = parts.filter(([number]) => number > 0).sort(([a], [b]) => b - a).slice(0, 4);
  const shares = largest.map(([number, what]) => `${percent(number / recent.calls)} ${what}`);
  const requests = recent.calls === 1 ? "1 request" : `${count(recent.calls)} requests`;
  const queue = limit.waiting > 0 ? ` Waiting in the miss limit now: ${count(limit.waiting)}.` : "";
  return `${when}, of ${requests}: ${shares.join("; ")}.${queue}`;
}

function banner({ advice, report }) {
  const { level, name } = headline(report);
  const hasAdvice = !NO_ADVICE.includes(report.missing.advice.remedy);
  // It has a fixed height, so the keyboard must be able to scroll it.
  return html("div", { class: `alarm ${level}`, tabindex: 0 },
    mark(level),
    html("div", {},
      html("strong", { role: "status" }, name),
      html("p", { class: "seen" }, whatWasSeen(report)),
      html("p", { class: "advice" }, hasAdvice && [html("b", {}, "Advice: "), ...sentence(advice)])));
}
