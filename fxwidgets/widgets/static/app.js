/** The screen: the verdict, the tabs, and below them the history of a selected node. */

import { bisectionTab } from "./bisection/tab.js";
import { diagnosticsTab } from "./diagnostics.js";
import { graphTab } from "./graph/tab.js";
import { modulesTab } from "./modules/tab.js";
import { fill, h, whenChanged } from "./parts/dom.js";
import { failure } from "./parts/notices.js";
import { historyView } from "./passes/history.js";
import { passesTab } from "./passes/tab.js";
import { Session } from "./session.js";
import { tabBar } from "./tabs.js";
import { verdictCard } from "./verdict/card.js";

/** @type {Record<Fx.Tab, (session: Session) => Fx.View>} */
const TABS = {
  modules: modulesTab,
  passes: passesTab,
  graph: graphTab,
  bisection: bisectionTab,
  diagnostics: diagnosticsTab,
};

/**
 * Any change leads to one redraw, in which each view compares what it showed with
 * what it should show. A shadow root keeps the styles and ids of two widgets apart.
 *
 * @param {HTMLElement} element
 * @param {Fx.Host} host
 * @param {string} style
 */
export function mount(element, host, style) {
  let due = false;
  const session = new Session(host, () => {
    if (!due) queueMicrotask(redraw);
    due = true;
  });
  const [bar, content] = [tabBar(session), panel(session)];
  const views = [
    session.areas.includes("verdict") && guarded(session, "verdict", verdictCard),
    // With no tabs the bar comes and goes with the selection, so it goes below.
    ...(session.areas.length > 1 ? [bar, content] : [content, bar]),
    guarded(session, null, historyView),
  ].filter((view) => view !== false);

  function redraw() {
    due = false;
    session.readSelection();
    for (const view of views) view.update();
  }

  const app = h("div", { class: "app" }, ...views.map((view) => view.element));
  element.attachShadow({ mode: "open" }).append(h("style", {}, style), app);
  redraw();
}

/**
 * The open tab. Each is built when it is first opened.
 * @param {Session} session
 */
function panel(session) {
  const tabbed = session.areas.length > 1;
  const element = h("div", { id: "panel", role: tabbed && "tabpanel" });
  /** @type {Map<Fx.Tab, Fx.View>} */
  const built = new Map();

  function update() {
    const { tab } = session;
    const view = built.get(tab) ?? guarded(session, tab, TABS[tab]);
    if (!built.has(tab)) element.append(view.element);
    built.set(tab, view);
    for (const other of built.values()) other.element.hidden = other !== view;
    if (tabbed) element.setAttribute("aria-labelledby", `tab-${tab}`);
    view.update();
  }

  return { element, update };
}

/**
 * An error boundary: a bug in a view or its data is shown, and the other views work on.
 * @param {Session} session
 * @param {Fx.Area | null} area The part that it shows.
 * @param {(session: Session) => Fx.View} build
 * @returns {Fx.View}
 */
function guarded(session, area, build) {
  const view = build(session);
  const element = h("div", {}, view.element);
  const show = whenChanged((/** @type {Fx.Reply<unknown> | null} */ broken) =>
    fill(element, broken ? failure(broken) : view.element),
  );

  function update() {
    const part = area ? session.part(area) : {};
    try {
      show(part.error ? part : null);
      if (!part.error) view.update();
    } catch (error) {
      console.error(error);
      show({
        error: "fxwidgets failed to draw this, which is no fault of the model.",
        traceback: error instanceof Error ? error.stack : String(error),
      });
    }
  }

  return { element, update };
}
