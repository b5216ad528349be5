/** How statuses and tensor types are written. Neither relies on colour. */

import { h } from "../parts/dom.js";

/**
 * @type {Record<Fx.Status, {mark: string, short: string, tone: Fx.Tone, hint: string}>}
 */
const STATUSES = {
  "not tried": {
    mark: "",
    short: "not tried",
    tone: "neutral",
    hint: "No export has shown anything about it.",
  },
  "never called": {
    mark: "",
    short: "never called",
    tone: "neutral",
    hint: "No input set reaches it.",
  },
  "exported alone": {
    mark: "✓",
    short: "exports",
    tone: "good",
    hint: "It was exported by itself.",
  },
  "exported inside its parent": {
    mark: "✓",
    short: "in its parent",
    tone: "good",
    hint: "It was exported as a part of a module above it, and not by itself.",
  },
  "fails alone": {
    mark: "!",
    short: "fails alone",
    tone: "caution",
    hint: "It cannot be exported by itself, which need not harm the model.",
  },
  "contains a culprit": {
    mark: "↳",
    short: "contains",
    tone: "caution",
    hint: "A module below it is at fault.",
  },
  culprit: {
    mark: "✕",
    short: "culprit",
    tone: "bad",
    hint: "Its own code causes the failure.",
  },
};

/**
 * A report from a later release may hold a status that the table lacks.
 * @param {Fx.Status} status
 * @returns {(typeof STATUSES)[Fx.Status]}
 */
export function statusStyle(status) {
  if (Object.hasOwn(STATUSES, status)) return STATUSES[status];
  const hint = "This fxwidgets does not know this status. Upgrade it.";
  return { mark: "?", short: status, tone: "neutral", hint };
}

/** @param {Fx.Status} status @param {"short" | "long"} form */
export function statusLabel(status, form) {
  const { mark, short, tone, hint } = statusStyle(status);
  const text = `${mark} ${form === "short" ? short : status}`.trim();
  return h("span", { class: "toned", "data-tone": tone, title: hint }, text);
}

/**
 * As in `f32[batch, seq, 8]`.
 * @param {Fx.TensorType} type
 */
export function tensorType([dtype, dims, proved]) {
  const dynamic = proved
    ? { class: "dim", title: "Dynamic, as the export's symbolic shapes prove." }
    : {
        class: "dim guessed",
        title: "Guessed from how sizes differ between input sets.",
      };
  const written = dims.map((dim, axis) => [
    axis > 0 && ", ",
    isSize(dim) ? dim : h("span", dynamic, dim),
  ]);
  return h(
    "span",
    { class: "tensor" },
    h("span", { class: "quiet" }, dtype),
    "[",
    written,
    "]",
  );
}

/**
 * Says what italics mean, if any type has them.
 * @param {Fx.Modules["cells"]} cells
 */
export function guessesLegend(cells) {
  const guessed = cells.some(([types]) =>
    types.some(([, dims, proved]) => !proved && !dims.every(isSize)),
  );
  if (!guessed) return null;
  return h(
    "p",
    { class: "caption" },
    h("span", { class: "dim guessed" }, "Italic"),
    " dimensions are guessed from the input sets, and not proved by an export.",
  );
}

/** @param {string} dim */
function isSize(dim) {
  return /^\d+$/.test(dim);
}
