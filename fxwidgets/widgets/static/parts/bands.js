/** An axis of modules, nodes or passes, each of which has an equal share of it. */

import { h } from "./dom.js";

/** A band with less than this share of the axis has no room for a label. */
const NARROWEST = 1 / 160;

/** @param {number} start @param {number} end @param {number} count */
export function span(start, end, count) {
  return {
    left: `${(100 * start) / count}%`,
    width: `${(100 * (end - start)) / count}%`,
  };
}

/**
 * The modules or stages that the items belong to.
 * @param {Fx.Band[]} runs
 * @param {number} count
 */
export function bands(runs, count) {
  const wide = runs.filter(([start, end]) => end - start >= count * NARROWEST);
  return h(
    "div",
    { class: "strip bands" },
    wide.map(([start, end, label]) =>
      h(
        "span",
        {
          style: span(start, end, count),
          title: label,
          class: end - start === 1 && "single",
        },
        h("span", {}, label.match(/[^.]*(\.\d+)*$/)?.[0]),
      ),
    ),
  );
}
