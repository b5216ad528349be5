/** The columns of noise and delegation, and the order in which each ranks modules. */

import { h } from "../parts/dom.js";

/**
 * @typedef {import("./tree.js").Module} Module
 * @typedef {{title: Fx.Measure, order: Fx.Order}} Sorting
 */

/** @type {Record<Fx.Measure, {hint: string, worstFirst: Fx.Order}>} */
export const MEASURES = {
  "own SQNR": {
    hint: "The signal-to-quantisation-noise ratio of its outputs, when it is fed the reference's inputs. Lower is noisier.",
    worstFirst: "ascending",
  },
  "inherited SQNR": {
    hint: "The SQNR of its outputs as the model runs: its own noise, and what it inherits from the layers before it.",
    worstFirst: "ascending",
  },
  gain: {
    hint: "What the SQNR of the model's worst output gains when this module alone is left in float.",
    worstFirst: "descending",
  },
  delegated: {
    hint: "How many of the operators in it and below it the delegates run. It sorts by how many are left behind.",
    worstFirst: "ascending",
  },
};

/**
 * Worst first, then best first, then the tree again.
 * @param {Sorting | null} sorting
 * @param {Fx.Measure} title The column that was clicked.
 * @returns {Sorting | null}
 */
export function nextSorting(sorting, title) {
  const { worstFirst } = MEASURES[title];
  if (sorting?.title !== title) return { title, order: worstFirst };
  if (sorting.order !== worstFirst) return null;
  return { title, order: worstFirst === "ascending" ? "descending" : "ascending" };
}

/**
 * As with errors, only noise of its own is ever red, and not that of the layers in it.
 * @param {Module} module
 * @param {Fx.Measure} title
 * @param {number | null} minSqnr
 * @returns {Fx.Tone | null} `null` if there is nothing to point out.
 */
export function measureTone(module, title, minSqnr) {
  const number = module.measures[title]?.[1];
  if (number === undefined || title === "gain") return null;
  if (title === "delegated") return number < 0 ? "caution" : null;
  if (minSqnr === null || number >= minSqnr) return null;
  return title === "own SQNR" && !isContainer(module) ? "bad" : "caution";
}

/**
 * Whether its numbers mostly repeat those of the modules in it.
 * @param {Module} module
 */
export function isContainer({ children, status }) {
  return children.length > 0 && status.name !== "culprit";
}

/** @param {Module} module @param {Fx.Measure} title @param {number | null} minSqnr */
export function measureCell(module, title, minSqnr) {
  const tone = measureTone(module, title, minSqnr);
  const hint =
    title === "delegated" ? "Some are left behind" : `Below the ${minSqnr} dB required`;
  const attributes = tone ? { class: "toned", "data-tone": tone, title: hint } : {};
  return h("span", attributes, module.measures[title]?.[0]);
}

/**
 * All of them in words.
 * @param {Module} module
 */
export function measuresText({ measures }) {
  const texts = Object.entries(measures).map(([title, [text]]) =>
    title === "delegated" ? `${text} operators delegated` : `${title} ${text}`,
  );
  return texts.join(" · ");
}
