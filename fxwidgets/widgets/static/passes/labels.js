/** How a pass and what it did are written. */

import { h } from "../parts/dom.js";
import { toned } from "../parts/evidence.js";
import { grouped } from "../parts/format.js";

/** @type {Record<Fx.Change, {sign: string, tone: Fx.Tone}>} */
export const CHANGES = {
  added: { sign: "+", tone: "good" },
  removed: { sign: "−", tone: "bad" },
  changed: { sign: "~", tone: "caution" },
  moved: { sign: "↕", tone: "neutral" },
};

/** @param {Fx.Tally} tally @param {"signs" | "words"} form */
export function tallyLabel(tally, form) {
  const kinds = /** @type {Fx.Change[]} */ (Object.keys(CHANGES)).filter(
    (k) => tally[k],
  );
  const words = kinds.map((kind) => `${grouped(tally[kind])} ${kind}`);
  // A narrow row has room for two numbers; the rest are in its tooltip.
  const shown = form === "signs" ? kinds.slice(0, 2) : kinds;
  return h(
    "span",
    { class: "tally", title: words.join(", ") },
    shown.map((kind, place) =>
      toned(
        CHANGES[kind].tone,
        form === "words" ? words[place] : CHANGES[kind].sign + tally[kind],
      ),
    ),
  );
}

/** @param {Fx.Pass} pass */
export function isFaulty({ error, difference }) {
  return error !== null || difference?.close === false;
}

/** @param {Fx.Pass} pass */
export function isIdle(pass) {
  return !pass.tally && !isFaulty(pass);
}

/**
 * The index after the last pass nested in this one.
 * @param {Fx.Pass[]} passes
 * @param {number} index
 */
export function endOf(passes, index) {
  let end = index + 1;
  while (end < passes.length && passes[end].depth > passes[index].depth) end++;
  return end;
}

/**
 * Whether it has no passes inside it. The diffs of those add up to the whole change.
 * @param {Fx.Pass[]} passes
 * @param {number} index
 */
export function isStep(passes, index) {
  return !(passes[index + 1]?.depth > passes[index].depth);
}

/** @param {Fx.Pass | undefined} pass */
export function fullName(pass) {
  const { stage, title } = pass ?? {};
  return [stage, title?.replaceAll("`", "")].filter(Boolean).join(": ") || "Changes";
}
