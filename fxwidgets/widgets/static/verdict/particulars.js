/** The verdict's drawers: inputs, code to copy, errors and versions. */

import { h } from "../parts/dom.js";
import { codeBlock, differencesTable, table, toned } from "../parts/evidence.js";
import { counted } from "../parts/format.js";

const INPUT_SETS_LISTED = 200;

/** @param {Fx.Verdict} verdict @returns {([string, () => Fx.Child] | false)[]} */
export function particulars(verdict) {
  const { setup, groups, versions } = verdict;
  const dynamic = groups.filter((group) => group.shapes);
  const compared = groups.filter((group) => group.compared > 0);

  /** @param {Fx.Group} group */
  const heading = (group) => groups.length > 1 && h("p", {}, h("b", {}, group.label));

  return [
    setup !== null && ["Your own export needs this first", () => codeBlock(setup)],
    verdict.inputs.length > 0 && ["Inputs", () => inputs(verdict)],
    dynamic.length > 0 && [
      "dynamic_shapes",
      () => dynamic.map((group) => [heading(group), codeBlock(group.shapes ?? "")]),
    ],
    compared.length > 0 && [
      "Errors against eager",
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
