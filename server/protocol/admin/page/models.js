// The list of models. One version is selected, and shows its details.

import { byId, bytes, make, plural } from "./dom.js";

const STATES = {
  ready: ["good", "Ready"],
  loading: ["warn", "Loading"],
  failed: ["bad", "Failed"],
  unloaded: ["idle", "Unloaded"],
};

const keyOf = (model) => `${model.name}/${model.version}`;

let shown = null;
let chosenKey = null;

function ports(list) {
  return list.map(({ name, datatype, shape }) => {
    const dims = shape?.map((dim) => (dim === -1 ? "?" : dim)).join(", ") ?? "…";
    return make("dd", make("code", name), " ", make("span.quiet", `${datatype} [${dims}]`));
  });
}

function batching({ mode, max_size, reason }) {
  const rule = {
    merged: max_size > 1 ? `Up to ${max_size} rows` : "Turned off by batching.max_size",
    row_by_row: "Row by row",
    none: "One request at a time",
  };
  return make("dd", rule[mode], " ", make("span.quiet", `— ${reason}`));
}

function details(model) {
  const labels = model.label_count ? `, ${plural(model.label_count, "label")}` : "";
  return make("dl",
    model.task ? [make("dt", "Task"), make("dd", model.task)] : null,
    make("dt", "Inputs"), ports(model.inputs),
    make("dt", "Outputs"), ports(model.outputs),
    make("dt", model.members ? "Members" : "Devices"),
    make("dd", model.members?.join(", ") ?? `${model.devices.join(", ")} in ${model.precision}`),
    make("dt", "Batching"), batching(model.batching),
    make("dt", "Size"), make("dd", `${bytes(model.weight_bytes)} of weights${labels}`));
}

function entry(model, onChoose) {
  const [colour, state] = STATES[model.state];
  const radio = make("input", {
    type: "radio",
    name: "model",
    checked: keyOf(model) === chosenKey,
    onchange() {
      chosenKey = keyOf(model);
      onChoose(model);
    },
  });
  return make("div.model",
    make("label", radio, make("strong", model.name), make("span.quiet", `v${model.version}`),
      make(`span.pill.${colour}`, state)),
    model.error ? make("p.error", model.error) : null,
    model.state === "ready" && details(model));
}

// Calls `onChoose` with the selected version, or with undefined, whenever that may have changed.
export function showModels(models, onChoose) {
  const text = JSON.stringify(models);
  if (text === shown) return;
  shown = text;

  const ready = models.filter((model) => model.state === "ready");
  for (const model of ready) model.isDefault = model.share === 1;
  const chosen =
    models.find((model) => keyOf(model) === chosenKey) ??
    ready.find((model) => chosenKey?.startsWith(`${model.name}/`)) ??
    ready[0];
  chosenKey = chosen && keyOf(chosen);

  const list = byId("models");
  const hadFocus = list.contains(document.activeElement);
  list.replaceChildren(...models.map((model) => entry(model, onChoose)));
  if (!models.length) list.append(make("p.quiet.empty", "The repository has no models yet."));
  if (hadFocus) list.querySelector(":checked")?.focus();
  byId("model-count").textContent = `${ready.length} of ${models.length} ready`;
  onChoose(chosen);
}
