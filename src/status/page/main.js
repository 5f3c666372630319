// Asks the server for its figures once a second, and draws the keyspace that the URL names.

const PERIOD_MS = 1000;
const TIMEOUT_MS = 3000;

const [main, nav, updated, outage, pause] = ["main", "nav", "#updated", "#outage", "#pause"].map(
  (selector) => document.querySelector(selector),
);
// By each keyspace's id.
const histories = new Map();
// The newest figures: `keyspaces`, the time of day `at` which they came, and the chart's `now`.
let latest;
// While the page is paused, the figures that it keeps showing.
let frozen;
// Why the last request for figures failed, if it did.
let problem;

// Gives each keyspace an id for the URL, which outlasts a restart, and its history.
function withHistories({ seconds, keyspaces }, now) {
  const copies = new Map();
  return keyspaces.map((keyspace) => {
    const { keyspace: name, total } = keyspace.report;
    const copy = (copies.get(name) ?? 0) + 1;
    copies.set(name, copy);
    const id = copy > 1 ? `${name}~${copy}` : name;
    if (!histories.has(id)) histories.set(id, new Rates());
    histories.get(id).add(seconds, total, now);
    return { ...keyspace, id, steps: histories.get(id).steps, ...headline(keyspace.report) };
  });
}

function worstOf(keyspaces) {
  const rank = ({ level }) => LEVELS.indexOf(level);
  return keyspaces.reduce((worst, keyspace) => (rank(keyspace) > rank(worst) ? keyspace : worst));
}

function section(keyspace, now) {
  const { id, report, steps } = keyspace;
  return html("section", {},
    html("h2", {}, html("span", { title: id }, id), MODES[report.mode] && html("small", {}, MODES[report.mode])),
    banner(keyspace),
    outcomes(steps, now, report),
    rankings(report),
    health(report));
}

function tab({ id, level, name }, isShown, isWorst) {
  const attributes = {
    href: `#${id}`,
    class: isWorst ? `${level} worst` : level,
    title: `${id}: ${name}`,
    "aria-label": `${id}: ${name}`,
    "aria-current": isShown,
  };
  return html("a", attributes, mark(level), html("span", {}, id));
}

function drawKeyspaces({ keyspaces, now }) {
  if (keyspaces.length === 0) {
    update(main, [html("p", { class: "note" }, sentence("no keyspace was given to `StatusPage::with`"))]);
    return;
  }
  const worst = worstOf(keyspaces);
  // The page opens on the worst keyspace, and stays on it until the reader chooses another.
  if (!location.hash) history.replaceState(null, "", `#${worst.id}`);
  const named = keyspaces.find(({ id }) => `#${id}` === location.hash);
  const unknown = "This process has no keyspace of the name in the link. Choose one above.";
  update(main, [named ? section(named, now) : html("p", { class: "card" }, unknown)]);
  const needsAttention = LEVELS.indexOf(worst.level) > LEVELS.indexOf("good");
  const tabs = keyspaces.map((keyspace) => tab(keyspace, keyspace === named, needsAttention && keyspace === worst));
  update(nav, keyspaces.length > 1 || !named ? tabs : []);
}

function title(shown) {
  const worst = shown?.keyspaces.length ? worstOf(shown.keyspaces) : undefined;
  const parts = problem ? ["Stale"] : [frozen && "Paused", worst?.name, worst?.id];
  return [...parts, "Miss guard"].filter(Boolean).join(" · ");
}

function freshness(shown) {
  if (!shown) return "No figures yet.";
  if (frozen) return `Paused at ${timeOfDay(shown.at)}.`;
  return problem ? `Figures from ${timeOfDay(shown.at)}.` : `Updated ${timeOfDay(shown.at)}`;
}

function draw() {
  const shown = frozen ?? latest;
  if (shown) drawKeyspaces(shown);
  update(outage, problem ? [new Text(`Stale: ${problem}.`)] : []);
  update(updated, [new Text(freshness(shown))]);
  update(pause, [new Text(frozen ? "Resume" : "Pause")]);
  document.body.classList.toggle("stale", Boolean(problem));
  document.body.classList.toggle("paused", Boolean(frozen));
  document.title = title(shown);
}

// Returns the `reading`, or the `failure` in words.
async function read() {
  let text;
  try {
    const response = await fetch("?json", { signal: AbortSignal.timeout(TIMEOUT_MS) });
    if (!response.ok) return { failure: `the server answers with status ${response.status}` };
    text = await response.text();
  } catch {
    return { failure: "the server is not answering" };
  }
  // A proxy may send its sign-in page, or an error in JSON of its own.
  try {
    const reading = JSON.parse(text);
    if (reading.source === "tower-miss-guard") return { reading };
  } catch {
    // It is not JSON, which gets the same words.
  }
  return { failure: "the server's answer is not a report" };
}

async function poll() {
  const began = performance.now();
  const { reading, failure } = await read();
  setTimeout(poll, Math.max(PERIOD_MS / 2, PERIOD_MS - (performance.now() - began)));
  const now = pageSeconds();
  const isFirst = !latest;
  problem = failure;
  if (reading) {
    latest = { keyspaces: withHistories(reading, now), at: new Date(), now };
  } else {
    for (const rates of histories.values()) rates.interrupt();
    if (latest) latest = { ...latest, now };
  }
  draw();
  if (isFirst) nav.querySelector("[aria-current=true]")?.scrollIntoView({ block: "nearest", inline: "center" });
}

pause.addEventListener("click", () => {
  frozen = frozen ? undefined : latest;
  draw();
});
addEventListener("hashchange", draw);

poll();
