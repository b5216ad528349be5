/** One pass, or a range of them: what it did, in the form that the user chooses. */

import { checkbox, menu, switcher } from "../parts/controls.js";
import { fill, h, whenChanged } from "../parts/dom.js";
import { codeBlock, table, toned } from "../parts/evidence.js";
import { compact, counted, duration, grouped } from "../parts/format.js";
import { empty, unanswered } from "../parts/notices.js";
import { prose } from "../parts/prose.js";
import { fullName, isIdle, isStep, tallyLabel } from "./labels.js";
import { diffLines } from "./lines.js";

const FORMS = {
  unified: "Unified",
  split: "Side by side",
  table: "Table",
  operators: "Operators",
};
const OPERATORS_LISTED = 300;
const LARGE = 5_000; // As NODES_SENT_AHEAD in answers.py.

/**
 * @param {Fx.Session} session
 * @param {(since: number, last: number) => void} compare
 */
export function diffPane(session, compare) {
  const redraw = () => session.redraw();
  const form = switcher("Form of the diff", FORMS, redraw);
  const whole = checkbox("all nodes", redraw);
  let chosen = 0;
  const since = menu("Compare with the graph before", (value) =>
    compare(Number(value), chosen),
  );
  const lines = diffLines(session);
  const heading = h("div", { class: "heading" });
  const tools = h(
    "div",
    { class: "toolbar" },
    form.element,
    whole.element,
    since.element,
  );
  const body = h("div", { class: "body" });
  const element = h("div", { class: "diff" }, heading, tools, body);

  const head = whenChanged(
    /**
     * @param {Fx.Pass[]} passes
     * @param {number} first
     * @param {number} last
     * @param {Fx.Diff | undefined} diff
     */
    (passes, first, last, diff) => {
      /** @type {[number, string][]} */
      const earlier = [...passes.entries()]
        .filter(
          ([index, pass]) => index === first || (pass.tally && isStep(passes, index)),
        )
        .filter(([index]) => index < last)
        .map(([index, pass]) => [index, `since ${fullName(pass)}`]);
      since.show([[last, "this pass only"], ...earlier], first);
      since.element.hidden = !session.live || earlier.length === 0;
      fill(heading, describe(passes[first], passes[last], diff));
    },
  );
  const operators = whenChanged(operatorTables);
  const waiting = whenChanged(unanswered);
  const idle = empty(
    "This pass left the graph as it was",
    "Renaming nodes counts as no change.",
  );
  const place = whenChanged((/** @type {HTMLElement} */ shown) => fill(body, shown));

  /** @param {Fx.Pass[]} passes @param {number} first @param {number} last */
  function show(passes, first, last) {
    chosen = last;
    const needless =
      first === last && isIdle(passes[last]) && !(whole.box.checked && session.live);
    const reply = needless ? undefined : replySoFar(passes, first, last);
    const diff = reply?.value;
    head(passes, first, last, diff);
    // A pass can fail before there is any graph.
    tools.hidden = body.hidden = diff?.rows.length === 0;
    if (!diff) return place(needless ? idle : waiting(reply));
    if (form.value === "operators") return place(operators(diff));
    place(lines.element);
    const how = { form: form.value, whole: whole.box.checked };
    lines.show(diff, { passes, first, pass: last, ...how });
  }

  /**
   * The first rows of a large diff are shown until the rest arrives.
   * @param {Fx.Pass[]} passes @param {number} first @param {number} last
   */
  function replySoFar(passes, first, last) {
    const isSlow = session.live && first === last && passes[last].after > LARGE;
    const start = isSlow ? session.answer(["start", last]) : undefined;
    const all = session.answer(["diff", first, last]);
    return all ?? (form.value === "operators" ? undefined : start);
  }

  return { element, show };
}

/** @param {Fx.Pass} first @param {Fx.Pass} last @param {Fx.Diff | undefined} diff */
function describe(first, last, diff) {
  const alone = first === last;
  const { seconds, error, difference, purpose, rules } = last;
  const title = alone ? last.title || "Changes" : `${first.title} … ${last.title}`;
  const speed = compact(Math.round(Math.max(last.before, last.after) / seconds));
  const facts = [
    `${grouped(first.before)} → ${counted(last.after, "node")}`,
    alone && seconds > 0 && duration(seconds),
    alone && seconds > 0 && speed && `${speed} nodes/s`,
  ];
  return [
    h(
      "div",
      { class: "title" },
      h("b", {}, prose(title)),
      alone && last.name !== title && last.name && h("code", {}, last.name),
      diff && tallyLabel(diff.tally, "words"),
      h("span", { class: "quiet" }, facts.filter(Boolean).join(" · ")),
    ),
    alone && purpose && h("p", { class: "purpose quiet" }, prose(purpose)),
    alone &&
      last.tally &&
      h(
        "p",
        { class: "effect" },
        `${last.effect[0].toUpperCase()}${last.effect.slice(1)}.`,
        rules.length > 0 && [
          " Rules: ",
          rules.map(([name, count], place) => [
            place > 0 && ", ",
            h("code", {}, name),
            count > 1 && ` ×${grouped(count)}`,
          ]),
        ],
      ),
    alone &&
      difference &&
      h(
        "p",
        {},
        toned(
          difference.close ? "good" : "bad",
          difference.close ? "✓ " : "✕ ",
          difference.summary,
        ),
      ),
    alone &&
      error !== null && [
        h(
          "p",
          {},
          toned(
            "bad",
            last.brokeGraph
              ? "✕ The graph that it left is broken."
              : "✕ It raised an exception.",
          ),
        ),
        codeBlock(error),
      ],
  ];
}

/** @param {Fx.Diff} diff */
function operatorTables({ operators, replacements }) {
  /** @param {number} change */
  const signed = (change) =>
    change !== 0 &&
    toned(
      change > 0 ? "good" : "bad",
      change > 0 ? "+" : "−",
      grouped(Math.abs(change)),
    );
  const counts = operators
    .slice(0, OPERATORS_LISTED)
    .map(([name, before, after]) => [
      h("code", {}, name),
      grouped(before),
      grouped(after),
      signed(after - before),
    ]);
  const replaced = replacements
    .slice(0, OPERATORS_LISTED)
    .map(([before, after, count]) => [
      h("code", {}, before),
      h("code", {}, after),
      grouped(count),
    ]);
  const truncated = Math.max(operators.length, replacements.length) > OPERATORS_LISTED;
  return h(
    "div",
    { class: "operators", tabindex: 0 },
    table(["operator", "before", "after", "change"], counts),
    replaced.length > 0 && table(["replaced", "by", "times"], replaced),
    truncated &&
      h("p", { class: "quiet" }, `Each table has its first ${OPERATORS_LISTED} rows.`),
  );
}
