"""The public surface of the first release (commit 33a8c9b), which may only grow.

Types are reached through public names and the objects that they return, so internal
modules and classes can be renamed. Add to these tables; do not change an entry.
"""

import inspect
import re
from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch.fx.passes.infra.pass_base import PassBase

import fxwidgets
from fxwidgets.records import events

SAVED = Path(__file__).parent / "reports" / "saved_every_field.json"

# A default of ``...`` stands for one that has no literal.
SIGNATURES = {
    "explore": "model, inputs, **options",
    "repair": "model, inputs, **options",
    "load_report": "path",
    "compare_reports": "before, after",
    "diff_graphs": "before, after",
    "trace_modules": "model, inputs, *, flops=False",
    "record_calls": "model",
    "record_passes": """*,
        pipelines=('export', 'onnx', 'torchscript', 'inductor', 'pass_manager')""",
    "run_passes": """graph_module, passes, inputs=None, *, atol=None, rtol=None,
        verbosity=20""",
    "profile_scaling": """build, sizes, *, exporter='fx', exporter_kwargs=None,
        passes=(), decompose=True, repeats=3""",
    "minimize": """graph_module, inputs, candidate, *, method='binary', find_all=False,
        accumulate_error=False, start=None, end=None, skip=(), groups=(),
        reference=None, compare=None, atol=None, rtol=None, return_intermediate=False,
        memory_budget=2**30, listen=...""",
    "Report": """*, model='', exporter='fx', exporter_title='torch.export', inputs=(),
        outcome='interrupted', compared=False, culprits=..., groups=..., modules=...,
        passes=..., bisections=..., diagnostics=..., notes=(), setup=None,
        rest_exports=None, traced_graph=None, versions=..., seconds=0.0""",
    "ExportExplorer": "model, inputs, **options",
    "ModuleView": "source, **traits",
    "PassView": "source, **traits",
    "BisectionView": "source, **traits",
    "GraphView": "source, **traits",
    "Transform": "",
    "Analysis": "",
    "OperatorCounts": "",
    "UntranslatableOperators": "*, custom_translation_table=None",
}

OPTIONS = {
    "exporter": "fx",
    "exporter_kwargs": {},
    "dynamic_shapes": "infer",
    "passes": (),
    "decompose": True,
    "atol": None,
    "rtol": None,
    "check": True,
    "patches": (),
    "flops": False,
    "verbosity": 20,
    "memory_budget": 2**30,
    "progress": True,
    "isolate": False,
    "timeout": None,
}

TRAITS = {
    "tab": "modules",
    "selected_module": None,
    "selected_pass": None,
    "selected_node": None,
    "selected_line": None,
    "selected_step": None,
}

# The way to an object from ``results()``, and its attributes and methods.
MEMBERS = {
    "report": """model exporter exporter_title inputs outcome compared culprits groups
        modules passes bisections diagnostics notes setup rest_exports traced_graph
        versions seconds dynamic_shapes program save(path) to_html(path)
        to_markdown()""",
    "report.outcome": """value CRASHED INTERRUPTED EAGER_FAILED EXPORT_FAILED RUN_FAILED
        MISMATCH OK""",
    "group": """input_sets outcome label example compared shapes differences failure
        program given_shapes dynamic_shapes""",
    "group.shapes": """form dynamic children keys auto name maker is_static code()
        expression()""",
    "culprit": """kind reason advice module module_type file line excerpt op node nodes
        onnx_nodes pass_name pass_index difference evidence traceback script exception
        title where caller reproducer() save_reproducer(path)""",
    "culprit.kind": """value VALUE_BRANCH VALUE_AS_SIZE ESCAPE INPUT_CLASS OUTPUT_CLASS
        SPECIALISED SIZE_BRANCH PYTHON_STATE TRACED_CONSTANT LOST_WRITE NO_FAKE_KERNEL
        UNTRACEABLE VIEW_LAYOUT NO_TRANSLATION NO_RUNTIME_KERNEL OPERATOR_CRASH
        WRONG_OPERATOR WRONG_PASS FAILED_PASS RUNTIME_OPTIMISER ROUNDING EAGER_ERROR
        CRASH OTHER""",
    "culprit.script": "script values values_name",
    "culprit.excerpt": "file first_line lines cell changed numbered(marked=None)",
    "culprit.difference": """name close absolute relative atol rtol wrong size problem
        worst input_set""",
    "culprit.difference.worst[0]": "index expected actual",
    "report.modules": "records to_frame()",
    "module": """path type package parameters calls aliases training source status error
        note flops""",
    "module.status": """value NOT_TRIED NEVER_CALLED EXPORTED_ALONE EXPORTED_INSIDE
        FAILS_ALONE CONTAINS CULPRIT""",
    "module.calls[0]": "input_set order inputs outputs other_inputs flops raised",
    "module.calls[0].inputs[0]": "name shape dims dtype device min max finite proved",
    "report.diagnostics": "records to_frame()",
    "report.diagnostics[0]": "rule level message location sections count level_name",
    "report.diagnostics[0].location": "file line text cell changed",
    "report.diagnostics[0].sections[0]": "title text sections",
    "report.passes": "records diagnostics culprits graph_module leaves() to_frame()",
    "report.passes[0]": """name stage depth seconds before after kind error difference
        group result diff changed nodes_before nodes_after nodes_per_second title
        findings""",
    "diff": """before after rows replacements added removed changed moved __bool__()
        summary() unified(*, context=3) to_frame()""",
    "diff.rows[0]": "kind before after aspects node lines()",
    "diff.replacements[0]": "before after",
    "diff.after": "dialect nodes __len__()",
    "diff.after.nodes[0]": """name opcode target arguments inputs shape scope module
        location origins identity args""",
    "search": """over method title items steps culprits tolerance notes finished
        intermediates to_frame()""",
    "search.items[0]": "name label module own_error inherited_error",
    "search.steps[0]": """ranges result seconds error summary report code differences
        remaining""",
    "heard['Searched']": "bisection begun newer",
    "heard['Stepped']": "step newer",
    "comparison": """before after fixed unchecked remaining new shapes added_modules
        removed_modules versions diff stages to_frame() findings()""",
    "comparison.shapes[0]": "module input_set call side tensor before after",
    "calls": "inputs tree",
    "calls.inputs[0]": "args kwargs copy()",
    "profile": "sizes passes flagged __getitem__(name) to_frame()",
    "profile.passes[0]": "name stage nodes seconds exponent superlinear",
    "counts(graph)": "title columns rows to_frame()",
    "counts": """__call__(graph) analyze(graph_module)
        table(columns, rows, *, title=None)""",
    "transform": """graph_module current_node fake_mode transform(graph_module)
        placeholder(node) get_attr(node) call_function(node) call_method(node)
        call_module(node) output(node) make_fake(value) call(graph_module)
        diagnose(rule, message, *, level=20, node=None, sections=None)""",
    "explorer": """report model_id run(**changed_options) export_module(path)
        to_graphviz() open() close()""",
    "views['GraphView']": "to_graphviz() open() close()",
    "views['ModuleView']": "open() close()",
    "views['PassView']": "open() close()",
    "views['BisectionView']": "open() close()",
}


def chain(length):
    return torch.nn.Sequential(*[torch.nn.ReLU() for _ in range(length)]), torch.ones(2)


@cache
def results():
    report, (model, x) = fxwidgets.load_report(SAVED), chain(1)
    graph = torch.fx.symbolic_trace(lambda x: torch.square(x).sin())
    rewritten = torch.fx.symbolic_trace(lambda x: (x * x.clone()).sin())
    heard, transform = [], fxwidgets.Transform()
    transform(graph)
    with fxwidgets.record_calls(model) as calls:
        model(x)
    narrow, wide = (
        fxwidgets.Report(modules=fxwidgets.trace_modules(model, torch.ones(size)))
        for size in (2, 3)
    )
    views = [name for name in SIGNATURES if name.endswith("View")]
    return SimpleNamespace(
        report=report,
        group=report.groups[0],
        culprit=report.culprits[0],
        module=report.modules["wave"],
        graph=graph,
        diff=fxwidgets.diff_graphs(graph, rewritten),
        search=fxwidgets.minimize(graph, x, lambda g, _: g, listen=heard.append),
        heard={type(event).__name__: event for event in heard},
        comparison=fxwidgets.compare_reports(narrow, wide),
        calls=calls,
        profile=fxwidgets.profile_scaling(chain, [1, 2], decompose=False, repeats=1),
        counts=fxwidgets.OperatorCounts(),
        transform=transform,
        explorer=fxwidgets.ExportExplorer(model, x, decompose=False),
        views={name: getattr(fxwidgets, name)(report) for name in views},
    )


def breaks(function, released):
    """How calls that fit the ``released`` parameters could now fail or differ."""
    old = inspect.signature(eval(f"(lambda {released}: None)")).parameters
    new = inspect.signature(function).parameters
    found = [] if [n for n in new if n in old] == [*old] else ["names or order"]
    for place, (name, now) in enumerate(new.items()):
        if (was := old.get(name)) is None:
            variadic = now.kind in (now.VAR_POSITIONAL, now.VAR_KEYWORD)
            if now.default is now.empty and not variadic:
                found.append(f"{name} is new and required")
        elif now.kind != was.kind:
            found.append(f"kind of {name}")
        elif now.kind == now.POSITIONAL_OR_KEYWORD and [*old].index(name) != place:
            found.append(f"position of {name}")
        elif was.default != now.default and not (
            was.default is ... and now.default is not now.empty
        ):
            found.append(f"default of {name}")
    return found


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda a, b=1, *, c=2: 0, []),
        (lambda a, b=1, new=0, *, newer=0, c=2, **more: 0, []),
        (lambda a, b=1: 0, ["names or order"]),
        (lambda a, b=1, *, d=2: 0, ["names or order"]),
        (lambda a, new=0, b=1, *, c=2: 0, ["position of b"]),
        (lambda a, *, b=1, c=2: 0, ["kind of b"]),
        (lambda a, b=0, *, c: 0, ["default of b", "default of c"]),
        (lambda a, b=1, *, c=2, new: 0, ["new is new and required"]),
    ],
)
def test_only_additions_to_a_signature_are_allowed(function, expected):
    assert breaks(function, "a, b=1, *, c=...") == expected


@pytest.mark.parametrize("name", SIGNATURES)
def test_a_public_name_takes_its_released_parameters(name):
    assert name in fxwidgets.__all__
    public = getattr(fxwidgets, name)
    if isinstance(public, type):  # Traitlets' __new__ would hide the signature.
        public = public.__init__.__get__(public)
    assert breaks(public, SIGNATURES[name]) == []


def test_every_public_name_is_callable():
    assert [n for n in fxwidgets.__all__ if not callable(getattr(fxwidgets, n))] == []


@pytest.mark.parametrize("way", MEMBERS)
def test_a_result_keeps_its_attributes_and_methods(way):
    result = eval(way, {}, vars(results()))
    for name, call, parameters in re.findall(r"(\w+)(\((.*?)\))?", MEMBERS[way]):
        member = getattr(type(result) if name.isupper() else result, name)
        assert inspect.ismethod(member) == bool(call), name
        if call:
            assert breaks(member, parameters) == [], name


def test_results_keep_their_base_types():
    made = results()
    assert isinstance(made.report.modules, Mapping)
    assert isinstance(made.report.passes, Sequence)
    assert isinstance(made.report.diagnostics, Sequence)
    assert tuple(made.calls.inputs[0]) == (made.calls.inputs[0].args, {})
    assert issubclass(fxwidgets.Transform, PassBase)
    assert issubclass(fxwidgets.OperatorCounts, fxwidgets.Analysis)
    assert issubclass(fxwidgets.UntranslatableOperators, fxwidgets.Analysis)
    assert fxwidgets.Analysis.__abstractmethods__ == {"analyze"}


def test_a_new_report_is_empty():
    report = fxwidgets.Report()
    assert (report.culprits, report.groups, report.bisections) == ([], [], [])
    assert [*report.modules, *report.passes, *report.diagnostics] == []
    assert report.versions == {}


@pytest.mark.parametrize(
    ("name", "order"),
    [
        ("Searched", ("bisection", "begun", "newer")),
        ("Stepped", ("step", "newer")),
        ("Progress", ("stage", "modules")),
        ("Found", ("fields",)),
    ],
)
def test_events_can_be_matched_by_position(name, order):
    assert getattr(events, name).__match_args__[: len(order)] == order


def test_widgets_keep_their_traits():
    for widget in (results().explorer, *results().views.values()):
        assert {name: widget.trait_defaults(name) for name in TRAITS} == TRAITS
        tabs = {"modules", "passes", "graph", "bisection", "diagnostics"}
        assert tabs <= set(widget.traits()["tab"].values)


def held_options(holder):
    """The dataclasses of options that ``holder`` keeps, under whatever names."""
    names = [f.name for f in fields(holder)] if is_dataclass(holder) else vars(holder)
    for value in (getattr(holder, name) for name in names):
        if is_dataclass(value):
            is_options = all(hasattr(value, name) for name in OPTIONS)
            yield from [value] if is_options else held_options(value)


def test_options_keep_their_defaults():
    # No signature shows them, so they are read from an explorer that was given none.
    options = next(held_options(fxwidgets.ExportExplorer(*chain(1))))
    assert {name: getattr(options, name) for name in OPTIONS} == OPTIONS


def test_explore_and_the_explorer_take_every_option():
    given = OPTIONS | {"decompose": False, "progress": False}
    assert fxwidgets.explore(*chain(1), **given).outcome == "ok"
    assert fxwidgets.ExportExplorer(*chain(1), **given).run(**given).outcome == "ok"
