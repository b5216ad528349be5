/** A node as text, with the tokens marked that differ from its other version. */

import { h } from "../parts/dom.js";
import { nodeOf } from "./layout.js";

const TOKEN = /[\w.…#/]+|[^\w.]/g;
const MOST_PAIRS = 40_000;

/**
 * The parts of one side of a row. Only the aspects that changed are compared, since a
 * retrace renames nodes without changing them.
 *
 * @param {Fx.DiffRow} row
 * @param {Fx.Side} side
 */
export function nodeParts(row, side) {
  const [name, opcode, target, args, shape, , , , more] = nodeOf(row, side);
  const other = row[side === "before" ? 2 : 1];

  /**
   * @param {string} text
   * @param {string | undefined} otherText
   * @param {string[]} aspects
   */
  const part = (text, otherText, ...aspects) =>
    otherText !== undefined && aspects.some((aspect) => row[3].includes(aspect))
      ? marked(text, otherText)
      : text;

  return {
    name: more?.label ?? name,
    opcode,
    target: part(target, other?.[2], "operator"),
    // A new input may have the old one's name, so that comparing texts finds nothing.
    args:
      args === other?.[3]
        ? tokensOf(args).map((each) =>
            row[4]?.includes(each) ? h("mark", {}, each) : each,
          )
        : part(args, other?.[3], "arguments", "inputs"),
    shape: shape && part(shape, other?.[4], "shape", "dtype"),
  };
}

/**
 * As `GraphNode.__str__` writes it.
 * @param {ReturnType<typeof nodeParts>} parts
 * @returns {Fx.Child}
 */
export function nodeCode({ name, opcode, target, args, shape }) {
  if (opcode === "output") return [h("b", {}, "return "), args];
  const typed = [name, shape && h("span", { class: "shape" }, ": ", shape), " = "];
  if (opcode === "placeholder") return [typed, "input"];
  return [typed, h("b", {}, target), opcode !== "get_attr" && ["(", args, ")"]];
}

/**
 * The selection that stands for a node.
 * @param {Fx.GraphNode} node
 * @param {Fx.NodeTables} tables
 * @returns {Partial<Fx.Selection>}
 */
export function nodeSelection([name, , , , , module, line], { modules, lines }) {
  const where = lines[line];
  return {
    node: name,
    module: modules[module],
    line: where && [where.file, where.line],
  };
}

/**
 * The indices of every module and line that a node comes from, the main ones first.
 * @param {Fx.GraphNode} node
 * @returns {[module: number, line: number][]}
 */
export function sourcesOf([, , , , , module, line, , more]) {
  return [[module, line], ...(more?.sources ?? [])];
}

/**
 * A node with nothing shortened.
 * @param {Fx.GraphNode} node
 */
export function wholeCode([name, opcode, target, args, shape, , , , more]) {
  return nodeCode({ name, opcode, target, args: more?.args ?? args, shape });
}

/** @param {string} text @returns {string[]} */
function tokensOf(text) {
  return text.match(TOKEN) ?? [];
}

/** @param {string} text @param {string} other @returns {Fx.Child} */
function marked(text, other) {
  const tokens = tokensOf(text);
  const kept = common(tokens, tokensOf(other));
  return tokens.map((token, place) => (kept[place] ? token : h("mark", {}, token)));
}

/**
 * Which of `ours` are in a longest subsequence shared with `theirs`.
 * @param {string[]} ours
 * @param {string[]} theirs
 */
function common(ours, theirs) {
  if (ours.length * theirs.length > MOST_PAIRS) {
    const present = new Set(theirs);
    return ours.map((token) => present.has(token));
  }
  const longest = Array.from(
    { length: ours.length + 1 },
    () => new Uint16Array(theirs.length + 1),
  );
  for (let i = ours.length - 1; i >= 0; i--) {
    for (let j = theirs.length - 1; j >= 0; j--) {
      longest[i][j] =
        ours[i] === theirs[j]
          ? longest[i + 1][j + 1] + 1
          : Math.max(longest[i + 1][j], longest[i][j + 1]);
    }
  }
  const kept = ours.map(() => false);
  for (let i = 0, j = 0; i < ours.length && j < theirs.length; ) {
    if (ours[i] === theirs[j]) {
      kept[i++] = true;
      j++;
    } else if (longest[i + 1][j] >= longest[i][j + 1]) {
      i++;
    } else {
      j++;
    }
  }
  return kept;
}
