/** The selected node's history: its source line, then each pass that changed it. */

import { button } from "../parts/controls.js";
import { fill, h, whenChanged } from "../parts/dom.js";
import { fullName } from "./labels.js";
import { historyOf, nodeAt } from "./lineage.js";
import { nodeSelection, sourcesOf } from "./nodes.js";

const NODES_NAMED = 4;

/** @param {Fx.Session} session @returns {Fx.View} */
export function historyView(session) {
  const element = h("div", { class: "history", hidden: true });

  const show = whenChanged(
    /**
     * @param {Fx.Lineage} lineage
     * @param {Fx.Pass[]} passes
     * @param {string} node
     * @param {number} pass
     * @param {Fx.Side} side
     */
    (lineage, passes, node, pass, side) => {
      const events = historyOf(lineage, passes, { pass, node, side });
      const own = nodeAt(lineage, passes, { pass, node, side });
      const lines = own ? sourcesOf(own).map(([, line]) => lineage.lines[line]) : [];
      const origins = [...new Set(lines)].filter((line) => line !== null);
      const entries = [
        origins.length > 0 &&
          entry(
            origins.map(({ label }) => label).join(" and "),
            origins.map(({ text }) =>
              h("code", { class: "clipped", title: text }, text),
            ),
          ),
        events.map((event) => eventEntry(event, passes[event.pass], lineage, session)),
      ];
      fill(
        element,
        h("b", {}, "History of ", h("code", {}, own?.[8]?.label ?? node)),
        h("ol", { tabindex: 0 }, entries),
      );
      return events.length > 0;
    },
  );

  function update() {
    const { node, pass } = session.selection;
    const passes = session.part("passes").value?.rows ?? [];
    const lineage =
      node !== null &&
      pass !== null &&
      pass < passes.length &&
      session.answer(["lineage"])?.value;
    element.hidden = !(lineage && show(lineage, passes, node, pass, session.side));
  }

  return { element, update };
}

/** @param {string} title @param {Fx.Child} content */
function entry(title, content) {
  return h(
    "li",
    {},
    h("span", { class: "quiet clipped", title }, title),
    h("span", { class: "group" }, content),
  );
}

/**
 * @param {import("./lineage.js").Event} event
 * @param {Fx.Pass} pass
 * @param {Fx.Lineage} lineage
 * @param {Fx.Session} session
 */
function eventEntry({ pass: index, kind, nodes, side }, pass, lineage, session) {
  const buttons = nodes.slice(0, NODES_NAMED).map((node) => {
    const [name, opcode, target, , , , , , more] = node;
    const select = () =>
      session.select({ ...nodeSelection(node, lineage), pass: index }, { side });
    const label = opcode.startsWith("call_")
      ? target.replace(/\.default$/, "")
      : (more?.label ?? name);
    return button(h(kind === "removed" ? "s" : "span", {}, label), select, {
      title: `${name}: ${kind}${more?.rule ? `, by the rule ${more.rule}` : ""}`,
    });
  });
  const rest = nodes.length - buttons.length;
  return entry(fullName(pass), [
    kind === "removed" && "removed",
    buttons,
    rest > 0 && `+${rest}`,
  ]);
}
