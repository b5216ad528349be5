/** The data that Python sends (see `widgets/data`), and what the views share. */

declare var fxwidgetsLoaded: Map<string, Promise<unknown>> | undefined;

declare namespace Fx {
  // Drawing

  type Child = Node | string | false | 0 | null | undefined | Child[];
  /**
   * A function is a listener, as in `onclick`, and an object holds style properties.
   */
  type Attributes = Record<
    string,
    | string
    | number
    | boolean
    | null
    | undefined
    // biome-ignore lint/suspicious/noExplicitAny: each listener has its own kind of event
    | ((event: any) => void)
    | Record<string, string | number>
  >;
  type View = { element: HTMLElement; update(): void };
  type Order = "ascending" | "descending";
  interface Column {
    width: string;
    title?: Child;
    hint?: string;
    look?: string;
    /** With this, the header is a button. */
    sort?: () => void;
    /** If the rows are sorted by it. */
    order?: Order;
  }
  /** A label for a half-open range of items. */
  type Band = [start: number, end: number, label: string];
  /** With fewer cells than there are columns, a row's one cell spans them all. */
  type Row = { cells: Child[]; selected?: boolean; attributes?: Attributes };
  type Tone = "good" | "bad" | "caution" | "neutral";

  // State

  type Session = import("./session.js").Session;
  type Area = keyof Parts;
  type Tab = Exclude<Area, "verdict">;
  type Side = "before" | "after";
  type Reply<Value> = { value?: Value; error?: string; traceback?: string };
  // biome-ignore lint/suspicious/noExplicitAny: typed where the session hands it out
  type Json = any;

  /** Where state and answers come from: a kernel, or the page that `to_html` wrote. */
  interface Host {
    live: boolean;
    /** Whether the kernel that had the widget is gone. */
    disconnected?: boolean;
    get(name: string): Json;
    set(changes: Record<string, unknown>): void;
    watch(names: string[], listener: () => void): void;
    ask(question: unknown[]): Promise<string>;
  }

  /** What anywidget gives a view. */
  interface Model {
    get(name: string): Json;
    set(name: string, value: unknown): void;
    save_changes(): void;
    on(event: string, listener: (message: Json) => void): void;
    off(event: string, listener: (message: Json) => void): void;
    send(message: unknown): void;
    /** What JupyterLab's has. Other hosts have less of it, or none. */
    widget_manager?: {
      kernel?: { status: string; statusChanged: Signal; disposed: Signal } | null;
      context?: { model?: { cells?: Iterable<{ outputs?: Outputs }> } };
    };
  }

  interface Signal {
    connect(listener: () => void): void;
    disconnect(listener: () => void): void;
  }

  interface Outputs {
    length: number;
    get(index: number): { data: Record<string, unknown> };
    set(index: number, output: unknown): void;
  }

  interface Selection {
    module: string | null;
    line: [file: string, line: number] | null;
    node: string | null;
    pass: number | null;
    step: [search: number, step: number] | null;
  }

  interface Progress {
    stage: string | null;
    modules: string[];
    started: boolean;
    exporters: string[];
    exporter: string;
    /** Whether to offer exporting a module by itself. */
    exportsAlone: boolean;
    /** Whether to offer a repair. */
    repairable: boolean;
    /** How many the latest repair made, whether or not the card shows them now. */
    fixes: number;
    /** What stopped the latest command, until the next run. */
    error: string;
  }

  /** Sent at once. */
  interface Parts {
    verdict: Verdict;
    modules: Modules;
    passes: { rows: Pass[]; modules: string[]; opening: number | null };
    graph: { points: number[]; opening: number | null; partitioned: number[] };
    bisection: Search[];
    diagnostics: Diagnostic[];
  }

  /** Sent when asked for. */
  interface Answers {
    modules: ModuleDetail[];
    diff: Diff;
    start: Diff;
    lineage: Lineage;
    steps: StepDetail[];
    graph: Picture;
  }

  // Source and numbers

  type Line = { file: string; line: number; label: string; text: string };

  interface Excerpt {
    file: string;
    name: string;
    first: number;
    lines: string[];
    /** Says that the file has changed since it was imported. */
    notice: string | null;
  }

  /** `close` is the comparison's verdict; an old report does not have it. */
  type Measured = [absolute: number, close: boolean | null];
  type Errors = [own: Measured | null, inherited: Measured | null];

  interface Difference {
    name: string;
    inputSet: number;
    close: boolean;
    /** By the title of a column. */
    measures: Record<string, string>;
    result: string;
    /** Its tolerance, or the measures beside its SQNR. */
    aside: string;
    summary: string;
    worst: [index: string, expected: string, actual: string, error: string][];
  }

  // The verdict

  interface Verdict {
    tone: Tone;
    mark: string;
    headline: string;
    facts: string;
    repair: Repair | null;
    culprits: Culprit[];
    limits: Limit[];
    remarks: string[];
    code: [title: string, group: string, source: string][];
    inputs: string[];
    errorsTitle: string;
    groups: Group[];
    versions: [string, string][];
  }

  interface Culprit {
    title: string;
    reason: string;
    advice: string | null;
    evidence: string | null;
    line: Line | null;
    caller: Line | null;
    excerpt: Excerpt | null;
    range: Range | null;
    op: string | null;
    nodes: string[];
    onnxNodes: string[];
    difference: Difference | null;
    traceback: string | null;
    reproducer: string;
    index: number;
    valuesFile: string | null;
    selection: Omit<Selection, "step">;
    others: { label: string; selection: Omit<Selection, "step"> }[];
  }

  /** A quantised tensor. Positions on an axis run from 0 to 1. */
  interface Range {
    text: string;
    rows: {
      title: string;
      ends: [string, string];
      bars: [part: "outliers" | "clipped" | "bulk", start: number, end: number][];
      levels: number[];
      note: string;
    }[];
  }

  interface LeftBehind {
    op: string;
    count: number;
    line: Line | null;
    modules: Culprit["others"];
  }

  interface Limit {
    index: number;
    text: string;
    effect: string;
    hint: string;
    group: string;
    module: string | null;
    line: Line | null;
    excerpt: Excerpt | null;
    evidence: string | null;
    hasInputs: boolean;
    selection: Omit<Selection, "pass" | "step">;
  }

  interface Repair {
    running: boolean;
    notice: [lead: string, rest: string] | null;
    titles: [faults: string, fixes: string] | null;
    fixes: Fix[];
    /** Every diff in order, if there are several. */
    patch: string | null;
    /** Whether something is left that it could not fix. */
    unfinished: boolean;
    tally: string;
    tried: { subject: string; attempts: Attempt[] }[];
  }

  interface Fix {
    title: string;
    summary: string;
    /** Says that some check could not be made. */
    doubt: string | null;
    removes: string[];
    /** The diff exactly as it was made, or else Python. */
    text: string;
    fileName: string;
    hunks: SourceHunk[];
    checked: string;
  }

  interface SourceHunk {
    file: string;
    inCell: boolean;
    lines: SourceLine[];
  }

  /** Every second piece is words that changed. */
  type SourceLine = [
    sign: "-" | "+" | " ",
    before: number | null,
    after: number | null,
    pieces: string[],
  ];

  interface Attempt {
    result: string;
    tone: Tone;
    hint: string;
    summary: string;
    detail: string;
    seconds: number;
  }

  interface Group {
    label: string;
    inputSets: number[];
    example: number;
    ok: boolean;
    outcome: string;
    checked: [axis: string, sizes: string][];
    differences: Difference[];
    compared: number;
    leftBehind: LeftBehind[];
  }

  interface Diagnostic {
    rule: string;
    level: string;
    tone: Tone;
    message: string;
    line: Line | null;
    count: number;
    sections: Section[];
  }

  type Section = { title: string; text: string; sections: Section[] };

  // Modules

  /** `name` is a value of Python's `Status`, or one from a later release. */
  type Status = { name: string; mark: string; tone: Tone; hint: string };
  type TensorType = [dtype: string, dims: string[], proved: boolean];

  type Measure = "own SQNR" | "inherited SQNR" | "gain" | "delegated";
  /** For `delegated`, the number is less than zero by the operators left behind. */
  type Measures = Partial<Record<Measure, [text: string, number: number]>>;

  interface Noise {
    minSqnr: number | null;
    /** The paths to plot, in order. */
    layers: string[];
    bands: Band[];
    ticks: number[];
  }

  interface Modules {
    rows: [
      path: string,
      parent: number,
      kind: number,
      status: string,
      shapes: number,
      look: number,
      parameters: number,
      calls: number,
      flops: number | null,
      errors: Errors,
      measures: Measures | null,
    ][];
    measured: Measure[];
    /** Present if results are judged by their SQNR. */
    noise: Noise | null;
    statuses: [name: string, style: [mark: string, tone: Tone, hint: string]][];
    kinds: [type: string, package: string][];
    shapes: [inputSet: number, inputs: number, outputs: number][][];
    cells: [types: TensorType[], rest: number][];
    inputSets: number[];
    pageSize: number;
  }

  interface ModuleDetail {
    note: string | null;
    training: boolean;
    aliases: string[];
    source: Excerpt | null;
    calls: {
      inputSet: number;
      inputs: Tensor[];
      outputs: Tensor[];
      others: [name: string, text: string][];
      raised: boolean;
    }[];
  }

  interface Tensor {
    name: string;
    type: TensorType;
    shape: number[];
    device: string;
    range: string;
    finite: boolean;
  }

  // Passes

  type Change = "added" | "removed" | "changed" | "moved";
  type Tally = Record<Change, number>;

  interface Pass {
    /** That of its class or function. */
    name: string;
    title: string;
    purpose: string | null;
    effect: string;
    isUsers: boolean;
    rules: [name: string, count: number][];
    stage: string;
    depth: number;
    kind: "pass" | "own" | "between";
    seconds: number;
    before: number;
    after: number;
    tally: Tally | null;
    touched: number[];
    error: string | null;
    /** Whether `error` is that of the graph that it left. */
    brokeGraph: boolean;
    difference: Difference | null;
  }

  /** `module` and `line` are indices into the `NodeTables` that it comes with. */
  type GraphNode = [
    name: string,
    opcode: string,
    target: string,
    args: string,
    shape: string,
    module: number,
    line: number,
    scope: string,
    more?: {
      /** What to show for its name. */
      label?: string;
      /** Its arguments with the real names, where `args` has labels. */
      args?: string;
      /** Those of a fused node, besides `module` and `line`. */
      sources?: [module: number, line: number][];
      rule?: string;
    },
  ];
  type NodeTables = { modules: (string | null)[]; lines: (Line | null)[] };
  type DiffRow = [
    kind: Change | "same",
    before: GraphNode | null,
    after: GraphNode | null,
    aspects: string[],
    newInputs?: string[],
  ];
  type Hunk = [start: number, end: number, module: string | null, look: number];

  interface Diff extends NodeTables {
    /** Whether it has only the first rows, and no operators. */
    partial?: boolean;
    rows: DiffRow[];
    hunks: Hunk[];
    titles: string[];
    tally: Tally;
    operators: [name: string, before: number, after: number][];
    replacements: [before: string, after: string, count: number][];
  }

  interface Lineage extends NodeTables {
    steps: {
      pass: number;
      begins: boolean;
      links: [kind: string, before: GraphNode[], after: GraphNode[]][];
    }[];
  }

  // The graph

  type Point = [x: number, y: number];
  type Bounds = [left: number, top: number, width: number, height: number];

  interface Picture {
    opened: string[];
    leftOut: number;
    bounds: Bounds;
    clusters: { module: string; title: string; errors: Errors; bounds: Bounds }[];
    boxes: Box[];
    arrows: { curve: Point[]; tip: Point | null }[];
    shapes: [text: string, at: Point][];
    index: [name: string, target: string, ...modules: (string | null)[]][];
  }

  /** One node, or a collapsed module if `node` is null. */
  interface Box {
    lines: string[];
    module: string | null;
    node: string | null;
    line: Line | null;
    /** The other modules and lines that its nodes come from. */
    fused: string[];
    otherLines: (Line | null)[];
    text: string;
    terminal: boolean;
    hasCulprit: boolean;
    change: Change | null;
    errors: Errors;
    placement: Placement | null;
    bounds: Bounds;
  }

  /** Of the operators that were partitioned, those that a box is, was or became. */
  interface Placement {
    operators: number;
    delegated: number;
    partitions: [number: number, backEnd: string][];
  }

  // Searches

  type Result = "pass" | "mismatch" | "crash";
  type Step = [
    ranges: [start: number, end: number][],
    result: Result,
    measure: string,
    seconds: number,
    summary: string,
  ];
  type StepDetail = {
    summary: string;
    report: string;
    code: string;
    differences: Difference[];
  };

  interface Search {
    title: string;
    over: "modules" | "nodes" | "passes";
    finished: boolean;
    notes: string[];
    items: [
      name: string,
      label: string,
      module: string | null,
      pass: number | null,
      errors: Errors,
    ][];
    bands: Band[];
    /** Such as `26 nodes`. */
    size: string;
    caption: string | null;
    /** The title of the steps' measures. */
    measure: string;
    results: Record<Result, string>;
    steps: Step[];
    remaining: number | null;
    blamed: number[];
    culprits: { title: string; reason: string; difference: Difference | null }[];
    pageSize: number;
  }
}
