/** The Passes tab: the pipeline on the left, and the chosen pass's diff beside it. */

import { fill, h, whenChanged } from "../parts/dom.js";
import { empty } from "../parts/notices.js";
import { diffPane } from "./diff.js";
import { pipelinePane } from "./pipeline.js";

/** @param {Fx.Session} session @returns {Fx.View} */
export function passesTab(session) {
  /** The diff covers the passes from `since` on, while `last` stays selected. */
  let range = { since: -1, last: -1 };

  /** @param {number} since @param {number} last */
  function compare(since, last) {
    range = { since, last };
    session.select({ pass: last, node: null });
  }

  const pipeline = pipelinePane(session, compare);
  const diff = diffPane(session, compare);
  const panes = h("div", { class: "passes" }, pipeline.element, diff.element);
  const nothing = empty(
    "No passes",
    "Each step of the pipeline is listed here, if the run exports the model and gets a graph to work on.",
  );
  const element = h("div");
  const place = whenChanged((/** @type {HTMLElement} */ shown) => fill(element, shown));

  function update() {
    const passes = session.part("passes").value;
    place(passes?.rows.length ? panes : nothing);
    if (!passes?.rows.length) return;
    const selected = session.selection.pass ?? passes.rows.length;
    const last = selected < passes.rows.length ? selected : (passes.opening ?? 0);
    const first = range.last === last ? range.since : last;
    pipeline.element.hidden = passes.rows.length === 1;
    pipeline.show(passes, first, last);
    diff.show(passes.rows, first, last);
  }

  return { element, update };
}
