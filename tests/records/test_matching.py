"""Properties of the diff, on random graphs and edits."""

import random
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fxwidgets.records.diffing.matching import diff_snapshots
from fxwidgets.records.graphs import GraphNode, Snapshot

ARITIES = {"relu": 1, "sin": 1, "scale": 1, "add": 2, "mul": 2, "where": 3, "ones": 0}
SHAPES = ("f32[2]", "f32[3]", "i64[2]")

seeded = settings(max_examples=300, derandomize=True, deadline=None, database=None)
randoms = st.integers(0, 10**9).map(random.Random)


def call(name, target, *inputs, constant="", shape="f32[2]", **fields):
    pieces = ("", *[", "] * (len(inputs) - 1), constant) if inputs else (constant,)
    return GraphNode(name, "call_function", target, pieces, inputs, shape, **fields)


def graph(*body, inputs=("x",), result=None):
    first = [GraphNode(name, "placeholder", name) for name in inputs]
    last = GraphNode("output", "output", "output", ("", ""), (result or body[-1].name,))
    return Snapshot("fx", (*first, *body, last))


def random_call(rng, name, earlier):
    target = rng.choice(list(ARITIES))
    recent = earlier[-4:] if rng.random() < 0.8 else earlier
    inputs = [rng.choice(recent).name for _ in range(ARITIES[target])]
    constant = f", {rng.randrange(3)}" if target == "scale" else ""
    return call(name, target, *inputs, constant=constant, shape=rng.choice(SHAPES))


def random_graph(rng):
    nodes = [
        GraphNode(f"x{i}", "placeholder", f"x{i}") for i in range(rng.randint(1, 3))
    ]
    inputs = [node.name for node in nodes]
    for index in range(rng.randint(1, 40)):
        nodes.append(random_call(rng, f"n{index}", nodes))
    return graph(*nodes[len(inputs) :], inputs=inputs)


def rewired(nodes, names):
    return [replace(n, inputs=tuple(names.get(i, i) for i in n.inputs)) for n in nodes]


def edited(rng, snapshot):
    """The graph after a few inserts, deletes, replacements, rewirings and moves."""
    nodes = list(snapshot.nodes)
    first = sum(node.opcode == "placeholder" for node in nodes)
    for number in range(rng.randint(1, 6)):
        if len(nodes) - 1 == first:
            break
        at = rng.randrange(first, len(nodes) - 1)
        node, earlier, later = nodes[at], nodes[:at], nodes[at + 1 :]
        match rng.choice(["insert", "delete", "replace", "rewire", "move"]):
            case "insert":
                new = call(f"new{number}", "relu", node.name)
                nodes = [*earlier, node, new, *rewired(later, {node.name: new.name})]
            case "delete":
                nodes = [
                    *earlier,
                    *rewired(later, {node.name: rng.choice(earlier).name}),
                ]
            case "replace":
                nodes[at] = random_call(rng, node.name, earlier)
            case "rewire" if node.inputs:
                nodes[at] = rewired([node], {node.inputs[0]: rng.choice(earlier).name})[
                    0
                ]
            case "move":
                needed = [i for i, n in enumerate(earlier) if n.name in node.inputs]
                nodes.insert(max([first - 1, *needed]) + 1, nodes.pop(at))
    return Snapshot("fx", tuple(nodes))


def renamed(rng, snapshot):
    """The same graph with its names dealt out again, as a retrace may do."""
    old = [node.name for node in snapshot.nodes]
    names = dict(zip(old, rng.sample(old, len(old)), strict=True))
    nodes = rewired(snapshot.nodes, names)
    return Snapshot("fx", tuple(replace(n, name=names[n.name]) for n in nodes))


def with_identities(snapshot):
    names = {f"n{i}": i + 1 for i in range(40)}
    nodes = (replace(n, identity=names.get(n.name, 0)) for n in snapshot.nodes)
    return Snapshot("fx", tuple(nodes))


def structure(nodes):
    """All that there is to a graph but its names."""
    places = {node.name: place for place, node in enumerate(nodes)}
    return [
        (
            node.opcode,
            node.opcode == "placeholder" or node.target,
            node.arguments,
            node.shape,
            [places[name] for name in node.inputs],
        )
        for node in nodes
    ]


def patched(before, rows):
    """``before`` with the edits made. Of a row, only what it says changed is read."""
    touched = {row.before.name for row in rows if row.before and row.kind != "same"}
    untouched = iter(node for node in before.nodes if node.name not in touched)
    names = {r.after.name: r.before.name for r in rows if r.before and r.after}
    names |= {r.after.name: f"+{r.after.name}" for r in rows if not r.before}
    for row in rows:
        if row.kind == "same":
            yield next(untouched)
        elif row.kind == "moved":
            yield row.before
        elif row.kind == "added":
            yield replace(rewired([row.after], names)[0], name=names[row.after.name])
        elif row.kind == "changed":
            (new,) = rewired([row.after], names)
            fields = {
                "operator": ["opcode", "target"],
                "arguments": ["arguments"],
                "inputs": ["inputs"],
                "shape": ["shape"],
                "dtype": ["shape"],
            }
            taken = [name for aspect in row.aspects for name in fields[aspect]]
            yield replace(row.before, **{name: getattr(new, name) for name in taken})
    assert next(untouched, None) is None


@seeded
@given(randoms, st.sampled_from(["named", "renamed", "identified", "unrelated"]))
def test_the_diff_applied_to_before_gives_after(rng, how):
    before = random_graph(rng)
    after = random_graph(rng) if how == "unrelated" else edited(rng, before)
    if how == "renamed":
        after = renamed(rng, after)
    if how == "identified":
        before, after = with_identities(before), with_identities(after)
    diff = diff_snapshots(before, after)
    assert structure(list(patched(before, diff.rows))) == structure(after.nodes)
    assert sorted(r.before.name for r in diff.rows if r.before) == sorted(
        node.name for node in before.nodes
    )
    assert bool(diff) == (structure(before.nodes) != structure(after.nodes))
    grouped = [n.name for r in diff.replacements for n in r.before]
    assert len(grouped) == len(set(grouped))
    assert set(grouped) <= {node.name for node in diff.removed}


@seeded
@given(randoms)
def test_renaming_gives_an_empty_diff(rng):
    before = random_graph(rng)
    diff = diff_snapshots(before, renamed(rng, before))
    assert not diff
    assert diff.unified() == ""


@seeded
@given(randoms, st.sampled_from([["relu"], ["relu", "sin"], ["relu", "sin", "cos"]]))
def test_a_node_inserted_in_a_chain_is_one_added_and_one_rewired(rng, operators):
    def chain(targets):
        names = ["x", *(f"n{i}" for i in range(len(targets)))]
        return graph(*(call(names[i + 1], t, names[i]) for i, t in enumerate(targets)))

    targets, at = rng.choices(operators, k=100), rng.randint(0, 100)
    longer = [*targets[:at], rng.choice(["relu", "exp"]), *targets[at:]]
    diff = diff_snapshots(chain(targets), chain(longer))
    assert diff.summary() == "1 added, 1 changed"
    assert diff.changed[0].aspects == ("inputs",)


@seeded
@given(randoms)
def test_a_new_operator_in_any_graph_is_the_only_node_added(rng):
    before = random_graph(rng)
    at = rng.randrange(3, len(before)) if len(before) > 3 else 2
    source = before.nodes[at - 1].name
    later = rewired(before.nodes[at:], {source: "new"})
    after = Snapshot("fx", (*before.nodes[:at], call("new", "exp", source), *later))
    diff = diff_snapshots(before, after)
    assert ([node.name for node in diff.added], diff.removed) == (["new"], [])


@pytest.mark.parametrize(
    ("changed", "aspects"),
    [
        (call("b", "cos", "a", constant=", 1"), ("operator",)),
        (call("b", "sin", "a", constant=", 2"), ("arguments",)),
        (call("b", "sin", "x", constant=", 1"), ("inputs",)),
        (call("b", "sin", "a", constant=", 1", shape="f32[3]"), ("shape",)),
        (call("b", "sin", "a", constant=", 1", shape="f16[2]"), ("dtype",)),
    ],
)
def test_each_kind_of_change_is_told_apart(changed, aspects):
    first = call("a", "relu", "x")
    before = graph(first, call("b", "sin", "a", constant=", 1"))
    diff = diff_snapshots(before, graph(first, changed))
    assert diff.summary() == "1 changed"
    assert diff.changed[0].aspects == aspects


def test_a_shape_that_becomes_known_is_no_change():
    unknown = graph(call("a", "relu", "x", shape=""))
    assert not diff_snapshots(unknown, graph(call("a", "relu", "x")))


def test_only_the_node_that_moved_is_moved():
    a, b, c = call("a", "sin", "x"), call("b", "cos", "x"), call("c", "exp", "b")
    total = call("d", "add", "a", "c")
    diff = diff_snapshots(graph(a, b, c, total), graph(b, c, a, total))
    assert diff.summary() == "1 moved"
    assert "~a: f32[2] = sin(x)" in diff.unified()


def test_swapped_operands_are_a_rewiring():
    before, after = (graph(call("d", "sub", *o), inputs="xy") for o in ("xy", "yx"))
    assert [row.node.name for row in diff_snapshots(before, after).changed] == ["d"]


def test_nodes_read_in_the_same_place_form_a_replacement_without_provenance():
    before = graph(call("silu", "silu", "x"), call("z", "exp", "silu"))
    after = graph(
        call("s", "sigmoid", "x"), call("m", "mul", "x", "s"), call("z", "exp", "m")
    )
    (replacement,) = diff_snapshots(before, after).replacements
    assert [node.target for node in replacement.before] == ["silu"]
    assert [node.target for node in replacement.after] == ["sigmoid", "mul"]


def test_unified_gives_hunks_or_the_whole_graph():
    body = [call(f"n{i}", f"op{i}", f"n{i - 1}" if i else "x") for i in range(12)]
    changed = replace(body[6], target="other", module="head")
    diff = diff_snapshots(graph(*body), graph(*body[:6], changed, *body[7:]))
    assert diff.unified(context=1).splitlines() == [
        "--- before",
        "+++ after",
        "@@ -7,3 +7,3 @@ head",
        " n5: f32[2] = op5(n4)",
        "-n6: f32[2] = op6(n5)",
        "+n6: f32[2] = other(n5)",
        " n7: f32[2] = op7(n6)",
    ]
    assert len(diff.unified(context=None).splitlines()) == 3 + 14 + 1
    assert diff.to_frame()[["change", "aspects"]].values.tolist() == [
        ["changed", "operator"]
    ]
    with pytest.raises(ValueError, match="zero or more"):
        diff.unified(context=-1)


def test_runs_too_long_to_align_exactly_are_still_aligned():
    def chain(targets):
        names = ["x", *(f"n{i}" for i in range(len(targets)))]
        return graph(*(call(names[i + 1], t, names[i]) for i, t in enumerate(targets)))

    targets = random.Random(0).choices(["relu", "sin", "cos"], k=3000)
    diff = diff_snapshots(chain(targets), chain(["exp", *targets, "exp"]))
    assert diff.summary() == "2 added, 2 changed"
