/** Building elements. Strings only ever become text nodes and attribute values. */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Fx.Attributes} attributes
 * @param {Fx.Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  return populated(document.createElement(tag), attributes, children);
}

/**
 * @template {keyof SVGElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Fx.Attributes} attributes
 * @param {Fx.Child[]} children
 */
export function svg(tag, attributes = {}, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  return populated(element, attributes, children);
}

/**
 * Replaces the children of `parent`.
 * @param {Element} parent
 * @param {Fx.Child[]} children
 */
export function fill(parent, ...children) {
  parent.replaceChildren(...flattened(children));
}

/**
 * A function that only does its work when an argument differs from the last call's,
 * and otherwise gives the last result.
 *
 * @template {unknown[]} Args
 * @template Result
 * @param {(...args: Args) => Result} work
 * @returns {(...args: Args) => Result}
 */
export function whenChanged(work) {
  /** @type {{args: Args, result: Result} | undefined} */
  let last;
  return (...args) => {
    if (!last || last.args.some((arg, place) => arg !== args[place])) {
      last = { args, result: work(...args) };
    }
    return last.result;
  };
}

/**
 * @template {HTMLElement | SVGElement} Built
 * @param {Built} element
 * @param {Fx.Attributes} attributes
 * @param {Fx.Child[]} children
 */
function populated(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") {
      element.addEventListener(name.slice("on".length), value);
    } else if (value && typeof value === "object") {
      for (const [property, setting] of Object.entries(value)) {
        element.style.setProperty(property, String(setting));
      }
    } else if (value !== null && value !== undefined && value !== false) {
      element.setAttribute(name, value === true ? "" : String(value));
    }
  }
  element.append(...flattened(children));
  return element;
}

/** @param {Fx.Child[]} children @returns {(Node | string)[]} */
function flattened(children) {
  return children.flatMap((child) =>
    Array.isArray(child) ? flattened(child) : child ? [child] : [],
  );
}
