/** Measuring text, for the tables whose rows the browser cannot size together. */

/**
 * A function that gives the width of a text in this font. It measures each character
 * once, since there may be 100,000 rows.
 * @param {string} font
 */
export function ruler(font) {
  const canvas = document.createElement("canvas").getContext("2d");
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas);
  pen.font = font;
  /** @type {Map<string, number>} */
  const widths = new Map();
  return (/** @type {string} */ text) => {
    let sum = 0;
    for (const character of text) {
      const width = widths.get(character) ?? pen.measureText(character).width;
      widths.set(character, width);
      sum += width;
    }
    return sum;
  };
}
