/** The Diagnostics tab: a list, most severe first, and the chosen one in full. */

import { searchBox } from "./parts/controls.js";
import { fill, h, whenChanged } from "./parts/dom.js";
import { codeBlock, toned } from "./parts/evidence.js";
import { counted, matches } from "./parts/format.js";
import { List } from "./parts/list.js";
import { empty } from "./parts/notices.js";
import { prose } from "./parts/prose.js";

/** @type {Record<Fx.Tone, string>} */
const MARKS = { bad: "✕", caution: "!", neutral: "·", good: "✓" };

/** @param {Fx.Session} session @returns {Fx.View} */
export function diagnosticsTab(session) {
  let filter = "";
  /** @type {Fx.Diagnostic | undefined} */
  let chosen;
  /** @type {List<Fx.Diagnostic>} */
  const list = new List({
    label: "Diagnostics",
    eager: true,
    draw: (found) => ({
      cells: [
        toned(found.tone, `${MARKS[found.tone]} ${found.level}`),
        h("span", { title: found.rule }, found.rule),
        prose(found.message.slice(0, 300)),
        found.line?.label,
        found.count > 1 && `×${found.count}`,
      ],
      selected: found === chosen,
    }),
    pick(found) {
      chosen = found;
      session.redraw();
    },
  });
  list.columns = [
    { title: "level", width: "90px" },
    { title: "rule", width: "minmax(90px, 2fr)" },
    { title: "message", width: "minmax(160px, 7fr)" },
    { title: "where", width: "minmax(80px, 2fr)" },
    { title: "times", width: "56px", look: "number" },
  ];
  const search = searchBox("Filter diagnostics", (text) => {
    filter = text;
    session.redraw();
  });
  const tools = h("div", { class: "toolbar" }, search);
  const detail = h("div", { class: "finding" });
  const element = h("div", { class: "diagnostics" }, tools, list.element, detail);

  const show = whenChanged(
    /** @param {Fx.Diagnostic[]} all @param {string} filter @param {unknown} _chosen */
    (all, filter, _chosen) => {
      const shown = all.filter((d) => matches(filter, d.message, d.rule, d.level));
      chosen = shown.find((found) => found === chosen) ?? shown[0];
      tools.hidden = all.length === 0;
      list.element.hidden = shown.length === 0;
      list.show(shown, shown.indexOf(chosen));
      fill(detail, chosen ? finding(chosen) : nothing(all.length));
    },
  );

  return {
    element,
    update: () => show(session.part("diagnostics").value ?? [], filter, chosen),
  };
}

/** @param {number} hidden How many diagnostics the filter hides. */
function nothing(hidden) {
  return hidden > 0
    ? empty(
        "No diagnostic matches",
        `Clear the filter to see ${counted(hidden, "diagnostic")}.`,
      )
    : empty(
        "No diagnostics",
        "Warnings from torch and notes on the run are listed here.",
      );
}

/** @param {Fx.Diagnostic} found */
function finding({ message, line, sections }) {
  return [
    h("p", {}, prose(message)),
    line &&
      h(
        "p",
        { class: "quiet" },
        h("code", { title: line.file }, line.label),
        " ",
        line.text,
      ),
    sections.map((section) => sectionView(section, sections.length === 1)),
  ];
}

/** @param {Fx.Section} section @param {boolean} open @returns {HTMLElement} */
function sectionView({ title, text, sections }, open) {
  return h(
    "details",
    { open },
    h("summary", {}, title),
    text && codeBlock(text),
    sections.map((inner) => sectionView(inner, false)),
  );
}
