/** The entry for `report.to_html`: the page carries its state and all its answers. */

import { mount } from "./app.js";
import { unpack } from "./session.js";

/** @param {string} style */
export async function start(style) {
  const state = await unpack(element("state").textContent);
  state._answers = JSON.parse(element("answers").textContent);
  let changed = () => {};
  /** @type {Fx.Host} */
  const host = {
    live: false,
    get: (name) => state[name],
    set(changes) {
      Object.assign(state, changes);
      changed();
    },
    watch(_, listener) {
      changed = listener;
    },
    ask: () =>
      Promise.reject(
        new Error("This view needs a kernel. The HTML file lacks its data."),
      ),
  };
  mount(element("view"), host, style);
}

/** @param {string} id */
function element(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}
