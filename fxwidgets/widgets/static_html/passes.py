"""The passes that changed the graph or failed, each with a short diff."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice

from fxwidgets.records.notation import counted
from fxwidgets.records.passes import PassLog
from fxwidgets.widgets.data.diffs import Hunk, ShownDiff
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
    leaves = log.leaves()
    active = [index for index in leaves if is_shown(log[index])]
    shown = active[:MAX_PASSES]
    budget = min(MAX_LINES_OF_ONE, MAX_LINES // max(1, len(shown)))
    alone = len(shown) == 1
    parts: list[Markup | None] = [_pass(log, i, budget, alone=alone) for i in shown]
    if not active:
        parts.append(tag("div", "quiet", "Nothing changed."))
    parts.append(left_out(len(active) - len(shown), "later pass", "later passes"))
    if len(leaves) > 1:
        parts.append(left_out(len(leaves) - len(active), "idle pass", "idle passes"))
    return joined(parts)


def _diff(diff: ShownDiff, budget: int) -> Markup:
    """At most ``budget`` lines, of the changes that repeat most, each shown once."""
    found = diff.hunks()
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


def _pass(log: PassLog, index: int, budget: int, *, alone: bool) -> Markup:
    record = log[index]
    own = "" if record.plain_title == record.title else f" ({record.name})"
    stage = f"{record.stage}: " if record.stage else ""
    name = [stage, tag("b", "", record.plain_title.replace("`", "")), own]
    error = markup.block(record.error) if record.error else None
    if error and not record.broke_graph:
        return markup.folded(joined(["✕ ", *name, " raised"]), error)
    diff, difference = record.diff, record.difference
    facts = [
        record.effect,
        f"{len(diff.before):,} → {counted(len(diff.after), 'node')}",
    ]
    facts += ["leaves a broken graph"] if error else []
    facts += [str(difference)] if difference and not difference.close else []
    mark = "✕ " if record.findings else ""
    title = joined([mark, *name, " ", tag("span", "quiet", " · ".join(facts))])
    body = joined([error, _diff(ShownDiff.of(log, index, index), budget)])
    return markup.folded(title, body, shown=alone)


def _lines(shown: ShownDiff, hunk: Hunk, repeats: int) -> Iterator[_StyledLine]:
    where = f"{hunk.module}: " if hunk.module else ""
    yield "hunk", where + shown.title(hunk) + (f"  ×{repeats}" if repeats > 1 else "")
    for row in shown.diff.rows[hunk.start : hunk.end]:
        if row.kind == "moved":
            yield "", f"↕ {row.after}"
        elif str(row.before) == str(row.after):
            yield "", f"~ {row.after}  # It reads another node of the same name."
        else:
            sides = ("removed", "−", row.before), ("added", "+", row.after)
            yield from (
                (style, f"{sign} {node}") for style, sign, node in sides if node
            )
