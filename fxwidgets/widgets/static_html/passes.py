"""The passes that changed the graph or failed, each with a short diff."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice

from fxwidgets.records.diffs import GraphDiff
from fxwidgets.records.notation import counted
from fxwidgets.records.passes import PassLog, PassRecord
from fxwidgets.widgets.data.diffs import Hunk, hunk_title, hunks
from fxwidgets.widgets.data.passes import is_shown
from fxwidgets.widgets.static_html import markup
from fxwidgets.widgets.static_html.markup import Markup, joined, left_out, tag

MAX_PASSES = 30
MAX_LINES = 400
"""The limit for all the diffs together."""
MAX_LINES_OF_ONE = 120
MAX_WIDTH = 160

_StyledLine = tuple[str, str]
"""A style and a text."""


def passes_html(log: PassLog) -> Markup:
    leaves = [log[index] for index in log.leaves()]
    active = [record for record in leaves if is_shown(record)]
    shown = active[:MAX_PASSES]
    budget = min(MAX_LINES_OF_ONE, MAX_LINES // max(1, len(shown)))
    alone = len(shown) == 1
    parts: list[Markup | None] = [_pass(r, budget, alone=alone) for r in shown]
    if not active:
        parts.append(tag("div", "quiet", "Nothing changed."))
    parts.append(left_out(len(active) - len(shown), "later pass", "later passes"))
    if len(leaves) > 1:
        parts.append(left_out(len(leaves) - len(active), "idle pass", "idle passes"))
    return joined(parts)


def _diff(diff: GraphDiff, budget: int) -> Markup:
    """At most ``budget`` lines, of the changes that repeat most, each shown once."""
    found = hunks(diff)
    repeats = Counter(hunk.pattern for hunk in found)
    firsts = {hunk.pattern: hunk for hunk in reversed(found)}
    chosen: dict[int, list[_StyledLine]] = {}
    for pattern, count in repeats.most_common():
        if budget <= 1:
            break
        lines = _lines(diff, firsts[pattern], count)
        chosen[pattern] = list(islice(lines, budget))
        if rest := sum(1 for _ in lines):
            chosen[pattern].append(("", f"… {counted(rest, 'more line')}"))
        budget -= len(chosen[pattern])
    shown = [
        tag("span", style, text[:MAX_WIDTH] + "…" * (len(text) > MAX_WIDTH) + "\n")
        for pattern in sorted(chosen)
        for style, text in chosen[pattern]
    ]
    rarer = left_out(len(repeats) - len(chosen), "rarer change")
    return joined([tag("pre", "block", *shown), rarer])


def _pass(record: PassRecord, budget: int, *, alone: bool) -> Markup:
    name = tag("b", "", record.title)
    stage = f"{record.stage}: " if record.stage else ""
    if record.error:
        return markup.folded(
            joined(["✕ ", stage, name, " raised"]), markup.block(record.error)
        )
    diff, difference = record.diff, record.difference
    wrong = difference and not difference.close
    nodes = f"{len(diff.before):,} → {counted(len(diff.after), 'node')}"
    counts = f"{nodes}: {diff.summary()}" + (f"; {difference}" if wrong else "")
    title = ["✕ " if wrong else "", stage, name, " ", tag("span", "quiet", counts)]
    return markup.folded(joined(title), _diff(diff, budget), shown=alone)


def _lines(diff: GraphDiff, hunk: Hunk, repeats: int) -> Iterator[_StyledLine]:
    rows = diff.rows[hunk.start : hunk.end]
    where = f"{hunk.module}: " if hunk.module else ""
    yield "hunk", where + hunk_title(rows) + (f"  ×{repeats}" if repeats > 1 else "")
    for row in rows:
        if row.kind == "moved":
            yield "", f"↕ {row.after}"
            continue
        if row.before:
            yield "removed", f"− {row.before}"
        if row.after:
            yield "added", f"+ {row.after}"
