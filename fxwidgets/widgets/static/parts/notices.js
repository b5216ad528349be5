/** What a view shows in place of its content. */

import { h } from "./dom.js";
import { codeBlock } from "./evidence.js";
import { prose } from "./prose.js";

/** @param {string} title @param {string} explanation */
export function empty(title, explanation = "") {
  return h(
    "div",
    { class: "empty" },
    h("b", {}, title),
    h("p", {}, prose(explanation)),
  );
}

/** @param {Fx.Reply<unknown>} reply */
export function failure({ error = "", traceback }) {
  return h(
    "div",
    { class: "empty", role: "alert" },
    h("p", {}, prose(error)),
    traceback && codeBlock(traceback),
  );
}

/**
 * For an answer that has failed or not come.
 * @param {Fx.Reply<unknown> | undefined} reply
 */
export function unanswered(reply) {
  if (reply) return failure(reply);
  const notice = empty(
    "Waiting for the kernel…",
    "It answers when the running cell ends. In a reopened notebook, run this cell again.",
  );
  notice.classList.add("waiting");
  return notice;
}
