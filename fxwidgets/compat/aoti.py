"""AOTInductor's entry points, settings and loaded packages."""

import os
import re
import sys
from collections.abc import Callable, Mapping
from importlib import import_module
from types import SimpleNamespace
from typing import Any, NoReturn

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule, Interpreter
from torch.utils import _pytree as pytree

from fxwidgets.compat.patching import patched

COMPILE = "torch._inductor.aoti_compile_and_package"
LOAD = "torch._inductor.aoti_load_package"

FlatFunction = Callable[[list[torch.Tensor]], list[Any]]
"""A package's own function: from its input tensors to its flat outputs."""

CallSpec = list[str]
"""The serialised pytree specs of its arguments and of its results."""

_PACKAGE = "torch.export.pt2_archive._package"
_BUILD_ERROR = re.compile(r"C\+\+ compile error.*\.(wrapper|kernel)\.cpp", re.DOTALL)
_OUTPUT_PATH = "aot_inductor.output_path"


def compile_package(
    program: ExportedProgram,
    path: Any,
    configs: Mapping[str, Any],
    folder: str,
) -> None:
    """Write the package to ``path``, and the files of its build to ``folder``.

    By default those stay in Inductor's cache, though they hold all the weights and
    are never used again.
    """
    if isinstance(path, os.PathLike):  # Torch asserts that it equals a string.
        path = os.fspath(path)
    with _config().patch({_OUTPUT_PATH: setting(_OUTPUT_PATH, {}) or folder}):
        import_module("torch._inductor").aoti_compile_and_package(
            program, package_path=path, inductor_configs=dict(configs)
        )


def lower(
    program: ExportedProgram, configs: Mapping[str, Any], folder: str
) -> tuple[GraphModule, CallSpec]:
    """Go as far as generating C++, and return the graph that it was generated from."""

    def stop(graph: Any, *args: Any, **kwargs: Any) -> NoReturn:
        specs = (f"aot_inductor.serialized_{side}_spec" for side in ("in", "out"))
        raise _Generated(graph.orig_gm, [setting(name, {}) for name in specs])

    compiler = import_module("torch._inductor.codecache").AotCodeCompiler
    try:
        with patched(compiler, "compile", lambda _: stop):
            compile_package(program, None, configs, folder)
    except _Generated as generated:
        graph, call_spec = generated.args
        return graph, call_spec
    raise RuntimeError("AOTInductor made a package without generating C++.")


class _Generated(BaseException):
    """It ends a compile early. Inductor would take an ``Exception`` for a failure."""


def is_build_error(error: BaseException) -> bool:
    """Whether the C++ compiler refused a package's code."""
    return bool(_BUILD_ERROR.search(str(error)))


def load_package(path: Any) -> Any:
    """The model in a package. It has its own copy of the file, for its lifetime."""
    if not isinstance(path, str | os.PathLike):
        path.seek(0)
    return import_module("torch._inductor").aoti_load_package(path)


def is_loaded_package(value: object) -> bool:
    module = sys.modules.get(_PACKAGE)
    return module is not None and isinstance(value, module.AOTICompiledModel)


def is_for_cpu(package: Any) -> bool:
    return bool(package.get_metadata().get("AOTI_DEVICE_KEY") == "cpu")


def flat_function(package: Any) -> FlatFunction:
    """It empties the list that it is given."""
    function: FlatFunction = package.loader.boxed_run
    return function


def with_flat_function(package: Any, function: FlatFunction) -> Callable[..., Any]:
    """A callable that reads arguments and builds results as ``package`` does."""
    return _as_package(package.loader.get_call_spec(), function)


def graph_as_package(graph: GraphModule, call_spec: CallSpec) -> Callable[..., Any]:
    """A callable that runs a lowered graph, and is called as its package would be."""
    places = [node.meta.get("val") for node in graph.graph.find_nodes(op="placeholder")]

    def run(tensors: list[torch.Tensor]) -> list[Any]:
        given = iter(tensors)
        inputs = (next(given) if torch.is_tensor(place) else None for place in places)
        return [*Interpreter(graph).run(*inputs, enable_io_processing=False)]

    return _as_package(call_spec, run)


def _as_package(call_spec: CallSpec, function: FlatFunction) -> Callable[..., Any]:
    loader = SimpleNamespace(get_call_spec=lambda: call_spec, boxed_run=function)
    package: Callable[..., Any] = import_module(_PACKAGE).AOTICompiledModel(loader)
    return package


def meets_guards(module: Any, args: Any, kwargs: Mapping[str, Any]) -> bool:
    """Whether an ``ExportedProgram.module()`` would accept these sizes."""
    from torch.export._tree_utils import reorder_kwargs

    given = args, reorder_kwargs(dict(kwargs), module._in_spec)
    try:
        module._guards_fn(*pytree.tree_leaves(given))
    except AssertionError:
        return False
    return True


def setting_names() -> list[str]:
    """The keys that ``inductor_configs`` takes."""
    return [*_config()._config, "extern_node_serializer"]


def setting(name: str, configs: Mapping[str, Any]) -> Any:
    """The value that a compile with these ``inductor_configs`` would have."""
    return configs.get(name, getattr(_config(), name))


def has_compiler(configs: Mapping[str, Any]) -> bool:
    builder = import_module("torch._inductor.cpp_builder")
    with _config().patch({"cpp.cxx": setting("cpp.cxx", configs)}):
        try:
            builder.get_cpp_compiler()
        except (RuntimeError, OSError):
            return False
    return True


def _config() -> Any:
    return import_module("torch._inductor.config")
