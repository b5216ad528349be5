/** One limit: what it is, what happens past it, its line, and the run that shows it. */

import { button } from "../parts/controls.js";
import { h } from "../parts/dom.js";
import { excerptView } from "../parts/evidence.js";
import { prose } from "../parts/prose.js";

/** @param {Fx.Limit} limit @param {Fx.Session} session */
export function limitView(limit, session) {
  const { line, excerpt, module, evidence, selection } = limit;
  const effect = h("span", { class: "effect", title: limit.hint }, limit.effect);
  const name =
    module &&
    button(module, () => session.select({ ...selection, line: null }), {
      class: "link",
      title: "Select it in every tab",
    });
  const where =
    line &&
    button(h("code", {}, line.label), () => session.select(selection), {
      class: "link where",
      title: `Select this line of ${line.file}`,
    });
  const rerun =
    limit.hasInputs &&
    session.progress &&
    button(
      `Add its inputs and ${session.hasFixes ? "fix" : "run"} again`,
      () => session.order(["add inputs", limit.index, limit.text]),
      { "data-command": true, title: "They stay among this explorer's input sets" },
    );

  return h(
    "div",
    { class: "limit", "data-tone": "caution" },
    h(
      "p",
      { class: "reason" },
      h("span", {}, effect, " ", h("b", {}, prose(limit.text))),
      where,
    ),
    (name || limit.group) &&
      h("p", {}, limit.group && `${limit.group}. `, name && ["Caused by ", name, "."]),
    excerpt && excerptView(excerpt, { marked: line?.line, tone: "caution" }),
    (evidence || rerun) &&
      h("div", { class: "evidence" }, h("p", {}, evidence && prose(evidence)), rerun),
  );
}
