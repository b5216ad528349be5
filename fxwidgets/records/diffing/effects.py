"""What a pass did, in words that are computed from its diff."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import NamedTuple

from fxwidgets.records.diffing.links import Link, is_call, links_of, operators_of
from fxwidgets.records.diffs import GraphDiff
from fxwidgets.records.notation import counted

_NAMED_OPERATORS = 4
_NAMED_EFFECTS = 2
_TARGET = attrgetter("opcode", "target")


class LinkEffect(NamedTuple):
    """What one link does. Equal ones are counted together.

    Attributes:
        rank: 0 for a rewrite of operators, and more for what says less of a pass.
    """

    rank: int
    verb: str
    old: tuple[str, ...]
    new: tuple[str, ...]
    rule: str | None

    @staticmethod
    def of(link: Link) -> "LinkEffect":
        old, new = operators_of(link.before), operators_of(link.after)
        verb: str = link.kind
        if old and new and old != new:
            verb = "folded" if len(new) == 1 and new[0] in old else "replaced"
        elif verb == "replaced":
            verb = "merged" if len(link.before) > len(link.after) else "changed"
        has_call = any(map(is_call, (*link.before, *link.after)))
        if link.rule or (has_call and verb in ("folded", "replaced", "merged")):
            rank = int(verb == "added")
        elif verb in ("rewired", "moved"):
            rank = 3
        else:
            rank = 1 if has_call or verb == "removed" else 2
        return LinkEffect(rank, verb, old, new, link.rule)

    @property
    def phrase(self) -> object:
        """Equal for those that one phrase can list, such as all that were added."""
        return self[:4] if self.verb in ("folded", "replaced") else self.verb

    def __str__(self) -> str:
        """Such as ``linear → permute, addmm``."""
        if self.verb in ("folded", "replaced"):
            return f"{listed(self.old)} → {listed(self.new)}"
        return f"{self.verb} {listed(self.new or self.old)}"


def effect_of(diff: GraphDiff) -> str:
    """The commonest of a diff's most telling changes, and a count of the others."""
    if not diff.before.nodes and diff.after.nodes:
        return f"made a graph of {counted(sum(map(is_call, diff.after.nodes)), 'call')}"
    links = (link for link in links_of(diff) if link.kind != "renamed")
    counts: Counter[LinkEffect] = Counter()
    for alike in _by_operators(links):
        counts[LinkEffect.of(alike[0])._replace(rule=None)] += len(alike)
    # Rewiring follows from what is replaced or removed, and weights go with readers.
    if any(effect.rank < 2 for effect in counts):
        only_adds = all(e.verb == "added" for e in counts if e.rank < 2)
        kept = (e for e in counts if e.rank < 2 or (only_adds and e.verb == "rewired"))
        counts = Counter({effect: counts[effect] for effect in kept})
    groups: dict[object, list[LinkEffect]] = {}
    for effect in sorted(counts, key=lambda effect: (effect.rank, -counts[effect])):
        groups.setdefault(effect.phrase, []).append(effect)
    ordered = [*groups.values()]
    parts = [_counted(group, counts) for group in ordered[:_NAMED_EFFECTS]]
    if rest := sum(counts[e] for group in ordered[_NAMED_EFFECTS:] for e in group):
        parts.append(counted(rest, "more change"))
    return "; ".join(parts) or "changed nothing"


def _by_operators(links: Iterable[Link]) -> Iterable[list[Link]]:
    """Those with the same effect, which in a large graph are most."""
    groups = defaultdict(list)
    for link in links:
        kind, before, after = link
        key = kind, len(before), link.rule, *map(_TARGET, before), *map(_TARGET, after)
        groups[key].append(link)
    return groups.values()


def _counted(group: list[LinkEffect], counts: Counter[LinkEffect]) -> str:
    """Such as ``folded 2 BatchNormalization into Conv`` or ``added 1 mm and 2 add``."""
    _, verb, old, new, _ = first = group[0]
    if verb == "folded":
        others = listed([name for name in old if name not in new])
        return f"folded {counts[first]:,} {others} into {new[0]}"
    if verb == "replaced":
        return f"replaced {counts[first]:,} {listed(old)} with {listed(new)}"
    named = group[:_NAMED_OPERATORS]
    parts = [f"{counts[each]:,} {listed(each.new or each.old)}" for each in named]
    if rest := sum(counts[each] for each in group[_NAMED_OPERATORS:]):
        parts.append(f"{rest:,} more")
    return f"{verb} {' and '.join(filter(None, [', '.join(parts[:-1]), parts[-1]]))}"


def heading_of(links: Iterable[Link]) -> str:
    """What some neighbouring links do, and by which rewrite rules."""
    effects = [*dict.fromkeys(map(LinkEffect.of, links))]
    rules = [*dict.fromkeys(effect.rule for effect in effects if effect.rule)]
    best = min(effect.rank for effect in effects)
    telling = [effect for effect in effects if effect.rank == best]
    alike: dict[object, LinkEffect] = {}
    for effect in telling:
        first = alike.get(effect.phrase, effect)
        old, new = (*first.old, *effect.old), (*first.new, *effect.new)
        alike[effect.phrase] = effect._replace(old=_once(old), new=_once(new))
    parts = [*map(str, alike.values())]
    rest = len(parts) - _NAMED_EFFECTS
    text = "; ".join(parts[:_NAMED_EFFECTS]) + (f"; +{rest}" if rest > 0 else "")
    return f"{text} (rule {listed(rules)})" if rules else text


def rules_in(diff: GraphDiff) -> dict[str, int]:
    """How often each rewrite rule was applied, as far as its nodes are still there."""
    ruled = [node for node in diff.after.nodes if node.rule]
    old = {node.identity for node in diff.before.nodes} if ruled else set()
    made = (node for node in ruled if node.identity not in old)
    applications = dict.fromkeys((str(node.rule), node.replaces) for node in made)
    return dict(Counter(rule for rule, _ in applications).most_common())


def listed(names: Sequence[str]) -> str:
    rest = len(names) - _NAMED_OPERATORS
    return ", ".join(names[:_NAMED_OPERATORS]) + (f", +{rest}" if rest > 0 else "")


def _once(names: Iterable[str]) -> tuple[str, ...]:
    return (*dict.fromkeys(names),)
