/** How rows, statuses and tensor types are written. None relies on colour. */

import { h } from "../parts/dom.js";
import { moduleName } from "../parts/format.js";

/** What the table shows in place of a status while a search exports the module. */
export const TESTING = "testing…";

/**
 * Each status in the data, by name. Python decides how it is shown.
 * @param {Fx.Modules} data
 * @returns {(name: string) => Fx.Status}
 */
export function statusLookup({ statuses }) {
  const byName = new Map(
    statuses.map(([name, [mark, tone, hint]]) => [name, { name, mark, tone, hint }]),
  );
  return (name) => /** @type {Fx.Status} */ (byName.get(name));
}

/** @param {Fx.Status} status */
export function statusText({ mark, name }) {
  return `${mark} ${name}`.trim();
}

/**
 * In full, with one word, and as its mark.
 * @param {Fx.Status} status
 */
export function statusForms(status) {
  const { mark, name } = status;
  return [
    statusText(status),
    mark ? `${mark} ${name.split(" ")[0]}` : name,
    mark || "–",
  ];
}

/** @param {Fx.Status} status @param {number} form An index into `statusForms`. */
export function statusLabel(status, form = 0) {
  const { name, tone, hint } = status;
  const title = form === 0 ? hint : `${name}: ${hint}`;
  const attributes = { class: "toned", "data-tone": tone, title };
  return h("span", attributes, statusForms(status)[form]);
}

/** @param {import("./tree.js").Row} row */
export function rowName({ module, run, folded, ranked }) {
  if (ranked) return moduleName(module.path);
  return moduleName(module.name) + (folded ? `–${run.at(-1)?.name}` : "");
}

/**
 * What follows a row's name: how it folds, and whether it causes a limit.
 * @param {import("./tree.js").Row} row
 * @param {string[]} limited
 */
export function rowBadges({ module, run, folded }, limited) {
  const fold = run.length > 0 ? [folded ? `×${run.length}` : "fold"] : [];
  return limited.includes(module.path) ? [...fold, "limit"] : fold;
}

/**
 * As in `f32[batch, seq, 8]`.
 * @param {Fx.TensorType} type
 */
export function tensorType([dtype, dims, proved]) {
  const dynamic = proved
    ? { class: "dim", title: "Dynamic, as the export's symbolic shapes prove." }
    : {
        class: "dim guessed",
        title: "Guessed from how sizes differ between input sets.",
      };
  const written = dims.map((dim, axis) => [
    axis > 0 && ", ",
    isSize(dim) ? dim : h("span", dynamic, dim),
  ]);
  return h(
    "span",
    { class: "tensor" },
    h("span", { class: "quiet" }, dtype),
    "[",
    written,
    "]",
  );
}

/**
 * Says what italics mean, if any type has them.
 * @param {Fx.Modules["cells"]} cells
 */
export function guessesLegend(cells) {
  const guessed = cells.some(([types]) =>
    types.some(([, dims, proved]) => !proved && !dims.every(isSize)),
  );
  if (!guessed) return null;
  return h(
    "p",
    { class: "caption" },
    h("span", { class: "dim guessed" }, "Italic"),
    " dimensions are guessed from the input sets, and not proved by an export.",
  );
}

/** @param {string} dim */
function isSize(dim) {
  return /^\d+$/.test(dim);
}
