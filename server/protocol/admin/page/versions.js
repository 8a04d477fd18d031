// The versions of each model that has several, side by side, to judge a rollout by.

import { byId, duration, make, number, percent, sum } from "./dom.js";
import { measure } from "./metrics.js";

const KEPT_READINGS = 61;
const COLUMNS = ["Model", "Version", "Share", "Got", "Requests/s", "4xx", "5xx", "p50", "p99"];

const readings = [];

// One error in a thousand must not read as none.
const fine = (share) => (Number.isFinite(share) ? `${number(100 * share)}%` : "–");

function rows(versions) {
  const spans = versions.map(({ name, version }) =>
    measure(readings[0], readings.at(-1), name, version));
  const all = sum(spans.map(({ rates }) => sum(rates)));
  return versions.map(({ name, version, state, share }, i) => {
    const { rates, p50, p99 } = spans[i];
    const rate = sum(rates);
    const cells = [
      state === "ready" ? fine(share) : state, percent(rate / all), number(rate),
      fine(rates[1] / rate), fine(rates[2] / rate), duration(p50), duration(p99),
    ];
    return make("tr", make("th", { scope: "row" }, name), make("td", `v${version}`),
      cells.map((cell) => make("td", cell)));
  });
}

export function showVersions(models, reading) {
  readings.push(reading);
  if (readings.length > KEPT_READINGS) readings.shift();
  const groups = [...new Set(models.map(({ name }) => name))]
    .map((name) => models.filter((model) => model.name === name))
    .filter((versions) => versions.length > 1);
  byId("versions").hidden = !groups.length;
  byId("version-table").replaceChildren(
    make("thead", make("tr", COLUMNS.map((title) => make("th", { scope: "col" }, title)))),
    ...groups.map((versions) => make("tbody", rows(versions))));
}
