/** The list of a diff's lines. It follows the selection, and selects nodes. */

import { button } from "../parts/controls.js";
import { fill, h, whenChanged } from "../parts/dom.js";
import { counted, isWithin } from "../parts/format.js";
import { List } from "../parts/list.js";
import { hunksIn, linesOf, looksUnchanged, nodeOf } from "./layout.js";
import { nodeSelection, sourcesOf, wholeCode } from "./nodes.js";
import { COLUMNS, drawLine, factsOf } from "./rows.js";

/**
 * @typedef {import("./layout.js").Line} Line
 * @typedef {import("./layout.js").Form} Form
 * @typedef {Pick<Fx.Selection, "module" | "line">} Scope
 */

/** @type {Scope} */
const EVERYWHERE = { module: null, line: null };

/** @param {Fx.Session} session */
export function diffLines(session) {
  /** @type {List<Line>} */
  const list = new List({ label: "Diff", draw, pick });
  const banner = h("div", { class: "banner" });
  /** The selected node, wrapped, since a row has only one line. */
  const detail = h("div", { class: "whole-node" });
  const element = h("div", { class: "lines" }, banner, list.element, detail);
  /** @type {Fx.Diff} */
  let diff;
  /** @type {Form} */
  let form = "unified";
  let scope = EVERYWHERE;
  /** @type {[number, number][]} */
  let unfolded = [];
  /** @type {Set<number>} */
  let repeated = new Set();
  /** @type {{row: Fx.DiffRow, side: Fx.Side} | undefined} */
  let selected;
  let edits = 0;

  function changed() {
    edits++;
    session.redraw();
  }

  /** @param {Line} line */
  function isSelected(line) {
    return (
      line.kind === "nodes" &&
      selected !== undefined &&
      line[selected.side] === selected.row
    );
  }

  /** @param {Line} line */
  function draw(line) {
    return { ...drawLine(line, diff, form), selected: isSelected(line) };
  }

  /** @param {Line} line @param {Event} event */
  function pick(line, event) {
    if (line.kind === "nodes") {
      const onLeft = /** @type {Element} */ (event.target).closest(
        '[data-side="before"]',
      );
      const side = line.after && !onLeft ? "after" : "before";
      const node = nodeOf(/** @type {Fx.DiffRow} */ (line[side]), side);
      return session.select(
        { ...nodeSelection(node, diff), pass },
        { source: "diff", side },
      );
    }
    if (line.kind === "gap") unfolded.push([line.start, line.end]);
    else repeated.add(line.hunk[3]);
    changed();
  }

  /** Resets for another diff, but not when the full diff replaces a partial one. */
  const begin = whenChanged(
    /** @param {Fx.Pass[]} _passes @param {number} _first @param {number} _last */
    (_passes, _first, _last) => {
      unfolded = [];
      repeated = new Set();
      list.reveal(0);
    },
  );

  /** A module or line narrows the diff to its changes. A node does not narrow it. */
  const follow = whenChanged(
    (/** @type {Fx.Diff} */ diff, /** @type {Fx.Selection} */ selection) => {
      selected = find(diff, selection.node, session.side);
      const { row, side = "after" } = selected ?? {};
      detail.tabIndex = row ? 0 : -1;
      fill(
        detail,
        row && [
          h("code", {}, wholeCode(nodeOf(row, side))),
          h("div", { class: "quiet" }, factsOf(row, side, diff).join(" · ")),
        ],
      );
      if (session.source === "diff") return;
      scope = selection.node === null ? selection : EVERYWHERE;
      const place = selected ? diff.rows.indexOf(selected.row) : -1;
      if (place >= 0) unfolded.push([Math.max(0, place - 1), place + 2]);
    },
  );

  const redraw = whenChanged(
    /**
     * @param {Fx.Diff} diff
     * @param {boolean} whole
     * @param {Fx.Selection} _selection
     * @param {Form} _form
     * @param {number} _edits
     */
    (diff, whole, _selection, _form, _edits) => {
      const test = scopeTest(scope, diff);
      const lines = linesOf(diff, { form, whole, scope: test, unfolded, repeated });
      const showAll = button("Show all changes", () => {
        scope = EVERYWHERE;
        changed();
      });
      const loading = `These are the first ${diff.rows.length} nodes. Loading the rest…`;
      fill(
        banner,
        diff.partial
          ? h("span", {}, loading)
          : test && [
              h("span", {}, scopeText(scope, hunksIn(diff, test).length)),
              showAll,
            ],
      );
      element.dataset.form = form;
      list.columns = COLUMNS[form];
      list.show(lines);
      return lines;
    },
  );

  const reveal = whenChanged(
    /** @param {Fx.Diff} _diff @param {Fx.Selection} _selection @param {Form} _form */
    (_diff, _selection, _form) => list.reveal(lines.findIndex(isSelected)),
  );

  /** @type {Line[]} */
  let lines = [];
  let pass = 0;

  return {
    element,
    /**
     * @param {Fx.Diff} shown
     * @param {{passes: Fx.Pass[], first: number, pass: number, form: Form,
     *   whole: boolean}} how
     */
    show(shown, how) {
      ({ pass, form } = how);
      diff = shown;
      begin(how.passes, how.first, pass);
      follow(shown, session.selection);
      lines = redraw(shown, how.whole, session.selection, form, edits);
      if (selected) reveal(shown, session.selection, form);
    },
  };
}

/**
 * A retrace reuses names, so the side that the name was picked on goes first.
 * @param {Fx.Diff} diff
 * @param {string | null} name
 * @param {Fx.Side} likely
 */
function find(diff, name, likely) {
  if (name === null) return undefined;
  for (const side of /** @type {const} */ ([likely, "after", "before"])) {
    const row = diff.rows.find(
      (row) =>
        nodeOf(row, side)?.[0] === name && (side === "after" || row[0] !== "added"),
    );
    // A node that stayed as it was has one line in the unified form, its line after.
    if (!row) continue;
    const hasOneLine = ["same", "moved"].includes(row[0]) || looksUnchanged(row);
    return { row, side: hasOneLine ? "after" : side };
  }
  return undefined;
}

/**
 * @param {Scope} scope
 * @param {Fx.Diff} diff
 * @returns {((node: Fx.GraphNode) => boolean) | null}
 */
function scopeTest({ module, line }, diff) {
  if (!module && !line) return null;
  const modules = diff.modules.map((path) => isWithin(path, module ?? ""));
  const lines = diff.lines.map(
    (at) => !line || (at?.file === line[0] && at.line === line[1]),
  );
  return (node) => sourcesOf(node).some(([from, at]) => modules[from] && lines[at]);
}

/** @param {Scope} scope @param {number} found */
function scopeText({ module, line }, found) {
  const place = [line && `line ${line[1]}`, module].filter(Boolean).join(" of ");
  return `${found ? counted(found, "change") : "No changes"} in ${place}`;
}
