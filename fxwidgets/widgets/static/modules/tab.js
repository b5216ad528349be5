/**
 * The Modules tab: a tree table of shapes and statuses, and the selected row's detail.
 */

import { toggle, twisty } from "../parts/controls.js";
import { fill, h, whenChanged } from "../parts/dom.js";
import { List } from "../parts/list.js";
import { empty } from "../parts/notices.js";
import { ALL_SETS, ALWAYS } from "./columns.js";
import { moduleDetail } from "./detail.js";
import { guessesLegend, rowBadges, rowName } from "./notation.js";
import { noisePlot } from "./plot.js";
import { moduleToolbar } from "./toolbar.js";
import { buildTree, Folding, filteredRows, sortedRows } from "./tree.js";
import { fitColumns } from "./widths.js";

/**
 * @typedef {import("./tree.js").Row} Row
 * @typedef {import("./tree.js").Tree} Tree
 * @typedef {import("./tree.js").Module} Module
 */

const CULPRITS_OPENED = 3;
const TESTED_OPENED = 8;

/** @param {Fx.Session} session @returns {Fx.View} */
export function modulesTab(session) {
  const folding = new Folding();
  const tools = moduleToolbar(session, { changed, expand, collapse });
  const detail = moduleDetail(session);
  const plot = noisePlot(session);
  const notice = h("div");
  /** @type {List<Row>} */
  const list = new List({
    label: "Modules",
    role: "treegrid",
    eager: true,
    draw,
    pick,
    press,
  });
  const element = h(
    "div",
    { class: "modules" },
    tools.element,
    plot.element,
    list.element,
    notice,
    detail.element,
  );
  let edits = 0;
  let columns = ALWAYS;
  /** @type {import("./columns.js").Context} */
  let context = {
    cells: [],
    inputSet: ALL_SETS,
    testing: new Set(),
    limited: [],
    minSqnr: null,
    detail: { tensors: 1, hasType: true, status: 0 },
  };
  new ResizeObserver(() => session.redraw()).observe(list.element);

  function changed() {
    edits++;
    session.redraw();
  }

  function expand() {
    const rows = session.part("modules").value?.rows ?? [];
    folding.opened = new Set(rows.map(([path]) => path));
    tools.sorting = null;
    changed();
  }

  function collapse() {
    folding.opened = new Set([""]);
    folding.unfolded.clear();
    tools.sorting = null;
    changed();
  }

  /** @param {Set<string>} set @param {Row} row */
  function flip(set, row) {
    toggle(set, row.module.path);
    changed();
  }

  /** @param {Row} row @returns {Fx.Row} */
  function draw(row) {
    const { module, folded, depth, open } = row;
    /** @param {Event} event */
    const onclick = (event) => {
      event.stopPropagation();
      flip(folding.unfolded, row);
    };
    const title = folded
      ? "Identical layers. Click to list each."
      : "Click to fold them.";
    const name = h(
      "span",
      { class: "tree-name", style: { "--depth": depth }, title: module.path },
      twisty(open, () => flip(folding.opened, row)),
      rowName(row),
      rowBadges(row, context.limited).map((text) =>
        text === "limit"
          ? h("span", { class: "badge", "data-tone": "caution" }, text)
          : h("span", { class: "badge", title, onclick }, text),
      ),
    );
    return {
      cells: [name, ...columns.map((column) => column.cell(module, context))],
      selected: module.path === session.selection.module,
      attributes: {
        "aria-level": depth + 1,
        "aria-expanded": open !== null && String(open),
        "data-path": module.path,
        "data-status": context.testing.has(module.path)
          ? "testing"
          : module.status.name,
        "data-faint": row.faint,
        "data-limited": context.limited.includes(module.path),
      },
    };
  }

  /** @param {{module: Module}} row */
  function pick({ module }) {
    session.select(
      { module: module.path, line: null, node: null },
      { source: "modules" },
    );
    changed();
  }

  /** @param {Row} row @param {string} key */
  function press(row, key) {
    if (key === (row.open ? "ArrowLeft" : "ArrowRight") && row.open !== null) {
      flip(folding.opened, row);
    } else if (key === "ArrowLeft" && row.module.parent && !row.ranked) {
      pick({ module: row.module.parent });
    } else if (key === " " && row.run.length > 0) {
      flip(folding.unfolded, row);
    } else {
      return false;
    }
    return true;
  }

  const treeOf = whenChanged((/** @type {Fx.Modules} */ data) => {
    const tree = buildTree(data);
    tools.offer(data, [...tree.byPath.values()]);
    return tree;
  });

  /** Expands the ancestors of culprits, and of modules selected, tested or limited. */
  const openTo = whenChanged((/** @type {Tree} */ tree, /** @type {string} */ json) => {
    /** @type {string[]} */
    const paths = JSON.parse(json);
    const pinned = paths.flatMap((path) => tree.byPath.get(path) ?? []);
    const culprits = tree.culprits.slice(0, CULPRITS_OPENED);
    // Until the user changes the table, rows that a search expanded collapse again.
    if (edits === 0) folding.start(tree, culprits.length > 0);
    for (const module of [...culprits, ...pinned]) folding.openTo(module);
    return pinned;
  });

  const show = whenChanged(
    /**
     * @param {Fx.Modules} data
     * @param {Module[]} pinned
     * @param {string[] | undefined} testing
     * @param {number} _edits
     * @param {number} _width
     */
    (data, pinned, testing, _edits, _width) => {
      const tree = treeOf(data);
      context = {
        ...context,
        cells: data.cells,
        inputSet: tools.inputSet,
        testing: new Set(testing),
        minSqnr: data.noise?.minSqnr ?? null,
      };
      const rows = rowsOf(tree, pinned);
      list.element.hidden = rows.length === 0;
      const fitted = fitColumns(list.element, rows, tools.columns(), context);
      [columns, context.detail] = [fitted.columns, fitted.detail];
      list.element.toggleAttribute("data-scrolls", fitted.scrolls);
      list.columns = [{ title: "module", width: fitted.name }, ...columns];
      list.show(
        rows,
        rows.findIndex((row) => row.module.path === session.selection.module),
      );
      fill(notice, rows.length === 0 ? nothing(tree) : guessesLegend(data.cells));
      return rows;
    },
  );

  /** @param {Tree} tree @param {Module[]} pinned */
  function rowsOf(tree, pinned) {
    const { filter, sorting } = tools;
    if (sorting) return sortedRows(tree, filter, context.testing, sorting);
    if (filter) return filteredRows(tree, filter, context.testing);
    return folding.rows(tree, pinned, context.testing, context.limited);
  }

  /** @param {Tree} tree */
  function nothing(tree) {
    return tree.roots.length > 0
      ? empty("No module matches", "The filter matches paths, types and statuses.")
      : empty("No modules yet", "They appear once the model has run in eager mode.");
  }

  /** @type {Module | undefined} */
  let revealed;
  const rewind = whenChanged((/** @type {unknown} */ _sorting) => list.reveal(0));

  function update() {
    const data = session.part("modules").value;
    if (!data) return;
    const tree = treeOf(data);
    const { module: path } = session.selection;
    const testing = session.progress?.modules;
    const limits = session.part("verdict").value?.limits ?? [];
    const limited = limits.flatMap(({ selection }) => selection.module ?? []);
    context.limited = limited;
    const pinned = openTo(
      tree,
      JSON.stringify([...(testing ?? []).slice(0, TESTED_OPENED), path, ...limited]),
    );
    const rows = show(data, pinned, testing, edits, list.element.clientWidth);
    rewind(tools.sorting);
    if (pinned[0] !== revealed)
      list.reveal(rows.findIndex((row) => row.module === pinned[0]));
    revealed = pinned[0];
    tools.update();
    plot.show(tree, data.noise);
    detail.show(path === null ? undefined : tree.byPath.get(path), data.pageSize);
  }

  return { element, update };
}
