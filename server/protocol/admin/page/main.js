// Asks the server for its state once a second, and for a key if it wants one.

import { addReading, setScope } from "./charts.js";
import { dropKey, hasKey, request, setKey } from "./client.js";
import { age, byId, bytes, setText } from "./dom.js";
import { parseReading, samplesOf, total } from "./metrics.js";
import { showModels } from "./models.js";
import { setModel } from "./trial.js";
import { showVersions } from "./versions.js";

const PERIOD_MS = 1000;
const PATIENCE_MS = 10000;

const HEALTH = {
  ready: ["good", "Ready"],
  loading: ["warn", "Loading models"],
  lacking: ["warn", "Not ready: a model is missing"],
  draining: ["warn", "Shutting down"],
};

const main = document.querySelector("main");
let chosen;

function showHealth(colour, words) {
  byId("health").className = `pill ${colour}`;
  setText(byId("health"), words);
}

function showFacts(status, reading) {
  const valueOf = (name) => total(samplesOf(reading, name));
  byId("facts").textContent = [
    `v${status.version}`,
    status.instruction_set,
    `up ${age(Math.max(Date.now() / 1000 - valueOf("process_start_time_seconds"), 0))}`,
    `${bytes(valueOf("process_resident_memory_bytes"))} in memory`,
  ].join(" · ");
}

function updateScope() {
  setScope(byId("only-chosen").checked && chosen ? chosen.name : null);
}

function choose(model) {
  chosen = model;
  setModel(model);
  updateScope();
}

function askForKey() {
  showHealth("idle", "Locked");
  byId("key-error").textContent = hasKey() ? "That key is wrong." : "";
  dropKey();
  main.hidden = true;
  byId("sign-in").hidden = false;
  byId("key").select();
}

async function refresh() {
  const options = { signal: AbortSignal.timeout(PATIENCE_MS) };
  const reading = parseReading(await (await request("metrics", options)).text());
  const status = await (await request("status.json", options)).json();
  showHealth(...HEALTH[status.state]);
  showFacts(status, reading);
  addReading(reading);
  showVersions(status.models, reading);
  showModels(status.models, choose);
  document.querySelector("nav").hidden = hasKey(); // a link cannot send it
  main.hidden = false;
  main.classList.remove("stale");
}

async function poll() {
  const start = performance.now();
  try {
    if (!document.hidden || main.hidden) await refresh();
  } catch (error) {
    // Each try without the key would be counted and logged as a refusal.
    if (error.status === 401) return askForKey();
    showHealth("bad", error.status ? `Answers ${error.status}` : "Unreachable");
    main.classList.add("stale");
  }
  setTimeout(poll, start + PERIOD_MS - performance.now());
}

byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  setKey(byId("key").value.trim());
  byId("sign-in").hidden = true;
  poll();
};
byId("only-chosen").onchange = updateScope;
poll();
