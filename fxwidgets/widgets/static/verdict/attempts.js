/** What a repair tried. The rows arrive while it runs. */

import { fill, h } from "../parts/dom.js";
import { duration } from "../parts/format.js";
import { prose } from "../parts/prose.js";

/** Within this of its end, the list follows new rows. */
const FOLLOWING_PX = 24;

export function attemptsView() {
  const tally = h("span", { class: "quiet" });
  const list = h("div", { class: "scrolling", tabindex: 0 });
  const summary = h("summary", {}, h("b", {}, "What was tried"), " ", tally);
  const element = h("details", { class: "tried", hidden: true }, summary, list);
  let phase = "";

  /** @param {Fx.Repair | null} repair */
  function show(repair) {
    element.hidden = !repair?.tried.length;
    if (!repair) return;
    // Within a phase, it stays as the user left it.
    const now = repair.running ? "running" : repair.unfinished ? "open" : "closed";
    if (now !== phase) element.open = now !== "closed";
    phase = now;
    const below = list.scrollHeight - list.scrollTop - list.clientHeight;
    fill(tally, repair.tally);
    fill(
      list,
      repair.tried.map(({ subject, attempts }) => [
        h("div", { class: "subject" }, subject),
        attempts.map(attemptView),
      ]),
    );
    if (repair.running && below < FOLLOWING_PX) list.scrollTop = list.scrollHeight;
  }

  return { element, show };
}

/** @param {Fx.Attempt} attempt */
function attemptView({ result, tone, hint, summary, detail, seconds }) {
  return h(
    "div",
    { class: "attempt" },
    h("span", { class: "toned", "data-tone": tone, title: hint }, result),
    h(
      "span",
      {},
      prose(summary),
      detail && h("div", { class: "quiet" }, prose(detail)),
    ),
    h("span", { class: "quiet" }, seconds > 0 && duration(seconds)),
  );
}
