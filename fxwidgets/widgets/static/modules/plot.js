/** Above the module table: each layer's SQNR, in the order in which the layers run. */

import { bands, span } from "../parts/bands.js";
import { fill, h, svg, whenChanged } from "../parts/dom.js";
import { isWithin, moduleName } from "../parts/format.js";
import { measuresText } from "./measures.js";

/**
 * @typedef {import("./tree.js").Module} Module
 * @typedef {import("./tree.js").Tree} Tree
 * @typedef {(ratio: number) => number} Scale From decibels to pixels.
 * @typedef {{start: number, end: number, layers: Module[]}} Slot One or more layers.
 */

const [OWN, INHERITED] = /** @type {const} */ (["own SQNR", "inherited SQNR"]);
const [HEIGHT, MARGIN, EXACT_ROW] = [124, 8, 18];
const MOST_SLOTS = 600;
/** With more slots than this, the marks are small. */
const CROWDED = 120;

/** @param {Fx.Session} session */
export function noisePlot(session) {
  const element = h("div", { class: "noise-plot" });
  const selected = svg("g", { class: "selected" });

  /** @param {Module} module */
  const pick = ({ path }) => session.select({ module: path, line: null, node: null });

  const draw = whenChanged(
    (/** @type {Tree} */ tree, /** @type {Fx.Noise | null} */ noise) => {
      const layers = noise?.layers.flatMap((path) => tree.byPath.get(path) ?? []) ?? [];
      element.hidden = layers.length < 2;
      const slots = slotsOf(layers);
      if (noise && !element.hidden) fill(element, figure(slots, noise, selected, pick));
      return slots;
    },
  );

  const mark = whenChanged(
    (/** @type {Slot[]} */ slots, /** @type {string | null} */ module) => {
      const count = slots.at(-1)?.end ?? 0;
      const inside = slots.filter(({ layers }) =>
        layers.some(({ path }) => (module ? isWithin(path, module) : path === module)),
      );
      fill(
        selected,
        inside.map((slot) => column(slot, count)),
      );
    },
  );

  /** @param {Tree} tree @param {Fx.Noise | null} noise */
  const show = (tree, noise) => mark(draw(tree, noise), session.selection.module);
  return { element, show };
}

/** @param {Module[]} layers @returns {Slot[]} */
function slotsOf(layers) {
  const size = Math.ceil(layers.length / MOST_SLOTS);
  const slots = [];
  for (let start = 0; start < layers.length; start += size) {
    const end = Math.min(layers.length, start + size);
    slots.push({ start, end, layers: layers.slice(start, end) });
  }
  return slots;
}

/**
 * @param {Slot[]} slots
 * @param {Fx.Noise} noise
 * @param {SVGElement} selected
 * @param {(module: Module) => void} pick
 */
function figure(slots, noise, selected, pick) {
  const { ticks, minSqnr, layers } = noise;
  const [low, high] = [ticks[0], ticks[ticks.length - 1]];
  const all = slots.flatMap((slot) => slot.layers);
  const hasExact = all.some((layer) => ratios(layer).some((ratio) => ratio > high));
  const [top, bottom] = [MARGIN + (hasExact ? EXACT_ROW : 0), HEIGHT - MARGIN];
  /** @type {Scale} */
  const y = (ratio) =>
    ratio > high
      ? MARGIN
      : bottom - (Math.max(0, ratio - low) / (high - low)) * (bottom - top);

  /** @param {number} ratio @param {Fx.Attributes} attributes */
  const rule = (ratio, attributes = {}) =>
    svg("line", { x1: 0, x2: "100%", y1: y(ratio), y2: y(ratio), ...attributes });
  /** @param {number} ratio @param {string} label */
  const tick = (ratio, label) => [
    rule(ratio),
    svg("text", { class: "tick", x: -6, y: y(ratio) }, label),
  ];

  return [
    svg(
      "svg",
      {
        height: HEIGHT,
        role: "img",
        "aria-label":
          "The SQNR of each layer, in the order in which they run. The table has the numbers.",
        "data-crowded": slots.length > CROWDED,
      },
      selected,
      ticks.map((ratio) => tick(ratio, `${ratio} dB`)),
      hasExact && tick(Number.POSITIVE_INFINITY, "exact"),
      minSqnr !== null && [
        rule(minSqnr, { class: "required" }),
        svg("text", { x: "100%", dx: 6, y: y(minSqnr) }, `${minSqnr} dB required`),
      ],
      inheritedLine(slots, layers.length, y),
      slots.map((slot) => marks(slot, layers.length, y, pick)),
    ),
    bands(noise.bands, layers.length),
    legend(all),
  ];
}

/** @param {Slot[]} slots @param {number} count @param {Scale} y */
function inheritedLine(slots, count, y) {
  const points = slots.flatMap(({ start, end, layers }) => {
    const ratio = noisiest(layers, INHERITED)?.measures[INHERITED]?.[1];
    return ratio === undefined ? [] : `${(start + end) / 2},${y(ratio)}`;
  });
  // A polyline takes no percentages, so it is stretched.
  return svg(
    "svg",
    { viewBox: `0 0 ${count} ${HEIGHT}`, preserveAspectRatio: "none" },
    svg("polyline", { points: points.join(" ") }),
  );
}

/**
 * A slot stands for its culprit, or else for its noisiest layer.
 * @param {Slot} slot
 * @param {number} count
 * @param {Scale} y
 * @param {(module: Module) => void} pick
 */
function marks(slot, count, y, pick) {
  const culprit = slot.layers.find(isCulprit);
  const layer =
    culprit ??
    slot.layers.find(isInFloat) ??
    noisiest(slot.layers, OWN) ??
    slot.layers[0];
  const own = layer.measures[OWN]?.[1];
  const x = span((slot.start + slot.end) / 2, 0, count).left;
  return svg(
    "g",
    { class: "layer", "data-look": lookOf(layer), onclick: () => pick(layer) },
    svg(
      "title",
      {},
      `${moduleName(layer.path)} (${layer.type})\n${measuresText(layer)}`,
    ),
    column(slot, count),
    culprit && svg("line", { x1: x, x2: x, y1: 0, y2: HEIGHT }),
    own !== undefined && svg("circle", { cx: x, cy: y(own) }),
  );
}

/** @param {Slot} slot @param {number} count */
function column({ start, end }, count) {
  const { left, width } = span(start, end, count);
  return svg("rect", { x: left, width, y: 0, height: HEIGHT });
}

/** @param {Module[]} layers */
function legend(layers) {
  /** @param {string} key @param {string} text */
  const entry = (key, text) => h("span", {}, h("span", { class: `key ${key}` }), text);
  return h(
    "div",
    { class: "legend" },
    layers.some(({ measures }) => measures[OWN]) && entry("own", "own SQNR"),
    entry("inherited", "inherited SQNR"),
    layers.some(isCulprit) && entry("blamed", "culprit"),
    layers.some(isInFloat) && entry("in-float", "left in float"),
    h("span", {}, "Layers are in call order. Lower is noisier."),
  );
}

/** @param {Module} module */
function isCulprit({ status }) {
  return status.name === "culprit";
}

/** @param {Module} module */
function isInFloat({ measures }) {
  return measures[OWN]?.[0] === "in float";
}

/** @param {Module} layer */
function lookOf(layer) {
  if (isCulprit(layer)) return "culprit";
  if (isInFloat(layer)) return "in-float";
  return layer.measures[OWN]?.[1] === Number.MAX_VALUE ? "exact" : "noisy";
}

/** @param {Module} module */
function ratios({ measures }) {
  return [OWN, INHERITED].flatMap((title) => measures[title]?.[1] ?? []);
}

/** @param {Module[]} layers @param {Fx.Measure} title */
function noisiest(layers, title) {
  const ratio = (/** @type {Module} */ layer) => layer.measures[title]?.[1] ?? 0;
  const measured = layers.filter((layer) => layer.measures[title]);
  return measured.sort((a, b) => ratio(a) - ratio(b)).at(0);
}
