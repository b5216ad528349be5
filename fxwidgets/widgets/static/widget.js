/** The entry for anywidget: state lives in traits, and a kernel answers questions. */

import { mount } from "./app.js";
import { h } from "./parts/dom.js";
import { snapshotStyle, updateSnapshot } from "./snapshot.js";

/** @param {string} style */
export function start(style) {
  return {
    /**
     * Runs also for a widget that is out of sight, and so has no view.
     * @param {{model: Fx.Model}} widget
     */
    initialize({ model }) {
      model.on("change:_snapshot", () => updateSnapshot(model));
      updateSnapshot(model);
    },

    /** @param {{model: Fx.Model, el: HTMLElement}} view */
    render({ model, el }) {
      const closed = new AbortController();
      const root = h("div");
      // Otherwise JupyterLab takes the arrow keys, and "d d" deletes the cell.
      root.dataset.lmSuppressShortcuts = "true";
      const host = kernelHost(model, el, closed.signal);
      el.append(root, snapshotStyle(host, root));
      updateSnapshot(model);
      mount(root, host, style);
      return () => closed.abort();
    },
  };
}

/**
 * @param {Fx.Model} model
 * @param {HTMLElement} view
 * @param {AbortSignal} closed
 * @returns {Fx.Host}
 */
function kernelHost(model, view, closed) {
  /** @type {Map<string, {resolve(answer: string): void, reject(): void}>} */
  const waiting = new Map();
  /** @type {(() => void)[]} */
  const watchers = [];
  let connected = true;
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
    waiting.get(id)?.resolve(answer);
    waiting.delete(id);
  });

  /** No later kernel knows this widget, so there is no way back. */
  function disconnect() {
    connected = false;
    for (const { reject } of waiting.values()) reject();
    waiting.clear();
    for (const watcher of watchers) watcher();
  }

  // ipywidgets marks the view when the user restarts the kernel, but not when it dies.
  const checkView = () => view.matches(".jupyter-widgets-disconnected") && disconnect();
  listen("comm_live_update", () => queueMicrotask(checkView));
  checkView();
  const kernel = model.widget_manager?.kernel;
  const checkKernel = () =>
    /restarting|dead/.test(kernel?.status ?? "") && disconnect();
  kernel?.statusChanged.connect(checkKernel);
  kernel?.disposed.connect(disconnect);
  closed.addEventListener("abort", () => {
    kernel?.statusChanged.disconnect(checkKernel);
    kernel?.disposed.disconnect(disconnect);
  });

  return {
    live: true,
    get disconnected() {
      return !connected;
    },
    get,
    set(changes) {
      for (const [name, value] of Object.entries(changes)) model.set(name, value);
      if (connected) model.save_changes();
    },
    watch(names, listener) {
      for (const name of names) listen(`change:${name}`, listener);
      watchers.push(listener);
    },
    ask(question) {
      // Every view of a widget receives every reply, so each request has an id.
      const id = Math.random().toString(36).slice(2);
      return new Promise((resolve, reject) => {
        waiting.set(id, { resolve, reject });
        try {
          if (connected) return model.send({ id, question });
        } catch {
          // The kernel's end of the connection is gone.
        }
        disconnect();
      });
    },
  };
}
