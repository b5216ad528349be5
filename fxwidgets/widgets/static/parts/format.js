/** Numbers and names as short text. */

const COMPACT = new Intl.NumberFormat("en", { notation: "compact" });

/** @param {number} number */
export function grouped(number) {
  return number.toLocaleString("en");
}

/** @param {number | null} number */
export function compact(number) {
  return number ? COMPACT.format(number) : "";
}

/** @param {number} number @param {string} noun */
export function counted(number, noun, plural = `${noun}s`) {
  return `${grouped(number)} ${number === 1 ? noun : plural}`;
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds >= 1) return `${seconds.toFixed(1)} s`;
  return seconds >= 0.001 ? `${Math.round(seconds * 1000)} ms` : "<1 ms";
}

/**
 * JSON has no infinity, so the largest float stands for it.
 * @param {number | null} error
 */
export function magnitude(error) {
  if (error === null) return "";
  if (error === Number.MAX_VALUE) return "∞";
  const plain = error === 0 || (error >= 0.01 && error < 1000);
  return plain ? String(Number(error.toPrecision(2))) : error.toExponential(1);
}

/** @param {string} path */
export function moduleName(path) {
  return path || "(root)";
}

/**
 * Whether the module `path` is `outer` or lies below it.
 * @param {string | null} path
 * @param {string} outer
 */
export function isWithin(path, outer) {
  return !outer || path === outer || Boolean(path?.startsWith(`${outer}.`));
}

/** @param {string} filter In lower case. @param {(string | null)[]} texts */
export function matches(filter, ...texts) {
  return texts.some((text) => text?.toLowerCase().includes(filter));
}
