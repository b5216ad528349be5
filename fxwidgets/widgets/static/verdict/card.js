/** The card at the top: the headline, culprits, limits, fixes, remarks and details. */

import { button, drawers, menu } from "../parts/controls.js";
import { fill, h, whenChanged } from "../parts/dom.js";
import { counted } from "../parts/format.js";
import { prose } from "../parts/prose.js";
import { attemptsView } from "./attempts.js";
import { culpritView } from "./culprit.js";
import { fixView } from "./fix.js";
import { limitView } from "./limit.js";
import { particulars } from "./particulars.js";
import { repairBar } from "./repair.js";

/** Of the culprits, of the limits, and of the fixes. */
const SHOWN_AT_ONCE = 3;

/** @param {Fx.Session} session @returns {Fx.View} */
export function verdictCard(session) {
  const headline = h("div", { class: "headline", role: "status" });
  const facts = h("span", { class: "quiet facts" });
  const faults = h("div");
  const fixes = h("div");
  const rest = h("div");
  const bar = repairBar(session);
  const tried = attemptsView();
  const body = h("div", {}, tried.element, faults, fixes, rest);
  const runner = runControls(session);
  const top = h("div", { class: "top" }, headline, facts, runner.element);
  const activity = h("div", { class: "activity" });
  const unsaved = h(
    "div",
    { class: "unsaved" },
    "Saving the notebook would keep an earlier result. To save this one, display the explorer again.",
  );
  const element = h(
    "div",
    { class: "verdict" },
    top,
    activity,
    unsaved,
    bar.element,
    body,
  );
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
      const made = verdict.repair?.fixes ?? [];
      const titles = verdict.repair?.titles;
      fill(
        faults,
        titles && sectionTitle(titles[0]),
        shown.map((culprit, place) => culpritView(culprit, session, opened[place + 1])),
        showMore(verdict.culprits.length - most, "more fault"),
        verdict.limits.slice(0, most).map((limit) => limitView(limit, session)),
        showMore(verdict.limits.length - most, "more limit"),
      );
      fill(
        fixes,
        titles && sectionTitle(titles[1]),
        made.slice(0, most).map(fixView),
        showMore(made.length - most, "more fix", "more fixes"),
      );
      // Until a repair has ended with a fix, its attempts are the news.
      const next = verdict.repair?.running || made.length === 0 ? faults : rest;
      if (tried.element.nextSibling !== next) next.before(tried.element);
      tried.show(verdict.repair);
      fill(
        rest,
        h(
          "div",
          { class: "particulars" },
          verdict.remarks.length > 0 &&
            h(
              "p",
              {},
              verdict.remarks.map((text) => h("span", {}, prose(text), " ")),
            ),
          drawers(particulars(verdict, session), opened[0]),
        ),
      );
    },
  );

  /** @param {number} number @param {string} noun @param {string} [plural] */
  function showMore(number, noun, plural) {
    const label = `Show ${counted(number, noun, plural)}`;
    return number > 0 && h("p", {}, button(label, showAll));
  }

  function showAll() {
    most = Number.POSITIVE_INFINITY;
    session.redraw();
  }

  function update() {
    const verdict = session.part("verdict").value;
    if (verdict) show(verdict, most);
    runner.update();
    bar.update();
    for (const command of body.querySelectorAll("[data-command]")) {
      command.toggleAttribute("disabled", session.busy);
    }
    fill(activity, prose(activityText(session)));
    element.toggleAttribute("data-busy", session.running || session.ordered);
  }

  return { element, update };
}

/** @param {string} text */
function sectionTitle(text) {
  return h("div", { class: "section-title" }, text);
}

/** @param {Fx.Session} session */
function activityText({ progress, running, ordered, trouble }) {
  if (running) return `${progress?.stage}…`;
  if (ordered) return "Waiting for the kernel…";
  return trouble || (progress?.started === false ? "Not started yet." : "");
}

/**
 * The choice of exporter, and the buttons that run and repair.
 * @param {Fx.Session} session
 */
function runControls(session) {
  const exporter = menu("Exporter", (name) => session.order(["run", name]));
  const run = button("", () => session.order(["run"]), {
    title:
      "Runs the same model object, without any fixes. After redefining a class, build the model again",
  });
  const repair = button("Try to fix", () => session.order(["repair"]), {
    class: "primary",
    title:
      "Tries rewrites and options, and keeps those that match eager. Your model and its files are not changed",
  });
  const element = h("span", { class: "run" }, repair, exporter.element, run);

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
    exporter.element.hidden = progress.exporters.length < 2;
    run.textContent = progress.started ? "Run again" : "Run";
    repair.hidden = !progress.repairable;
    repair.disabled = run.disabled = exporter.element.disabled = busy;
  }

  return { element, update };
}
