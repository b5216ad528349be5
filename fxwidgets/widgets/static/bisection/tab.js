/**
 * The Bisection tab: a search's steps as they come, and the report of the chosen one.
 */

import { bands } from "../parts/bands.js";
import { menu } from "../parts/controls.js";
import { fill, h, whenChanged } from "../parts/dom.js";
import { codeBlock, toned, worstElements } from "../parts/evidence.js";
import { counted, duration, isWithin } from "../parts/format.js";
import { List } from "../parts/list.js";
import { empty, unanswered } from "../parts/notices.js";
import { prose } from "../parts/prose.js";
import { player } from "./player.js";
import { errorPlot, tried } from "./strip.js";
import { fitSummaries } from "./summaries.js";

/** @type {Record<Fx.Result, Fx.Tone>} */
const TONES = { pass: "good", mismatch: "bad", crash: "caution" };
const CULPRITS_LISTED = 3;

/** @param {Fx.Session} session @returns {Fx.View} */
export function bisectionTab(session) {
  /**
   * The search that the user chose; until then, the latest.
   * @type {number | undefined}
   */
  let preferred;
  let number = 0;
  let current = -1;
  /** @type {Fx.Search} */
  let search;
  /**
   * The one whose steps the list has. It may redraw them before it gets `search`'s.
   * @type {Fx.Search}
   */
  let listed;

  const searches = menu("Search", (value) => {
    preferred = Number(value);
    session.select({ step: null });
  });
  const controls = player(go);
  /** @type {List<number>} */
  const list = new List({ label: "Steps", eager: true, draw, pick: go });
  const status = h("span", { class: "title" });
  const found = h("div", { class: "found" });
  const [plot, detail] = [h("div"), h("div", { class: "outcome" })];
  const tools = h(
    "div",
    { class: "toolbar" },
    searches.element,
    status,
    controls.element,
  );
  const view = h(
    "div",
    { class: "bisection" },
    tools,
    found,
    plot,
    list.element,
    detail,
  );
  const nothing = empty(
    "No search was needed",
    "When an exception does not locate the culprit, or the export gives different results, the search shows here step by step.",
  );
  const element = h("div");
  const place = whenChanged((/** @type {HTMLElement} */ shown) => fill(element, shown));

  /** @param {number} step */
  function go(step) {
    session.select({
      ...itemsSelection(search, search.steps[step][0]),
      step: [number, step],
    });
  }

  /** @param {number} index @returns {Fx.Row} */
  function draw(index) {
    const step = listed.steps[index];
    const [, result, measure, seconds, title] = step;
    return {
      cells: [
        String(index + 1),
        tried(step, listed),
        toned(TONES[result], listed.results[result]),
        measure,
        duration(seconds),
        h("span", {}, prose(title)),
      ],
      selected: index === current,
      attributes: {
        title,
        "data-step": index,
        "data-later": current >= 0 && index > current,
      },
    };
  }

  const showSearch = whenChanged(
    (/** @type {Fx.Search} */ search, /** @type {boolean} */ running) => {
      fill(
        status,
        h("b", { class: "search-title" }, search.title),
        h("span", { class: "quiet" }, progressText(search, running)),
      );
      fill(
        plot,
        errorPlot(search, (item) =>
          session.select(itemsSelection(search, [[item, item + 1]])),
        ),
      );
      fill(
        found,
        findings(search),
        search.caption && h("p", { class: "quiet" }, search.caption),
      );
      list.columns = [
        { title: "step", width: "var(--step)", look: "number" },
        {
          title: bands(search.bands, search.items.length),
          width: "minmax(0, 1fr)",
          hint: counted(search.items.length, "item"),
        },
        { title: "result", width: "96px" },
        { title: search.measure, width: "68px", look: "number" },
        { title: "time", width: "64px", look: "number quiet" },
        { title: "what was tried", width: "var(--summary)", look: "summary" },
      ];
    },
  );

  const fit = whenChanged(
    (/** @type {Fx.Search} */ { steps }, /** @type {number} */ room) => {
      const summaries = steps.map(([, , , , summary]) => summary);
      const { width, lines } = fitSummaries(summaries, room, getComputedStyle(view));
      view.style.setProperty("--summary", `${width}px`);
      view.style.setProperty("--lines", String(lines));
      view.toggleAttribute("data-narrow", width === 0);
      list.lines = lines;
    },
  );
  new ResizeObserver(() => session.redraw()).observe(element);

  const showSteps = whenChanged(
    (/** @type {Fx.Search} */ search, /** @type {number} */ current) => {
      listed = search;
      const { steps, finished } = search;
      list.element.hidden = steps.length === 0;
      list.show([...steps.keys()], current);
      list.reveal(current < 0 && !finished ? steps.length - 1 : current);
      controls.show(current, steps.length);
    },
  );

  const showDetail = whenChanged(
    /**
     * @param {Fx.Search} search
     * @param {number} current
     * @param {Fx.Reply<Fx.StepDetail[]> | undefined} reply
     */
    (search, current, reply) => {
      const step = reply?.value?.[current % search.pageSize];
      const report = step ? stepReport(current, step) : unanswered(reply);
      const notes = search.notes.map((note) => h("p", { class: "quiet" }, prose(note)));
      fill(detail, current >= 0 ? report : comparisons(search), notes);
    },
  );

  function update() {
    const all = session.part("bisection").value ?? [];
    place(all.length > 0 ? view : nothing);
    if (all.length === 0) return;
    const [inSearch, step] = session.selection.step ?? [preferred ?? all.length, -1];
    number = Math.min(inSearch, all.length - 1);
    search = all[number];
    current = number === inSearch && step < search.steps.length ? step : -1;
    searches.show(
      all.map(({ title }, index) => [index, `${index + 1}. ${title}`]),
      number,
    );
    searches.element.hidden = all.length === 1;
    view.toggleAttribute("data-several", all.length > 1);
    const running = session.running && !search.finished;
    controls.element.hidden = running || search.steps.length < 2;
    showSearch(search, running);
    fit(search, element.clientWidth);
    showSteps(search, current);
    const page = Math.floor(current / search.pageSize);
    showDetail(
      search,
      current,
      current < 0 ? undefined : session.answer(["steps", number, page]),
    );
  }

  return { element, update };
}

/** @param {Fx.Search} search @param {boolean} running */
function progressText({ steps, finished, remaining, size }, running) {
  const seconds = steps.reduce((sum, step) => sum + step[3], 0);
  const left =
    running &&
    remaining &&
    `about ${duration((seconds / steps.length) * remaining)} left`;
  const state = running ? "running" : !finished && "stopped early";
  return [size, counted(steps.length, "step"), state, left].filter(Boolean).join(" · ");
}

/**
 * The narrowest selection that covers the items in `ranges`.
 * @param {Fx.Search} search
 * @param {Fx.Step[0]} ranges
 * @returns {Partial<Fx.Selection>}
 */
function itemsSelection({ items, over }, ranges) {
  const covered = ranges.flatMap(([start, end]) => items.slice(start, end));
  if (covered.length === 0) return {};
  const [name, , , pass] = covered[covered.length - 1];
  let module = covered[0][2] ?? "";
  for (const [, , other] of covered) {
    while (!isWithin(other, module))
      module = module.slice(0, Math.max(0, module.lastIndexOf(".")));
  }
  const node = over === "nodes" && covered.length === 1 ? name : null;
  return { module: module || null, line: null, node, ...(pass !== null && { pass }) };
}

/** @param {number} index @param {Fx.StepDetail} detail */
function stepReport(index, { summary, report, code, differences }) {
  const wrong = differences.find((difference) => !difference.close);
  return h(
    "div",
    { class: "step" },
    h("p", {}, h("b", {}, `Step ${index + 1} `), prose(summary)),
    h(
      "div",
      { class: "panes" },
      (report || wrong) &&
        h("div", {}, report && codeBlock(report), wrong && worstElements(wrong)),
      code && codeBlock(code),
    ),
  );
}

/** @param {Fx.Search} search */
function findings({ culprits }) {
  const listed = culprits
    .slice(0, CULPRITS_LISTED)
    .map(({ title, reason }) =>
      h("p", {}, toned("bad", "✕ "), h("b", {}, title), " ", prose(reason)),
    );
  const rest = culprits.length - listed.length;
  return [listed, rest > 0 && h("p", {}, `And ${counted(rest, "more culprit")}.`)];
}

/**
 * Expected against actual, for each culprit.
 * @param {Fx.Search} search
 */
function comparisons({ culprits }) {
  const compared = culprits.flatMap(({ difference }) => difference ?? []);
  const shown = compared
    .slice(0, CULPRITS_LISTED)
    .map((each) => h("div", {}, worstElements(each)));
  return shown.length > 0 && h("div", { class: "panes" }, shown);
}
