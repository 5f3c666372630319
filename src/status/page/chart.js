// The stacked chart of how requests end, and its legend.

const SHORTEST_SPAN = 30;

// A round number that is at least `least`, and whose half is round too.
function roundUp(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return [1, 2, 3, 4, 6, 8, 10].map((step) => step * power).find((top) => top >= least);
}

// The shapes are in seconds and rates, stretched by CSS to any width. The textures must not be
// stretched, so each shape clips a plain rectangle.
function chart(steps, id) {
  const now = steps.at(-1)?.to ?? 0;
  const span = Math.min(KEPT_SECONDS, Math.max(SHORTEST_SPAN, now - (steps[0]?.from ?? 0)));
  const peak = Math.max(0, ...steps.map((step) => sum(step.rates)));
  const top = roundUp(Math.max(2, peak));
  const x = (seconds) => (1 - (now - seconds) / span).toFixed(4);
  const edge = (bands) =>
    steps.flatMap(({ from, to, rates }) => {
      const y = (1 - sum(rates.slice(0, bands)) / top).toFixed(4);
      return [`${x(from)},${y}`, `${x(to)},${y}`];
    });
  const areas = BANDS.flatMap((band, nth) => [
    svg("clipPath", { id: `${id}-${band.id}`, clipPathUnits: "objectBoundingBox" },
      svg("polygon", { points: [...edge(nth + 1), ...edge(nth).reverse()].join(" ") })),
    svg("rect", {
      width: "100%", height: "100%", fill: `url(#${band.id})`, "clip-path": `url(#${id}-${band.id})`,
    }),
  ]);
  const label = `Requests a second over the last ${duration(span)}, at most ${rate(peak)}`;
  const axis = (name, labels) =>
    html("div", { class: name, "aria-hidden": true }, labels.map((text) => html("span", {}, text)));
  return html("div", { class: "chart" },
    axis("rates", [top, top / 2, 0].map(compact)),
    svg("svg", { class: "plot", role: "img", "aria-label": label },
      ["0", "50%"].map((y) => svg("line", { x2: "100%", y1: y, y2: y })),
      areas),
    axis("times", [`${duration(span)} ago`, "now"]));
}

function legend(steps, windowCounts) {
  const [now, recent] = [steps.at(-1)?.rates, inBands(windowCounts)];
  const row = (band, nth) =>
    html("tr", { class: recent[nth] ? band.id : `${band.id} none` },
      html("th", { scope: "row" },
        svg("svg", { class: "swatch", "aria-hidden": true },
          svg("rect", { width: "100%", height: "100%", fill: `url(#${band.id})` })),
        band.name),
      html("td", {}, now ? `${rate(now[nth])}/s` : "–"),
      html("td", {}, count(recent[nth])));
  const heads = ["Outcome", "Now", "In window"].map((text) => html("th", { scope: "col" }, text));
  return html("table", { class: "legend" },
    html("thead", {}, html("tr", {}, heads)),
    html("tbody", {}, BANDS.map(row).reverse()));
}

const outcomes = (steps, windowCounts, id) =>
  html("div", { class: "card" },
    html("h3", {}, "How requests end ", html("small", {}, "requests a second")),
    html("div", { class: "outcomes" }, chart(steps, id), legend(steps, windowCounts)));
