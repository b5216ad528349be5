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
      h(
        "div",
        { class: "source-diff", tabindex: 0, role: "group", "aria-label": "Diff" },
        hunks.map((hunk) =>
          hunkView(hunk, hunk.inCell && copy("Copy the new lines", newLines(hunk))),
        ),
      ),
    plain,
    fix.checked && h("p", {}, prose(fix.checked)),
  );
}

/** @param {Fx.SourceHunk} hunk @param {Fx.Child} action */
function hunkView({ file, lines }, action) {
  const last = lines.reduce((most, [, a, b]) => Math.max(most, a ?? 0, b ?? 0), 0);
  return [
    h("div", { class: "file" }, h("span", {}, file), action),
    h("div", { style: { "--digits": String(last).length } }, lines.map(lineView)),
  ];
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
