/** The room for the column that says what each step tried. */

import { ruler } from "../parts/ruler.js";

/** Below this width of the tab, the column is left out. */
const NARROW_PX = 760;
const [LEAST_PX, PADDING_PX] = [110, 14];
const [LARGEST_SHARE, MOST_LINES] = [0.4, 3];
/** What a line holds on average, since it breaks at a space. */
const FILL = 0.8;

/**
 * A width, and the lines that the longest summary then takes. Only one that quotes a
 * long exception is cut; the step's report has it whole.
 * @param {string[]} summaries
 * @param {number} room
 * @param {CSSStyleDeclaration} style
 */
export function fitSummaries(summaries, room, style) {
  if (room < NARROW_PX) return { width: 0, lines: 1 };
  const body = ruler(`12px ${style.fontFamily}`);
  const code = ruler(`12px ${style.getPropertyValue("--mono")}`);
  /** @param {string} text */
  const widthOf = (text) =>
    text.split("`").reduce((sum, piece, i) => sum + (i % 2 ? code : body)(piece), 0);
  const longest = summaries.reduce((most, text) => Math.max(most, widthOf(text)), 0);
  const wanted = Math.ceil(Math.max(LEAST_PX, longest + PADDING_PX));
  const most = Math.floor(room * LARGEST_SHARE);
  if (wanted <= most) return { width: wanted, lines: 1 };
  for (let lines = 2; lines <= MOST_LINES; lines++) {
    const width = Math.ceil(longest / (lines * FILL)) + PADDING_PX;
    if (width <= most) return { width, lines };
  }
  return { width: most, lines: MOST_LINES };
}
