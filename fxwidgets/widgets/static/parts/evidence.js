/** Code, source excerpts and tables of numbers, which several views show. */

import { button } from "./controls.js";
import { h } from "./dom.js";

/**
 * Text with a button to copy it.
 * @param {string} text
 * @param {Fx.Child} actions
 */
export function codeBlock(text, actions = null) {
  const block = h("pre", { tabindex: 0 }, text);
  const copy = copyButton("Copy", text, () => block);
  return h(
    "div",
    { class: "code" },
    block,
    h("div", { class: "actions" }, actions, copy),
  );
}

/**
 * @param {string} label
 * @param {string} text
 * @param {() => Node} shown Gives an element on the page that holds just `text`.
 */
export function copyButton(label, text, shown) {
  const copy = button(label, async () => {
    try {
      await navigator.clipboard.writeText(text);
      copy.textContent = "Copied";
    } catch {
      // Pages served over plain HTTP, and some frames, have no clipboard.
      getSelection()?.selectAllChildren(shown());
      copy.textContent = "Press Ctrl+C";
    }
  });
  return copy;
}

/** @param {string} label @param {string} name @param {string} text */
export function downloadButton(label, name, text) {
  return button(label, () => download(name, text), { title: `Save as ${name}` });
}

/** @param {string} name @param {BlobPart} content */
export function download(name, content) {
  const href = URL.createObjectURL(new Blob([content]));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href));
}

/**
 * Numbered lines of source, and a notice if its file has changed.
 * @param {Fx.Excerpt} excerpt
 * @param {{marked?: number, tone?: Fx.Tone, pick?: (line: number) => void}} options
 *   With no `tone`, the marked line shows as selected.
 */
export function excerptView({ first, lines, notice }, { marked, tone, pick }) {
  const rows = lines.map((text, place) => {
    const line = first + place;
    const number = pick
      ? button(String(line), () => pick(line), { "aria-label": `Select line ${line}` })
      : h("span", {}, String(line));
    return h("div", { "data-marked": line === marked }, number, text);
  });
  return [
    rows.length > 0 &&
      h(
        "div",
        { class: "excerpt", "data-tone": tone, tabindex: 0 },
        h("div", {}, rows),
      ),
    notice && h("p", { class: "changed", "data-tone": "caution" }, notice),
  ];
}

/**
 * A small table, with every row in the page. A short row's last cell spans the rest.
 * @param {string[]} columns
 * @param {Fx.Child[][]} rows
 */
export function table(columns, rows) {
  /** @param {Fx.Child} content @param {number} place @param {Fx.Child[]} row */
  const cell = (content, place, row) =>
    h("td", { colspan: place === row.length - 1 && columns.length - place }, content);
  const head = h(
    "tr",
    {},
    columns.map((title) => h("th", {}, title)),
  );
  const body = rows.map((row) => h("tr", {}, row.map(cell)));
  return h("table", {}, h("thead", {}, head), h("tbody", {}, body));
}

/** @param {Fx.Tone} tone @param {Fx.Child[]} text */
export function toned(tone, ...text) {
  return h("span", { class: "toned", "data-tone": tone }, text);
}

/** @param {Fx.Difference[]} differences */
export function differencesTable(differences) {
  const titles = [...new Set(differences.flatMap((d) => Object.keys(d.measures)))];
  return table(
    ["value", "input set", ...titles, "result"],
    differences.map((d) => [
      h("code", {}, d.name),
      String(d.inputSet),
      ...titles.map((title) => d.measures[title]),
      toned(d.close ? "good" : "bad", d.result),
    ]),
  );
}

/**
 * Expected against actual, for the elements that are furthest off.
 * @param {Fx.Difference} difference
 */
export function worstElements({ summary, aside, worst }) {
  return [
    h("p", {}, summary, aside && h("span", { class: "quiet" }, ` (${aside})`)),
    worst.length > 0 && table(["element", "expected", "actual", "error"], worst),
  ];
}
