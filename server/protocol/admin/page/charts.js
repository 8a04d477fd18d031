// The live charts: a column for each second.

import { byId, duration, make, number, percent, plural, sum } from "./dom.js";
import { STAGES, measure } from "./metrics.js";

const COLUMNS = 60;
const HEADLINE_COLUMNS = 5;
const IDLE = "no recent requests";

// After a longer silence, as in a hidden tab, the columns would no longer be seconds.
const MAX_GAP_SECONDS = 10;

let readings = [];
let spans = [];
let scope = null;

function shape(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

// `stacks` has, for each column, a value for each of the colours.
function columns(stacks, colours, top) {
  const paths = colours.map(() => "");
  stacks.forEach((stack, index) => {
    const x = COLUMNS - stacks.length + index;
    let y = 1;
    stack.forEach((value, layer) => {
      if (!(value > 0)) return;
      paths[layer] += `M${x + 0.12} ${y}h0.76V${(y -= value / top)}h-0.76z`;
    });
  });
  const svg = shape("svg", {
    viewBox: `0 0 ${COLUMNS} 1`,
    preserveAspectRatio: "none",
    "aria-hidden": true,
  });
  svg.append(...paths.map((d, layer) => shape("path", { d, class: colours[layer] })));
  return svg;
}

function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 3, 4, 6, 8, 10].find((step) => step * power >= value);
}

function plot(stacks, colours, format, leastTop) {
  const top = roundUp(Math.max(leastTop, ...stacks.map((stack) => sum(stack) || 0)));
  const ticks = make("div.ticks", make("span", format(top)), make("span", format(top / 2)));
  return make("div.plot", ticks, columns(stacks, colours, top));
}

const headline = (value, unit) => make("p.headline", make("strong", value), " ", unit);

const legend = (entries) =>
  make("ul.legend", entries.map(([colour, name, value]) =>
    make("li", colour && make(`i.${colour}`), name, " ", make("b", value))));

function rateChart(now) {
  const colours = ["accent", "hue-2", "bad"];
  const names = ["answered", "client errors", "server errors"];
  return [
    headline(number(sum(now.rates)), "a second"),
    plot(spans.map((span) => span.rates), colours, number, 2),
    legend(names.map((name, i) => [colours[i], name, number(now.rates[i])])),
  ];
}

function latencyChart(now) {
  const colours = STAGES.map((stage) => `stage-${stage}`);
  return [
    headline(duration(sum(now.stages)), now.p99 ? `mean · ${duration(now.p99)} p99` : IDLE),
    plot(spans.map((span) => span.stages), colours, duration, 1e-4),
    legend(STAGES.map((stage, i) => [colours[i], stage, duration(now.stages[i])])),
  ];
}

function batchChart(now) {
  return [
    headline(number(now.rowsPerRun), now.rowsPerRun ? "rows in a run" : IDLE),
    plot(spans.map((span) => [span.rowsPerRun]), ["hue-1"], number, 2),
    legend([
      [null, "runs a second", number(now.runsPerSecond)],
      [null, "rows a second", number(now.rowsPerRun * now.runsPerSecond || 0)],
      [null, "requests waiting", number(now.waiting)],
    ]),
  ];
}

function busyChart({ workers }) {
  const meters = workers.map(({ device, core, busy }) => {
    const name = core === undefined ? device : `${device} · ${core.replace(/^\d/, "core $&")}`;
    const isSame = (worker) => worker.device === device && worker.core === core;
    const history = spans.map((span) => [span.workers.find(isSame)?.busy]);
    const label = make("p", make("span", name), " ", make("b", percent(busy)));
    return make("li", label, columns(history, [core === undefined ? "good" : "hue-5"], 1));
  });
  const cores = workers.filter((worker) => worker.core !== undefined);
  const mean = sum(cores.map((worker) => worker.busy)) / cores.length;
  return [
    headline(percent(mean), `of ${plural(cores.length, "core")}`),
    make(workers.length > 4 ? "ul.workers.many" : "ul.workers", meters),
  ];
}

const CHARTS = { rate: rateChart, latency: latencyChart, batch: batchChart, busy: busyChart };

function draw() {
  const now = measure(readings.at(-1 - HEADLINE_COLUMNS) ?? readings[0], readings.at(-1), scope);
  for (const [id, chart] of Object.entries(CHARTS))
    byId(id).replaceChildren(byId(id).firstElementChild, ...chart(now));
}

const startOf = (reading) => reading.families.get("process_start_time_seconds").get("").value;

export function addReading(reading) {
  const last = readings.at(-1);
  const follows =
    last && startOf(last) === startOf(reading) && reading.seconds - last.seconds < MAX_GAP_SECONDS;
  readings = follows ? [...readings.slice(-COLUMNS), reading] : [reading];
  spans = follows ? [...spans.slice(1 - COLUMNS), measure(last, reading, scope)] : [];
  draw();
}

// `model` is a name, or null for all.
export function setScope(model) {
  if (model === scope) return;
  scope = model;
  spans = readings.slice(1).map((reading, i) => measure(readings[i], reading, scope));
  draw();
}
