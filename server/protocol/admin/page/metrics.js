// Reads /metrics, and works out what happened between two readings.

import { sum } from "./dom.js";

export const STAGES = ["read", "parse", "decode", "queue", "compute", "write"];

const SAMPLE = /^(\w+)(?:\{([^\n]*)\})? (\S+)$/;
const LABEL = /(\w+)="((?:[^"\\]|\\.)*)"/g;

const unescaped = (text) => text.replace(/\\(.)/g, (_, c) => (c === "n" ? "\n" : c));

// A reading maps each name to its samples, by the text of their labels.
export function parseReading(text) {
  const families = new Map();
  for (const line of text.split("\n")) {
    const [, name, key = "", value] = SAMPLE.exec(line) ?? [];
    if (!name || name === "inferd_stage_duration_seconds_bucket") continue;
    const pairs = [...key.matchAll(LABEL)].map(([, label, text]) => [label, unescaped(text)]);
    if (!families.has(name)) families.set(name, new Map());
    families.get(name).set(key, { labels: Object.fromEntries(pairs), value: Number(value) });
  }
  return { seconds: performance.now() / 1000, families };
}

export const samplesOf = (reading, name) => [...(reading.families.get(name)?.values() ?? [])];

export const total = (samples) => sum(samples.map((sample) => sample.value));

// As Prometheus's histogram_quantile does it, from samples that are cumulative by `le`.
function quantile(share, samples) {
  const counts = new Map();
  for (const { labels, value } of samples)
    counts.set(labels.le, (counts.get(labels.le) ?? 0) + value);
  const rank = share * counts.get("+Inf");
  let [lower, below] = [0, 0];
  for (const [le, count] of rank > 0 ? counts : []) {
    if (le === "+Inf") return lower;
    if (count >= rank) return lower + ((le - lower) * (rank - below)) / (count - below);
    [lower, below] = [Number(le), count];
  }
  return NaN;
}

// `model` is a name, or null for all; so may `version` be. A mean over no requests is NaN.
export function measure(before, after, model, version = null) {
  const seconds = after.seconds - before.seconds;
  const isWanted = ({ labels }) =>
    (model === null || (labels.model ?? model) === model) &&
    (version === null || labels.version === String(version));
  const increases = (name) =>
    [...(after.families.get(name) ?? [])]
      .map(([key, { labels, value }]) => {
        const earlier = before.families.get(name)?.get(key)?.value ?? 0;
        return { labels, value: Math.max(value - earlier, 0) };
      })
      .filter(isWanted);

  const requests = increases("inferd_requests_total");
  const rate = (test) => total(requests.filter(({ labels }) => test(labels.code))) / seconds;
  const count = total(increases("inferd_request_duration_seconds_count"));
  const stages = increases("inferd_stage_duration_seconds_sum");
  const buckets = increases("inferd_request_duration_seconds_bucket");
  const runs = total(increases("inferd_batch_size_count"));
  const workers = ["core", "gpu"].flatMap((kind) => increases(`inferd_${kind}_busy_seconds_total`));
  return {
    rates: [rate((code) => code < 400), rate((code) => code >= 400 && code < 500),
      rate((code) => code >= 500)],
    stages: STAGES.map((name) => total(stages.filter((s) => s.labels.stage === name)) / count),
    p50: quantile(0.5, buckets),
    p99: quantile(0.99, buckets),
    rowsPerRun: total(increases("inferd_batch_size_sum")) / runs,
    runsPerSecond: runs / seconds,
    waiting: total(samplesOf(after, "inferd_queue_depth").filter(isWanted)),
    workers: workers.map(({ labels, value }) => ({
      ...labels,
      busy: Math.min(value / seconds, 1),
    })),
  };
}
