// The callers, routes and keys with the most misses.

function ranking(id, title, unit, rows, whenEmpty) {
  const row = ([name, number]) =>
    html("li", {},
      html("code", {}, name),
      html("span", {}, count(number)),
      svg("svg", { "aria-hidden": true },
        svg("rect", { width: `${(100 * number) / rows[0][1]}%`, height: "100%" })));
  return html("div", { class: `card ranking ${id}` },
    html("h3", {}, `${title} `, html("small", {}, unit)),
    rows.length ? html("ol", {}, rows.map(row)) : html("p", { class: "note" }, whenEmpty));
}

function rankings({ lookups, distinct, repeat_share, top, callers, routes }) {
  const sources = (list) => list.map(({ name, misses }) => [name, misses]);
  // A key that was seen once says nothing: a scan has thousands like it.
  const keys = top.filter((key) => key.lookups > 1).map(({ key, lookups }) => [key, lookups]);
  const unless = (reason) => (lookups ? reason : "No recent misses.");
  return [
    html("div", { class: "cards" },
      ranking("callers", "Top callers", "misses and refusals", sources(callers),
        unless("No caller stands out, or requests carry no address.")),
      ranking("routes", "Top routes", "misses and refusals", sources(routes),
        unless("No route stands out, or requests have none.")),
      ranking("keys", "Top missing keys", "lookups", keys, unless("No key stands out."))),
    html("p", { class: "note" },
      lookups > 0 &&
        `Estimated from the last ${count(lookups)} misses: about ${count(distinct)} distinct keys, ` +
        `and ${percent(repeat_share)} repeats.`),
  ];
}
