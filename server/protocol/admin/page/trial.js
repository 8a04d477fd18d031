// Sends a file or some JSON to the selected model.

import { curlLine, modelPath, request } from "./client.js";
import { byId, make } from "./dom.js";
import { drawAnswer, drawPicture, drawProfile } from "./results.js";

const MAX_EXAMPLE_ELEMENTS = 20000;

let model;
let body;
let running = new AbortController();

const post = (path) => request(path, { method: "POST", body, signal: running.signal });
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

async function run(given) {
  clear();
  body = given;
  byId("trial").ariaBusy = true;
  const isClassified = model.label_count > 0;
  const path = modelPath(model, isClassified ? "classify" : "predict");
  drawAnswer(await (await post(path)).text(), isClassified);

  const mayHaveImage = model.image && (body instanceof File || body.includes('"b64"'));
  const inputs = mayHaveImage ? await postForJson(modelPath(model, "preprocess")) : null;
  byId("seen").hidden = !inputs || inputs.images[0]?.input !== model.image.input;
  if (!byId("seen").hidden) drawPicture(inputs, model.image);

  drawProfile(await postForJson(modelPath(model, "profile")));
  byId("curl").textContent = curlLine(path, body);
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
  run(file).catch(report);
}

// `chosen` may be undefined, or not ready.
export function setModel(chosen) {
  if (chosen?.name !== model?.name || chosen?.version !== model?.version) clear();
  model = chosen;
  byId("trial").hidden = model?.state !== "ready";
  if (byId("trial").hidden) return;
  byId("trial-name").textContent = model.name;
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
byId("example").onclick = () => (byId("json").value = example());
byId("trace").onclick = () => saveTrace().catch(report);
byId("copy").onclick = copy;
