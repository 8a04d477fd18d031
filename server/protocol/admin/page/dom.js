// Makes elements, and words for numbers. Strings only ever become text nodes.

export const byId = (id) => document.getElementById(id);

// make("span.pill.good", {title: "..."}, "Ready"). The properties may be left out, and so are
// children that are null or false.
export function make(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  if (children[0]?.constructor === Object) Object.assign(element, children.shift());
  element.append(...children.flat().filter((child) => child !== null && child !== false));
  return element;
}

// A live region is read aloud whenever it is written to.
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

const THREE_DIGITS = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

export const number = (value) => (Number.isFinite(value) ? THREE_DIGITS.format(value) : "–");

export const percent = (share) => (Number.isFinite(share) ? `${Math.round(share * 100)}%` : "–");

export const plural = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

function inUnits(value, units) {
  if (!Number.isFinite(value)) return "–";
  const [size, name] = units.findLast(([least]) => value >= least) ?? units[0];
  return `${number(value / size)} ${name}`;
}

export const duration = (seconds) =>
  inUnits(seconds, [[1e-6, "µs"], [1e-3, "ms"], [1, "s"]]);

export function age(seconds) {
  const units = [[0, 1, "s"], [120, 60, "min"], [7200, 3600, "h"], [172800, 86400, "days"]];
  const [, size, name] = units.findLast(([least]) => seconds >= least);
  return `${Math.floor(seconds / size)} ${name}`;
}

export const bytes = (count) => inUnits(count, [[1, "B"], [1e3, "kB"], [1e6, "MB"], [1e9, "GB"]]);

export const sum = (values) => values.reduce((total, value) => total + value, 0);
