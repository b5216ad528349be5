/** The entry for anywidget: state lives in traits, and a kernel answers questions. */

import { mount } from "./app.js";
import { h } from "./parts/dom.js";

/** @param {string} style */
export function start(style) {
  return {
    /** @param {{model: Fx.Model, el: HTMLElement}} view */
    render({ model, el }) {
      const closed = new AbortController();
      const root = h("div");
      // Otherwise JupyterLab takes the arrow keys, and "d d" deletes the cell.
      root.dataset.lmSuppressShortcuts = "true";
      const host = kernelHost(model, closed.signal);
      el.append(root, snapshotHider(host.get("_frame").snapshot));
      mount(root, host, style);
      return () => closed.abort();
    },
  };
}

/**
 * The saved snapshot is an output of its own, which shows when the widget is gone.
 * @param {string} name
 */
function snapshotHider(name) {
  const snapshot = `.${CSS.escape(name)}`;
  const sheet = new CSSStyleSheet();
  sheet.insertRule(`${snapshot}, .jp-OutputArea-child:has(${snapshot}) {}`);
  const rule = /** @type {CSSStyleRule} */ (sheet.cssRules[0]);
  rule.style.setProperty("display", "none", "important");
  return h("style", {}, rule.cssText);
}

/** @param {Fx.Model} model @param {AbortSignal} closed @returns {Fx.Host} */
function kernelHost(model, closed) {
  /** @type {Map<string, (answer: string) => void>} */
  const waiting = new Map();
  /** @type {Map<string, {text: string, value: unknown}>} */
  const parsed = new Map();

  /**
   * The parts of a report come as JSON text, and each text is parsed once.
   * @param {string} name
   */
  function get(name) {
    const text = model.get(name);
    if (!name.startsWith("_") || typeof text !== "string") return text;
    let known = parsed.get(name);
    if (known?.text !== text) known = { text, value: JSON.parse(text) };
    parsed.set(name, known);
    return known.value;
  }

  /** @param {string} event @param {(message: any) => void} listener */
  function listen(event, listener) {
    model.on(event, listener);
    closed.addEventListener("abort", () => model.off(event, listener));
  }

  listen("msg:custom", ({ id, answer }) => {
    waiting.get(id)?.(answer);
    waiting.delete(id);
  });

  return {
    live: true,
    get,
    set(changes) {
      for (const [name, value] of Object.entries(changes)) model.set(name, value);
      model.save_changes();
    },
    watch(names, listener) {
      for (const name of names) listen(`change:${name}`, listener);
    },
    ask(question) {
      // Every view of a widget receives every reply, so each request has an id.
      const id = Math.random().toString(36).slice(2);
      return new Promise((resolve) => {
        waiting.set(id, resolve);
        model.send({ id, question });
      });
    },
  };
}
