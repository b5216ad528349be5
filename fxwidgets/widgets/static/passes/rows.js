/** Drawing the lines of a diff in each of its forms. */

import { h } from "../parts/dom.js";
import { counted, grouped } from "../parts/format.js";
import { CHANGES } from "./labels.js";
import { looksUnchanged, nodeOf } from "./layout.js";
import { nodeCode, nodeParts, sourcesOf, wholeCode } from "./nodes.js";

/** @typedef {import("./layout.js").Form} Form */

/** @type {Record<Form, Fx.Column[]>} */
export const COLUMNS = {
  unified: [{ width: "minmax(0, 1fr)" }, { width: "auto", look: "origin" }],
  split: [
    { title: "before", width: "minmax(0, 1fr)", look: "side" },
    { title: "after", width: "minmax(0, 1fr)", look: "side" },
  ],
  table: [
    { title: "opcode", width: "132px" },
    { title: "name", width: "minmax(60px, 2fr)" },
    { title: "target", width: "minmax(80px, 3fr)" },
    { title: "args", width: "minmax(80px, 4fr)" },
    { title: "shape", width: "minmax(60px, 2fr)" },
    { title: "source", width: "minmax(60px, 2fr)", look: "origin" },
  ],
};

/**
 * @param {import("./layout.js").Line} line
 * @param {Fx.Diff} diff
 * @param {Form} form
 * @returns {Fx.Row}
 */
export function drawLine(line, diff, form) {
  if (line.kind === "hunk") return heading(line, diff);
  if (line.kind === "gap") return gap(line);
  if (form === "split") {
    const cells = /** @type {const} */ (["before", "after"]).map((side) => {
      const row = line[side];
      if (!row) return null;
      const code = signedCode(row, side, diff);
      Object.assign(code.dataset, { change: changeOf(row), side });
      return code;
    });
    return { cells };
  }
  const side = line.after ? "after" : "before";
  const row = /** @type {Fx.DiffRow} */ (line[side]);
  const origin = diff.lines[nodeOf(row, side)[6]];
  const others = new Set(sourcesOf(nodeOf(row, side)).map(([, line]) => line)).size - 1;
  const source =
    origin &&
    h("span", { title: origin.text }, origin.label, others > 0 && ` +${others}`);
  const attributes = {
    "data-change": changeOf(row),
    "data-side": side,
    title: describe(row, side, diff),
  };
  if (form === "unified")
    return { cells: [signedCode(row, side, diff), source], attributes };
  const { opcode, name, target, args, shape } = nodeParts(row, side);
  return {
    cells: [[sign(row, side), opcode], name, target, args, shape, source],
    attributes,
  };
}

/**
 * @param {import("./layout.js").Heading} line
 * @param {Fx.Diff} diff
 * @returns {Fx.Row}
 */
function heading({ hunk: [, , module, look], repeats }, diff) {
  const title = `The same change in ${repeats} places. Click to show each.`;
  const cell = [
    h("b", {}, diff.titles[look]),
    repeats > 1 && h("span", { class: "badge", title }, `×${repeats}`),
    module && h("span", { class: "quiet" }, ` in ${module}`),
  ];
  return { cells: [cell], attributes: { "data-heading": true } };
}

/** @param {import("./layout.js").Gap} line @returns {Fx.Row} */
function gap({ start, end, changed }) {
  const text = changed
    ? `${counted(end - start, "more node")}, ${grouped(changed)} with changes`
    : counted(end - start, "unchanged node");
  return {
    cells: [`⋯ ${text}`],
    attributes: { "data-gap": true, title: "Click to show" },
  };
}

/** @param {Fx.DiffRow} row @param {Fx.Side} side @param {Fx.Diff} diff */
function signedCode(row, side, diff) {
  const title = describe(row, side, diff);
  return h(
    "span",
    { class: "node", title },
    sign(row, side),
    nodeCode(nodeParts(row, side)),
  );
}

/** @param {Fx.DiffRow} row */
function changeOf(row) {
  return looksUnchanged(row) ? "rewired" : row[0];
}

/** @param {Fx.DiffRow} row @param {Fx.Side} side */
function sign(row, side) {
  const hasTwoLines = changeOf(row) === "changed";
  const shown = hasTwoLines ? (side === "before" ? "removed" : "added") : row[0];
  return h("span", { class: "sign" }, shown !== "same" && CHANGES[shown].sign);
}

/**
 * The tooltip.
 * @param {Fx.DiffRow} row
 * @param {Fx.Side} side
 * @param {Fx.Diff} diff
 */
function describe(row, side, diff) {
  const code = h("span", {}, wholeCode(nodeOf(row, side))).textContent;
  return [code, ...factsOf(row, side, diff)].join("\n");
}

/**
 * What a row's line does not say: what changed, and where the node comes from.
 * @param {Fx.DiffRow} row
 * @param {Fx.Side} side
 * @param {Fx.Diff} diff
 */
export function factsOf(row, side, diff) {
  const node = nodeOf(row, side);
  const [, , , , , , , scope, more] = node;
  const places = sourcesOf(node).map(([module, line]) =>
    [diff.modules[module], diff.lines[line]?.label].filter(Boolean).join(" at "),
  );
  const isNamesake = looksUnchanged(row) && row[3].includes("inputs");
  return [
    isNamesake && "Reads another node of the same name",
    !isNamesake && row[3].length > 0 && `Changed: ${row[3].join(", ")}`,
    scope && `In the subgraph ${scope}`,
    places.some(Boolean) && `From ${places.filter(Boolean).join(" and ")}`,
    more?.rule && `Made by the rule ${more.rule}`,
  ].filter(Boolean);
}
