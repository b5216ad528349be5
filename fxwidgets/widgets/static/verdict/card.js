/** The card at the top: the headline, the culprits, the limits, remarks and details. */

import { button, drawers, menu } from "../parts/controls.js";
import { fill, h, whenChanged } from "../parts/dom.js";
import { counted } from "../parts/format.js";
import { prose } from "../parts/prose.js";
import { culpritView } from "./culprit.js";
import { limitView } from "./limit.js";
import { particulars } from "./particulars.js";

/** Of the culprits, and of the limits. */
const SHOWN_AT_ONCE = 3;

/** @param {Fx.Session} session @returns {Fx.View} */
export function verdictCard(session) {
  const headline = h("div", { class: "headline", role: "status" });
  const facts = h("span", { class: "quiet facts" });
  const body = h("div");
  const runner = runControls(session);
  const top = h("div", { class: "top" }, headline, facts, runner.element);
  const activity = h("div", { class: "activity" });
  const unsaved = h(
    "div",
    { class: "unsaved" },
    "Saving the notebook would keep an earlier result. To save this one, display the explorer again.",
  );
  const element = h("div", { class: "verdict" }, top, activity, unsaved, body);
  /**
   * Which drawer is open: the card's own, then each culprit's.
   * @type {{open?: string}[]}
   */
  const opened = [];
  let most = SHOWN_AT_ONCE;

  const show = whenChanged(
    (/** @type {Fx.Verdict} */ verdict, /** @type {number} */ most) => {
      const shown = verdict.culprits.slice(0, most);
      while (opened.length <= shown.length) opened.push({});
      element.dataset.tone = verdict.tone;
      fill(
        headline,
        h("span", { class: "mark", "aria-hidden": "true" }, verdict.mark),
        h("span", {}, prose(verdict.headline)),
      );
      fill(facts, prose(verdict.facts));
      fill(
        body,
        shown.map((culprit, place) => culpritView(culprit, session, opened[place + 1])),
        showMore(verdict.culprits.length - most, "more fault"),
        verdict.limits.slice(0, most).map((limit) => limitView(limit, session)),
        showMore(verdict.limits.length - most, "more limit"),
        h(
          "div",
          { class: "particulars" },
          verdict.remarks.length > 0 &&
            h(
              "p",
              {},
              verdict.remarks.map((text) => h("span", {}, prose(text), " ")),
            ),
          drawers(particulars(verdict), opened[0]),
        ),
      );
    },
  );

  /** @param {number} rest @param {string} noun */
  function showMore(rest, noun) {
    return rest > 0 && h("p", {}, button(`Show ${counted(rest, noun)}`, showAll));
  }

  function showAll() {
    most = Number.POSITIVE_INFINITY;
    session.redraw();
  }

  function update() {
    const verdict = session.part("verdict").value;
    if (verdict) show(verdict, most);
    runner.update();
    for (const command of body.querySelectorAll("[data-command]")) {
      command.toggleAttribute("disabled", session.busy);
    }
    activity.textContent = activityText(session);
    element.toggleAttribute("data-busy", session.running || session.ordered);
  }

  return { element, update };
}

/** @param {Fx.Session} session */
function activityText({ progress, running, ordered, trouble }) {
  if (running) return `${progress?.stage}…`;
  if (ordered) return "Waiting for the kernel…";
  return trouble || (progress?.started === false ? "Not started yet." : "");
}

/**
 * The choice of exporter, and the button that runs.
 * @param {Fx.Session} session
 */
function runControls(session) {
  const exporter = menu("Exporter", (name) => session.order(["run", name]));
  const run = button("", () => session.order(["run"]), {
    title:
      "Runs the same model object. After redefining a class, build the model again",
  });
  const element = h("span", { class: "run" }, exporter.element, run);

  function update() {
    const { progress, busy } = session;
    element.hidden = !progress;
    if (!progress) return;
    if (!session.ordered || session.running) {
      exporter.show(
        progress.exporters.map((name) => [name, name]),
        progress.exporter,
      );
    }
    run.textContent = progress.started ? "Run again" : "Run";
    run.disabled = exporter.element.disabled = busy;
  }

  return { element, update };
}
