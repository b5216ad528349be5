/** The columns of the module table after the first. */

import { h } from "../parts/dom.js";
import { errorBadge } from "../parts/errors.js";
import { compact } from "../parts/format.js";
import { MEASURES, measureCell } from "./measures.js";
import { statusLabel, TESTING, tensorType } from "./notation.js";

/**
 * @typedef {import("./tree.js").Module} Module
 * @typedef {(module: Module, context: Context) => Fx.Child} Cell
 * @typedef {Fx.Column & {title: string, cell: Cell, measure?: Fx.Measure}} Column
 *
 * @typedef {object} Context
 * @property {Fx.Modules["cells"]} cells
 * @property {number} inputSet
 * @property {Set<string>} testing
 * @property {string[]} limited The modules that cause a limit.
 * @property {number | null} minSqnr
 * @property {Detail} detail
 *
 * @typedef {object} Detail How much there is room for.
 * @property {number} tensors In a cell; the rest are counted.
 * @property {boolean} hasType
 * @property {number} status An index into `statusForms`.
 */

/** The "input set" that stands for them all, with dynamic dimensions by name. */
export const ALL_SETS = -1;

/** `widths.js` measures those that have no width in pixels. @type {Column[]} */
export const ALWAYS = [
  {
    title: "type",
    width: "1fr",
    cell: (m) => h("span", { title: `${m.type}, from ${m.package}` }, m.type),
  },
  { title: "input", width: "1fr", cell: (m, c) => tensors(m, c, 1) },
  { title: "output", width: "1fr", cell: (m, c) => tensors(m, c, 2) },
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
    width: "auto",
    look: "number",
    hint: "The largest absolute error of its outputs against eager, inherited error included. An own error is from exporting it alone.",
    cell: (m) => errorCell(m.errors),
  },
];

/** @type {Column} */
export const STATUS = {
  title: "status",
  width: "auto",
  look: "status",
  cell: (module, { testing, detail }) =>
    testing.has(module.path)
      ? h("span", { class: "testing" }, TESTING)
      : statusLabel(module.status, detail.status),
};

/** @param {Fx.Measure} title @returns {Column} */
export function measureColumn(title) {
  return {
    title,
    measure: title,
    width: "auto",
    look: "number",
    hint: MEASURES[title].hint,
    cell: (module, { minSqnr }) => measureCell(module, title, minSqnr),
  };
}

/** @param {Module} module @param {Context} context @param {1 | 2} side */
export function cellOf(module, { cells, inputSet }, side) {
  const shapes = module.shapes.find(([set]) => set === inputSet);
  return shapes && cells[shapes[side]];
}

/**
 * The text of a cell that shows at most `most` tensors.
 * @param {Fx.Modules["cells"][number]} cell
 * @param {number} most
 */
export function tensorsText([types, rest], most) {
  const shown = types
    .slice(0, most)
    .map(([type, dims]) => `${type}[${dims.join(", ")}]`);
  const more = rest + types.length - shown.length;
  return shown.join(", ") + (more > 0 ? ` +${more}` : "");
}

/** @param {Module} module */
export function errorText({ errors }) {
  return errorBadge(errors)?.text ?? "";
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
function tensors(module, context, side) {
  const cell = cellOf(module, context, side);
  if (!cell) return null;
  const [types, rest] = cell;
  const shown = types.slice(0, context.detail.tensors);
  const more = rest + types.length - shown.length;
  return h(
    "span",
    { class: "tensors", title: tensorsText(cell, types.length) },
    shown.map((type, place) => [place > 0 && ", ", tensorType(type)]),
    more > 0 && h("span", { class: "quiet" }, ` +${more}`),
  );
}
