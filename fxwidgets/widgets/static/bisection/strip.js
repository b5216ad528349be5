/**
 * What is drawn along the axis of searched items: a step's ranges, and errors.
 */

import { span } from "../parts/bands.js";
import { h, svg } from "../parts/dom.js";
import {
  errorLegend,
  errorsText,
  INHERITED,
  isWorse,
  lookOf,
  OWN,
} from "../parts/errors.js";
import { magnitude } from "../parts/format.js";

const MOST_BARS = 160;
const PLOT_HEIGHT = 96;
const PLOT_MARGIN = 8;

/**
 * What a step tried, over marks for the culprits.
 * @param {Fx.Step} step
 * @param {Fx.Search} search
 */
export function tried([ranges, result], search) {
  const count = search.items.length;
  const culprits = search.blamed.slice(0, MOST_BARS);
  return h(
    "div",
    { class: "strip", "data-result": result },
    ranges
      .slice(0, MOST_BARS)
      .map(([start, end]) =>
        h("span", { class: "range", style: span(start, end, count) }),
      ),
    culprits.map((place) =>
      h("span", {
        class: "culprit-mark",
        style: { left: span(place + 0.5, 0, count).left },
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
  const { items } = search;
  const count = items.length;
  const measured = items.flatMap((item) => item[4]).filter((error) => error !== null);
  if (measured.length === 0) return null;
  const sizes = measured
    .map(([error]) => error)
    .filter((error) => error > 0 && error < Number.MAX_VALUE);
  const low = Math.floor(Math.log10(sizes.reduce((a, b) => Math.min(a, b), 1e-6))) - 1;
  const high = Math.ceil(Math.log10(sizes.reduce((a, b) => Math.max(a, b), 1e-3)));
  const floor = PLOT_HEIGHT - PLOT_MARGIN;

  /** @param {number} error */
  function y(error) {
    const share = Math.max(0, Math.min(1, (Math.log10(error) - low) / (high - low)));
    return floor - share * (floor - PLOT_MARGIN);
  }

  const size = Math.ceil(count / MOST_BARS);
  const marks = [];
  /** @type {import("../parts/errors.js").Look[]} */
  const looks = [];
  /** @param {import("../parts/errors.js").Kind} kind @param {Fx.Measured} error */
  const toneOf = (kind, error) => {
    const look = lookOf(kind, error);
    looks.push(look);
    return look.tone;
  };
  for (let start = 0; start < count; start += size) {
    const end = Math.min(count, start + size);
    const own = worst(search, start, end, OWN);
    const inherited = worst(search, start, end, INHERITED);
    const shown = own?.error[0] ? own : (inherited ?? own);
    if (!shown) continue;
    const { left, width } = span(start, end, count);
    const [name, label, , , errors] = items[shown.place];
    marks.push(
      svg(
        "g",
        { onclick: () => pick(shown.place) },
        svg("title", {}, `${name} (${label}): ${errorsText(errors)}`),
        inherited &&
          svg("rect", {
            x: left,
            width,
            y: y(inherited.error[0]),
            height: floor - y(inherited.error[0]),
            "data-tone": toneOf(INHERITED, inherited.error),
          }),
        own &&
          svg("circle", {
            cx: span((start + end) / 2, 0, count).left,
            cy: y(own.error[0]),
            r: own.error[1] === false ? 5 : 3,
            "data-tone": toneOf(OWN, own.error),
          }),
      ),
    );
  }

  /** @param {number} error */
  const rule = (error) => [
    svg("line", { x1: 0, x2: "100%", y1: y(error), y2: y(error) }),
    svg("text", { x: "100%", dx: 6, y: y(error) }, magnitude(error)),
  ];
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
      [10 ** high, 10 ** Math.round((low + high) / 2), 0].map(rule),
      marks,
    ),
    errorLegend(looks, "marks"),
  );
}

/**
 * @param {Fx.Search} search
 * @param {number} start
 * @param {number} end
 * @param {import("../parts/errors.js").Kind} kind
 */
function worst({ items }, start, end, kind) {
  /** @type {{place: number, error: Fx.Measured} | undefined} */
  let found;
  for (let place = start; place < end; place++) {
    const error = items[place][4][kind];
    if (error && (!found || isWorse(error, found.error))) found = { place, error };
  }
  return found;
}
