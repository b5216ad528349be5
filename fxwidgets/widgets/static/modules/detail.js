/** Below the module table: the selected module's calls and its source. */

import { button } from "../parts/controls.js";
import { fill, h, whenChanged } from "../parts/dom.js";
import { errorsText } from "../parts/errors.js";
import { excerptView, table, toned } from "../parts/evidence.js";
import { counted, moduleName } from "../parts/format.js";
import { unanswered } from "../parts/notices.js";
import { prose } from "../parts/prose.js";
import { measuresText } from "./measures.js";
import { statusLabel, tensorType } from "./notation.js";

/** @typedef {import("./tree.js").Module} Module */

const TENSORS_LISTED = 12;
const LINES_ABOVE_PX = 76;

/** @param {Fx.Session} session */
export function moduleDetail(session) {
  const title = h("span", { class: "title" });
  const alone = button("Export alone", () =>
    session.order(["export", [session.selection.module]]),
  );
  const body = h("div");
  const element = h(
    "div",
    { class: "module-detail" },
    h("div", { class: "toolbar" }, title, alone),
    body,
  );

  /** @type {Module | undefined} */
  let shown;

  const draw = whenChanged(
    /**
     * @param {Module} module
     * @param {Fx.Reply<Fx.ModuleDetail[]> | undefined} reply
     * @param {number} place
     * @param {Fx.Selection["line"]} line
     */
    (module, reply, place, line) => {
      const detail = reply?.value?.[place];
      const scrolled = body.querySelector(".excerpt")?.scrollTop ?? 0;
      fill(title, heading(module, detail));
      if (!detail) return fill(body, unanswered(reply));
      fill(
        body,
        detail.note && h("p", { class: "note" }, prose(detail.note)),
        leftBehind(module, session),
        h(
          "div",
          { class: "panes" },
          calls(module, detail),
          source(module, detail, line, session),
        ),
      );
      const marked = body.querySelector("[data-marked]");
      const top = marked instanceof HTMLElement ? marked.offsetTop - LINES_ABOVE_PX : 0;
      body
        .querySelector(".excerpt")
        ?.scrollTo({ top: module === shown ? scrolled : top });
      shown = module;
    },
  );

  /** @param {Module | undefined} module @param {number} pageSize */
  function show(module, pageSize) {
    element.hidden = !module;
    if (!module) return;
    const reply = session.answer(["modules", Math.floor(module.place / pageSize)]);
    draw(module, reply, module.place % pageSize, session.selection.line);
    alone.hidden = !session.progress?.exportsAlone || module.calls === 0;
    alone.disabled = session.busy;
  }

  return { element, show };
}

/** @param {Module} module @param {Fx.ModuleDetail | undefined} detail */
function heading(module, detail) {
  const facts = [
    `${module.type}, from ${module.package}`,
    counted(module.parameters, "parameter"),
    errorsText(module.errors),
    measuresText(module),
    detail?.training && "training mode",
    detail?.aliases.length && `also at ${detail.aliases.join(", ")}`,
  ];
  return [
    h("b", {}, moduleName(module.path)),
    statusLabel(module.status),
    h("span", { class: "quiet" }, facts.filter(Boolean).join(" · ")),
  ];
}

/**
 * Its own operators that no delegate took.
 * @param {Module} module
 * @param {Fx.Session} session
 */
function leftBehind({ path }, session) {
  const groups = session.part("verdict").value?.groups ?? [];
  const own = groups
    .flatMap((group) => group.leftBehind)
    .filter(({ modules }) => modules.some((each) => each.selection.module === path))
    .map(({ op, line }) => `\`${op}\`${line ? ` (${line.label})` : ""}`);
  const listed = [...new Set(own)].join(", ");
  return listed && h("p", { class: "note" }, "Left behind: ", prose(listed), ".");
}

/** @param {Module} module @param {Fx.ModuleDetail} detail */
function calls(module, { calls }) {
  const rows = calls.flatMap((call) => {
    const others = call.others.map(([name, text]) => `${name}=${text}`).join(", ");
    /** @type {Fx.Child[][]} */
    const lines = [...tensorRows("in", call.inputs)];
    if (others)
      lines.push(["in", h("code", { class: "clipped", title: others }, others)]);
    lines.push(...tensorRows("out", call.outputs));
    if (call.raised) lines.push(["out", toned("bad", "✕ raised")]);
    return lines.map((line, place) => [
      place === 0 && h("b", {}, String(call.inputSet)),
      ...line,
    ]);
  });
  const rest = module.calls - calls.length;
  return h(
    "div",
    { class: "scrolling", tabindex: 0 },
    calls.length === 0
      ? h("p", { class: "quiet" }, prose("Its `forward` is never called."))
      : table(["set", "I/O", "name", "type", "shape", "range"], rows),
    rest > 0 &&
      h("p", { class: "quiet" }, `Left out: ${counted(rest, "call")} before the last.`),
  );
}

/** @param {string} direction @param {Fx.Tensor[]} tensors @returns {Fx.Child[][]} */
function tensorRows(direction, tensors) {
  const rows = tensors
    .slice(0, TENSORS_LISTED)
    .map(({ name, type, shape, range, finite, device }) => [
      direction,
      h("code", {}, name),
      [tensorType(type), device !== "cpu" && ` on ${device}`],
      h("code", {}, shape.join("×")),
      [range, !finite && toned("caution", " NaN or ∞")],
    ]);
  const rest = tensors.length - rows.length;
  return rest > 0 ? [...rows, [direction, counted(rest, "more tensor")]] : rows;
}

/**
 * @param {Module} module
 * @param {Fx.ModuleDetail} detail
 * @param {Fx.Selection["line"]} selected
 * @param {Fx.Session} session
 */
function source(module, { source }, selected, session) {
  if (!source) return null;
  const marked = selected?.[0] === source.file ? selected[1] : undefined;
  const verdict = session.part("verdict").value;
  const faults = module.status.name === "culprit" ? verdict?.culprits : [];
  const blamed = faults?.find(
    ({ line, selection, others }) =>
      line?.file === source.file &&
      [selection, ...others.map((other) => other.selection)].some(
        (each) => each.module === module.path,
      ),
  )?.line?.line;
  const limiting = verdict?.limits.find(
    ({ line, selection }) =>
      line?.file === source.file && selection.module === module.path,
  )?.line?.line;
  const shown = marked ?? blamed ?? limiting;
  const tone = shown === blamed ? "bad" : shown === limiting ? "caution" : undefined;
  /** @param {number} line */
  const pick = (line) =>
    session.select(
      {
        module: module.path,
        line: line === marked ? null : [source.file, line],
        node: null,
      },
      { source: "modules" },
    );
  return h(
    "div",
    { class: "source" },
    h(
      "div",
      { class: "quiet", title: source.file },
      source.name,
      session.hasFixes && ", without the fixes",
    ),
    excerptView(source, { marked: shown, tone, pick }),
  );
}
