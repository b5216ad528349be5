/**
 * How numeric errors are worded and coloured. Python's comparison says which pass, since
 * the tolerance differs from element to element. Only an own error is ever red.
 */

import { h } from "./dom.js";
import { magnitude } from "./format.js";

/**
 * @typedef {0 | 1} Kind An index into `Fx.Errors`.
 * @typedef {{kind: Kind, tone: Fx.Tone}} Look
 */

export const [OWN, INHERITED] = /** @type {const} */ ([0, 1]);
const NAMES = ["own error", "own plus inherited error"];
const HINTS = [
  "Its error when it is fed the reference's inputs.",
  "Its error as the model runs: its own, and what it inherits from the nodes before it.",
];
const PREFIXES = ["own ", ""];
/** @type {Record<Fx.Tone, string>} */
const VERDICTS = {
  bad: "out of tolerance",
  caution: "out of tolerance",
  good: "within tolerance",
  neutral: "saved without a verdict",
};

/** @param {Kind} kind @param {Fx.Measured} measured @returns {Look} */
export function lookOf(kind, [, close]) {
  const failing = kind === OWN ? "bad" : "caution";
  return { kind, tone: close === null ? "neutral" : close ? "good" : failing };
}

/**
 * Both errors in words.
 * @param {Fx.Errors} errors
 */
export function errorsText(errors) {
  const texts = [OWN, INHERITED].map((kind) => {
    const measured = errors[kind];
    if (!measured) return null;
    const verdict = VERDICTS[lookOf(kind, measured).tone];
    return `${NAMES[kind]} ${magnitude(measured[0])}, ${verdict}`;
  });
  return texts.filter(Boolean).join("; ");
}

/**
 * The one to show where there is room for one: an own error that fails comes first.
 * @param {Fx.Errors} errors
 */
export function errorBadge(errors) {
  const kind = errors[OWN]?.[1] === false || !errors[INHERITED] ? OWN : INHERITED;
  const measured = errors[kind];
  if (!measured) return null;
  const text = PREFIXES[kind] + magnitude(measured[0]);
  return { ...lookOf(kind, measured), text, meaning: errorsText(errors) };
}

/**
 * Whether `one` fails and `other` does not, or else is at least as large.
 * @param {Fx.Measured} one
 * @param {Fx.Measured} other
 */
export function isWorse(one, other) {
  const [fails, otherFails] = [one[1] === false, other[1] === false];
  return fails === otherFails ? one[0] >= other[0] : fails;
}

/**
 * An entry for each look that is in use.
 * @param {Look[]} looks
 * @param {"marks" | "badges"} form
 */
export function errorLegend(looks, form) {
  const entries = [OWN, INHERITED].flatMap((kind) =>
    Object.entries(VERDICTS)
      .filter(([tone]) => looks.some((l) => l.kind === kind && l.tone === tone))
      .map(([tone, verdict]) =>
        h(
          "span",
          { title: HINTS[kind] },
          h(
            "span",
            { "data-kind": kind, "data-tone": tone },
            form === "badges" && PREFIXES[kind],
          ),
          `${NAMES[kind]}, ${verdict}`,
        ),
      ),
  );
  return entries.length > 0 && h("div", { class: `legend ${form}` }, entries);
}
