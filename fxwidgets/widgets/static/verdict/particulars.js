/** The verdict's drawers: code to copy, inputs, sizes, errors and versions. */

import { h } from "../parts/dom.js";
import {
  codeBlock,
  differencesTable,
  downloadButton,
  table,
  toned,
} from "../parts/evidence.js";
import { counted } from "../parts/format.js";
import { leftBehindTable } from "./delegation.js";

export const SCRIPT = "Export script";
export const SCRIPT_FILE = "export_model.py";
const INPUT_SETS_LISTED = 200;

/**
 * @param {Fx.Verdict} verdict
 * @param {Fx.Session} session
 * @returns {([string, () => Fx.Child] | false)[]}
 */
export function particulars(verdict, session) {
  const { code, groups, versions } = verdict;
  const checked = groups.filter((group) => group.checked.length > 0);
  const compared = groups.filter((group) => group.compared > 0);
  const partial = groups.filter((group) => group.leftBehind.length > 0);

  /** @param {{label: string}} group */
  const heading = ({ label }) => label && h("p", {}, h("b", {}, label));

  /** @param {string} title @returns {[string, () => Fx.Child]} */
  const codeDrawer = (title) => [
    title,
    () =>
      code
        .filter(([each]) => each === title)
        .map(([, label, source]) => [
          heading({ label }),
          codeBlock(
            source,
            title === SCRIPT && downloadButton("Download", SCRIPT_FILE, source),
          ),
        ]),
  ];

  return [
    partial.length > 0 && [
      "Operators left behind",
      () =>
        scrolling(
          partial.map((group) => [
            heading(group),
            leftBehindTable(group.leftBehind, session),
          ]),
        ),
    ],
    ...[...new Set(code.map(([title]) => title))].map(codeDrawer),
    verdict.inputs.length > 0 && ["Inputs", () => inputs(verdict)],
    checked.length > 0 && [
      "Sizes checked",
      () => scrolling(checked.map((group) => [heading(group), sizes(group)])),
    ],
    compared.length > 0 && [
      verdict.errorsTitle,
      () => scrolling(compared.map((group) => [heading(group), errors(group)])),
    ],
    versions.length > 0 && [
      "Versions",
      () =>
        scrolling(
          table(
            versions.map(([name]) => name),
            [versions.map(([, number]) => number)],
          ),
        ),
    ],
  ];
}

/**
 * How each input set was read, and the outcome of its group.
 * @param {Fx.Verdict} verdict
 */
function inputs({ inputs, groups }) {
  const rows = inputs.slice(0, INPUT_SETS_LISTED).map((text, set) => {
    const group = groups.find((each) => each.inputSets.includes(set));
    return [
      String(set),
      h("code", {}, text),
      group && [
        groups.length > 1 && `${group.label}: `,
        toned(group.ok ? "good" : "bad", group.outcome),
        group.example === set && ", exported from this set",
      ],
    ];
  });
  return scrolling([
    table(["input set", "read as", "outcome of its group"], rows),
    leftOut(inputs.length - rows.length, "more input set"),
  ]);
}

/** @param {Fx.Group} group */
function sizes({ checked }) {
  const rows = checked.map(([name, listed]) => [h("code", {}, name), listed]);
  return [
    table(["axis", "sizes that passed"], rows),
    checked.length > 1 &&
      h(
        "p",
        { class: "quiet" },
        "The axes were not necessarily run in every combination.",
      ),
  ];
}

/** @param {Fx.Group} group */
function errors({ differences, compared }) {
  return [
    differencesTable(differences),
    leftOut(compared - differences.length, "smaller error"),
  ];
}

/** @param {number} number @param {string} noun */
function leftOut(number, noun) {
  return (
    number > 0 && h("p", { class: "quiet" }, `Left out: ${counted(number, noun)}.`)
  );
}

/** @param {Fx.Child} content */
function scrolling(content) {
  return h("div", { class: "scrolling", tabindex: 0 }, content);
}
