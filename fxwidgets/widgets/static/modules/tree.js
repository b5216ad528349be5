/** The module tree, and which of its rows are listed. No DOM. */

import { matches } from "../parts/format.js";
import { isContainer } from "./measures.js";
import { statusLookup, statusText, TESTING } from "./notation.js";

/**
 * @typedef {object} Module
 * @property {number} place
 * @property {string} path
 * @property {string} name
 * @property {string} type
 * @property {string} package
 * @property {Fx.Status} status
 * @property {[number, number, number][]} shapes Input set, then indices into `cells`.
 * @property {number} look Equal for modules that may fold into one row.
 * @property {number} parameters
 * @property {number} calls
 * @property {number | null} flops
 * @property {Fx.Errors} errors
 * @property {Fx.Measures} measures
 * @property {Module | undefined} parent
 * @property {Module[]} children
 *
 * @typedef {object} Row
 * @property {Module} module
 * @property {Module[]} run The identical layers that start with it, if any.
 * @property {boolean} folded Whether it stands for all of `run`.
 * @property {number} depth
 * @property {boolean | null} open `null` for a leaf.
 * @property {boolean} [faint] For the ancestor of a match, or a container in a ranking.
 * @property {boolean} [ranked] Whether it is listed by its path, without its ancestors.
 *
 * @typedef {{roots: Module[], culprits: Module[], byPath: Map<string, Module>}} Tree
 */

const INITIAL_ROWS = 12;

/** @param {Fx.Modules} data @returns {Tree} */
export function buildTree(data) {
  /** @type {Module[]} */
  const modules = [];
  const statusOf = statusLookup(data);
  for (const row of data.rows) {
    const [path, above, kind, status, shape, look, ...numbers] = row;
    const [parameters, calls, flops, errors, measures] = numbers;
    const parent = modules[above];
    /** @type {Module} */
    const module = {
      place: modules.length,
      path,
      name: path.slice(parent?.path ? parent.path.length + 1 : 0),
      type: data.kinds[kind][0],
      package: data.kinds[kind][1],
      status: statusOf(status),
      shapes: data.shapes[shape],
      look,
      parameters,
      calls,
      flops,
      errors,
      measures: measures ?? {},
      parent,
      children: [],
    };
    parent?.children.push(module);
    modules.push(module);
  }
  return {
    roots: modules.filter((module) => !module.parent),
    culprits: modules.filter((module) => module.status.name === "culprit"),
    byPath: new Map(modules.map((module) => [module.path, module])),
  };
}

/** Which modules are open and which runs of repeats are unfolded, by path. */
export class Folding {
  /** @type {Set<string>} */
  opened = new Set();
  /** By the path of a run's first module. @type {Set<string>} */
  unfolded = new Set();

  /**
   * Opens the root, and then whole levels while they are short.
   * @param {Tree} tree
   * @param {boolean} onlyRoot
   */
  start(tree, onlyRoot) {
    this.opened = new Set([""]);
    while (!onlyRoot) {
      const rows = this.rows(tree, []);
      const closed = rows.filter((row) => row.open === false).map((row) => row.module);
      const more = closed.reduce(
        (sum, module) => sum + runs(module.children).length,
        0,
      );
      if (more === 0 || rows.length + more > INITIAL_ROWS) return;
      for (const module of closed) this.opened.add(module.path);
    }
  }

  /**
   * Expands the ancestors of `module`.
   * @param {Module} module
   */
  openTo(module) {
    for (let above = module.parent; above; above = above.parent) {
      this.opened.add(above.path);
    }
  }

  /**
   * @param {Tree} tree
   * @param {Module[]} pinned Modules that must not fold into an earlier layer's row.
   * @param {Set<string>} testing Paths that may only fold with each other.
   * @param {string[]} alone Paths that never fold.
   */
  rows(tree, pinned, testing = new Set(), alone = []) {
    const apart = withAncestors(pinned.filter(({ path }) => !testing.has(path)));
    const around = withAncestors([
      ...[...testing].flatMap((path) => tree.byPath.get(path)?.parent ?? []),
      ...alone.flatMap((path) => tree.byPath.get(path) ?? []),
    ]);
    /** @param {Module} first @param {Module} next */
    const mayFold = (first, next) =>
      !(apart.has(next) || around.has(first) || around.has(next)) &&
      testing.has(first.path) === testing.has(next.path);
    /** @type {Row[]} */
    const rows = [];

    /** @param {Module[]} siblings @param {number} depth */
    const visit = (siblings, depth) => {
      for (const run of runs(siblings, mayFold)) {
        const folded = run.length > 1 && !this.unfolded.has(run[0].path);
        for (const module of folded ? [run[0]] : run) {
          const open = module.children.length ? this.opened.has(module.path) : null;
          const isFirst = run.length > 1 && module === run[0];
          rows.push({ module, run: isFirst ? run : [], folded, depth, open });
          if (open) visit(module.children, depth + 1);
        }
      }
    };

    visit(tree.roots, 0);
    return rows;
  }
}

/**
 * The modules that match, under their ancestors.
 * @param {Tree} tree
 * @param {string} filter
 * @param {Set<string>} testing Paths that show `TESTING` in place of a status.
 * @returns {Row[]}
 */
export function filteredRows(tree, filter, testing) {
  const all = [...tree.byPath.values()];
  // A whole status matches only itself: "culprit" is also in "contains a culprit".
  const named = all.find(({ status }) => status.name === filter)?.status;
  /** @param {Module} module */
  const hasStatus = ({ path, status }) => {
    if (testing.has(path)) return matches(filter, TESTING);
    return named ? status === named : matches(filter, statusText(status));
  };
  const found = new Set(
    all.filter((m) => matches(filter, m.path, m.type) || hasStatus(m)),
  );
  const kept = withAncestors([...found]);
  /** @type {Map<Module | undefined, number>} */
  const depths = new Map();
  return all
    .filter((module) => kept.has(module))
    .map((module) => {
      const depth = (depths.get(module.parent) ?? -1) + 1;
      depths.set(module, depth);
      const faint = !found.has(module);
      return { module, run: [], folded: false, depth, open: null, faint };
    });
}

/**
 * The modules that match and that have a number in the column, in its order.
 * @param {Tree} tree
 * @param {string} filter
 * @param {Set<string>} testing
 * @param {import("./measures.js").Sorting} sorting
 * @returns {Row[]}
 */
export function sortedRows(tree, filter, testing, { title, order }) {
  const sign = order === "ascending" ? 1 : -1;
  const number = (/** @type {Row} */ row) =>
    sign * (row.module.measures[title]?.[1] ?? 0);
  return filteredRows(tree, filter, testing)
    .filter(({ faint, module }) => !faint && module.measures[title])
    .map((row) => ({ ...row, depth: 0, ranked: true, faint: isContainer(row.module) }))
    .sort((a, b) => number(a) - number(b));
}

/** @param {Module[]} modules */
function withAncestors(modules) {
  /** @type {Set<Module>} */
  const found = new Set();
  for (const module of modules) {
    /** @type {Module | undefined} */
    let next = module;
    for (; next && !found.has(next); next = next.parent) found.add(next);
  }
  return found;
}

/**
 * Siblings in runs of numbered layers that look alike.
 * @param {Module[]} siblings
 * @param {(first: Module, next: Module) => boolean} mayFold
 */
function runs(siblings, mayFold = () => true) {
  /** @type {Module[][]} */
  const found = [];
  for (const module of siblings) {
    const run = found.at(-1);
    const repeats = run?.[0].look === module.look && isLayer(run[0]) && isLayer(module);
    if (repeats && mayFold(run[0], module)) run.push(module);
    else found.push([module]);
  }
  return found;
}

/** @param {Module} module */
function isLayer(module) {
  return /^\d+$/.test(module.name);
}
