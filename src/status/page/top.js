// The callers, routes and keys with the most misses, each as a share of the whole.

const LISTED = 5;
// Below this, a name is more likely to be a bystander than a cause.
const LEAST_SHARE = 0.01;
const STANDS_OUT = 0.1;

function ranking({ id, title, seconds, whole, unit, rows, note }) {
  const listed = rows.filter(([, number]) => number / whole >= LEAST_SHARE).slice(0, LISTED);
  const rest = whole - sum(listed.map(([, number]) => number));
  const row = (label, number) => {
    const share = Math.min(1, number / whole);
    return html("li", {},
      label,
      html("span", { class: "number" }, count(number)),
      html("span", { class: "share" }, percent(share)),
      svg("svg", { "aria-hidden": true }, svg("rect", { width: `${100 * share}%`, height: "100%" })));
  };
  return html("div", { class: `card ranking ${id}` },
    html("h3", {}, `${title} `, html("small", {}, lastSeconds(seconds))),
    html("p", { class: "note" }, whole ? [`Of ${count(whole)} ${unit}. `, note] : "None seen."),
    html("ol", {},
      listed.map(([name, number]) => row(html("code", { title: name, dir: "ltr" }, name), number)),
      listed.length > 0 && rest / whole >= LEAST_SHARE && row(html("span", { class: "rest" }, "All others"), rest)));
}

function callersNote({ callers, top_caller_looks_like_proxy, top_caller_stands_out }) {
  if (callers.length === 0) return "No caller could be named.";
  if (top_caller_looks_like_proxy) return html("b", {}, "The first looks like a proxy.");
  if (top_caller_stands_out) return "";
  return "No caller stands out.";
}

function keysNote({ lookups, distinct, top }, keys) {
  // Keys that are secret are counted, and not listed.
  if (top.length === 0) return `About ${count(distinct)} different.`;
  const standsOut = keys.length > 0 && keys[0][1] / lookups >= STANDS_OUT;
  return `About ${count(distinct)} different. ${standsOut ? "" : "No key stands out."}`;
}

function rankings({ missing, recent, recent_seconds: seconds }) {
  const sources = (list) => list.map(({ name, misses }) => [name, misses]);
  const unit = missing.declined || recent.refused ? "missed or turned away" : "misses";
  const ofRequests = { seconds, whole: missing.requests, unit };
  // A key that was seen once says nothing: a scan has thousands like it.
  const keys = missing.top.filter(({ lookups }) => lookups > 1).map(({ key, lookups }) => [key, lookups]);
  return html("div", { class: "cards" },
    ranking({
      id: "callers", title: "Top callers", ...ofRequests,
      rows: sources(missing.callers), note: callersNote(missing),
    }),
    ranking({ id: "routes", title: "Top routes", ...ofRequests, rows: sources(missing.routes) }),
    ranking({
      id: "keys", title: "Top missing keys", seconds, whole: missing.lookups, unit: "misses",
      rows: keys, note: keysNote(missing, keys),
    }));
}
