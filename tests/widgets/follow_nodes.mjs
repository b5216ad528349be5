/** For each node on standard input, what the front end says that it is and becomes. */

import { readFileSync } from "node:fs";
import { graphOfNode } from "../../fxwidgets/widgets/static/graph/choice.js";
import {
  historyOf,
  namesAfter,
  nodeAt,
} from "../../fxwidgets/widgets/static/passes/lineage.js";

const { lineage, passes, starts } = JSON.parse(readFileSync(0, "utf8"));
const points = [...passes.keys()].filter((index) => passes[index].after > 0);
const answers = starts.map((start) => ({
  node: nodeAt(lineage, passes, start),
  history: historyOf(lineage, passes, start),
  graph: graphOfNode({ passes, points, opening: 0 }, lineage, start),
  final: namesAfter(lineage, passes, start, passes.length - 1),
}));
process.stdout.write(JSON.stringify(answers));
