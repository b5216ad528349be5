/** Buttons, boxes and menus, each with the name that a screen reader needs. */

import { fill, h, whenChanged } from "./dom.js";

/**
 * @param {Fx.Child} label
 * @param {() => void} onclick
 * @param {Fx.Attributes} attributes
 */
export function button(label, onclick, attributes = {}) {
  return h("button", { type: "button", onclick, ...attributes }, label);
}

/**
 * A button that shows only a sign.
 * @param {string} sign
 * @param {string} name
 * @param {() => void} onclick
 */
export function iconButton(sign, name, onclick) {
  return button(sign, onclick, { class: "icon", title: name, "aria-label": name });
}

/** @param {string} name @param {(filter: string) => void} changed Given lower case. */
export function searchBox(name, changed) {
  const box = h("input", { type: "search", placeholder: name, "aria-label": name });
  box.addEventListener("input", () => changed(box.value.trim().toLowerCase()));
  return box;
}

/** @param {Fx.Child} label @param {() => void} changed */
export function checkbox(label, changed) {
  const box = h("input", { type: "checkbox", onchange: changed });
  return { element: h("label", { class: "check" }, box, label), box };
}

/** @param {string} name @param {(value: string) => void} chosen */
export function menu(name, chosen) {
  const element = h("select", { "aria-label": name, title: name });
  element.addEventListener("change", () => chosen(element.value));
  // Replacing the options would close the menu while the user has it open.
  const offer = whenChanged((/** @type {string} */ json) => {
    /** @type {[string | number, string][]} */
    const options = JSON.parse(json);
    fill(
      element,
      options.map(([value, text]) => h("option", { value }, text)),
    );
  });
  return {
    element,
    /** @param {[string | number, string][]} options @param {string | number} value */
    show(options, value) {
      offer(JSON.stringify(options));
      element.value = String(value);
    },
  };
}

/**
 * Buttons of which one is pressed.
 * @template {string} Choice
 * @param {string} name
 * @param {Record<Choice, string>} labels
 * @param {() => void} changed
 */
export function switcher(name, labels, changed) {
  const choices = /** @type {Choice[]} */ (Object.keys(labels));
  const buttons = choices.map((choice) =>
    button(labels[choice], () => {
      choose(choice);
      changed();
    }),
  );
  const element = h(
    "div",
    { class: "switcher", role: "group", "aria-label": name },
    buttons,
  );
  const control = { element, value: choices[0], choose, offer };

  /** @param {Choice} chosen */
  function choose(chosen) {
    control.value = chosen;
    buttons.forEach((each, place) => {
      each.ariaPressed = String(choices[place] === chosen);
    });
  }

  /**
   * Leaves out the other buttons.
   * @param {Choice[]} offered
   */
  function offer(offered) {
    buttons.forEach((each, place) => {
      each.hidden = !offered.includes(choices[place]);
    });
    if (!offered.includes(control.value)) choose(offered[0]);
  }

  choose(choices[0]);
  return control;
}

/**
 * A row of buttons, each of which opens its content below the row.
 * @param {([string, () => Fx.Child] | false | null | "")[]} entries
 * @param {{open?: string}} state Which is open. It outlives a redraw.
 * @param {Fx.Child} others Further controls for the row.
 */
export function drawers(entries, state, others = null) {
  const present = entries.filter((entry) => Array.isArray(entry));
  const content = h("div", { class: "drawer" });
  const handles = present.map(([title]) =>
    button(title, () => open(state.open === title ? undefined : title), {
      class: "handle",
    }),
  );

  /** @param {string | undefined} title */
  function open(title) {
    state.open = title;
    present.forEach(([each], place) => {
      handles[place].ariaExpanded = String(each === title);
    });
    fill(content, present.find(([each]) => each === title)?.[1]());
  }

  open(state.open);
  return [h("div", { class: "handles" }, handles, others), content];
}

/**
 * The triangle of a row that opens.
 * @param {boolean | null} open `null` for a leaf.
 * @param {() => void} toggle
 */
export function twisty(open, toggle) {
  if (open === null) return h("span", { class: "twisty" });
  /** @param {Event} event */
  const onclick = (event) => {
    event.stopPropagation();
    toggle();
  };
  return h("span", {
    class: "twisty",
    "data-open": String(open),
    "aria-hidden": "true",
    onclick,
  });
}

/**
 * Adds `item` to `set` or takes it out.
 * @template T
 * @param {Set<T>} set
 * @param {T} item
 */
export function toggle(set, item) {
  if (!set.delete(item)) set.add(item);
}
