// Turns the server's running totals into rates. The server keeps no history, so this starts empty.

const KEPT_SECONDS = 300;
// A mean over a longer silence would pass for a measurement, so the chart leaves a gap.
const LONGEST_STEP_SECONDS = 4;

// From the bottom of the chart up: what reaches storage comes first, where it is easiest to read.
const BANDS = [
  { id: "found", name: "Found", counts: ["cache_hits", "storage_hits"] },
  { id: "empty", name: "Missed in storage", counts: ["empty_hits"] },
  { id: "absorbed", name: "Absorbed misses", counts: ["rejected", "negative_hits", "coalesced"] },
  { id: "refused", name: "Refused by the limit", counts: ["refused"] },
  { id: "failed", name: "Failed or given up", counts: ["errors", "cancelled"] },
  { id: "other", name: "Other: writes, 401s", counts: ["other"] },
];

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

const inBands = (counts) => BANDS.map((band) => sum(band.counts.map((name) => counts[name])));

// Seconds on the page's own clock, which runs on while the server is silent.
const pageSeconds = () => performance.now() / 1000;

class Rates {
  // Each has `from` and `to` on the page's clock, and a rate for each band. The array is replaced and
  // never changed, so that a paused page can keep it.
  steps = [];
  #last;

  add(serverSeconds, counts, now) {
    const last = this.#last;
    const totals = inBands(counts);
    this.#last = { serverSeconds, totals, now };
    if (!last) return;
    const seconds = serverSeconds - last.serverSeconds;
    const rates = totals.map((total, nth) => (total - last.totals[nth]) / seconds);
    const hasRestarted = seconds <= 0 || rates.some((rate) => rate < 0);
    if (hasRestarted || now - last.now > LONGEST_STEP_SECONDS) return;
    const kept = this.steps.filter((step) => step.from > now - KEPT_SECONDS);
    this.steps = [...kept, { from: last.now, to: now, rates }];
  }

  // The next reading begins a new stretch.
  interrupt() {
    this.#last = undefined;
  }
}
