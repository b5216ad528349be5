/** The controls above the module table. */

import { button, checkbox, menu, searchBox } from "../parts/controls.js";
import { h } from "../parts/dom.js";
import { ALL_SETS, ALWAYS, measureColumn, OPTIONAL, STATUS } from "./columns.js";
import { nextSorting } from "./measures.js";

/**
 * @param {Fx.Session} session
 * @param {{changed: () => void, expand: () => void, collapse: () => void}} actions
 */
export function moduleToolbar(session, { changed, expand, collapse }) {
  const sets = menu("Input set", (value) => {
    tools.inputSet = Number(value);
    changed();
  });
  const search = searchBox("Filter modules", (filter) => {
    tools.filter = filter;
    changed();
  });
  const optional = OPTIONAL.map((column) => ({
    column,
    ...checkbox(column.title, changed),
  }));
  const exportAll = button("Export each alone", () => session.order(["export", null]), {
    class: "trailing",
    title: "Try to export every submodule by itself",
  });
  const element = h(
    "div",
    { class: "toolbar" },
    search,
    sets.element,
    h(
      "span",
      { class: "group" },
      button("Expand all", expand),
      button("Collapse", collapse),
    ),
    h(
      "span",
      { class: "group" },
      optional.map(({ element }) => element),
    ),
    exportAll,
  );
  let hasStatuses = false;
  /** @type {Fx.Measure[]} */
  let measures = [];

  /** @param {Fx.Measure} title @returns {import("./columns.js").Column} */
  const sortable = (title) => ({
    ...measureColumn(title),
    order: tools.sorting?.title === title ? tools.sorting.order : undefined,
    sort() {
      tools.sorting = nextSorting(tools.sorting, title);
      changed();
    },
  });

  const tools = {
    element,
    filter: "",
    inputSet: ALL_SETS,
    /** @type {import("./measures.js").Sorting | null} */
    sorting: null,

    columns() {
      const chosen = optional.filter(
        ({ box, element }) => box.checked && !element.hidden,
      );
      return [
        // A ranking needs the room of the shapes for whole paths.
        ...ALWAYS.filter(({ title }) => !tools.sorting || title === "type"),
        ...chosen.map(({ column }) => column),
        ...measures.map(sortable),
        ...(hasStatuses ? [STATUS] : []),
      ];
    },

    /**
     * Offers only the choices that there is data for.
     * @param {Fx.Modules} data
     * @param {import("./tree.js").Module[]} modules
     */
    offer({ inputSets, measured }, modules) {
      measures = measured;
      if (tools.sorting && !measured.includes(tools.sorting.title))
        tools.sorting = null;
      if (!inputSets.includes(tools.inputSet)) tools.inputSet = ALL_SETS;
      /** @type {[number, string][]} */
      const each = inputSets.map((set) => [set, `Input set ${set}`]);
      sets.show([[ALL_SETS, "All input sets"], ...each], tools.inputSet);
      sets.element.hidden = each.length < 2;
      hasStatuses =
        session.areas.includes("verdict") ||
        modules.some(({ status }) => status.name !== "not tried");
      /** @type {Record<string, number[] | undefined>} */
      const found = {
        FLOPs: modules.flatMap((module) => module.flops ?? []),
        error: modules.flatMap(({ errors }) => errors.flatMap((e) => e?.[0] ?? [])),
      };
      for (const { column, element, box } of optional) {
        const numbers = found[column.title];
        element.hidden = numbers?.length === 0;
        // This ticks a box only if the user has never touched it.
        box.defaultChecked = numbers?.some((number) => number > 0) ?? false;
      }
    },

    update() {
      exportAll.hidden = !session.progress?.exportsAlone;
      exportAll.disabled = session.busy;
    },
  };
  return tools;
}
