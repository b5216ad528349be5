/** A laid-out graph as SVG. It is built from numbers and text, never from markup. */

import { svg } from "../parts/dom.js";
import { boxBadge, clusterBadge } from "./overlays.js";

/**
 * @typedef {import("./overlays.js").Badge} Badge
 *
 * @typedef {object} Shape Something to click: a box, or the frame of an open module.
 * @property {SVGElement} element
 * @property {Fx.Bounds} bounds
 * @property {string | null} module
 * @property {Fx.Box | null} box
 */

const LINE_HEIGHT = 14;

/** @param {Fx.Picture} picture @param {import("./overlays.js").Look} look */
export function drawPicture(picture, look) {
  /** @type {Shape[]} */
  const clusters = picture.clusters.map((each) => ({
    element: cluster(each, clusterBadge(each, look)),
    bounds: each.bounds,
    module: each.module,
    box: null,
  }));
  /** @type {Shape[]} */
  const boxes = picture.boxes.map((box) => ({
    element: boxShape(box, boxBadge(box, look)),
    bounds: box.bounds,
    module: box.module,
    box,
  }));
  const arrows = svg(
    "g",
    { class: "arrows", "aria-hidden": "true" },
    picture.arrows.map(arrow),
    picture.shapes.map(([text, [x, y]]) => svg("text", { x, y }, text)),
  );
  return {
    elements: [
      arrows,
      ...clusters.map((c) => c.element),
      ...boxes.map((b) => b.element),
    ],
    /** From top to bottom, which is the order for the keyboard. */
    shapes: [...clusters, ...boxes].sort(
      (a, b) => a.bounds[1] - b.bounds[1] || a.bounds[0] - b.bounds[0],
    ),
  };
}

/** @param {Fx.Bounds} bounds @param {number} rx */
function rectangle([x, y, width, height], rx) {
  return svg("rect", { x, y, width, height, rx });
}

/** @param {Fx.Picture["clusters"][number]} cluster @param {Badge | null} badge */
function cluster({ title, module, bounds }, badge) {
  const [x, y, width] = bounds;
  const place = {
    "--start": `${x}px`,
    "--room": `${width - 16}px`,
    "--length": title.length,
  };
  const meaning = badge?.meaning;
  return svg(
    "g",
    {
      class: "cluster",
      role: "option",
      "aria-label": [module, "open", meaning].filter(Boolean).join(", "),
      "data-tone": badge?.tone,
    },
    tooltip(module, meaning, "Click its title to collapse it."),
    rectangle(bounds, 8),
    svg("rect", { class: "handle", x, y, width, height: 22 }),
    svg("text", { x: x + 8, y: y + 12, style: place }, title),
    badge?.text && badgeShape(badge.text, bounds),
  );
}

/** @param {Fx.Box} box @param {Badge | null} badge */
function boxShape({ lines, node, text, line, terminal, bounds }, badge) {
  const [x, y, width, height] = bounds;
  const top = y + height / 2 - ((lines.length - 1) * LINE_HEIGHT) / 2;
  const hint =
    node === null ? "Click to open it." : line && `${line.label}  ${line.text}`;
  return svg(
    "g",
    {
      class: node === null ? "box module" : "box",
      role: "option",
      "aria-label": [text, node === null && "collapsed", badge?.meaning]
        .filter(Boolean)
        .join(", "),
      "data-tone": badge?.tone,
    },
    tooltip(text, badge?.meaning, hint),
    rectangle(bounds, terminal ? height / 2 : 5),
    lines.map((each, place) =>
      svg("text", { x: x + width / 2, y: top + place * LINE_HEIGHT }, each),
    ),
    badge && badgeShape(badge.text, [x, y - 2, width, height]),
  );
}

/** @param {(string | null | undefined)[]} lines */
function tooltip(...lines) {
  return svg("title", {}, lines.filter(Boolean).join("\n"));
}

/** @param {string} text @param {Fx.Bounds} corner */
function badgeShape(text, [left, y, width]) {
  const size = Math.max(14, 6 * text.length + 8);
  const x = left + width;
  return svg(
    "g",
    { class: "flag" },
    rectangle([x - size / 2, y - 7, size, 14], 7),
    svg("text", { x, y }, text),
  );
}

/** @param {Fx.Picture["arrows"][number]} arrow */
function arrow({ curve, tip }) {
  const line = svg("path", { d: `M${curve[0]}C${curve.slice(1).join(" ")}` });
  if (!tip) return line;
  const [x, y] = curve[curve.length - 1];
  const [dx, dy] = [(tip[1] - y) * 0.45, (x - tip[0]) * 0.45];
  return [
    line,
    svg("polygon", { points: `${tip} ${x + dx},${y + dy} ${x - dx},${y - dy}` }),
  ];
}
