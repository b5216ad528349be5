/** Panning and zooming a drawing, by mouse, by wheel and from code. */

import { svg } from "../parts/dom.js";

const [LEAST_SCALE, MOST_SCALE, READABLE_SCALE] = [0.03, 3, 1];
const MARGIN = 16;
const DRAG_THRESHOLD = 4;

export class Viewport {
  layer = svg("g");
  #x = 0;
  #y = 0;
  #scale = 1;
  /** What to do once the frame has a size. @type {(() => void) | null} */
  #pending = null;
  #frame;

  /** @param {HTMLElement} frame */
  constructor(frame) {
    this.#frame = frame;
    frame.append(svg("svg", { role: "none" }, this.layer));
    frame.addEventListener("pointerdown", (event) => this.#drag(event));
    frame.addEventListener("wheel", (event) => this.#wheel(event), { passive: false });
    new ResizeObserver(() => this.#whenSized(this.#pending)).observe(frame);
  }

  /** @param {number} dx @param {number} dy */
  pan(dx, dy) {
    this.#move(this.#x + dx, this.#y + dy, this.#scale);
  }

  /**
   * Zooms about a point of the frame, by default its centre.
   * @param {number} factor
   */
  zoom(factor, x = this.#frame.clientWidth / 2, y = this.#frame.clientHeight / 2) {
    const scale = Math.max(LEAST_SCALE, Math.min(MOST_SCALE, this.#scale * factor));
    const grown = scale / this.#scale;
    this.#move(x - (x - this.#x) * grown, y - (y - this.#y) * grown, scale);
  }

  /**
   * Shows the whole drawing, however small that makes it.
   * @param {Fx.Bounds} whole
   */
  fit(whole) {
    this.#whenSized(() => this.#centre(whole, whole, this.#fitting(whole)));
  }

  /**
   * Centres on `part`, at a size that can be read.
   * @param {Fx.Bounds} part
   * @param {Fx.Bounds} whole
   */
  open(part, whole) {
    this.#whenSized(() =>
      this.#centre(part, whole, Math.max(READABLE_SCALE, this.#fitting(whole))),
    );
  }

  /**
   * Centres on `part` if it is out of sight.
   * @param {Fx.Bounds} part
   * @param {Fx.Bounds} whole
   */
  reveal(part, whole) {
    const [left, top, width, height] = part.map((length) => length * this.#scale);
    const [x, y] = [left + this.#x, top + this.#y];
    const { clientWidth, clientHeight } = this.#frame;
    const inSight =
      x >= 0 && y >= 0 && x + width <= clientWidth && y + height <= clientHeight;
    if (!inSight || this.#scale < READABLE_SCALE) this.open(part, whole);
  }

  /** @param {Fx.Bounds} bounds */
  #fitting([, , width, height]) {
    const { clientWidth, clientHeight } = this.#frame;
    return Math.min(
      1.25,
      (clientWidth - 2 * MARGIN) / width,
      (clientHeight - 2 * MARGIN) / height,
    );
  }

  /** @param {Fx.Bounds} part @param {Fx.Bounds} whole @param {number} scale */
  #centre(part, whole, scale) {
    /**
     * Centred, but with no room wasted beyond the drawing's ends.
     * @param {0 | 1} axis
     * @param {number} room
     */
    const offset = (axis, room) => {
      const [start, size] = [whole[axis] * scale, whole[axis + 2] * scale];
      if (size + 2 * MARGIN <= room + 1) return (room - size) / 2 - start;
      const length = part[axis + 2] * scale;
      // A module that is taller than the frame shows its title.
      const lead =
        axis === 1 ? Math.max(MARGIN, (room - length) / 2) : (room - length) / 2;
      const centred = lead - part[axis] * scale;
      return Math.max(room - MARGIN - start - size, Math.min(MARGIN - start, centred));
    };
    this.#move(
      offset(0, this.#frame.clientWidth),
      offset(1, this.#frame.clientHeight),
      scale,
    );
  }

  /** @param {(() => void) | null} action */
  #whenSized(action) {
    const sized = this.#frame.clientHeight > 0;
    this.#pending = sized ? null : action;
    if (sized) action?.();
  }

  /** @param {number} x @param {number} y @param {number} scale */
  #move(x, y, scale) {
    [this.#x, this.#y, this.#scale] = [x, y, scale];
    this.layer.setAttribute("transform", `translate(${x} ${y}) scale(${scale})`);
    this.layer.style.setProperty("--left", `${-x / scale}px`);
  }

  /**
   * The wheel scrolls the notebook until the user has clicked into the drawing.
   * @param {WheelEvent} event
   */
  #wheel(event) {
    if (event.ctrlKey || event.metaKey) {
      const { left, top } = this.#frame.getBoundingClientRect();
      const notches = Math.max(-1, Math.min(1, event.deltaY / 30));
      this.zoom(1.2 ** -notches, event.clientX - left, event.clientY - top);
    } else if (this.#frame.matches(":focus")) {
      this.pan(-event.deltaX, -event.deltaY);
    } else {
      return;
    }
    event.preventDefault();
  }

  /** @param {PointerEvent} down */
  #drag(down) {
    if (down.button !== 0) return;
    const [x, y] = [this.#x, this.#y];
    const released = new AbortController();
    const until = { signal: released.signal };

    /** @param {PointerEvent} event */
    const follow = (event) => {
      const [dx, dy] = [event.clientX - down.clientX, event.clientY - down.clientY];
      // Capturing the pointer also keeps the release from counting as a click on a box.
      if (Math.hypot(dx, dy) > DRAG_THRESHOLD)
        this.#frame.setPointerCapture(down.pointerId);
      if (this.#frame.hasPointerCapture(down.pointerId))
        this.#move(x + dx, y + dy, this.#scale);
    };

    window.addEventListener("pointermove", follow, until);
    window.addEventListener("pointerup", () => released.abort(), until);
    window.addEventListener("pointercancel", () => released.abort(), until);
  }
}
