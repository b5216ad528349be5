/** A tensor's values beside the integer grid that they are rounded to. */

import { h, svg } from "../parts/dom.js";

const HEIGHT = 26;
const PARTS = {
  bulk: "the bulk of the values",
  outliers: "outliers",
  clipped: "clipped",
};

/** @param {Fx.Range} range */
export function rangeView({ text, rows }) {
  const parts = new Set(rows.flatMap(({ bars }) => bars.map(([part]) => part)));
  /** @param {string} key @param {string} label */
  const entry = (key, label) =>
    h("span", {}, h("span", { class: `key ${key}` }), label);
  return h(
    "figure",
    { class: "value-range" },
    rows.length > 0 && [
      h("div", { class: "axes", "aria-hidden": "true" }, rows.map(axis)),
      h(
        "div",
        { class: "legend", "aria-hidden": "true" },
        [...parts].map((part) => entry(part, PARTS[part])),
        entry("level", "a level of the grid"),
      ),
    ],
    h("figcaption", {}, text),
  );
}

/** @param {Fx.Range["rows"][number]} row */
function axis({ title, ends, bars, levels, note }) {
  const percent = (/** @type {number} */ position) => `${100 * position}%`;
  return [
    h("span", { class: "quiet" }, title),
    h("span", { class: "end" }, ends[0]),
    svg(
      "svg",
      { height: HEIGHT },
      bars.map(([part, start, end]) =>
        svg("line", {
          class: part,
          x1: percent(start),
          x2: percent(end),
          y1: 8,
          y2: 8,
        }),
      ),
      levels
        .map(percent)
        .map((x) => svg("line", { class: "level", x1: x, x2: x, y1: 17, y2: HEIGHT })),
    ),
    h("span", {}, ends[1]),
    h("span", { class: "quiet note" }, note),
  ];
}
