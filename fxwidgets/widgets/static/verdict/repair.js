/** The bar that says what a repair's verdict is of, with its downloads. */

import { switcher } from "../parts/controls.js";
import { fill, h, whenChanged } from "../parts/dom.js";
import { downloadButton } from "../parts/evidence.js";
import { counted } from "../parts/format.js";
import { SCRIPT, SCRIPT_FILE } from "./particulars.js";

/** @param {Fx.Session} session @returns {Fx.View} */
export function repairBar(session) {
  const text = h("p");
  const downloads = h("span", { class: "handles" });
  const sides = switcher(
    "Which verdict to show",
    { unfixed: "Without fixes", fixed: "With fixes" },
    () => session.order(["show fixes", sides.value === "fixed"]),
  );
  const element = h("div", { class: "repair-bar" }, text, downloads, sides.element);

  const show = whenChanged(
    (/** @type {Fx.Verdict} */ verdict, /** @type {number} */ setAside) => {
      const notice = verdict.repair?.notice ?? unfixedNotice(setAside);
      element.hidden = !notice || Boolean(verdict.repair?.running);
      fill(text, notice && [h("b", {}, notice[0]), " ", notice[1]]);
      fill(downloads, session.hasFixes && downloadButtons(verdict));
    },
  );

  function update() {
    const verdict = session.part("verdict").value;
    const made = session.progress?.fixes ?? 0;
    if (verdict) show(verdict, made);
    sides.element.hidden = made === 0;
    if (!session.ordered) sides.choose(session.hasFixes ? "fixed" : "unfixed");
    for (const side of sides.element.querySelectorAll("button")) {
      side.disabled = session.busy;
    }
  }

  return { element, update };
}

/** @param {number} fixes @returns {Fx.Repair["notice"]} */
function unfixedNotice(fixes) {
  if (fixes === 0) return null;
  const found = counted(fixes, "fix", "fixes");
  return [
    "This is your model as it is,",
    `without the ${found} that the repair found.`,
  ];
}

/** @param {Fx.Verdict} verdict */
function downloadButtons({ repair, code }) {
  const scripts = code.filter(([title]) => title === SCRIPT);
  return [
    // Several groups have a script each, which the drawer below has with their labels.
    scripts.length === 1 &&
      downloadButton("Download export script", SCRIPT_FILE, scripts[0][2]),
    repair?.patch && downloadButton("Download all diffs", "fixes.patch", repair.patch),
  ];
}
