"""Defining the user's custom operators in a script."""

from typing import TYPE_CHECKING, Any

from fxwidgets.compat.fx_graphs import namespace_of
from fxwidgets.compat.registrations import custom_operator, written_arguments
from fxwidgets.faults.scripts.definitions import is_installed

if TYPE_CHECKING:
    from fxwidgets.faults.scripts.standalone import StandaloneScript

# The namespaces that torch registers itself.
_BUILT_IN = (
    *("aten", "prims", "higher_order", "quantized", "onnx", "onnx_symbolic"),
    *("_quantized", "prim", "profiler", "mkldnn", "mkl", "onednn", "sparse"),
)


def operator_key(operator: Any) -> str | None:
    """The name of a custom operator, less its overload; ``None`` for anything else."""
    if namespace_of(operator) in _BUILT_IN:
        return None
    if namespace_of(operator):
        return ".".join(str(operator).split(".")[:2])
    found = custom_operator(operator)
    return found.name.replace("::", ".") if found else None


def define_operator(script: "StandaloneScript", operator: Any) -> None:
    """Import the library that has it, or else define it with its kernels."""
    found, home = custom_operator(operator), str(namespace_of(operator))
    if found and (found.kernel or found.fake):
        home = (found.kernel or found.fake).__module__
    if is_installed(home):
        script.imports.add(f"import {home}")
        return
    if found is None:
        script.missing.append(f"the import that defines {operator}.")
        return
    if found.kernel:
        options = {"mutates_args": written_arguments(found), "schema": found.schema}
        given = repr(found.name), script.source(found.kernel)
        lines = [script.call("torch.library.custom_op", *given, options=options)]
    else:
        lines = [f"torch.library.define({found.name!r}, {found.schema!r})"]
        if script.values.are_needed:
            script.missing.append(f"the kernel of {found.name}.")
    if found.fake:
        fake = script.source(found.fake)
        lines.append(f"torch.library.register_fake({found.name!r}, {fake})")
    script.blocks.append("\n".join(lines))
