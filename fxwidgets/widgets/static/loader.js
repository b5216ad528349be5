/**
 * Starts the front end from the files that assets.py packs into this script.
 *
 * A widget's script has no address, so its relative imports would fail. Each file
 * becomes a Blob URL instead, after the files that it imports.
 */

const IMPORT = /^(import .*|\}) from "(\.[^"]+)";$/gm;

/** @param {string} packed */
async function load(packed) {
  /** @type {{entry: string, style: string, modules: Record<string, string>}} */
  const { entry, style, modules } = JSON.parse(packed);
  /** @type {Record<string, string>} */
  const urls = {};

  /** @param {string} path @returns {string} */
  function urlOf(path) {
    if (!urls[path]) {
      const source = modules[path].replace(IMPORT, (_, names, relative) => {
        const imported = new URL(relative, `file:///${path}`).pathname.slice(1);
        return `${names} from "${urlOf(imported)}";`;
      });
      urls[path] = URL.createObjectURL(new Blob([source], { type: "text/javascript" }));
    }
    return urls[path];
  }

  const { start } = await import(urlOf(entry));
  return start(style);
}

// A browser never frees a module, so the widgets of a page share one copy.
const files = "BUNDLE";
const loaded = globalThis.fxwidgetsLoaded ?? new Map();
globalThis.fxwidgetsLoaded = loaded;
if (!loaded.has(files)) loaded.set(files, load(files));

export default await loaded.get(files);
