/** What each overlay marks a box or an open module with, and its legend. */

import { measuresText, measureTone } from "../modules/measures.js";
import { h } from "../parts/dom.js";
import { errorBadge, errorLegend } from "../parts/errors.js";
import { counted } from "../parts/format.js";
import { CHANGES } from "../passes/labels.js";

/**
 * @typedef {keyof typeof OVERLAYS} Overlay
 * @typedef {{tone: Fx.Tone, text: string, meaning: string}} Badge
 *   With no text, only the outline is coloured.
 *
 * @typedef {object} Look
 * @property {Overlay} overlay
 * @property {Map<string, import("../modules/tree.js").Module>} modules
 * @property {number | null} minSqnr
 */

export const OVERLAYS = {
  status: "Status",
  error: "Error",
  noise: "Noise",
  delegation: "Delegation",
  changes: "Changes",
};
const PARTITIONS_NAMED = 6;

/**
 * Those that a report has data for. Where SQNR is the measure, no tolerance applies.
 * @param {Fx.Modules | undefined} modules
 * @param {Fx.Parts["graph"]} graphs
 * @returns {Overlay[]}
 */
export function offeredOverlays(modules, { partitioned }) {
  return [
    "status",
    modules?.noise ? "noise" : "error",
    ...(partitioned.length > 0 ? /** @type {const} */ (["delegation"]) : []),
    "changes",
  ];
}

/** @param {Fx.Box} box @param {Look} look @returns {Badge | null} */
export function boxBadge(box, look) {
  const whole = box.node === null ? look.modules.get(box.module ?? "") : undefined;
  switch (look.overlay) {
    case "changes": {
      if (!box.change) return null;
      const { tone, sign } = CHANGES[box.change];
      return { tone, text: sign, meaning: box.change };
    }
    case "error":
      return errorBadge(box.errors);
    case "noise":
      return noiseBadge(whole, look);
    case "delegation":
      return box.placement && placementBadge(box.placement, box.node === null);
    case "status":
      if (whole?.status.mark) return statusBadge(whole.status);
      return box.hasCulprit ? { tone: "bad", text: "✕", meaning: "culprit" } : null;
  }
}

/**
 * @param {Fx.Picture["clusters"][number]} cluster
 * @param {Look} look
 * @returns {Badge | null}
 */
export function clusterBadge({ module, errors }, look) {
  const whole = look.modules.get(module);
  if (look.overlay === "error") return errorBadge(errors);
  if (look.overlay === "noise") return noiseBadge(whole, look);
  const status = look.overlay === "status" ? whole?.status : undefined;
  if (status?.name === "culprit") return statusBadge(status);
  if (status?.name === "contains a culprit")
    return { ...statusBadge(status), text: "" };
  return null;
}

/**
 * The overlay's legend, or else why it marks nothing.
 * @param {Fx.Picture} picture
 * @param {Look} look
 * @returns {{legend?: Fx.Child, lack?: string}}
 */
export function explanation({ boxes, clusters }, look) {
  const badges = [
    ...boxes.map((box) => boxBadge(box, look)),
    ...clusters.map((cluster) => clusterBadge(cluster, look)),
  ].filter((badge) => badge !== null);
  if (badges.length === 0) return { lack: LACKS[look.overlay] };
  if (look.overlay === "error") {
    const errors = [...boxes, ...clusters].flatMap((s) => errorBadge(s.errors) ?? []);
    return { legend: errorLegend(errors, "badges") };
  }
  const entries = keysOf(boxes, look)
    .filter(([tone]) => badges.some((badge) => badge.tone === tone))
    .map(([tone, sample, text]) =>
      h("span", {}, h("span", { "data-tone": tone }, sample), text),
    );
  return {
    legend: entries.length > 0 && h("div", { class: "legend badges" }, entries),
  };
}

/** @type {Partial<Record<Overlay, string>>} */
const LACKS = {
  error: "No errors were measured inside this graph.",
  noise: "No noise was measured for the modules of this graph.",
  delegation:
    "The nodes that were delegated are marked only in the graphs that lead to the partitioning.",
  changes: "Nothing was added to or changed in this graph.",
};

/**
 * @param {Fx.Box[]} boxes
 * @param {Look} look
 * @returns {[Fx.Tone, sample: string, meaning: string][]}
 */
function keysOf(boxes, { overlay, minSqnr }) {
  if (overlay === "noise") {
    return [
      ["bad", "own", `own SQNR, below ${minSqnr} dB`],
      ["caution", "", `inherited SQNR, below ${minSqnr} dB`],
      ["good", "", `inherited SQNR, at least ${minSqnr} dB`],
      ["neutral", "", "inherited SQNR"],
    ];
  }
  if (overlay !== "delegation") return [];
  const partitions = boxes.flatMap(({ placement }) => placement?.partitions ?? []);
  const names = [...new Set(partitions.map(([, name]) => name))].join(" or ");
  return [
    ["good", "#1", `delegated to ${names}, with the number of its partition`],
    ["caution", "left", "left behind for the runtime's own kernels"],
  ];
}

/** @param {Fx.Status} status @returns {Badge} */
function statusBadge({ tone, mark, name }) {
  return { tone, text: mark, meaning: name };
}

/**
 * As with errors, noise of its own comes first if there is too much of it.
 * @param {import("../modules/tree.js").Module | undefined} module
 * @param {Look} look
 * @returns {Badge | null}
 */
function noiseBadge(module, { minSqnr }) {
  if (!module) return null;
  const isOwn = measureTone(module, "own SQNR", minSqnr) === "bad";
  const title = isOwn ? "own SQNR" : "inherited SQNR";
  const text = module.measures[title]?.[0];
  if (!text) return null;
  return {
    tone:
      measureTone(module, title, minSqnr) ?? (minSqnr === null ? "neutral" : "good"),
    text: isOwn ? `own ${text}` : text,
    meaning: measuresText(module),
  };
}

/** @param {Fx.Placement} placement @param {boolean} isModule @returns {Badge} */
function placementBadge({ operators, delegated, partitions }, isModule) {
  const left = operators - delegated;
  if (left > 0 && !isModule && delegated === 0)
    return { tone: "caution", text: "left", meaning: "left behind" };
  const named = partitions.slice(0, PARTITIONS_NAMED).map(([n, to]) => `#${n} (${to})`);
  const rest = partitions.length - named.length;
  const where = named.join(", ") + (rest > 0 ? ` and ${counted(rest, "other")}` : "");
  if (left > 0) {
    const others = delegated > 0 ? `, and ${delegated} delegated to ${where}` : "";
    const meaning = `${counted(left, "operator")} left behind${others}`;
    return { tone: "caution", text: `${left} left`, meaning };
  }
  const more = partitions.length > 1 ? ` +${partitions.length - 1}` : "";
  const text = `#${partitions[0]?.[0] ?? "?"}${more}`;
  return { tone: "good", text, meaning: `delegated to partition ${where}` };
}
