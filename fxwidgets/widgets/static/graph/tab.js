/** The Graph tab: which graph is shown, which modules are open, and the search. */

import { buildTree } from "../modules/tree.js";
import { button, iconButton, menu, switcher } from "../parts/controls.js";
import { fill, h, whenChanged } from "../parts/dom.js";
import { counted, isWithin } from "../parts/format.js";
import { empty, unanswered } from "../parts/notices.js";
import { graphCanvas, isDrawn, isInGraph } from "./canvas.js";
import { EAGER, graphOfNode, graphOfPass, pointName } from "./choice.js";
import { nodeFinder } from "./finder.js";
import { explanation, OVERLAYS, offeredOverlays } from "./overlays.js";

/**
 * @typedef {import("./canvas.js").Target} Target
 * @typedef {import("./overlays.js").Look} Look
 * @typedef {string[] | "all" | null} Opened `null` leaves the choice to Python.
 */

/** @type {Target} */
const NOWHERE = { module: null, node: null };

/** @param {Fx.Session} session @returns {Fx.View} */
export function graphTab(session) {
  /** @type {{opened: Opened} & Target} */
  let wanted = { opened: null, ...NOWHERE };
  let point = EAGER;
  /** @type {Fx.Picture | undefined} */
  let picture;

  const canvas = graphCanvas(activate);
  const points = menu("Graph after", (value) =>
    session.select({ pass: passAt(Number(value)), node: null }),
  );
  let isOverlayChosen = false;
  const overlay = switcher("Overlay", OVERLAYS, () => {
    isOverlayChosen = true;
    session.redraw();
  });
  const finder = nodeFinder((target) =>
    session.select({ ...target, line: null, pass: passAt(point) }),
  );
  const tools = h(
    "div",
    { class: "toolbar" },
    points.element,
    overlay.element,
    finder.element,
    h(
      "span",
      { class: "group trailing" },
      button("Collapse", () => open(session.live ? [] : null, NOWHERE)),
      iconButton("−", "Zoom out", () => canvas.zoom(0.8)),
      iconButton("+", "Zoom in", () => canvas.zoom(1.25)),
      button("Fit", canvas.fit),
    ),
  );
  const notice = h("div", { class: "notice" });
  const banner = h("div", { class: "banner", role: "status" });
  const explain = whenChanged((/** @type {string[]} */ notes) =>
    fill(banner, notes.length > 0 && h("span", {}, notes.join(" "))),
  );
  const element = h("div", { class: "graph" }, tools, banner, canvas.element, notice);

  /**
   * An offline page has two layouts of each graph: the initial one, and fully expanded.
   * @param {Opened} opened
   * @param {Target} target
   */
  function open(opened, { module, node }) {
    wanted = session.live
      ? { opened, module, node }
      : { opened: opened && "all", ...NOWHERE };
    session.redraw();
  }

  /** @param {import("./drawing.js").Shape} shape */
  function activate({ box, module }) {
    const how = { source: "graph" };
    if (box?.node) {
      const { node, line } = box;
      session.select(
        { module, node, line: line && [line.file, line.line], pass: passAt(point) },
        how,
      );
      return;
    }
    const others =
      picture?.opened.filter((path) => !isWithin(path, module ?? "")) ?? [];
    const closed = session.live ? others : null;
    open(box ? [...others, module ?? ""] : closed, { module, node: null });
    session.select({ module, node: null, line: null }, how);
  }

  const choose = whenChanged(
    /**
     * @param {Fx.Pass[]} passes
     * @param {number[]} listed
     * @param {number} opening
     * @param {Fx.Selection} selection
     * @param {Fx.Lineage | undefined} lineage
     */
    (passes, listed, opening, selection, lineage) => {
      const drawable = [...passes.keys()].filter((index) => passes[index].after > 0);
      const available = { passes, opening, points: session.live ? drawable : listed };
      const { pass, node } = selection;
      const { point, nodes, notes } =
        lineage && pass !== null && node !== null
          ? graphOfNode(available, lineage, { pass, node, side: session.side })
          : graphOfPass(available, selection);
      return { point, notes, marked: { ...selection, node: nodes[0] ?? null, nodes } };
    },
  );

  /** @type {Target} */
  let marked = NOWHERE;

  const begin = whenChanged(
    (/** @type {number} */ next, /** @type {unknown} */ _passes) => {
      point = next;
      picture = undefined;
      open(null, marked);
    },
  );

  /** Expands the modules around what was selected in another tab. */
  const follow = whenChanged(
    (/** @type {Fx.Selection} */ selection, /** @type {number} */ _point) => {
      if (!picture || session.source === "graph") return;
      const { module, line } = selection;
      const closed = line !== null && module && !picture.opened.includes(module);
      if (isInGraph(picture, selection) && (closed || !isDrawn(picture, selection))) {
        open(closed ? [...picture.opened, module] : picture.opened, selection);
      }
    },
  );

  const lookOf = whenChanged(
    /**
     * @param {Look["overlay"]} overlay
     * @param {Fx.Modules | undefined} modules
     * @returns {Look}
     */
    (overlay, modules) => ({
      overlay,
      modules: modules ? buildTree(modules).byPath : new Map(),
      minSqnr: modules?.noise?.minSqnr ?? null,
    }),
  );
  const tell = whenChanged(
    (/** @type {Fx.Reply<Fx.Picture> | undefined} */ reply, /** @type {Look} */ look) =>
      fill(notice, reply?.value ? caption(reply.value, look) : unanswered(reply)),
  );

  /** With no culprit to mark, what was delegated is the news. */
  const preferDelegation = whenChanged((/** @type {boolean} */ isNews) => {
    if (!isOverlayChosen) overlay.choose(isNews ? "delegation" : "status");
  });

  function update() {
    const graphs = session.part("graph").value;
    const passes = session.part("passes").value?.rows ?? [];
    tools.hidden = !graphs || graphs.opening === null;
    if (!graphs || graphs.opening === null) {
      canvas.element.hidden = true;
      return fill(
        notice,
        empty("No graph", "One is drawn if the run traces or exports the model."),
      );
    }
    const modules = session.part("modules").value;
    const hasCulprit = modules?.statuses.some(([name]) => name === "culprit");
    preferDelegation(graphs.partitioned.length > 0 && !hasCulprit);
    overlay.offer(offeredOverlays(modules, graphs));
    const look = lookOf(overlay.value, modules);
    const { pass, node } = session.selection;
    const isFollowed = node !== null && pass !== null && pass < passes.length;
    const lineage = isFollowed ? session.answer(["lineage"]) : {};
    element.ariaBusy = "true";
    if (!lineage) return;
    const choice = choose(
      passes,
      graphs.points,
      graphs.opening,
      session.selection,
      lineage.value,
    );
    marked = choice.marked;
    begin(choice.point, passes.length);
    const listed = [...new Set([...graphs.points, point])].sort((a, b) => a - b);
    points.show(
      listed.map((each) => [each, pointName(passes, each)]),
      point,
    );
    explain(choice.notes);
    const reply = session.answer([
      "graph",
      point,
      wanted.opened,
      wanted.module,
      wanted.node,
    ]);
    // The last picture stays until the next has been laid out.
    if (reply?.value && reply.value !== picture)
      session.reportOpened(reply.value.opened);
    if (reply) picture = reply.value;
    canvas.element.hidden = !picture;
    finder.show(picture);
    element.ariaBusy = String(!reply);
    tell(reply, look);
    if (!reply?.value) return;
    follow(choice.marked, point);
    canvas.show(reply.value, look, choice.marked);
  }

  return { element, update };
}

/** @param {number} point */
function passAt(point) {
  return point === EAGER ? null : point;
}

/**
 * What the picture leaves out, and the overlay's legend or why it shows nothing.
 * @param {Fx.Picture} picture
 * @param {Look} look
 */
function caption(picture, look) {
  const { legend, lack } = explanation(picture, look);
  const sentences = [
    picture.leftOut > 0 &&
      `Too large to draw whole: ${counted(picture.leftOut, "distant box is", "distant boxes are")} left out.`,
    lack,
  ].filter(Boolean);
  return [
    legend,
    sentences.length > 0 && h("p", { class: "caption" }, sentences.join(" ")),
  ];
}
