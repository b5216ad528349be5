/** The row of tabs, and beside it the selection that they share. */

import { button } from "./parts/controls.js";
import { fill, h, whenChanged } from "./parts/dom.js";
import { moduleName } from "./parts/format.js";
import { isIdle, isStep } from "./passes/labels.js";

/** @type {Record<Fx.Tab, string>} */
const TITLES = {
  modules: "Modules",
  passes: "Passes",
  graph: "Graph",
  bisection: "Bisection",
  diagnostics: "Diagnostics",
};

/** @param {Fx.Session} session @returns {Fx.View} */
export function tabBar(session) {
  const areas = session.areas.filter((area) => area !== "verdict");
  const names = areas.length > 1 ? areas : [];
  const counts = names.map(() => h("span", { class: "count" }));
  const tabs = names.map((name, place) =>
    h(
      "button",
      {
        id: `tab-${name}`,
        role: "tab",
        "aria-controls": "panel",
        onclick: () => open(place),
      },
      TITLES[name],
      counts[place],
    ),
  );
  const chips = h("div", { class: "chips" });
  const list = h("div", { role: "tablist", "aria-label": "Evidence", onkeydown }, tabs);
  const element = h("div", { class: "tab-bar" }, names.length > 0 && list, chips);
  const showSelection = whenChanged((/** @type {Fx.Selection} */ selection) =>
    fill(chips, selectionChips(session, selection)),
  );

  /** @param {number} place */
  function open(place) {
    session.tab = names[place];
    tabs[place].focus();
  }

  /** @param {KeyboardEvent} event */
  function onkeydown(event) {
    const here = names.indexOf(session.tab);
    /** @type {Record<string, number | undefined>} */
    const moves = { ArrowLeft: here - 1, ArrowRight: here + 1, Home: 0, End: -1 };
    const place = moves[event.key];
    if (place === undefined) return;
    event.preventDefault();
    open((place + names.length) % names.length);
  }

  function update() {
    names.forEach((name, place) => {
      tabs[place].ariaSelected = String(name === session.tab);
      tabs[place].tabIndex = name === session.tab ? 0 : -1;
      counts[place].textContent = countOf(name, session);
    });
    showSelection(session.selection);
    element.hidden = names.length === 0 && !chips.hasChildNodes();
  }

  return { element, update };
}

/** @param {Fx.Tab} tab @param {Fx.Session} session */
function countOf(tab, session) {
  if (tab === "passes") {
    const rows = session.part(tab).value?.rows ?? [];
    const steps = rows.filter((_, index) => isStep(rows, index));
    return String(steps.filter((step) => !isIdle(step)).length || "");
  }
  const listed = tab === "bisection" || tab === "diagnostics";
  return String((listed && session.part(tab).value?.length) || "");
}

/** @param {Fx.Session} session @param {Fx.Selection} selection */
function selectionChips(session, { module, line, node }) {
  /** @param {string} what @param {string} text @param {Partial<Fx.Selection>} none */
  const chip = (what, text, none) =>
    button([h("span", {}, text), "×"], () => session.select(none), {
      class: "chip",
      title: `Selected in every tab: ${text}`,
      "aria-label": `Deselect the ${what} ${text}`,
    });
  const everything = { module: null, line: null, node: null };
  return [
    module !== null && chip("module", moduleName(module), everything),
    line && chip("line", `line ${line[1]}`, { line: null, node: null }),
    node !== null && chip("node", node, { line: null, node: null }),
  ];
}
