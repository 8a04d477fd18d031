// Draws the answer to a model's task: boxes and masks on the photo, and entities in the text.

import { byId, make, number, plural } from "./dom.js";
import { bar, classes } from "./results.js";

const PHOTO_PIXELS = 1280; // on the longer side
const SHOWN_FINDINGS = 8;
const SHOWN_NUMBERS = 6;
const MASK_OPACITY = 0.55;

// Gives each label a colour that is far from those before it.
function palette() {
  const colours = new Map();
  return (label) => {
    const hue = (45 + colours.size * 137.5) % 360;
    if (!colours.has(label)) colours.set(label, `hsl(${hue} 85% 60%)`);
    return colours.get(label);
  };
}

function tinted(element, colour) {
  element.style.setProperty("--hue", colour);
  return element;
}

// Each of `found` has a label, a share from 0 to 1, and perhaps a name to go by.
function list(title, found, colourOf) {
  const shown = found.toSorted((a, b) => b.share - a.share).slice(0, SHOWN_FINDINGS);
  const more = found.length - shown.length;
  return [
    make("h3", title),
    make("ol.bars", shown.map(({ label, name = label, share }) =>
      tinted(bar(name, `${(share * 100).toFixed(1)}%`, "tinted", share), colourOf(label)))),
    more > 0 ? make("p.quiet", `and ${more} more`) : "",
  ];
}

// ---- Photos -------------------------------------------------------------------------------------

const blank = ({ width, height }) => make("canvas", { width, height }).getContext("2d");

// A browser turns the photo upright, as the server does. `zoom` leads from its pixels to these.
async function drawPhoto(file) {
  const photo = await createImageBitmap(file);
  const zoom = PHOTO_PIXELS / Math.max(photo.width, photo.height);
  const [width, height] = [photo.width, photo.height].map((side) => Math.ceil(side * zoom));
  const pen = blank({ width, height });
  pen.drawImage(photo, 0, 0, width, height);
  photo.close();
  Object.assign(pen.canvas, { role: "img", ariaLabel: "The photo, with what was found in it" });
  return { pen, zoom };
}

function drawBox(pen, zoom, { label, score, box }, colour) {
  const [left, top] = [box.xmin * zoom, box.ymin * zoom];
  const caption = `${label} ${Math.round(score * 100)}%`;
  Object.assign(pen, { strokeStyle: colour, fillStyle: colour, lineWidth: 6 });
  pen.font = "600 28px system-ui, sans-serif";
  pen.strokeRect(left, top, box.xmax * zoom - left, box.ymax * zoom - top);
  const [width, height] = [pen.measureText(caption).width + 20, 40];
  const x = Math.max(Math.min(left - 3, pen.canvas.width - width), 0);
  const y = Math.max(top - height, 0);
  pen.fillRect(x, y, width, height);
  pen.fillStyle = "#000";
  pen.fillText(caption, x + 10, y + 30);
}

async function drawObjects(objects, file) {
  const { pen, zoom } = await drawPhoto(file);
  const colourOf = palette();
  const found = objects.map(({ label, score }) => ({ label, share: score }));
  const answer = list(plural(objects.length, "object"), found, colourOf);
  for (const object of objects.toSorted((a, b) => a.score - b.score))
    drawBox(pen, zoom, object, colourOf(object.label));
  return { answer, scene: pen.canvas };
}

// Returns the share of the photo that the mask covers.
async function drawMask(pen, encoded, colour) {
  const { width, height } = pen.canvas;
  const png = new Blob([Uint8Array.from(atob(encoded), (byte) => byte.charCodeAt(0))]);
  const mask = await createImageBitmap(png);
  const layer = blank(pen.canvas);
  layer.drawImage(mask, 0, 0, width, height);
  mask.close();

  const pixels = layer.getImageData(0, 0, width, height);
  let covered = 0;
  for (let at = 0; at < pixels.data.length; at += 4)
    covered += pixels.data[at + 3] = pixels.data[at];
  layer.putImageData(pixels, 0, 0);
  Object.assign(layer, { globalCompositeOperation: "source-in", fillStyle: colour });
  layer.fillRect(0, 0, width, height);
  pen.globalAlpha = MASK_OPACITY;
  pen.drawImage(layer.canvas, 0, 0);
  return covered / (255 * width * height);
}

async function drawSegments(segments, file) {
  const { pen } = await drawPhoto(file);
  const colourOf = palette();
  const found = [];
  for (const { label, mask } of segments)
    found.push({ label, share: await drawMask(pen, mask, colourOf(label)) });
  const title = `${plural(found.length, "mask")}, by area`;
  return { answer: list(title, found, colourOf), scene: pen.canvas };
}

// ---- Texts --------------------------------------------------------------------------------------

// Offsets count code points, where a string's indices count halves of some.
function drawEntities(entities, text) {
  const characters = [...text];
  const between = (start, end) => characters.slice(start, end).join("");
  const colourOf = palette();
  const parts = [];
  let at = 0;
  for (const { entity_group: label, start, end } of entities) {
    const mark = make("mark", between(Math.max(start, at), end), make("small", label));
    parts.push(between(at, start), tinted(mark, colourOf(label)));
    at = Math.max(end, at);
  }
  const found = entities.map(({ entity_group: label, word, score }) =>
    ({ label, name: [word, " ", make("span.quiet", label)], share: score }));
  const title = `${entities.length} ${entities.length === 1 ? "entity" : "entities"}`;
  return { answer: list(title, found, colourOf), scene: make("p.marked", parts, between(at)) };
}

function drawClasses(reply) {
  const row = reply.flat().slice(0, SHOWN_FINDINGS).map(({ label, score }) => [label, score]);
  return { answer: [make("h3", "Top labels"), classes(row)] };
}

// A stripe for each number, whose colour is its sign and whose strength is its size.
function drawVector(reply) {
  const vector = reply.flat(Infinity);
  const largest = vector.reduce((most, value) => Math.max(most, Math.abs(value)), 0);
  const pen = blank({ width: vector.length, height: 1 });
  vector.forEach((value, x) => {
    pen.fillStyle = `hsl(${value < 0 ? 35 : 239} 80% 60% / ${Math.abs(value) / largest || 0})`;
    pen.fillRect(x, 0, 1, 1);
  });
  Object.assign(pen.canvas, { className: "vector", role: "img", ariaLabel: "The vector" });
  const start = vector.slice(0, SHOWN_NUMBERS).map(number).join(", ");
  return {
    answer: [make("h3", `A vector of ${plural(vector.length, "number")}`), pen.canvas,
      make("code", `[${start}${vector.length > SHOWN_NUMBERS ? ", …" : ""}]`)],
  };
}

const TASKS = {
  "object-detection": drawObjects,
  "image-segmentation": drawSegments,
  "image-feature-extraction": drawVector,
  "feature-extraction": drawVector,
  "text-classification": drawClasses,
  "token-classification": drawEntities,
};

export const canDraw = (task) => Object.hasOwn(TASKS, task);

// `item` is the File or the text that `response` answers. `signal` stops it from being shown.
export async function drawTask(task, response, item, signal) {
  const { answer, scene } = await TASKS[task](await response.json(), item);
  signal.throwIfAborted();
  const note = make("p.quiet", "The text was cut to the model's limit.");
  byId("answer").replaceChildren(...answer, response.headers.has("Inferd-Truncated") ? note : "");
  byId("scene").replaceChildren(scene ?? "");
  byId("scene").hidden = !scene;
}
