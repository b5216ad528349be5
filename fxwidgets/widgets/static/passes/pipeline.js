/** The list of passes by stage, under a sparkline of the number of nodes. */

import { checkbox, searchBox, toggle, twisty } from "../parts/controls.js";
import { fill, h, svg, whenChanged } from "../parts/dom.js";
import { toned } from "../parts/evidence.js";
import { counted, duration, grouped, isWithin, matches } from "../parts/format.js";
import { List } from "../parts/list.js";
import { prose } from "../parts/prose.js";
import { endOf, isFaulty, isIdle, isStep, tallyLabel } from "./labels.js";

/**
 * A pass, or the heading of the stage that starts at that pass.
 * @typedef {{index: number, heading: boolean, open: boolean | null, depth: number}} Row
 */

/**
 * @param {Fx.Session} session
 * @param {(since: number, last: number) => void} compare
 */
export function pipelinePane(session, compare) {
  /** @type {Set<string>} */
  const closed = new Set();
  let filter = "";
  let edits = 0;
  /** @type {Fx.Pass[]} */
  let passes = [];
  let chosen = { first: 0, last: 0 };
  /** @type {(pass: Fx.Pass) => boolean} */
  let concerns = () => true;

  /** @type {List<Row>} */
  const list = new List({
    label: "Passes",
    role: "treegrid",
    eager: true,
    draw,
    pick,
    press,
  });
  list.columns = [
    { width: "minmax(0, 1fr)" },
    { width: "auto", look: "number" },
    { width: "54px", look: "number quiet" },
  ];
  const idleLabel = h("span");
  const idle = checkbox(idleLabel, changed);
  const search = searchBox("Filter passes", (text) => {
    filter = text;
    changed();
  });
  const spark = h("div", { class: "sparkline" });
  const tools = h("div", { class: "toolbar" }, search, idle.element);
  const element = h("div", { class: "pipeline" }, tools, spark, list.element);

  function changed() {
    edits++;
    session.redraw();
  }

  /** @param {Row} row */
  function flip(row) {
    toggle(closed, keyOf(row));
    changed();
  }

  /** @param {Row} row @returns {Fx.Row} */
  function draw(row) {
    const pass = passes[row.index];
    const { depth } = row;
    const aria = {
      "aria-level": depth + 1,
      "aria-expanded": row.open !== null && String(row.open),
    };
    const name = h(
      "span",
      {
        class: "tree-name",
        style: { "--depth": Math.max(0, depth - 0.5) },
        title: row.heading ? null : `${pass.name}: ${pass.effect}`,
      },
      twisty(row.open, () => flip(row)),
      !row.heading && isFaulty(pass) && toned("bad", "✕ "),
      row.heading
        ? h("b", {}, prose(pass.stage))
        : [
            h("span", {}, prose(pass.title)),
            pass.title !== pass.name &&
              pass.kind !== "between" &&
              h("span", { class: "real-name" }, pass.name),
          ],
    );
    if (row.heading)
      return { cells: [name], attributes: { ...aria, "data-heading": true } };
    return {
      cells: [
        name,
        // The changes of a wrapper are counted at the steps inside it.
        row.open === null && pass.tally && tallyLabel(pass.tally, "signs"),
        duration(pass.seconds),
      ],
      selected: chosen.first <= row.index && row.index <= chosen.last,
      attributes: {
        ...aria,
        "data-pass": row.index,
        "data-faint": isIdle(pass) || !concerns(pass),
      },
    };
  }

  /** @param {Row} row @param {MouseEvent | KeyboardEvent} event */
  function pick(row, event) {
    if (row.heading) {
      if (!("key" in event) || event.key === "Enter") flip(row);
    } else if (event.shiftKey && session.live) {
      compare(Math.min(chosen.first, row.index), Math.max(chosen.first, row.index));
    } else {
      compare(row.index, row.index);
    }
  }

  /** @param {Row} row @param {string} key */
  function press(row, key) {
    const flips = row.open !== null && key === (row.open ? "ArrowLeft" : "ArrowRight");
    if (flips) flip(row);
    return flips;
  }

  const redraw = whenChanged(
    /**
     * @param {Fx.Parts["passes"]} data
     * @param {number} first
     * @param {number} last
     * @param {string | null} module
     * @param {number} _edits
     */
    (data, first, last, module, _edits) => {
      const moved = passes !== data.rows || last !== chosen.last;
      passes = data.rows;
      chosen = { first, last };
      concerns = (pass) =>
        !module || pass.touched.some((m) => isWithin(data.modules[m], module));
      if (moved) openTo(passes, last, closed);
      const rows = visibleRows(
        passes,
        filter ? new Set() : closed,
        (pass, index) =>
          matches(
            filter,
            pass.name,
            pass.title,
            pass.stage,
            ...pass.rules.map(([r]) => r),
          ) &&
          (idle.box.checked ||
            index === last ||
            (!isIdle(pass) && isStep(passes, index))),
        (index) => idle.box.checked || index === last,
      );
      const place = rows.findIndex((row) => !row.heading && row.index === last);
      const folded = passes.filter((pass, i) => isIdle(pass) || !isStep(passes, i));
      idleLabel.textContent = `${grouped(folded.length)} more`;
      idleLabel.title = "Passes that changed nothing, and those that only run others";
      fill(spark, sparkline(passes, last));
      list.show(rows, moved ? place : -1);
      if (moved) list.reveal(place);
    },
  );

  return {
    element,
    /** @param {Fx.Parts["passes"]} data @param {number} first @param {number} last */
    show(data, first, last) {
      const { module, node } = session.selection;
      redraw(data, first, last, node === null ? module : null, edits);
    },
  };
}

/** @param {Pick<Row, "index" | "heading">} row */
function keyOf({ index, heading }) {
  return `${heading ? "stage" : "pass"} ${index}`;
}

/**
 * Whether a heading goes above this pass. Nested passes stay under their parent's.
 * @param {Fx.Pass[]} passes
 */
function stageStarts(passes) {
  const outer = [...passes.keys()].filter((index) => passes[index].depth === 0);
  return outer.filter(
    (index, place) => passes[outer[place - 1]]?.stage !== passes[index].stage,
  );
}

/** @param {Fx.Pass[]} passes @param {number} index @param {Set<string>} closed */
function openTo(passes, index, closed) {
  const stage = stageStarts(passes).findLast((start) => start <= index) ?? 0;
  closed.delete(keyOf({ index: stage, heading: true }));
  for (let above = stage; above < index; above++) {
    if (endOf(passes, above) > index)
      closed.delete(keyOf({ index: above, heading: false }));
  }
}

/**
 * @param {Fx.Pass[]} passes
 * @param {Set<string>} closed
 * @param {(pass: Fx.Pass, index: number) => boolean} wanted
 * @param {(index: number) => boolean} nests Whether a wrapper has a row of its own.
 */
function visibleRows(passes, closed, wanted, nests) {
  /**
   * The wanted passes in a range, and the passes that enclose them.
   * @param {number} start
   * @param {number} end
   * @param {number} depth
   * @returns {Row[]}
   */
  function within(start, end, depth) {
    const rows = [];
    for (let index = start; index < end; index = endOf(passes, index)) {
      const inner = within(
        index + 1,
        endOf(passes, index),
        depth + Number(nests(index)),
      );
      if (inner.length > 0 && !nests(index)) rows.push(inner);
      else if (inner.length > 0 || wanted(passes[index], index))
        rows.push(above(inner, index, depth));
    }
    return rows.flat();
  }

  /**
   * @param {Row[]} inner
   * @param {number} index
   * @param {number} depth
   * @returns {Row[]}
   */
  function above(inner, index, depth) {
    const heading = depth === 0;
    const open = inner.length > 0 ? !closed.has(keyOf({ index, heading })) : null;
    return [{ index, heading, open, depth }, ...(open ? inner : [])];
  }

  return stageStarts(passes).flatMap((start, place, starts) => {
    const inner = within(start, starts[place + 1] ?? passes.length, 1);
    return inner.length > 0 ? above(inner, start, 0) : [];
  });
}

/**
 * The number of nodes after each pass that changed the graph.
 * @param {Fx.Pass[]} passes
 * @param {number} chosen
 */
function sparkline(passes, chosen) {
  const steps = [...passes.keys()].filter((i) => passes[i].tally && isStep(passes, i));
  if (steps.length < 2) return null;
  const most = steps.reduce((most, index) => Math.max(most, passes[index].after), 1);
  const end = endOf(passes, chosen);
  const bars = steps.map((index, x) =>
    svg("rect", {
      x,
      y: 1 - passes[index].after / most,
      width: 0.85,
      height: passes[index].after / most,
      "data-chosen": chosen <= index && index < end,
    }),
  );
  const description = "Nodes after each pass that changed the graph";
  const shape = { viewBox: `0 0 ${steps.length} 1`, preserveAspectRatio: "none" };
  return [
    svg("svg", { ...shape, role: "img" }, svg("title", {}, description), bars),
    h("span", { class: "quiet" }, `up to ${counted(most, "node")}`),
  ];
}
