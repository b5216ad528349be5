/** One fix: what it does, what it removes, its diff, and what it was checked on. */

import { fill, h } from "../parts/dom.js";
import { copyButton, downloadButton } from "../parts/evidence.js";
import { prose } from "../parts/prose.js";

const CHANGES = { "-": "removed", "+": "added", " ": "same" };

/** @param {Fx.Fix} fix */
export function fixView(fix) {
  const { text, hunks, doubt } = fix;
  const plain = h("pre", { tabindex: 0, hidden: hunks.length > 0 || !text }, text);

  /**
   * With no clipboard the user copies a selection, which a drawn diff cannot give.
   * @param {string} label
   * @param {string} copied
   */
  const copy = (label, copied) =>
    copyButton(label, copied, () => {
      fill(plain, copied);
      plain.hidden = false;
      return plain;
    });

  return h(
    "div",
    { class: "fix" },
    h(
      "div",
      { class: "fix-title" },
      h(
        "p",
        {},
        h("b", {}, `${fix.title}: `, prose(fix.summary)),
        doubt && [" ", h("span", { class: "effect", "data-tone": "caution" }, doubt)],
      ),
      text && [copy("Copy", text), downloadButton("Download", fix.fileName, text)],
    ),
    fix.removes.map((fault) => h("p", { class: "quiet" }, "Removes: ", prose(fault))),
    hunks.length > 0 &&
      diffView(
        hunks,
        (hunk) => hunk.inCell && copy("Copy the new lines", newLines(hunk)),
      ),
    plain,
    fix.checked && h("p", {}, prose(fix.checked)),
  );
}

/** @param {Fx.SourceHunk[]} hunks @param {(hunk: Fx.SourceHunk) => Fx.Child} action */
function diffView(hunks, action) {
  const last = hunks
    .flatMap(({ lines }) => lines)
    .reduce((most, [, before, after]) => Math.max(most, before ?? 0, after ?? 0), 0);
  const style = { "--digits": String(last).length };
  return h(
    "div",
    { class: "source-diff", tabindex: 0, role: "group", "aria-label": "Diff", style },
    hunks.map((hunk, place) => {
      const name = hunk.file === hunks[place - 1]?.file ? "⋯" : hunk.file;
      return [
        h("div", { class: "file" }, h("span", {}, name), action(hunk)),
        hunk.lines.map(lineView),
      ];
    }),
  );
}

/** @param {Fx.SourceLine} line */
function lineView([sign, before, after, pieces]) {
  const words = pieces.map((piece, place) =>
    place % 2 ? h("mark", {}, piece) : piece,
  );
  return h(
    "div",
    { "data-line": CHANGES[sign] },
    [before, after].map((number) => h("span", { class: "gutter" }, `${number ?? ""}`)),
    h("span", { class: "sign" }, sign === "-" ? "−" : sign),
    h("span", { class: "text" }, words),
  );
}

/**
 * What to paste over a hunk's lines, since `git apply` cannot edit a cell.
 * @param {Fx.SourceHunk} hunk
 */
function newLines({ lines }) {
  return lines
    .filter(([sign]) => sign !== "-")
    .map(([, , , pieces]) => `${pieces.join("")}\n`)
    .join("");
}
