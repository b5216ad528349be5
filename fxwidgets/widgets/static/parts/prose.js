/** Sentences, in which `backticks` mark code and glossary terms get a tooltip. */

import { h } from "./dom.js";

/** By the stem that each word starts with. */
const GLOSSARY = {
  guard:
    "A guard is a condition on the inputs, such as a size being at most 8, that held during export. The exported program is only valid where it holds.",
  decomposition:
    "A decomposition rewrites one operator as several simpler ones, such as linear as permute and addmm.",
  specialis:
    "A dimension is specialised when export fixes it at the example's size, so that the program rejects other sizes.",
  eager: "Eager mode is ordinary PyTorch, which runs your Python one line at a time.",
  "fake kernel":
    "A fake kernel works out the shape and dtype of an operator's result without computing it. Export traces with these.",
  opset: "The opset is the version of ONNX's set of operators that a model uses.",
  stub: "A stub replaces a module and returns its recorded outputs, so that the rest of the model can be tested without it.",
  SQNR: "The signal-to-quantisation-noise ratio compares the size of a result with that of its error. At 20 dB the error is a tenth of the result, and at 40 dB a hundredth.",
  partition:
    "A partition is a connected part of the graph that one delegate, such as XNNPACK, runs in one call.",
  ATen: "ATen is PyTorch's library of basic operators, which exported graphs are made of.",
};
/** Torch's messages, which reasons quote, mark code as reStructuredText does. */
const DOUBLED = /``([^`\n]+)``/g;
const TERM = new RegExp(`\\b((?:${Object.keys(GLOSSARY).join("|")})[a-z]*)\\b`);

/** @param {string} text @returns {Fx.Child} */
export function prose(text) {
  return text
    .replace(DOUBLED, "`$1`")
    .split(/`([^`\n]+)`/)
    .map((piece, place) => (place % 2 ? h("code", {}, piece) : explained(piece)));
}

/** @param {string} text */
function explained(text) {
  return text.split(TERM).map((piece, place) => {
    if (place % 2 === 0) return piece;
    const entry = Object.entries(GLOSSARY).find(([stem]) => piece.startsWith(stem));
    return h("abbr", { title: entry?.[1] }, piece);
  });
}
