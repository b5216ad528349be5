"""The functions to wrap to observe torch's passes. No single hook sees them all."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from importlib import import_module
from typing import Any

from fxwidgets.records.passes import QUANTIZATION_STAGE, USER_STAGE


class SeamKind(Enum):
    """What kind of thing is wrapped, which decides how."""

    FUNCTION = auto()
    """A function from a graph to a graph, or one that edits its graph."""
    TRACER = auto()
    """A function that makes a graph by running a module."""
    PASS_OBJECT = auto()
    """The ``__call__`` of a base class of passes."""
    MANAGER = auto()
    OBSERVER = auto()
    RULE = auto()
    """The method in which a rewrite rule matches nodes and makes new ones."""


@dataclass(frozen=True, slots=True)
class Seam:
    """A function or method that is wrapped to observe passes.

    Attributes:
        path: The function, or ``Class.method``, in ``module``.
        stage: What to list it under. A pass inside another takes that one's stage.
        follows: The stages whose graph it continues from, though as a new object.
        dialect: For a pass object, the graphs that count as the pipeline's own.
        is_container: Whether a pass object does nothing but run other passes.
        hides_nested: Whether to leave out the passes that it runs, on other graphs.
        within: If any, the only stages inside which it is observed.
    """

    module: str
    path: str
    stage: str
    kind: SeamKind = SeamKind.FUNCTION
    follows: tuple[str, ...] = ()
    dialect: str = "fx"
    is_container: Callable[[object], bool] = lambda subject: False
    hides_nested: bool = False
    within: tuple[str, ...] = ()

    def find(self) -> tuple[Any, str]:
        """The owner and the name to patch.

        Raises:
            ImportError, AttributeError: If this release has no such seam.
        """
        *classes, name = self.path.split(".")
        owner = import_module(self.module)
        for cls in classes:
            owner = getattr(owner, cls)
        getattr(owner, name)
        return owner, name


def _functions(module: str, stage: str, *names: str) -> list[Seam]:
    return [Seam(module, name, stage) for name in names]


def _only_runs_passes(onnx_pass: object) -> bool:
    """Whether an ONNX pass is one of onnx_ir's two plain lists of other passes."""
    from onnx_ir.passes import PassManager, Sequential

    return type(onnx_pass) in (PassManager, Sequential)


_TRACE = "torch.export._trace"
_ONNX = "torch.onnx._internal.exporter"
_JIT = "torch.onnx._internal.torchscript_exporter.utils"
_INDUCTOR = "torch._inductor.compile_fx"
_HOP_PASSES = ("replace_set_grad_with_hop_pass", "replace_autocast_with_hop_pass")
_MANAGERS = ("torch.fx.passes.infra.pass_manager", "torch.fx.passes.pass_manager")
_EXPORT = "torch.export"
_PRE, _JOINT, _POST = "Inductor pre-grad", "Inductor joint", "Inductor post-grad"
FLAT_INDUCTOR_STAGES = _JOINT, _POST
"""Those whose graphs take and return flat tensors."""

SEAMS: Mapping[str, list[Seam]] = {
    "export": [
        Seam(_TRACE, "_export", _EXPORT, follows=(USER_STAGE, QUANTIZATION_STAGE)),
        Seam(_TRACE, "_export_to_torch_ir", _EXPORT, SeamKind.TRACER),
        Seam(_TRACE, "_export_to_aten_ir_make_fx", _EXPORT, SeamKind.TRACER),
        Seam(_TRACE, "_export_to_aten_ir", _EXPORT, SeamKind.TRACER),
        *_functions(
            _TRACE,
            _EXPORT,
            "_rename_constants_nodes",
            "apply_runtime_assertion_pass",
            "_replace_unbacked_bindings",
            "set_missing_meta_vals",
            "_materialize_and_lift_constants",
            "placeholder_naming_pass",
            "_preserve_requires_grad_pass",
        ),
        # These two are imported on use, so they are wrapped where they are defined.
        *(Seam(f"torch._export.passes.{name}", name, _EXPORT) for name in _HOP_PASSES),
        *_functions(
            "torch.export.exported_program",
            "decomposition",
            "_decompose_exported_program",
            "_remove_unnecessary_copy_op_pass",
        ),
    ],
    "onnx": [
        *_functions(
            f"{_ONNX}._fx_passes",
            "ONNX FX passes",
            "decompose_with_registry",
            "insert_type_promotion_nodes",
            "remove_assertion_nodes",
        ),
        Seam(f"{_ONNX}._core", "_exported_program_to_onnx_program", "ONNX translation"),
        Seam(
            "onnx_ir.passes",
            "PassBase.__call__",
            "ONNX optimiser",
            SeamKind.PASS_OBJECT,
            dialect="onnx",
            is_container=_only_runs_passes,
        ),
        Seam(
            "onnxscript.rewriter.pattern",
            "RewriteRule.try_rewrite",
            "ONNX optimiser",
            SeamKind.RULE,
        ),
    ],
    "torchscript": [
        Seam(_JIT, "_model_to_graph", "TorchScript", SeamKind.TRACER),
        Seam(_JIT, "_optimize_graph", "TorchScript"),
    ],
    "inductor": [
        Seam(_INDUCTOR, "_recursive_pre_grad_passes", _PRE),
        Seam(_INDUCTOR, "_recursive_joint_graph_passes", _JOINT, follows=(_PRE,)),
        Seam(_INDUCTOR, "_recursive_post_grad_passes", _POST, follows=(_PRE, _JOINT)),
        Seam(
            "torch.fx.passes.graph_transform_observer",
            "GraphTransformObserver.__enter__",
            "Inductor",
            SeamKind.OBSERVER,
        ),
    ],
    "pass_manager": [
        Seam(module, "PassManager.__call__", "PassManager", SeamKind.MANAGER)
        for module in _MANAGERS
    ],
}


@contextmanager
def inductor_caches_off() -> Iterator[None]:
    """Disable the caches in which a hit skips every pass."""
    with (
        import_module("torch._inductor.config").patch(fx_graph_cache=False),
        import_module("torch._functorch.config").patch(enable_autograd_cache=False),
    ):
        yield


def ordered_passes(manager: Any) -> list[Callable[..., Any]]:
    """A manager's passes, sorted before wrapping hides them from its constraints."""
    if not hasattr(manager, "solve_constraints"):
        manager.validate()
    elif not manager._validated:
        manager.solve_constraints()
    return list(manager.passes)


def rewrite_of(rule: Any, replacement: Any) -> tuple[str, list[Any], list[Any]]:
    """A rewrite rule's name, the nodes that it has matched, and those that it made."""
    function = rule._replacement_pattern._function
    # Most rules that have no name are the only ones in their file.
    home = str(getattr(function, "__module__", None)).rpartition(".")[2].strip("_")
    return rule.name or home, [*replacement.match.nodes], [*replacement.new_nodes]


def is_onnx_pass(cls: type) -> bool:
    return any(base.__module__.startswith("onnx_ir") for base in cls.__mro__)
