/** Following a node back to where it came from, and on to what it became. No DOM. */

import { endOf } from "./labels.js";

/**
 * @typedef {object} Event What one pass did to the node, its origins or successors.
 * @property {number} pass
 * @property {string} kind
 * @property {Fx.GraphNode[]} nodes
 * @property {Fx.Side} side The graph of the pass that holds `nodes`.
 */

const UNEVENTFUL = ["renamed", "rewired", "moved"];

/**
 * @param {Fx.Lineage} lineage
 * @param {Fx.Pass[]} passes
 * @param {{pass: number, node: string, side: Fx.Side}} start
 * @returns {Event[]}
 */
export function historyOf({ steps }, passes, { pass, node, side }) {
  const end = endOf(passes, pass);
  let split =
    steps.findLastIndex((step) => step.pass < (side === "after" ? end : pass)) + 1;
  if (side === "before" && steps[split]?.begins && steps[split].pass < end) split++;
  const begun = steps.findLastIndex((step, place) => step.begins && place < split);
  const next = steps.findIndex((step, place) => step.begins && place >= split);
  const earlier = steps.slice(Math.max(0, begun), split).reverse();
  const later = steps.slice(split, next < 0 ? undefined : next);
  return [
    ...follow(earlier, node, "before").reverse(),
    ...follow(later, node, "after"),
  ];
}

/** @param {Fx.Lineage["steps"]} steps @param {string} name @param {Fx.Side} towards */
function follow(steps, name, towards) {
  const [from, to] = /** @type {[1 | 2, 1 | 2]} */ (
    towards === "after" ? [1, 2] : [2, 1]
  );
  const names = new Set([name]);
  /** @type {Event[]} */
  const events = [];
  for (const { pass, links, begins } of steps) {
    const ours = links.filter((link) => link[from].some(([each]) => names.has(each)));
    for (const [each] of ours.flatMap((link) => link[from])) names.delete(each);
    for (const [each] of ours.flatMap((link) => link[to])) names.add(each);
    const eventful = ours.filter(([kind]) => !UNEVENTFUL.includes(kind));
    const made = eventful.flatMap(([, , after]) => after);
    if (made.length > 0) {
      const [kind] = eventful.find(([, , after]) => after.length > 0) ?? [""];
      events.push({ pass, kind, nodes: made, side: begins ? "before" : "after" });
    } else if (eventful.length > 0) {
      const gone = eventful.flatMap(([, before]) => before);
      events.push({ pass, kind: "removed", nodes: gone, side: "before" });
    }
  }
  return events;
}
