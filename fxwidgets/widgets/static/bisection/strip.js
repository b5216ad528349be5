/**
 * What is drawn along the axis of searched items: labels, a step's ranges, and errors.
 */

import { h, svg } from "../parts/dom.js";
import { magnitude } from "../parts/format.js";

const MOST_BARS = 160;
const PLOT_HEIGHT = 96;
const PLOT_MARGIN = 8;

/** @param {number} start @param {number} end @param {Fx.Search} search */
function span(start, end, { items }) {
  return {
    left: `${(100 * start) / items.length}%`,
    width: `${(100 * (end - start)) / items.length}%`,
  };
}

/**
 * The modules or stages that the items belong to.
 * @param {Fx.Search} search
 */
export function bands(search) {
  const wide = search.bands.filter(
    ([start, end]) => (end - start) * MOST_BARS >= search.items.length,
  );
  return h(
    "div",
    { class: "strip bands" },
    wide.map(([start, end, label]) =>
      h(
        "span",
        { style: span(start, end, search), title: label },
        label.match(/[^.]*(\.\d+)*$/)?.[0],
      ),
    ),
  );
}

/**
 * What a step tried, over marks for the culprits.
 * @param {Fx.Step} step
 * @param {Fx.Search} search
 */
export function tried([ranges, result], search) {
  const culprits = search.blamed.slice(0, MOST_BARS);
  return h(
    "div",
    { class: "strip", "data-result": result },
    ranges
      .slice(0, MOST_BARS)
      .map(([start, end]) =>
        h("span", { class: "range", style: span(start, end, search) }),
      ),
    culprits.map((place) =>
      h("span", {
        class: "culprit-mark",
        style: { left: span(place + 0.5, 0, search).left },
      }),
    ),
  );
}

/**
 * Each item's error on a log scale. A dot is its own; a bar includes inherited error.
 * @param {Fx.Search} search
 * @param {(place: number) => void} pick
 */
export function errorPlot(search, pick) {
  const { items, tolerance } = search;
  const measured = items
    .flatMap((item) => [item[4], item[5]])
    .filter((error) => error !== null);
  if (measured.length === 0) return null;
  const sizes = [...measured, tolerance ?? 0].filter(
    (error) => error > 0 && error < Number.MAX_VALUE,
  );
  const low = Math.floor(Math.log10(sizes.reduce((a, b) => Math.min(a, b), 1e-6))) - 1;
  const high = Math.ceil(Math.log10(sizes.reduce((a, b) => Math.max(a, b), 1e-3)));
  const floor = PLOT_HEIGHT - PLOT_MARGIN;

  /** @param {number} error */
  function y(error) {
    const share = Math.max(0, Math.min(1, (Math.log10(error) - low) / (high - low)));
    return floor - share * (floor - PLOT_MARGIN);
  }

  const size = Math.ceil(items.length / MOST_BARS);
  const marks = [];
  for (let start = 0; start < items.length; start += size) {
    const end = Math.min(items.length, start + size);
    const [own, inherited] = [
      worst(search, start, end, 4),
      worst(search, start, end, 5),
    ];
    const shown = own?.error ? own : (inherited ?? own);
    if (!shown) continue;
    const { left, width } = span(start, end, search);
    const [name, label] = items[shown.place];
    const errors = [
      own && `own error ${magnitude(own.error)}`,
      inherited && `with inherited ${magnitude(inherited.error)}`,
    ];
    const middle = span((start + end) / 2, 0, search).left;
    marks.push(
      svg(
        "g",
        { onclick: () => pick(shown.place) },
        svg("title", {}, `${name} (${label}): ${errors.filter(Boolean).join(", ")}`),
        inherited &&
          svg("rect", {
            x: left,
            width,
            y: y(inherited.error),
            height: floor - y(inherited.error),
          }),
        own &&
          svg("circle", {
            cx: middle,
            cy: y(own.error),
            r: 3,
            "data-over": own.error > (tolerance ?? 0),
          }),
      ),
    );
  }

  /** @param {number} error @param {string} text @param {string} look */
  const rule = (error, text, look) => [
    svg("line", { class: look, x1: 0, x2: "100%", y1: y(error), y2: y(error) }),
    svg("text", { x: "100%", dx: 6, y: y(error) }, text),
  ];
  const clear = (/** @type {number} */ error) =>
    !tolerance || Math.abs(y(error) - y(tolerance)) > 12;
  return h(
    "div",
    { class: "plot" },
    svg(
      "svg",
      {
        height: PLOT_HEIGHT,
        role: "img",
        "aria-label": "Error of each item, on a logarithmic scale",
      },
      rule(10 ** high, clear(10 ** high) ? magnitude(10 ** high) : "", "axis"),
      rule(0, clear(0) ? "0" : "", "axis"),
      marks,
      tolerance && rule(tolerance, `tolerance ${magnitude(tolerance)}`, "tolerance"),
    ),
    h(
      "div",
      { class: "legend quiet" },
      items.some((item) => item[4] !== null) &&
        h("span", { class: "own" }, "own error, given the reference's inputs"),
      items.some((item) => item[5] !== null) &&
        h("span", { class: "inherited" }, "with inherited error"),
    ),
  );
}

/**
 * @param {Fx.Search} search
 * @param {number} start
 * @param {number} end
 * @param {4 | 5} field
 */
function worst({ items }, start, end, field) {
  /** @type {{place: number, error: number} | undefined} */
  let found;
  for (let place = start; place < end; place++) {
    const error = items[place][field];
    if (error !== null && error >= (found?.error ?? 0)) found = { place, error };
  }
  return found;
}
