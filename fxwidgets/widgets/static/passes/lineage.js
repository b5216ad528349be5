/** Following a node back to where it came from, and on to what it became. No DOM. */

import { endOf } from "./labels.js";

/**
 * @typedef {{pass: number, node: string, side: Fx.Side}} Start
 *   A node, by its name in the graph on one side of a pass.
 * @typedef {Fx.Lineage["steps"]} Steps
 *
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
 * @param {Start} start
 * @returns {Event[]}
 */
export function historyOf({ steps }, passes, start) {
  const split = splitOf(steps, passes, start);
  const [begun, end] = pipelineAt(steps, split);
  /** Rewiring mostly follows from another node's change, but not in a user's pass. */
  const isTold = (/** @type {string} */ kind, /** @type {number} */ pass) =>
    !UNEVENTFUL.includes(kind) || (kind === "rewired" && passes[pass].isUsers);
  const earlier = steps.slice(begun, split).reverse();
  return [
    ...follow(earlier, start.node, "before", isTold).events.reverse(),
    ...follow(steps.slice(split, end), start.node, "after", isTold).events,
  ];
}

/**
 * The node as its own graph has it.
 * @param {Fx.Lineage} lineage
 * @param {Fx.Pass[]} passes
 * @param {Start} start
 */
export function nodeAt({ steps }, passes, start) {
  const split = splitOf(steps, passes, start);
  for (const { links } of steps.slice(pipelineAt(steps, split)[0], split).reverse()) {
    for (const [, , after] of links) {
      const found = after.find(([name]) => name === start.node);
      if (found) return found;
    }
  }
  return undefined;
}

/**
 * The names of what the node is, was or became in the graph after another pass.
 * @param {Fx.Lineage} lineage
 * @param {Fx.Pass[]} passes
 * @param {Start} start
 * @param {number} pass
 */
export function namesAfter({ steps }, passes, start, pass) {
  const from = splitOf(steps, passes, start);
  const to = stepsUpTo(steps, passes, pass, "after");
  const [begun, end] = pipelineAt(steps, from);
  if (to <= begun || to > end) return [];
  return to < from
    ? follow(steps.slice(to, from).reverse(), start.node, "before").names
    : follow(steps.slice(from, to), start.node, "after").names;
}

/**
 * How many steps lead to the graph that holds the node. A selection that comes from
 * Python names no side, and means the graph before only if the pass removed the name.
 * @param {Steps} steps
 * @param {Fx.Pass[]} passes
 * @param {Start} start
 */
function splitOf(steps, passes, { pass, node, side }) {
  const before = stepsUpTo(steps, passes, pass, "before");
  if (side === "before") return before;
  const after = stepsUpTo(steps, passes, pass, "after");
  /** @param {Steps[number]} step @param {1 | 2} end */
  const has = (step, end) =>
    step.links.some((link) => link[end].some(([name]) => name === node));
  const last = steps.slice(before, after).findLast((s) => has(s, 1) || has(s, 2));
  return last && !has(last, 2) ? steps.indexOf(last) : after;
}

/** @param {Steps} steps @param {Fx.Pass[]} passes @param {number} pass @param {Fx.Side} side */
function stepsUpTo(steps, passes, pass, side) {
  const end = endOf(passes, pass);
  const { error, brokeGraph } = passes[pass];
  if (side === "after" && (error === null || brokeGraph))
    return steps.findLastIndex((step) => step.pass < end) + 1;
  const count = steps.findLastIndex((step) => step.pass < pass) + 1;
  return count + Number(Boolean(steps[count]?.begins && steps[count].pass < end));
}

/**
 * The range of the steps that continue each other's graphs, around a split.
 * @param {Steps} steps
 * @param {number} split
 */
function pipelineAt(steps, split) {
  const begun = steps.findLastIndex((step, place) => step.begins && place < split);
  const next = steps.findIndex((step, place) => step.begins && place >= split);
  return [Math.max(0, begun), next < 0 ? steps.length : next];
}

/**
 * @param {Steps} steps
 * @param {string} name
 * @param {Fx.Side} towards
 * @param {(kind: string, pass: number) => boolean} isTold Whether a link is an event.
 */
function follow(steps, name, towards, isTold = () => false) {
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
    const eventful = ours.filter(([kind]) => isTold(kind, pass));
    const made = eventful.filter(([kind]) => kind !== "removed");
    if (made.length > 0) {
      const nodes = made.flatMap(([, , after]) => after);
      events.push({ pass, kind: made[0][0], nodes, side: begins ? "before" : "after" });
    }
    const gone = eventful.flatMap(([kind, before]) =>
      kind === "removed" ? before : [],
    );
    if (gone.length > 0)
      events.push({ pass, kind: "removed", nodes: gone, side: "before" });
  }
  return { names: [...names], events };
}
