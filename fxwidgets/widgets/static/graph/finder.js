/** The search box of the Graph tab. Enter goes to the next node that matches. */

import { searchBox } from "../parts/controls.js";
import { h } from "../parts/dom.js";
import { counted, matches } from "../parts/format.js";

/** @param {(target: import("./canvas.js").Target) => void} go */
export function nodeFinder(go) {
  /** @type {Fx.Picture | undefined} */
  let picture;
  let filter = "";
  /** @type {Fx.Picture["index"]} */
  let hits = [];
  let place = -1;

  const count = h("span", { class: "quiet", role: "status" });
  const box = searchBox("Find a node (Enter)", (typed) => {
    filter = typed;
    place = -1;
    search();
  });
  box.addEventListener("keydown", ({ key }) => {
    if (key !== "Enter" || hits.length === 0) return;
    place = (place + 1) % hits.length;
    tell();
    const [node, , module] = hits[place];
    go({ node, module });
  });

  function search() {
    const index = filter ? (picture?.index ?? []) : [];
    hits = index.filter((entry) => matches(filter, ...entry));
    if (place >= hits.length) place = -1;
    tell();
  }

  function tell() {
    const all = filter && picture ? counted(hits.length, "match", "matches") : "";
    count.textContent = place < 0 ? all : `${place + 1} of ${hits.length}`;
  }

  return {
    element: [box, count],

    /**
     * Searches the graph on the screen. Opening a module keeps the place among the hits.
     * @param {Fx.Picture | undefined} shown None while another graph is laid out.
     */
    show(shown) {
      if (shown === picture) return;
      picture = shown;
      search();
    },
  };
}
