/** Controls to play, step and scrub through a search. */

import { button, iconButton } from "../parts/controls.js";
import { h } from "../parts/dom.js";

const [SLOWEST_STEP_MS, FASTEST_STEP_MS, WHOLE_PLAY_MS] = [900, 80, 20_000];

/** @param {(step: number) => void} go */
export function player(go) {
  let [step, steps] = [-1, 0];
  /** @type {number | undefined} */
  let timer;
  const slider = h("input", {
    type: "range",
    min: 0,
    "aria-label": "Step",
    oninput: () => jump(slider.valueAsNumber),
  });
  const play = button("Play", () => (timer === undefined ? start() : stop()));
  const element = h(
    "span",
    { class: "group trailing" },
    iconButton("‹", "Previous step", () => jump(step - 1)),
    play,
    iconButton("›", "Next step", () => jump(step + 1)),
    slider,
  );

  /** @param {number} to */
  function jump(to) {
    stop();
    go(Math.max(0, Math.min(steps - 1, to)));
  }

  function start() {
    if (step < 0 || step === steps - 1) go(0);
    const pace = Math.max(
      FASTEST_STEP_MS,
      Math.min(SLOWEST_STEP_MS, WHOLE_PLAY_MS / steps),
    );
    const inSight = () => element.offsetParent !== null;
    timer = setInterval(
      () => (step < steps - 1 && inSight() ? go(step + 1) : stop()),
      pace,
    );
    play.textContent = "Pause";
  }

  function stop() {
    clearInterval(timer);
    timer = undefined;
    play.textContent = "Play";
  }

  return {
    element,
    /** @param {number} current -1 for none. @param {number} count */
    show(current, count) {
      [step, steps] = [current, count];
      slider.max = String(Math.max(0, count - 1));
      slider.valueAsNumber = current < 0 ? count - 1 : current;
    },
  };
}
