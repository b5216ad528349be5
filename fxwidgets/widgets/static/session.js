/** What the views of one widget share: the data, the selection and the answers. */

/** @type {Fx.Area[]} */
const AREAS = ["verdict", "modules", "passes", "graph", "bisection", "diagnostics"];
/** @type {(keyof Fx.Selection)[]} */
const SELECTED = ["node", "line", "module", "pass", "step"];
const ANSWERS_KEPT = 24;
/**
 * Holds the latest pick of any widget on the page. A link between two widgets carries a
 * node's name, which both graphs of a pass may have, and not its side.
 * @type {{fxwidgetsPick?: Partial<Fx.Selection> & {side: Fx.Side}}}
 */
const page = /** @type {object} */ (globalThis);
const NO_KERNEL =
  "The kernel has restarted or stopped, and no longer has this widget. Run its cell again.";

/** The traits whose change makes the answers to each kind of question stale. */
const BASES = {
  modules: ["_modules", "_answers"],
  diff: ["_passes"],
  start: ["_passes"],
  lineage: ["_passes"],
  steps: ["_bisection"],
  graph: ["_graph", "_passes", "_answers"],
};

export class Session {
  #host;
  #changed;
  /** @type {Map<string, {basis: unknown[], reply?: Fx.Reply<any>}>} */
  #answers = new Map();
  /** @type {Partial<Fx.Selection> | null} */
  #justPicked = null;

  /** A new object whenever any of it changes. @type {Fx.Selection} */
  selection = { module: null, line: null, node: null, pass: null, step: null };
  /** The graph of the selected pass that holds the node. @type {Fx.Side} */
  side = "after";
  /** The view in which the selection was made, which need not move to show it. */
  source = "";

  /** @param {Fx.Host} host @param {() => void} changed Asks for a redraw. */
  constructor(host, changed) {
    this.#host = host;
    this.#changed = changed;
    const parts = [...AREAS, "progress", "answers"].map((name) => `_${name}`);
    host.watch([...parts, "tab", ...SELECTED.map((key) => `selected_${key}`)], changed);
  }

  /** Whether there is a kernel to ask. */
  get live() {
    return this.#host.live;
  }

  /** What keeps a command from running, or stopped the last one. */
  get trouble() {
    return this.#host.disconnected ? NO_KERNEL : (this.progress?.error ?? "");
  }

  /** @returns {Fx.Area[]} */
  get areas() {
    return this.#host.get("_frame").areas;
  }

  /**
   * Only a widget that can run a model has this.
   * @returns {Fx.Progress | null}
   */
  get progress() {
    return this.#host.get("_progress") ?? null;
  }

  get running() {
    return Boolean(this.progress?.stage) && !this.#host.disconnected;
  }

  /** Whether the report on the screen is of the model with fixes applied. */
  get hasFixes() {
    return Boolean(this.part("verdict").value?.repair?.fixes.length);
  }

  /** @returns {Fx.Tab} */
  get tab() {
    const tabs = this.areas.filter((area) => area !== "verdict");
    return tabs.find((tab) => tab === this.#host.get("tab")) ?? tabs[0];
  }

  set tab(tab) {
    if (this.areas.includes(tab) && tab !== this.tab) this.#host.set({ tab });
  }

  /**
   * @template {Fx.Area} Name
   * @param {Name} name
   * @returns {Fx.Reply<Fx.Parts[Name]>}
   */
  part(name) {
    return this.#host.get(`_${name}`) ?? {};
  }

  /**
   * Lets `to_graphviz` draw what is on the screen.
   * @param {string[]} modules
   */
  reportOpened(modules) {
    if (this.live) this.#host.set({ _opened: modules });
  }

  /** Asks for a redraw after a view has changed state of its own. */
  redraw() {
    this.#changed();
  }

  /**
   * @param {Partial<Fx.Selection>} changes
   * @param {{source?: string, side?: Fx.Side}} how
   */
  select(changes, { source = "", side = "after" } = {}) {
    this.#justPicked = { ...this.#justPicked, ...changes };
    this.source = source;
    this.side = side;
    page.fxwidgetsPick = { ...changes, side };
    const traits = Object.entries(changes).map(([k, v]) => [`selected_${k}`, v]);
    this.#host.set(Object.fromEntries(traits));
    this.#changed();
  }

  /** @type {Record<string, string>} */
  #seen = {};

  /** Brings `selection` up to date with the traits. A redraw begins with this. */
  readSelection() {
    /** @type {Record<string, unknown>} */
    const changes = { ...this.#justPicked };
    for (const key of SELECTED) {
      const value = this.#host.get(`selected_${key}`) ?? null;
      if (JSON.stringify(value) !== (this.#seen[key] ?? "null")) changes[key] = value;
      this.#seen[key] = JSON.stringify(value);
    }
    if (Object.keys(changes).length === 0) return;
    this.selection = { ...this.selection, ...changes };
    if (!this.#justPicked) {
      const { node, pass, side = "after" } = page.fxwidgetsPick ?? {};
      const isPicked = node === this.selection.node && pass === this.selection.pass;
      Object.assign(this, { source: "", side: isPicked ? side : "after" });
    }
    this.#justPicked = null;
  }

  /**
   * The answer to a question if it has come. If not, it is asked for, and a redraw
   * follows when it comes. So views draw in one go, and cannot race.
   *
   * @template {keyof Fx.Answers} Kind
   * @param {[Kind, ...unknown[]]} question
   * @returns {Fx.Reply<Fx.Answers[Kind]> | undefined}
   */
  answer(question) {
    const key = JSON.stringify(question);
    const basis = BASES[question[0]].map((name) => this.#host.get(name));
    const known = this.#answers.get(key);
    this.#answers.delete(key);
    // A busy kernel must not come back to a queue of the same question.
    if (known && (!known.reply || known.basis.every((b, i) => b === basis[i]))) {
      this.#answers.set(key, known);
      return known.reply;
    }
    /** @type {{basis: unknown[], reply?: Fx.Reply<any>}} */
    const entry = { basis };
    this.#answers.set(key, entry);
    for (const old of [...this.#answers.keys()].slice(0, -ANSWERS_KEPT)) {
      this.#answers.delete(old);
    }
    this.request(question).then((reply) => {
      entry.reply = reply;
      this.#changed();
    });
    return undefined;
  }

  /**
   * Asks a question or gives a command. A failure is a reply too.
   * @param {unknown[]} question
   * @returns {Promise<Fx.Reply<any>>}
   */
  async request(question) {
    /** @type {[unknown[], string][]} */
    const sentAhead = this.#host.get("_answers") ?? [];
    const key = JSON.stringify(question);
    const sent = sentAhead.find(([asked]) => JSON.stringify(asked) === key);
    try {
      return await unpack(sent?.[1] ?? (await this.#host.ask(question)));
    } catch (error) {
      if (this.#host.disconnected) return { error: NO_KERNEL };
      return { error: error instanceof Error ? error.message : String(error) };
    }
  }

  /** Whether a command has been sent, and is not done. */
  ordered = false;

  /**
   * Has the kernel run or export something.
   * @param {unknown[]} command
   */
  async order(command) {
    this.ordered = true;
    this.#changed();
    await this.request(command);
    this.ordered = false;
    this.#changed();
  }

  /** Whether a command would have to wait, or could not run at all. */
  get busy() {
    return this.running || this.ordered || Boolean(this.#host.disconnected);
  }
}

/**
 * The inverse of `packed` in encoding.py.
 * @param {string} packed
 */
export function unpack(packed) {
  const zipped = new Blob([bytesOf(packed)]).stream();
  return new Response(zipped.pipeThrough(new DecompressionStream("gzip"))).json();
}

/** @param {string} base64 */
export function bytesOf(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return bytes;
}
