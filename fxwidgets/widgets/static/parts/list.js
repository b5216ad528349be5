/** A virtualised list: of any number of rows, only the visible ones are in the DOM. */

import { button } from "./controls.js";
import { fill, h } from "./dom.js";

const ROW_HEIGHT = 24;
const LINE_HEIGHT = 15;
const SPARE_ROWS = 6;
let lists = 0;

/**
 * @template Item
 * @typedef {object} Options
 * @property {string} label
 * @property {"grid" | "treegrid"} [role]
 * @property {(item: Item) => Fx.Row} draw
 * @property {(item: Item, event: MouseEvent | KeyboardEvent) => void} [pick]
 *   For a click or Enter.
 * @property {boolean} [eager] Whether the arrow keys pick too.
 * @property {(item: Item, key: string) => boolean} [press]
 *   For any other key; says whether it was used.
 */

/** @template Item */
export class List {
  #options;
  #id = `list${lists++}`;
  #head = h("div", { class: "row head", role: "row", "aria-rowindex": 1 });
  #body = h("div", { class: "rows", role: "rowgroup" });
  /** @type {Item[]} */
  #items = [];
  /** @type {Fx.Column[]} */
  #columns = [];
  #cursor = -1;
  #rowHeight = ROW_HEIGHT;
  #drawn = "";
  /** A row to scroll to once the list has a size. @type {number | null} */
  #wanted = null;

  /** @param {Options<Item>} options */
  constructor(options) {
    this.#options = options;
    this.element = h(
      "div",
      {
        class: "list",
        role: options.role ?? "grid",
        tabindex: 0,
        "aria-label": options.label,
        style: { "--row": `${ROW_HEIGHT}px` },
        onscroll: () => this.#draw(),
        onkeydown: (event) => this.#press(event),
      },
      this.#head,
      this.#body,
    );
    new ResizeObserver(() => this.#draw()).observe(this.element);
  }

  /**
   * A header shows if any column has a title.
   * @param {Fx.Column[]} columns
   */
  set columns(columns) {
    this.#columns = columns;
    this.element.style.setProperty("--columns", columns.map((c) => c.width).join(" "));
    this.#head.hidden = !columns.some((column) => column.title);
    const focused = this.#head.querySelector("button:focus")?.textContent;
    fill(this.#head, columns.map(header));
    const buttons = [...this.#head.querySelectorAll("button")];
    buttons
      .find((each) => each.textContent === focused)
      ?.focus({ preventScroll: true });
  }

  /**
   * Makes every row tall enough for so many lines of text.
   * @param {number} lines
   */
  set lines(lines) {
    this.#rowHeight = Math.max(ROW_HEIGHT, lines * LINE_HEIGHT + 6);
    this.#body.style.setProperty("--row", `${this.#rowHeight}px`);
    this.show(this.#items, this.#cursor);
  }

  /** @param {Item[]} items @param {number} [cursor] The keyboard's current row. */
  show(items, cursor = -1) {
    this.#items = items;
    const kept = Math.min(this.#cursor, items.length - 1);
    this.#cursor = cursor >= 0 ? cursor : kept;
    this.#body.style.height = `${items.length * this.#rowHeight}px`;
    this.element.ariaRowCount = String(items.length + 1);
    this.#drawn = "";
    this.#draw();
  }

  /**
   * Scrolls a row into sight, if it is not.
   * @param {number} place
   */
  reveal(place) {
    this.#wanted = place < 0 ? null : place;
    this.#draw();
  }

  #draw() {
    const height = this.element.clientHeight - this.#head.offsetHeight;
    if (this.#wanted !== null && height > 0) this.#scrollTo(this.#wanted, height);
    const top = Math.floor(this.element.scrollTop / this.#rowHeight);
    const first = Math.max(0, top - SPARE_ROWS);
    const end = top + Math.ceil(height / this.#rowHeight) + SPARE_ROWS;
    const window = `${first} ${end} ${this.#cursor}`;
    if (window === this.#drawn) return;
    this.#drawn = window;
    const shown = this.#items.slice(first, end);
    this.#body.style.paddingTop = `${first * this.#rowHeight}px`;
    fill(
      this.#body,
      shown.map((item, offset) => this.#row(item, first + offset)),
    );
    if (this.#cursor >= first && this.#cursor < first + shown.length) {
      this.element.setAttribute("aria-activedescendant", `${this.#id}-${this.#cursor}`);
    } else {
      this.element.removeAttribute("aria-activedescendant");
    }
  }

  /** @param {number} place @param {number} height */
  #scrollTo(place, height) {
    this.#wanted = null;
    const { scrollTop } = this.element;
    const top = place * this.#rowHeight;
    const nearest = Math.max(top + this.#rowHeight - height, Math.min(scrollTop, top));
    const isNear = Math.abs(nearest - scrollTop) <= this.#rowHeight;
    const centred = top - Math.floor(height / this.#rowHeight / 2) * this.#rowHeight;
    this.element.scrollTop = isNear ? nearest : centred;
  }

  /** @param {Item} item @param {number} place */
  #row(item, place) {
    const { cells, selected, attributes } = this.#options.draw(item);
    const spans = cells.length < this.#columns.length;
    return h(
      "div",
      {
        ...attributes,
        id: `${this.#id}-${place}`,
        class: place === this.#cursor ? "row cursor" : "row",
        role: "row",
        "aria-rowindex": place + 2,
        "aria-selected": String(Boolean(selected)),
        onclick: (event) => {
          this.#cursor = place;
          this.#options.pick?.(item, event);
        },
      },
      cells.map((cell, column) => {
        const look = spans ? "spanning" : this.#columns[column].look;
        return h("div", { role: "gridcell", class: look }, cell);
      }),
    );
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    if (event.target !== this.element || this.#items.length === 0) return;
    const { pick, press, eager } = this.#options;
    const page = Math.floor(this.element.clientHeight / this.#rowHeight) - 1;
    const far = this.#items.length;
    /** @type {Record<string, number | undefined>} */
    const moves = {
      ArrowUp: -1,
      ArrowDown: 1,
      PageUp: -page,
      PageDown: page,
      Home: -far,
      End: far,
    };
    const move = moves[event.key];
    const item = this.#items[this.#cursor];
    if (move !== undefined) {
      this.#cursor = Math.max(0, Math.min(far - 1, this.#cursor + move));
      this.reveal(this.#cursor);
      if (eager) pick?.(this.#items[this.#cursor], event);
    } else if (item === undefined) {
      return;
    } else if (event.key === "Enter") {
      pick?.(item, event);
    } else if (!press?.(item, event.key)) {
      return;
    }
    event.preventDefault();
  }
}

/** @param {Fx.Column} column */
function header({ title, hint, look, sort, order }) {
  const attributes = { role: "columnheader", title: hint, class: look };
  if (!sort) return h("div", attributes, title);
  const control = button(title, sort, { class: "sort" });
  return h("div", { ...attributes, "aria-sort": order }, control);
}
