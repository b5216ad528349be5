/** Numbers and names as short text. */

const COMPACT = new Intl.NumberFormat("en", { notation: "compact" });
const TWO_DIGITS = new Intl.NumberFormat("en", {
  notation: "scientific",
  maximumSignificantDigits: 2,
  roundingMode: "halfEven",
});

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
 * As Python's `.2g`, in which the card states errors. JSON has no infinity, so the
 * largest float stands for it.
 * @param {number | null} error
 */
export function magnitude(error) {
  if (error === null) return "";
  if (error === Number.MAX_VALUE) return "∞";
  const [digits, power] = TWO_DIGITS.format(error).split("E");
  const exponent = Number(power);
  if (exponent >= -4 && exponent < 2) return String(Number(`${digits}e${power}`));
  const padded = String(Math.abs(exponent)).padStart(2, "0");
  return `${digits}e${exponent < 0 ? "-" : "+"}${padded}`;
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
