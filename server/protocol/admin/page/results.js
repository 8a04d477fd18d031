// Draws what a trial found: the picture, the answer and the profile.

import { byId, duration, make, number, plural } from "./dom.js";

const SHOWN_ROWS = 4;
const SHOWN_STEPS = 5;
const SHOWN_CHARACTERS = 4000;
const HUES = 6;

// Draws the tensor of a :preprocess reply, with its normalization undone.
export function drawPicture(reply, image) {
  const { layout, scale, mean, std } = image;
  const tensor = reply.inputs[image.input];
  const planes = layout.startsWith("n") ? tensor[0] : tensor;
  const axes = layout.replace("n", "");
  const sizes = [planes.length, planes[0].length, planes[0][0].length];
  const [height, width, channels = 1] = [..."hwc"].map((axis) => sizes[axes.indexOf(axis)]);
  const at = {
    chw: (y, x, c) => planes[c][y][x],
    hwc: (y, x, c) => planes[y][x][c],
    hw: (y, x) => planes[y][x],
  }[axes];

  const pixels = new ImageData(width, height);
  pixels.data.fill(255);
  for (let colour = 0; colour < 3; colour++) {
    const c = channels === 1 ? 0 : image.bgr ? 2 - colour : colour;
    for (let y = 0, offset = colour; y < height; y++)
      for (let x = 0; x < width; x++, offset += 4)
        pixels.data[offset] = (at(y, x, c) * std[c] + mean[c]) / scale;
  }
  const canvas = Object.assign(byId("picture"), { width, height });
  canvas.getContext("2d").putImageData(pixels, 0, 0);
  canvas.classList.toggle("coarse", width < 128);
  const [original] = reply.images;
  const caption = `${width}×${height}, from ${original.width}×${original.height}`;
  byId("picture-size").textContent = caption;
}

function fill(colour, share, title = "") {
  const element = make(`i.${colour}`, { title });
  element.style.width = `${Math.min(Math.max(share, 0), 1) * 100}%`;
  return element;
}

export const bar = (name, value, colour, share, title = "") =>
  make("li", { title }, make("span.name", name), make("b", value),
    make("div.track", fill(colour, share)));

// Scores are probabilities, unless the config has turned the softmax off.
export function classes(row) {
  const isProbability = row.every(([, score]) => score >= 0 && score <= 1);
  const full = isProbability ? 1 : Math.max(...row.map(([, score]) => Math.abs(score)));
  const words = (score) => (isProbability ? `${(score * 100).toFixed(1)}%` : number(score));
  return make("ol.bars.labels",
    row.map(([label, score]) => bar(label, words(score), "accent", score / full)));
}

// A reply with NaN in it is not JSON to a browser, and is shown as it came.
function classesIn(text) {
  try {
    return JSON.parse(text).results;
  } catch {
    return undefined;
  }
}

export function drawAnswer(text, isClassified) {
  byId("scene").hidden = true;
  const rows = isClassified ? classesIn(text) : undefined;
  if (rows) {
    const more = rows.length - SHOWN_ROWS;
    byId("answer").replaceChildren(make("h3", "Top labels"),
      ...rows.slice(0, SHOWN_ROWS).map(classes),
      more > 0 ? make("p.quiet", `and ${plural(more, "more row")}`) : "");
  } else {
    const start = text.length > SHOWN_CHARACTERS ? `${text.slice(0, SHOWN_CHARACTERS)}…` : text;
    byId("answer").replaceChildren(make("h3", "Outputs"),
      make("pre", { tabIndex: 0 }, start.replaceAll(",", ", ")));
  }
}

function describe(step) {
  return [
    `${step.op} by ${step.kernel} on ${step.device}`,
    `${duration(step.wall_us / 1e6)}, ${number(step.gflops_per_second)} GFLOP/s`,
    step.nodes.join(", "),
  ].join("\n");
}

export function drawProfile({ steps, ops, wall_us }) {
  const ranking = [...new Set(ops.map((each) => each.op))];
  const colourOf = ({ op }) => (ranking.indexOf(op) < HUES ? `hue-${ranking.indexOf(op)}` : "idle");
  const slowest = steps.toSorted((a, b) => b.wall_us - a.wall_us).slice(0, SHOWN_STEPS);
  byId("profile").replaceChildren(
    make("h3", `Profile: ${plural(steps.length, "step")} in ${duration(wall_us / 1e6)}`),
    make("div.timeline",
      steps.map((step) => fill(colourOf(step), step.wall_us / wall_us, describe(step)))),
    make("ol.bars", { ariaLabel: "The slowest steps" }, slowest.map((step) =>
      bar([step.op, " ", make("span.quiet", step.name)], duration(step.wall_us / 1e6),
        colourOf(step), step.wall_us / slowest[0].wall_us, describe(step)))));
}
