/** Which graph to draw for a selection, and which of its nodes to mark. No DOM. */

import { endOf, fullName, isStep } from "../passes/labels.js";
import { historyOf, namesAfter } from "../passes/lineage.js";

/**
 * @typedef {object} Choice
 * @property {number} point The index of the pass whose graph it is, or `EAGER`.
 * @property {string[]} nodes What the selected node is in that graph.
 * @property {string[]} notes How that differs from what was selected.
 *
 * @typedef {object} Available
 * @property {Fx.Pass[]} passes
 * @property {number[]} points Those that can be drawn.
 * @property {number} opening
 */

/** The point that stands for the eager run. */
export const EAGER = -1;

/**
 * The selected pass's graph, or else the nearest that can be drawn.
 * @param {Available} available
 * @param {Pick<Fx.Selection, "pass" | "node">} selection
 * @returns {Choice}
 */
export function graphOfPass(available, { pass, node }) {
  const { passes, opening } = available;
  const nodes = node === null ? [] : [node];
  if (pass === null || !passes[pass]) return { point: opening, nodes, notes: [] };
  const point = byDistance(available, pass)[0] ?? opening;
  const hasGraph = passes[pass].after > 0;
  const isSame = hasGraph && point !== EAGER && distance(passes, pass, point) === 0;
  const lacking = hasGraph ? "This file has no picture of the" : "There is no";
  const note = `${lacking} graph after “${fullName(passes[pass])}”. This is ${graphName(passes, point)}.`;
  return { point, nodes, notes: isSame ? [] : [note] };
}

/**
 * The same, with the selected node followed to what it became. If it was removed, the
 * graph in which it last exists.
 * @param {Available} available
 * @param {Fx.Lineage} lineage
 * @param {import("../passes/lineage.js").Start} start
 * @returns {Choice}
 */
export function graphOfNode(available, lineage, start) {
  const { passes } = available;
  const wanted = graphOfPass(available, start);
  const removal = historyOf(lineage, passes, start).findLast(
    ({ kind }) => kind === "removed",
  );
  for (const point of byDistance(available, start.pass)) {
    const nodes = namesAfter(lineage, passes, start, point);
    if (nodes.length === 0) continue;
    if (point === wanted.point) {
      const isItself = nodes.length === 1 && nodes[0] === start.node;
      const became = `${start.node} is ${nodes.join(", ")} here.`;
      return { point, nodes, notes: [...wanted.notes, ...(isItself ? [] : [became])] };
    }
    const why = removal
      ? `is removed by “${fullName(passes[removal.pass])}”`
      : `is not in ${graphName(passes, wanted.point)}`;
    const note = `${start.node} ${why}. This is ${graphName(passes, point)}.`;
    return { point, nodes, notes: [note] };
  }
  const note = `${start.node} is not in this graph.`;
  return { ...wanted, nodes: [], notes: [...wanted.notes, note] };
}

/** @param {Fx.Pass[]} passes @param {number} point */
export function pointName(passes, point) {
  if (point === EAGER) return "the eager run";
  const { depth, stage } = passes[point] ?? {};
  const isWholeStage =
    depth === 0 &&
    !isStep(passes, point) &&
    passes[endOf(passes, point)]?.stage !== stage;
  return isWholeStage ? `all of ${stage}` : fullName(passes[point]);
}

/** @param {Fx.Pass[]} passes @param {number} point */
function graphName(passes, point) {
  const name = pointName(passes, point);
  return point === EAGER ? name : `the graph after “${name}”`;
}

/**
 * The passes among the points: those with the same graph, then those of its stage.
 * @param {Available} available
 * @param {number} pass
 */
function byDistance({ passes, points }, pass) {
  const ranked = points
    .filter((point) => point !== EAGER)
    .map((point) => {
      const changes = distance(passes, pass, point);
      const isElsewhere = changes > 0 && passes[point].stage !== passes[pass].stage;
      const apart = Math.abs(endOf(passes, point) - endOf(passes, pass));
      return [Number(isElsewhere), changes, Number(point !== pass), apart, point];
    });
  ranked.sort((a, b) => a.map((each, i) => each - b[i]).find(Boolean) ?? 0);
  return ranked.map((rank) => rank[4]);
}

/**
 * How many steps change the graph between those after two passes.
 * @param {Fx.Pass[]} passes
 * @param {number} one
 * @param {number} other
 */
function distance(passes, one, other) {
  const ends = [endOf(passes, one), endOf(passes, other)];
  let count = 0;
  for (let index = Math.min(...ends); index < Math.max(...ends); index++)
    count += Number(passes[index].tally !== null && isStep(passes, index));
  return count;
}
