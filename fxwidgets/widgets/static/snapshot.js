/** The static output below a widget: hiding it, and keeping it up to date. */

import { h } from "./parts/dom.js";
import { unpack } from "./session.js";

/**
 * Writes the latest snapshot into JupyterLab's notebook. After a page reload it has
 * forgotten its outputs' display ids, so it drops the kernel's own updates.
 * @param {Fx.Model} model
 */
export async function updateSnapshot(model) {
  const latest = model.get("_snapshot");
  if (!latest) return;
  const data = await unpack(latest.bundle);
  if (model.get("_snapshot") !== latest) return;
  const anyRevision = `class="${model.get("_frame").snapshot} `;
  for (const { outputs } of model.widget_manager?.context?.model?.cells ?? []) {
    for (let index = 0; outputs && index < outputs.length; index++) {
      const html = String(outputs.get(index).data["text/html"]);
      if (html.includes(anyRevision) && !html.includes(`${latest.revision} `)) {
        outputs.set(index, { output_type: "display_data", data, metadata: {} });
      }
    }
  }
}

/**
 * Hides the snapshot while the widget is there. If the page has an older one than the
 * kernel, `--unsaved` shows the card's warning; Voila has no notebook to save.
 *
 * @param {Fx.Host} host
 * @param {HTMLElement} root
 */
export function snapshotStyle(host, root) {
  const element = h("style");
  const name = CSS.escape(host.get("_frame").snapshot);
  root.classList.add(`live-${name}`);

  function update() {
    const revision = CSS.escape(host.get("_snapshot")?.revision ?? name);
    element.textContent = `
      .${name}, .jp-OutputArea-child:has(.${name}) { display: none !important; }
      body:not([data-voila]):has(.${name}:not(.${revision})) .live-${name} {
        --unsaved: block;
      }`;
  }

  host.watch(["_snapshot"], update);
  update();
  return element;
}
