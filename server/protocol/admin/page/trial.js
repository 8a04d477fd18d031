// Sends a file, a text or some JSON to the selected model.

import { curlLine, modelPath, request, taskPath } from "./client.js";
import { byId, make } from "./dom.js";
import { drawAnswer, drawPicture, drawProfile } from "./results.js";
import { canDraw, drawTask } from "./tasks.js";

const MAX_EXAMPLE_ELEMENTS = 20000;
const FINDERS = ["object-detection", "image-segmentation", "token-classification"];

let model;
let body; // as :predict takes it
let running = new AbortController();

const post = (path, sent = body) =>
  request(path, { method: "POST", body: sent, signal: running.signal });
const postForJson = async (path) => (await post(path)).json();

function clear() {
  running.abort();
  running = new AbortController();
  byId("result").hidden = true;
  byId("trial").ariaBusy = false;
  byId("trial-error").textContent = "";
}

function report(error) {
  if (error.name === "AbortError") return;
  byId("trial").ariaBusy = false;
  byId("trial-error").textContent = error.message;
}

// Each of these two draws an answer, and returns the command that gives it.
async function askForOutputs() {
  const isClassified = model.label_count > 0 && !FINDERS.includes(model.task);
  const path = modelPath(model, isClassified ? "classify" : "predict");
  drawAnswer(await (await post(path)).text(), isClassified);
  return curlLine(path, body);
}

async function askForTask(item, sent = item) {
  const { signal } = running;
  await drawTask(model.task, await post(taskPath(model), sent), item, signal);
  return curlLine(taskPath(model), sent);
}

async function run(given, ask = askForOutputs) {
  clear();
  body = given;
  byId("trial").ariaBusy = true;
  const command = await ask();

  const mayHaveImage = model.image && (body instanceof File || body.includes('"b64"'));
  const inputs = mayHaveImage ? await postForJson(modelPath(model, "preprocess")) : null;
  byId("seen").hidden = !inputs || inputs.images[0]?.input !== model.image.input;
  if (!byId("seen").hidden) drawPicture(inputs, model.image);

  drawProfile(await postForJson(modelPath(model, "profile")));
  byId("curl").textContent = command;
  byId("result").hidden = false;
  byId("trial").ariaBusy = false;
}

// Free axes have a length of 1.
const exampleShape = (port) => (port.shape ?? [1]).map((dim) => (dim >= 0 ? dim : 1));

function example() {
  const filled = ([length, ...rest], value) =>
    length === undefined ? value : Array(length).fill(filled(rest, value));
  const inputs = model.inputs.map((port) => {
    const value = { BOOL: true, BYTES: "" }[port.datatype] ?? (/mask/i.test(port.name) ? 1 : 0);
    return [port.name, filled(exampleShape(port), value)];
  });
  return JSON.stringify({ inputs: Object.fromEntries(inputs) });
}

async function saveTrace() {
  const trace = await (await post(`${modelPath(model, "profile")}?format=trace`)).blob();
  const link = make("a", { href: URL.createObjectURL(trace), download: "trace.json" });
  link.click();
  URL.revokeObjectURL(link.href);
}

// Only a page from localhost or over HTTPS has the clipboard; elsewhere the line is left selected.
function copy() {
  getSelection().selectAllChildren(byId("curl"));
  navigator.clipboard?.writeText(byId("curl").textContent).catch(report);
}

function takeFile(event, [file]) {
  if (!file || byId("trial").hidden) return;
  event.preventDefault();
  const isItem = model.image && canDraw(model.task) && !file.name.endsWith(".json");
  run(file, isItem ? () => askForTask(file) : askForOutputs).catch(report);
}

function takeText(event) {
  event.preventDefault();
  const text = byId("text").value;
  const second = byId("second-text").hidden ? "" : byId("second-text").value;
  const item = second ? { text, text_pair: second } : text;
  const sent = JSON.stringify({ inputs: item });
  const ask = canDraw(model.task) ? () => askForTask(text, sent) : askForOutputs;
  run(JSON.stringify({ instances: [item] }), ask).catch(report);
}

// `chosen` may be undefined, or not ready.
export function setModel(chosen) {
  if (chosen?.name !== model?.name || chosen?.version !== model?.version) clear();
  model = chosen;
  byId("trial").hidden = model?.state !== "ready";
  if (byId("trial").hidden) return;
  byId("trial-name").textContent = model.name;
  byId("text-form").hidden = !model.takes_text;
  byId("second-text").hidden = model.task !== "text-classification";
  byId("drop").hidden = model.takes_text;
  byId("drop-title").textContent = model.image ? "Drop an image" : "Drop a JSON file";
  byId("example").hidden = model.inputs.some(
    (port) => exampleShape(port).reduce((a, b) => a * b, 1) > MAX_EXAMPLE_ELEMENTS);
}

byId("file").onchange = (event) => {
  takeFile(event, event.target.files);
  event.target.value = ""; // or the same file could not be chosen again
};
document.onpaste = (event) => takeFile(event, event.clipboardData.files);
document.ondrop = (event) => {
  byId("drop").classList.remove("awaiting");
  takeFile(event, event.dataTransfer.files);
};
document.ondragover = (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  byId("drop").classList.add("awaiting");
};
document.ondragleave = () => byId("drop").classList.remove("awaiting");
byId("json-form").onsubmit = (event) => {
  event.preventDefault();
  run(byId("json").value.trim()).catch(report);
};
byId("text-form").onsubmit = takeText;
byId("example").onclick = () => (byId("json").value = example());
byId("trace").onclick = () => saveTrace().catch(report);
byId("copy").onclick = copy;
