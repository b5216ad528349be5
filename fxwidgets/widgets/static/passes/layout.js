/** Which lines of a diff are shown, and which are folded. No DOM. */

/**
 * @typedef {"unified" | "split" | "table"} Form
 * @typedef {{kind: "hunk", hunk: Fx.Hunk, repeats: number}} Heading
 * @typedef {{kind: "gap", start: number, end: number, changed: number}} Gap
 * @typedef {{kind: "nodes", before: Fx.DiffRow | null, after: Fx.DiffRow | null}} Nodes
 *   The rows that give the line its `before` node and its `after` node.
 * @typedef {Heading | Gap | Nodes} Line
 *
 * @typedef {object} Choices
 * @property {Form} form
 * @property {boolean} whole Whether to show every row.
 * @property {((node: Fx.GraphNode) => boolean) | null} scope Only these nodes' changes.
 * @property {[number, number][]} unfolded Ranges of rows to show in any case.
 * @property {Set<number>} repeated The `look` of each hunk to list every time.
 */

const CONTEXT = 1;

/** @param {Fx.Diff} diff @param {Choices} choices @returns {Line[]} */
export function linesOf(diff, choices) {
  const { rows } = diff;
  const { shown, headings } = choose(diff, choices);
  /** @type {Line[]} */
  const lines = [];
  for (let start = 0, end = 1; start < rows.length; start = end++) {
    while (
      end < rows.length &&
      shown[end] === shown[start] &&
      !(shown[end] && headings.has(end))
    )
      end++;
    const run = rows.slice(start, end);
    if (!shown[start]) {
      const changed = run.filter(([kind]) => kind !== "same").length;
      lines.push({ kind: "gap", start, end, changed });
      continue;
    }
    const heading = headings.get(start);
    if (heading) lines.push(heading);
    for (const line of choices.form === "split" ? paired(run) : stacked(run))
      lines.push(line);
  }
  return lines;
}

/**
 * The hunks that change a node in `scope`.
 * @param {Fx.Diff} diff
 * @param {Choices["scope"]} scope
 */
export function hunksIn({ hunks, rows }, scope) {
  if (!scope) return hunks;
  return hunks.filter(([start, end]) =>
    rows
      .slice(start, end)
      .some(
        ([, before, after]) => (before && scope(before)) || (after && scope(after)),
      ),
  );
}

/** @param {Fx.Diff} diff @param {Choices} choices */
function choose(diff, { whole, scope, unfolded, repeated }) {
  const shown = new Uint8Array(diff.rows.length).fill(whole ? 1 : 0);
  for (const [start, end] of unfolded) shown.fill(1, start, end);
  /** By the row that each goes above. @type {Map<number, Heading>} */
  const headings = new Map();
  /** @type {Map<number, Heading>} */
  const firsts = new Map();
  for (const hunk of hunksIn(diff, scope)) {
    const [start, end, , look] = hunk;
    const first = firsts.get(look);
    const askedFor = repeated.has(look) || shown.subarray(start, end).includes(1);
    if (first && !askedFor) {
      first.repeats++;
      continue;
    }
    /** @param {number} place */
    const isContext = (place) => diff.rows[place]?.[0] === "same";
    const from =
      isContext(start - CONTEXT) && !shown[start - CONTEXT] ? start - CONTEXT : start;
    shown.fill(1, from, isContext(end) ? end + CONTEXT : end);
    /** @type {Heading} */
    const heading = { kind: "hunk", hunk, repeats: 1 };
    headings.set(from, heading);
    if (!first) firsts.set(look, heading);
  }
  return { shown, headings };
}

/**
 * A changed node takes two lines, unless they would be the same.
 * @param {Fx.DiffRow[]} rows
 * @returns {Nodes[]}
 */
function stacked(rows) {
  /** @type {Nodes[]} */
  const lines = [];
  for (const row of rows) {
    const [kind] = row;
    if (kind === "removed" || (kind === "changed" && !looksUnchanged(row)))
      lines.push({ kind: "nodes", before: row, after: null });
    if (kind !== "removed") lines.push({ kind: "nodes", before: null, after: row });
  }
  return lines;
}

/**
 * Added nodes go beside the removed ones before them.
 * @param {Fx.DiffRow[]} rows
 * @returns {Nodes[]}
 */
function paired(rows) {
  /** @type {Nodes[]} */
  const lines = [];
  let vacant = 0;
  for (const row of rows) {
    const [kind] = row;
    if (kind === "removed") {
      lines.push({ kind: "nodes", before: row, after: null });
    } else if (kind === "added" && vacant < lines.length) {
      lines[vacant++].after = row;
    } else {
      vacant = lines.push({
        kind: "nodes",
        before: kind === "added" ? null : row,
        after: row,
      });
    }
  }
  return lines;
}

/**
 * An unchanged node is only sent as `after`.
 * @param {Fx.DiffRow} row
 * @param {Fx.Side} side
 */
export function nodeOf([, before, after], side) {
  return /** @type {Fx.GraphNode} */ (side === "before" ? (before ?? after) : after);
}

/**
 * Whether both sides of a changed row have the same text, as when a node reads another
 * node of the same name.
 * @param {Fx.DiffRow} row
 */
export function looksUnchanged([kind, before, after]) {
  return (
    kind === "changed" && [0, 2, 3, 4].every((part) => before?.[part] === after?.[part])
  );
}
