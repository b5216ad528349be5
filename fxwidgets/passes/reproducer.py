"""The script for a user's pass: it runs the pass, and compares the graphs around it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import fx

from fxwidgets.compat.fx_graphs import example_size, is_input_guard
from fxwidgets.compat.pytrees import IMPORT_PYTREE, leaves
from fxwidgets.faults.scripts.calls import calls_source, define_run
from fxwidgets.faults.scripts.comparison import define_assert_close
from fxwidgets.faults.scripts.graphs import graph_classes
from fxwidgets.faults.scripts.standalone import StandaloneScript
from fxwidgets.faults.scripts.writer import Script
from fxwidgets.passes.analysis import Analysis
from fxwidgets.passes.fx_reader import attribute
from fxwidgets.passes.transform import Transform
from fxwidgets.passes.wrapping import pass_name
from fxwidgets.records.culprits import Culprit
from fxwidgets.values.comparing import defaults_for
from fxwidgets.values.inputs import InputSet, in_signature_order, signature_of
from fxwidgets.values.nested import has_data

_AFTER_PASS = '''\
def after_pass(run, graph_module):
    """The graph that a pass returns, or else the one that it edited in place."""
    result = run(graph_module)
    if isinstance(result, torch.export.ExportedProgram):
        result = result.module()
    elif isinstance(result, torch.fx.Graph):
        graph_module.graph = result
    result = getattr(result, "graph_module", result)
    result = result if isinstance(result, torch.fx.GraphModule) else graph_module
    result.recompile()
    return result'''

_TRANSFORM = '''\
class Transform(torch.fx.passes.infra.pass_base.PassBase):
    """The base class of the pass, cut down to its walk over the nodes."""

    current_node = None

    def call(self, graph_module):
        self.graph_module = graph_module
        result = self.transform(graph_module) or graph_module
        for module in result.modules():
            if isinstance(module, torch.fx.GraphModule):
                module.recompile()
        return torch.fx.passes.infra.pass_base.PassResult(result, True)

    def transform(self, graph_module):
        for module in [*graph_module.modules()]:
            if isinstance(module, torch.fx.GraphModule):
                for node in [*module.graph.nodes]:
                    if not node._erased:
                        self._visit(node)

    def _visit(self, node):
        self.current_node, readers = node, [*node.users]
        following = node if node.op == "output" else node.next
        while following.op == "placeholder":
            following = following.next
        with node.graph.inserting_before(following):
            new = getattr(self, node.op)(node)
        if new is not None and new is not node:
            if not isinstance(new, torch.fx.Node):
                raise TypeError(f"{node.op} returned a {type(new).__name__}")
            node.replace_all_uses_with(new, lambda n: n in readers and n is not new)
            if not node.users and node.op != "placeholder" and not node._erased:
                node.graph.erase_node(node)

    @property
    def fake_mode(self):
        values = (node.meta.get("val") for node in self.graph_module.graph.nodes)
        return next(v.fake_mode for v in values if hasattr(v, "fake_mode"))

    def make_fake(self, value):
        return pytree.tree_map_only(torch.Tensor, self.fake_mode.from_tensor, value)

    def diagnose(self, *args, **kwargs):
        pass

    placeholder = get_attr = call_function = call_method = diagnose
    call_module = output = diagnose'''

_ANALYSIS = '''\
class Analysis:
    """The base class of the pass, cut down to its call."""

    def __call__(self, graph_module):
        self.analyze(graph_module)

    def table(self, columns, rows, *, title=None):
        return [*rows]'''


def pass_calls(script: Script, passes: Sequence[Any], first: int = 0) -> list[str]:
    """A statement for each pass, after which ``model`` is the graph that it leaves."""
    script.helpers[_AFTER_PASS] = None
    if isinstance(script, StandaloneScript):
        needs = ["import torch.fx.passes.infra.pass_base", IMPORT_PYTREE]
        script.stand_ins |= {Transform: (_TRANSFORM, needs), Analysis: (_ANALYSIS, [])}
    sources = (
        script.callable_source(each, f"pass_{index}") + "()" * isinstance(each, type)
        for index, each in enumerate(passes, first)
    )
    return [f"model = after_pass({source}, model)" for source in sources]


def pass_check(
    script: StandaloneScript, found: Culprit, passes: Sequence[Any]
) -> list[str]:
    """Statements that take the graph ``model`` through the passes, up to the culprit.

    They leave the graph before it in ``reference``.
    """
    # Of several passes with its name, it is known only that the culprit is one.
    named = [i for i, each in enumerate(passes) if found.pass_name in names_in(each)]
    first, last = (named[0], named[-1]) if named else (0, len(passes) - 1)
    return [
        *pass_calls(script, passes[:first]),
        "reference = copy.deepcopy(model)",
        *pass_calls(script, passes[first : last + 1], first),
        "model.graph.lint()",
    ]


def with_graph_reproducer(
    found: Culprit,
    module: fx.GraphModule,
    passes: Sequence[Any],
    input_sets: Mapping[int, InputSet],
) -> Culprit:
    """A culprit of ``run_passes``, with a script that rebuilds its graph."""
    script, graph = StandaloneScript(), _flat_graph(module)
    targets = (n.target for n in graph.nodes if n.op in ("get_attr", "call_module"))
    attributes = {str(target): attribute(module, str(target)) for target in targets}
    script.blocks += [*graph_classes(script, "Fault", graph, attributes)]
    examples = [n.meta.get("val") for n in graph.find_nodes(op="placeholder")]
    is_exported = any(torch.is_tensor(v) and not has_data(v) for v in examples)
    signature = signature_of(module.forward)
    calls = [in_signature_order(signature, each) for each in input_sets.values()]
    if found.difference:
        calls = [calls[found.difference.input_set]]
    if is_exported:
        flat = [tuple(leaves(each[:])) for each in calls[:1]] or [_examples(examples)]
        calls = [InputSet(flat[0], {})]
        capture = "model = torch.export.export(Fault(), *calls[0]).module()"
    else:
        capture = "model = torch.fx.symbolic_trace(Fault())"
    listed = f"calls = {calls_source(script, calls)}"
    steps = "\n".join([capture, *pass_check(script, found, passes)])
    define_run(script, with_arguments=True)
    limits = found.difference and (found.difference.atol, found.difference.rtol)
    define_assert_close(script, *limits or defaults_for(torch.float32))
    compare = (
        "for call in calls:\n    assert_close(run(model, call), run(reference, call))"
    )
    headline, stem = f"{found.title} {found.reason}.", str(found.pass_name)
    body = [listed, f"{steps}\n{compare}"]
    return replace(found, script=script.reproducer(headline, body, stem))


def _flat_graph(module: fx.GraphModule) -> fx.Graph:
    """Its graph, less the check of the inputs' sizes, which an export adds again."""
    graph = fx.Graph()
    graph.output(graph.graph_copy(module.graph, {}))
    for node in [*graph.nodes]:
        if is_input_guard(node):
            graph.erase_node(node)
    return graph


def _examples(values: Sequence[Any]) -> tuple[Any, ...]:
    """Arguments of the types and shapes that the graph was exported with."""
    return tuple(
        torch.empty([*map(example_size, v.shape)], dtype=v.dtype, device="meta")
        if torch.is_tensor(v)
        else example_size(v)
        for v in values
    )


def names_in(pass_: Any) -> set[str]:
    """Its name, and those of the passes that it manages."""
    inner = getattr(pass_, "passes", ())
    managed = inner if isinstance(inner, list | tuple) else ()
    return {pass_name(pass_)}.union(*map(names_in, managed))
