// Asks the server for its figures once a second, and draws them.

const PERIOD_MS = 1000;
const TIMEOUT_MS = 4000;

const [main, nav, updated, outage, pause] = ["main", "nav", "#updated", "#outage", "#pause"].map(
  (selector) => document.querySelector(selector),
);
const histories = [];
let lastAnswer;
let isPaused = false;

function section(keyspace, nth) {
  const { report } = keyspace;
  const id = `keyspace-${nth}`;
  return html("section", { id },
    html("h2", {}, report.keyspace, MODES[report.mode] && html("small", {}, MODES[report.mode])),
    alarm(keyspace),
    outcomes(histories[nth].steps, report.window, id),
    rankings(report.missing),
    health(report));
}

function link({ report }, nth) {
  const [level, { name }] = [levelOf(report), ALARMS[report.alarm]];
  return html("a", { href: `#keyspace-${nth}`, class: level, "aria-label": `${report.keyspace}: ${name}` },
    mark(level), html("span", {}, report.keyspace));
}

function draw(keyspaces) {
  const none = html("p", { class: "note" }, sentence("no keyspace was given to `StatusPage::with`"));
  update(main, keyspaces.length ? keyspaces.map(section) : [none]);
  update(nav, keyspaces.length > 1 ? keyspaces.map(link) : []);
  updated.textContent = `Updated ${lastAnswer}`;
  const isIn = (state) => keyspaces.some(({ report }) => report.alarm === state);
  const worst = ["storage_hit", "limiting", "absorbing"].find(isIn);
  document.title = worst ? `${ALARMS[worst].name} · Miss guard` : "Miss guard";
}

// Returns the reading, or what went wrong in words.
async function read() {
  try {
    const response = await fetch("?json", { signal: AbortSignal.timeout(TIMEOUT_MS) });
    if (!response.ok) return { problem: `The server answers with status ${response.status}.` };
    return await response.json();
  } catch (error) {
    // A proxy whose session has ended sends its sign-in page.
    const isGarbled = error instanceof SyntaxError;
    return { problem: isGarbled ? "The server's answer is not a report." : "The server is not answering." };
  }
}

async function poll() {
  const { problem, seconds, keyspaces } = await read();
  setTimeout(poll, PERIOD_MS);
  const age = lastAnswer ? ` The last figures came at ${lastAnswer}.` : "";
  update(outage, problem ? [new Text(`${problem}${age} Trying again.`)] : []);
  document.body.classList.toggle("stale", Boolean(problem));
  if (problem) {
    document.title = "No answer · Miss guard";
    return;
  }
  lastAnswer = new Date().toLocaleTimeString();
  keyspaces.forEach(({ report }, nth) => (histories[nth] ??= new Rates()).add(seconds, report.total));
  if (!isPaused) draw(keyspaces);
}

pause.addEventListener("click", () => {
  isPaused = !isPaused;
  pause.textContent = isPaused ? "Resume" : "Pause";
  if (isPaused) updated.textContent = `Paused at ${lastAnswer ?? "the start"}`;
});

poll();
