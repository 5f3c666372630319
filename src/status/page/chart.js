// The stacked chart of how requests end, and its table.

const SHORTEST_SPAN_SECONDS = 30;

// A round number that is at least `least`, and whose half is round too.
function roundUp(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return [1, 2, 3, 4, 6, 8, 10].map((step) => step * power).find((top) => top >= least);
}

// The stretches after the first step that have no figures.
function gapsBetween(steps, now) {
  const after = steps.map((step, nth) => ({ from: step.to, to: steps[nth + 1]?.from ?? now }));
  return after.filter(({ from, to }) => to > from);
}

// The shapes are in seconds and rates, stretched by CSS to any width. The textures must not be
// stretched, so each shape clips a plain rectangle.
function chart(allSteps, now) {
  const steps = allSteps.filter((step) => step.from >= now - KEPT_SECONDS);
  const span = Math.max(SHORTEST_SPAN_SECONDS, now - (steps[0]?.from ?? now));
  const peak = Math.max(0, ...steps.map((step) => sum(step.rates)));
  const top = roundUp(Math.max(2, peak));
  const x = (seconds) => 1 - (now - seconds) / span;
  const y = (rates, bands) => 1 - sum(rates.slice(0, bands)) / top;
  const point = (...coordinates) => coordinates.map((number) => number.toFixed(4)).join(",");

  // The upper edge of the lowest `bands` bands. It drops to zero across a gap.
  const edge = (bands) =>
    steps.flatMap(({ from, to, rates }, nth) => [
      ...(steps[nth - 1]?.to === from ? [] : [point(x(from), 1)]),
      point(x(from), y(rates, bands)),
      point(x(to), y(rates, bands)),
      ...(steps[nth + 1]?.from === to ? [] : [point(x(to), 1)]),
    ]);
  const areas = BANDS.flatMap((band, nth) => [
    svg("clipPath", { id: `area-${band.id}`, clipPathUnits: "objectBoundingBox" },
      svg("polygon", { points: [...edge(nth + 1), ...edge(nth).reverse()].join(" ") })),
    svg("rect", {
      width: "100%", height: "100%", fill: `url(#${band.id})`, "clip-path": `url(#area-${band.id})`,
    }),
  ]);
  const gaps = gapsBetween(steps, now).map(({ from, to }) =>
    svg("svg", { class: "gap", x: `${100 * x(from)}%`, width: `${(100 * (to - from)) / span}%` },
      svg("rect", { width: "100%", height: "100%", fill: "url(#gap)" }),
      to - from > span / 5 && svg("text", { x: "50%", y: "30%" }, "No data")));

  const label = `Requests a second over the last ${duration(span)}, at most ${rate(peak)}`;
  const axis = (name, labels) =>
    html("div", { class: name, "aria-hidden": true }, labels.map((text) => html("span", {}, text)));
  return html("div", { class: "chart" },
    axis("rates", [top, top / 2, 0].map(compact)),
    svg("svg", { class: "plot", role: "img", "aria-label": label },
      ["0", "50%"].map((height) => svg("line", { x2: "100%", y1: height, y2: height })),
      areas,
      gaps),
    axis("times", [`${duration(Math.round(span))} ago`, "now"]));
}

function legend(steps, now, { recent, recent_seconds }) {
  const latest = steps.at(-1)?.to === now ? steps.at(-1).rates : undefined;
  const totals = inBands(recent);
  const row = (band, nth) =>
    html("tr", { class: totals[nth] ? band.id : `${band.id} none` },
      html("th", { scope: "row" },
        svg("svg", { class: "swatch", "aria-hidden": true },
          svg("rect", { width: "100%", height: "100%", fill: `url(#${band.id})` })),
        band.name),
      html("td", {}, latest ? `${shortCount(latest[nth], rate)}/s` : "–"),
      html("td", {}, shortCount(totals[nth], count)));
  const heads = ["outcome", "latest", lastSeconds(recent_seconds)];
  return html("table", { class: "legend" },
    html("thead", {}, html("tr", {}, heads.map((text) => html("th", { scope: "col" }, text)))),
    html("tbody", {}, BANDS.map(row).reverse()));
}

// The columns have a fixed width.
const shortCount = (number, format) => (number < 100_000 ? format(number) : compact(number));

const outcomes = (steps, now, report) =>
  html("div", { class: "card" },
    html("h3", {}, "How requests end ", html("small", {}, "requests a second")),
    html("div", { class: "outcomes" }, chart(steps, now), legend(steps, now, report)));
