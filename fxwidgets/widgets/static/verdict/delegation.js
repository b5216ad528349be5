/** The operators that no delegate took, each with its modules and its line. */

import { button } from "../parts/controls.js";
import { h } from "../parts/dom.js";
import { table } from "../parts/evidence.js";
import { counted, grouped } from "../parts/format.js";

const MODULES_NAMED = 4;

/** @param {Fx.LeftBehind[]} rows @param {Fx.Session} session */
export function leftBehindTable(rows, session) {
  const hasLines = rows.some(({ line }) => line);
  return table(
    ["operator", "count", "module", ...(hasLines ? ["line", "source"] : [])],
    rows.map(({ op, count, modules, line }) => [
      h("code", {}, op),
      grouped(count),
      links(modules, session),
      ...(line
        ? [h("span", { title: line.file }, line.label), h("code", {}, line.text)]
        : []),
    ]),
  );
}

/** @param {Fx.LeftBehind["modules"]} modules @param {Fx.Session} session */
function links(modules, session) {
  const named = modules.slice(0, MODULES_NAMED).map(({ label, selection }, place) => [
    place > 0 && ", ",
    button(label, () => session.select(selection), {
      class: "link",
      title: "Select its node in every tab",
    }),
  ]);
  const rest = modules.length - named.length;
  return [named, rest > 0 && ` and ${counted(rest, "other")}`];
}
