/**
 * The widths of the module table's columns. Each row is a grid of its own, so the
 * browser cannot work them out. No name or shape is cut: where room is short, the table
 * leaves out whole things, and in the end it scrolls.
 */

import { ruler } from "../parts/ruler.js";
import { cellOf, errorText, tensorsText } from "./columns.js";
import { rowBadges, rowName, statusForms, TESTING } from "./notation.js";

/**
 * @typedef {import("./columns.js").Column} Column
 * @typedef {import("./columns.js").Context} Context
 * @typedef {import("./columns.js").Detail} Detail
 * @typedef {import("./tree.js").Row} Row
 */

/** From the most to the least. @type {Detail[]} */
const DETAILS = [
  { tensors: 3, hasType: true, status: 0 },
  { tensors: 2, hasType: true, status: 0 },
  { tensors: 1, hasType: true, status: 0 },
  { tensors: 1, hasType: true, status: 1 },
  { tensors: 1, hasType: false, status: 0 },
  { tensors: 1, hasType: false, status: 1 },
  { tensors: 1, hasType: false, status: 2 },
];
const [TWISTY_PX, BADGE_PX, SORT_MARK_PX, SLACK_PX] = [18, 18, 12, 2];

/**
 * The most detail that fits, and the columns for it, the first included.
 * @param {HTMLElement} list
 * @param {Row[]} rows
 * @param {Column[]} offered
 * @param {Context} context
 */
export function fitColumns(list, rows, offered, context) {
  const style = getComputedStyle(list);
  /** @param {string} name */
  const pixels = (name) => Number.parseFloat(style.getPropertyValue(name)) || 0;
  const [small, inset, indent] = ["--small", "--inset", "--indent"].map(pixels);
  // A culprit's row is bold.
  const [plain, bold] = [400, 600].map((weight) => ({
    body: ruler(`${weight} ${style.fontSize} ${style.fontFamily}`),
    small: ruler(`${weight} ${small}px ${style.fontFamily}`),
    number: ruler(`${weight} 12px ${style.fontFamily}`),
  }));
  const mono = ruler(`${small}px ${style.getPropertyValue("--mono")}`);
  const fonts = (/** @type {Row} */ row) =>
    row.module.status.name === "culprit" ? bold : plain;

  /**
   * @template T
   * @param {string} title
   * @param {Iterable<T>} items
   * @param {(item: T) => number} widthOf
   */
  function widest(title, items, widthOf) {
    let most = plain.number(title);
    for (const item of items) most = Math.max(most, widthOf(item));
    return Math.ceil(most + 2 * inset + SLACK_PX);
  }

  const name = widest("module", rows, (row) =>
    rowBadges(row, context.limited).reduce(
      (sum, badge) => sum + plain.number(badge) + BADGE_PX,
      row.depth * indent + TWISTY_PX + fonts(row).body(rowName(row)),
    ),
  );
  const type = widest("type", rows, (row) => fonts(row).body(row.module.type));
  const error = widest("error", rows, (row) =>
    fonts(row).number(errorText(row.module)),
  );
  const measured = new Map(
    offered
      .flatMap(({ measure }) => measure ?? [])
      .map((title) => {
        const text = (/** @type {Row} */ row) => row.module.measures[title]?.[0] ?? "";
        const cells = widest("", rows, (row) => fonts(row).number(text(row)));
        return [title, Math.max(cells, widest(title, [], () => 0) + SORT_MARK_PX)];
      }),
  );
  const [inputs, outputs] = /** @type {const} */ ([1, 2]).map(
    (side) => new Set(rows.map((row) => cellOf(row.module, context, side))),
  );
  const statuses = new Map(rows.map((row) => [row.module.status, fonts(row)]));

  /** @param {Column} column @param {Detail} detail */
  function leastWidth({ title, width, measure }, { tensors, status }) {
    if (measure) return measured.get(measure) ?? 0;
    if (title === "type") return type;
    if (title === "error") return error;
    if (title === "input" || title === "output") {
      const cells = title === "input" ? inputs : outputs;
      return widest(title, cells, (cell) =>
        cell ? mono(tensorsText(cell, tensors)) : 0,
      );
    }
    if (title !== "status") return Number.parseFloat(width);
    const testing = context.testing.size > 0 ? bold.small(TESTING) : 0;
    return widest(title, statuses, ([each, { small }]) =>
      Math.max(testing, small(statusForms(each)[status])),
    );
  }

  const layouts = DETAILS.map((detail) => {
    const columns = offered.filter(({ title }) => detail.hasType || title !== "type");
    const least = [name, ...columns.map((column) => leastWidth(column, detail))];
    return { detail, columns, least, total: least.reduce((a, b) => a + b) };
  });
  const { detail, columns, least, total } =
    layouts.find(({ total }) => total <= list.clientWidth) ??
    layouts[layouts.length - 1];
  /** @param {Column} column @param {number} place */
  const sized = (column, place) => ({
    ...column,
    width: column.width.endsWith("fr")
      ? `minmax(${least[place]}px, ${least[place]}fr)`
      : `${least[place]}px`,
  });
  return {
    detail,
    scrolls: total > list.clientWidth,
    columns: columns.map((column, place) => sized(column, place + 1)),
    name: `minmax(${name}px, ${name}fr)`,
  };
}
