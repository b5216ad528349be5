/** The drawing on the screen: what is selected in it, and the mouse and keys. */

import { fill, h, whenChanged } from "../parts/dom.js";
import { isWithin } from "../parts/format.js";
import { drawPicture } from "./drawing.js";
import { Viewport } from "./viewport.js";

/**
 * @typedef {import("./drawing.js").Shape} Shape
 * @typedef {Pick<Fx.Selection, "module" | "node">} Target
 * @typedef {Fx.Selection & {nodes: string[]}} Marked With all that the node became.
 */

const PAN_STEP = 60;
/** @type {Record<string, [number, number] | undefined>} */
const DIRECTIONS = {
  ArrowUp: [0, -1],
  ArrowDown: [0, 1],
  ArrowLeft: [-1, 0],
  ArrowRight: [1, 0],
};

/**
 * Whether `target` has a shape of its own.
 * @param {Fx.Picture} picture
 * @param {Target} target
 */
export function isDrawn({ boxes, clusters }, { module, node }) {
  if (node !== null) return boxes.some((box) => box.node === node);
  return (
    [...boxes, ...clusters].some((shape) => shape.module === module) ||
    boxes.some((box) => box.fused.includes(module ?? ""))
  );
}

/**
 * Whether `target` is in the graph at all.
 * @param {Fx.Picture} picture
 * @param {Target} target
 */
export function isInGraph({ index }, { module, node }) {
  return index.some(([name, , ...paths]) =>
    node === null ? module && paths.some((p) => isWithin(p, module)) : name === node,
  );
}

/** @param {(shape: Shape) => void} activate */
export function graphCanvas(activate) {
  const element = h("div", {
    class: "canvas",
    role: "listbox",
    tabindex: 0,
    "aria-label":
      "Graph. Arrows move, Enter opens or selects, Shift with arrows pans, plus and minus zoom.",
    onkeydown,
  });
  const viewport = new Viewport(element);
  /** @type {Shape[]} */
  let shapes = [];
  /** @type {Fx.Bounds} */
  let whole = [0, 0, 1, 1];
  let cursor = -1;

  /** @param {number} place */
  function moveCursor(place) {
    shapes[cursor]?.element.classList.remove("cursor");
    cursor = Math.max(0, Math.min(shapes.length - 1, place));
    if (shapes.length === 0) return element.removeAttribute("aria-activedescendant");
    shapes[cursor].element.classList.add("cursor");
    element.setAttribute("aria-activedescendant", `shape${cursor}`);
  }

  /** @param {KeyboardEvent} event */
  function onkeydown(event) {
    const { key, shiftKey, ctrlKey, metaKey } = event;
    const direction = DIRECTIONS[key];
    if (ctrlKey || metaKey || shapes.length === 0) return;
    if (direction && shiftKey) {
      viewport.pan(-direction[0] * PAN_STEP, -direction[1] * PAN_STEP);
    } else if (direction) {
      moveCursor(cursor + direction[0] + direction[1]);
      viewport.reveal(shapes[cursor].bounds, whole);
    } else if (key === "Enter") {
      activate(shapes[cursor]);
    } else if ("+=-".includes(key)) {
      viewport.zoom(key === "-" ? 0.8 : 1.25);
    } else {
      return;
    }
    event.preventDefault();
  }

  const draw = whenChanged(
    (
      /** @type {Fx.Picture} */ picture,
      /** @type {import("./overlays.js").Look} */ look,
    ) => {
      const drawn = drawPicture(picture, look);
      shapes = drawn.shapes;
      whole = picture.bounds;
      shapes.forEach((shape, place) => {
        shape.element.id = `shape${place}`;
        shape.element.addEventListener("click", () => activate(shape));
      });
      fill(viewport.layer, drawn.elements);
      return shapes;
    },
  );

  const mark = whenChanged(
    (/** @type {Shape[]} */ shapes, /** @type {Marked} */ selection) => {
      const chosen = shapes.filter((shape) => isSelected(shape, selection));
      for (const shape of shapes)
        shape.element.ariaSelected = String(chosen.includes(shape));
      moveCursor(shapes.indexOf(chosen[0]));
      return chosen[0];
    },
  );

  /** @type {{picture?: Fx.Picture, selection?: Fx.Selection}} */
  let last = {};

  return {
    element,
    zoom: (/** @type {number} */ factor) => viewport.zoom(factor),
    fit: () => viewport.fit(whole),

    /**
     * @param {Fx.Picture} picture
     * @param {import("./overlays.js").Look} look
     * @param {Marked} selection
     */
    show(picture, look, selection) {
      const chosen = mark(draw(picture, look), selection);
      if (picture !== last.picture) {
        const culprit = shapes.find(
          ({ box }) => box?.hasCulprit && isWithin(box.module, selection.module ?? ""),
        );
        const inside = chosen?.box ? null : culprit;
        viewport.open((inside ?? chosen)?.bounds ?? whole, whole);
      } else if (selection !== last.selection && chosen) {
        viewport.reveal(chosen.bounds, whole);
      }
      last = { picture, selection };
    },
  };
}

/**
 * Whether the selection is this shape's node, line or module.
 * @param {Shape} shape
 * @param {Marked} selection
 */
function isSelected({ box, module }, selection) {
  if (selection.node !== null) return selection.nodes.includes(box?.node ?? "");
  const isFused = box?.fused.includes(selection.module ?? "") ?? false;
  if (module !== selection.module && !isFused) return false;
  if (!selection.line) return isFused || !box?.node;
  const [file, line] = selection.line;
  const lines = box ? [box.line, ...box.otherLines] : [];
  return lines.some((each) => each?.file === file && each.line === line);
}
