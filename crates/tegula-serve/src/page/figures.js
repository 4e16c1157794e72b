// The chosen model's metrics, as figures and curves.

import { byId, duration, element, rounded } from "./dom.js";

/** How many readings of the metrics are kept: about a minute. */
const READINGS = 60;
/** For the tasks that do not count inputs: the metric of their work, its unit, and that of its rate. */
const WORK = {
  generate: ["generated_tokens", "tokens", "tokens/s"],
  transcribe: ["audio_seconds", "s of sound", "× real time"],
};

/** The latest readings of the chosen model's metrics, oldest first. */
let readings = [];

/** The model's series by name. A histogram is a list of upper bounds, each with the count up to it. */
function readMetrics(text, model) {
  const reading = { time: performance.now() / 1000 };
  const series = /^tegula_(\w+?)(?:_total|_bucket)?\{(.*)\} (\S+)$/gm;
  for (const [, name, written, value] of text.matchAll(series)) {
    const pairs = [...written.matchAll(/(\w+)="((?:[^"\\]|\\.)*)"/g)];
    const unescaped = (label) => label.replace(/\\(.)/g, (_, next) => (next === "n" ? "\n" : next));
    const labels = Object.fromEntries(pairs.map(([, key, label]) => [key, unescaped(label)]));
    if (labels.model !== model.id) continue;
    if (labels.le) (reading[name] ??= []).push([Number(labels.le.replace("Inf", "Infinity")), Number(value)]);
    else reading[name] = Number(value);
  }
  return reading;
}

/** As Prometheus estimates it, over what was observed since the `earlier` histogram. Nothing if that is nothing. */
function quantile(share, histogram, earlier) {
  const buckets = histogram.map(([bound, count], index) => [bound, count - (earlier?.[index][1] ?? 0)]);
  const rank = share * buckets.at(-1)[1];
  if (rank <= 0) return undefined;
  const index = buckets.findIndex(([, count]) => count >= rank);
  const [[low, below], [high, within]] = [buckets[index - 1] ?? [0, 0], buckets[index]];
  return high === Infinity ? low : low + ((high - low) * (rank - below)) / (within - below);
}

/** `at` gives the figure's value at one of the readings, from that and one a few seconds older. */
function showFigure(id, at, describe) {
  const values = readings.map((reading, index) => at(reading, readings[Math.max(index - 2, 0)]) || 0);
  const [[number, unit], note] = describe(values.at(-1));
  const card = byId(id);
  card.querySelector(".figure").replaceChildren(number, " ", element("small", "", unit));
  card.querySelector(".note").textContent = note;
  const [top, left] = [Math.max(...values) || 1, READINGS + 1 - values.length];
  const curve = values.map((value, index) => `${left + index},${20 - (20 * value) / top}`);
  const points = ["0,20", `${left - 1},20`, ...curve];
  card.querySelector("polyline").setAttribute("points", points.join(" "));
  card.querySelector("polygon").setAttribute("points", [...points, `${READINGS},20`].join(" "));
}

export function resetFigures() {
  readings = [];
}

/** Adds the text of /metrics as the latest reading. */
export function showFigures(text, model) {
  readings = [...readings.slice(1 - READINGS), readMetrics(text, model)];
  const [now, generates] = [readings.at(-1), model.task === "generate"];
  const [work, unit, rateUnit] = WORK[model.task] ?? ["inputs", "inputs", "inputs/s"];
  showFigure(
    "throughput",
    (it, before) => Math.max(it[work] - before[work], 0) / (it.time - before.time),
    (rate) => [[rounded(rate), rateUnit], `${rounded(now[work])} ${unit} so far`],
  );

  const times = generates ? "time_to_first_token_seconds" : "request_seconds";
  const subject = generates ? "Median first token" : "Median request";
  // Those of the last minute if there are any, or else all.
  const recent = (share) => quantile(share, now[times], readings[0][times]) ?? quantile(share, now[times]);
  const [median, tail] = [recent(0.5), recent(0.99)];
  showFigure(
    "latency",
    (it, before) => quantile(0.5, it[times], before[times]),
    () => (median ? [duration(median), `${subject}; p99 ${duration(tail).join(" ")}`] : [["–", ""], "No requests"]),
  );

  showFigure(
    "queue",
    (it) => it.requests_waiting,
    (waiting) => [[rounded(waiting), "waiting"], `${rounded(now.requests_running)} running`],
  );

  byId("cache").hidden = !generates;
  const reused = rounded((100 * now.cached_tokens) / (now.prompt_tokens || 1));
  showFigure(
    "cache",
    (it) => it.cache_pages_in_use,
    (pages) => [[rounded(pages), "pages"], `Of ${rounded(now.cache_pages)}; ${reused}% of prompts reused`],
  );
  byId("figures").hidden = false;
}
