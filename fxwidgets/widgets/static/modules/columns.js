/** The columns of the module table after the first. */

import { h } from "../parts/dom.js";
import { errorBadge } from "../parts/errors.js";
import { compact } from "../parts/format.js";
import { statusLabel, TESTING, tensorType } from "./notation.js";

/**
 * @typedef {import("./tree.js").Module} Module
 * @typedef {(module: Module, context: Context) => Fx.Child} Cell
 * @typedef {Fx.Column & {title: string, cell: Cell}} Column
 *
 * @typedef {object} Context
 * @property {Fx.Modules["cells"]} cells
 * @property {number} inputSet
 * @property {Set<string>} testing
 */

/** The "input set" that stands for them all, with dynamic dimensions by name. */
export const ALL_SETS = -1;
const [LEAST_SHAPE_LENGTH, MOST_SHAPE_LENGTH] = [8, 32];

/** @type {Column[]} */
export const ALWAYS = [
  {
    title: "type",
    width: "var(--type-width)",
    look: "type",
    cell: (m) => h("span", { title: `${m.type}, from ${m.package}` }, m.type),
  },
  { title: "input", width: "var(--input-width)", cell: (m, c) => tensors(m, c, 1) },
  { title: "output", width: "var(--output-width)", cell: (m, c) => tensors(m, c, 2) },
];

/** @type {Column[]} */
export const OPTIONAL = [
  { title: "package", width: "100px", cell: (m) => m.package },
  {
    title: "params",
    width: "68px",
    look: "number",
    cell: (m) => compact(m.parameters),
  },
  { title: "calls", width: "52px", look: "number", cell: (m) => compact(m.calls) },
  { title: "FLOPs", width: "64px", look: "number", cell: (m) => compact(m.flops) },
  {
    title: "error",
    width: "76px",
    look: "number",
    hint: "The largest absolute error of its outputs against eager, inherited error included. An own error is from exporting it alone.",
    cell: (m) => errorCell(m.errors),
  },
];

/** @type {Column} */
export const STATUS = {
  title: "status",
  width: "var(--status-width)",
  look: "status",
  cell: (module, { testing }) =>
    testing.has(module.path)
      ? h("span", { class: "testing" }, TESTING)
      : statusLabel(module.status),
};

/**
 * The characters that a column needs for the first tensor of each of these modules.
 * Each row is a grid of its own, so the browser cannot work this out.
 * @param {Module[]} modules
 * @param {Context} context
 * @param {1 | 2} side
 */
export function shapeLength(modules, { cells, inputSet }, side) {
  const shown = new Set(
    modules.map(({ shapes }) => shapes.find(([set]) => set === inputSet)?.[side]),
  );
  let longest = LEAST_SHAPE_LENGTH;
  for (const cell of shown) {
    const [first, next] = cell === undefined ? [] : cells[cell][0];
    if (!first) continue;
    const [dtype, dims] = first;
    const text = `${dtype}[${dims.join(", ")}]${next ? ",…" : ""}`;
    longest = Math.max(longest, text.length);
  }
  return Math.min(longest, MOST_SHAPE_LENGTH);
}

/** @param {Fx.Errors} errors */
function errorCell(errors) {
  const badge = errorBadge(errors);
  if (!badge) return null;
  const { tone, text, meaning } = badge;
  const fails = tone === "bad" || tone === "caution";
  return h(
    "span",
    { class: fails && "toned", "data-tone": tone, title: meaning },
    text,
  );
}

/** @param {Module} module @param {Context} context @param {1 | 2} side */
function tensors(module, { cells, inputSet }, side) {
  const shapes = module.shapes.find(([set]) => set === inputSet);
  if (!shapes) return null;
  const [types, rest] = cells[shapes[side]];
  const cell = h(
    "span",
    {},
    types.map((type, place) => [place > 0 && ", ", tensorType(type)]),
    rest > 0 && h("span", { class: "quiet" }, ` +${rest}`),
  );
  cell.title = cell.textContent;
  return cell;
}
