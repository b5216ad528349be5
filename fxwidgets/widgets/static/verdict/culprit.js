/** One fault: its culprit, its line, the advice, and the evidence one click away. */

import { button, drawers } from "../parts/controls.js";
import { h } from "../parts/dom.js";
import {
  codeBlock,
  download,
  downloadButton,
  excerptView,
  table,
  worstElements,
} from "../parts/evidence.js";
import { counted } from "../parts/format.js";
import { prose } from "../parts/prose.js";
import { bytesOf } from "../session.js";
import { rangeView } from "./range.js";

const OTHERS_NAMED = 4;

/**
 * @param {Fx.Culprit} culprit
 * @param {Fx.Session} session
 * @param {{open?: string}} opened
 */
export function culpritView(culprit, session, opened) {
  const { line, excerpt, advice, traceback, difference, selection } = culprit;
  const where = line
    ? h("code", { class: "where", title: line.file }, line.label)
    : h("span", { class: "where" }, "no line was established");
  const name = button(culprit.title, () => session.select(selection), {
    class: "link name",
    title: "Select it in every tab",
  });

  /** @param {Fx.Tab} tab @param {string} label */
  const jump = (tab, label) =>
    button(label, () => {
      session.select(selection);
      session.tab = tab;
    });

  return h(
    "div",
    { class: "culprit" },
    h("p", { class: "reason" }, h("span", {}, name, " ", prose(culprit.reason)), where),
    excerpt && excerptView(excerpt, { marked: line?.line, tone: "bad" }),
    culprit.caller && callerView(culprit.caller),
    culprit.range && rangeView(culprit.range),
    others(culprit, session),
    advice && h("p", { class: "advice" }, h("b", {}, "Advice: "), prose(advice)),
    drawers(
      [
        culprit.reproducer && ["Reproducer", () => reproducer(culprit, session)],
        traceback ? ["Original exception", () => codeBlock(traceback)] : null,
        difference && ["Worst elements", () => worstElements(difference)],
        (culprit.evidence ?? culprit.op ?? "") === ""
          ? null
          : ["How it was found", () => evidence(culprit)],
      ],
      opened,
      selection.pass !== null && [
        jump("passes", "Show in the diff"),
        jump("graph", "Show in the graph"),
      ],
    ),
  );
}

/**
 * The user's own line that leads to a line in a library.
 * @param {Fx.Line} caller
 */
function callerView({ file, label, text }) {
  return h(
    "p",
    { class: "caller" },
    "Called from ",
    h("b", { title: file }, label),
    text && [": ", h("code", {}, text)],
  );
}

/**
 * The other modules or nodes with the same fault.
 * @param {Fx.Culprit} culprit
 * @param {Fx.Session} session
 */
function others({ others }, session) {
  if (others.length === 0) return null;
  const links = others
    .slice(0, OTHERS_NAMED)
    .map(({ label, selection }, place) => [
      place > 0 && ", ",
      button(label, () => session.select(selection), { class: "link" }),
    ]);
  const rest = others.length - links.length;
  return h(
    "p",
    {},
    "The same in ",
    links,
    rest > 0 && ` and ${counted(rest, "other")}`,
    ".",
  );
}

/** @param {Fx.Culprit} culprit @param {Fx.Session} session */
function reproducer({ reproducer, valuesFile, index }, session) {
  const values =
    valuesFile &&
    session.live &&
    button(`Download ${valuesFile}`, async () => {
      const { value } = await session.request(["values", index]);
      if (value) download(valuesFile, bytesOf(value));
    });
  const script = downloadButton("Download", "reproducer.py", reproducer);
  return codeBlock(reproducer, [values, script]);
}

/** @param {Fx.Culprit} culprit */
function evidence({ evidence, op, nodes, onnxNodes }) {
  const named = Object.entries({
    operator: op,
    "FX nodes": nodes.join(", "),
    "ONNX nodes": onnxNodes.join(", "),
  }).filter(([, text]) => text);
  return [
    evidence && h("p", {}, prose(evidence)),
    named.length > 0 &&
      table(
        named.map(([title]) => title),
        [named.map(([, text]) => h("code", {}, text))],
      ),
  ];
}
