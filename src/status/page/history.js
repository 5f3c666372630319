// Turns the server's running totals into rates. The server keeps no history, so this starts empty.

const KEPT_SECONDS = 300;

// From the bottom of the chart up: what reaches storage comes first, where it is easiest to read.
const BANDS = [
  { id: "found", name: "Found", counts: ["cache_hits", "storage_hits"] },
  { id: "empty", name: "Missing, hit storage", counts: ["empty_hits"] },
  { id: "absorbed", name: "Missing, absorbed", counts: ["rejected", "negative_hits", "coalesced"] },
  { id: "refused", name: "Refused by the limit", counts: ["refused"] },
  { id: "failed", name: "Failed or given up", counts: ["errors", "cancelled"] },
  { id: "other", name: "Other, such as writes", counts: ["other"] },
];

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

const inBands = (counts) => BANDS.map((band) => sum(band.counts.map((name) => counts[name])));

class Rates {
  // Each has `from` and `to` on the server's clock, and a rate for each band.
  steps = [];
  #last;

  add(seconds, counts) {
    const [last, totals] = [this.#last, inBands(counts)];
    this.#last = { seconds, totals };
    if (!last) return;
    const rates = totals.map((total, nth) => (total - last.totals[nth]) / (seconds - last.seconds));
    const hasRestarted = seconds <= last.seconds || rates.some((rate) => rate < 0);
    this.steps = hasRestarted ? [] : [...this.steps, { from: last.seconds, to: seconds, rates }];
    this.steps = this.steps.filter((step) => step.to > seconds - KEPT_SECONDS);
  }
}
