"""Source that lowers a module with ExecuTorch, and that runs the result."""

from collections.abc import Mapping
from typing import Any

from fxwidgets.compat.pytrees import IMPORT_PYTREE
from fxwidgets.faults.scripts.layout import bracketed_compactly, call_source
from fxwidgets.faults.scripts.writer import Script
from fxwidgets.targets.executorch.options import CAPTURE, EDGE, PROGRAM, chosen

_IMPORT_XNNPACK = (
    "from executorch.backends.xnnpack.partition.xnnpack_partitioner import "
    "XnnpackPartitioner"
)
_IMPORT_QUANTIZED = "import executorch.kernels.quantized  # For any int8 operators."

_CONTIGUOUS = """\
# The runtime takes only the example's layout.
args, kwargs = pytree.tree_map_only(
    torch.Tensor, torch.Tensor.contiguous, (args, kwargs)
)"""

_FUNCTION = '''\
def executorch_function(program):
    """An ExecutorchProgramManager as a function of the module's arguments."""
    import pathlib
    import tempfile

    from executorch.runtime import Runtime

    with tempfile.TemporaryDirectory() as folder:
        program.write_tensor_data_to_file(folder)
        constants = next(pathlib.Path(folder).iterdir(), None)
        loaded = Runtime.get().load_program(program.buffer, data_path=constants)
        loaded.load_method("forward")
    lowered = program.exported_program()
    names, spec = lowered.graph_signature.user_inputs, lowered.call_spec
    written = [*lowered.graph_signature.user_inputs_to_mutate.values()]

    def call(*args, **kwargs):
        given = spec.in_spec.flatten_up_to((args, kwargs))
        inputs = [None if isinstance(x, str) else x for x in given]
        inputs = [x.detach().contiguous() if torch.is_tensor(x) else x for x in inputs]
        outputs = loaded.load_method("forward").execute(inputs)
        first = len(outputs) - spec.out_spec.num_leaves  # What it wrote to leads.
        for name, value in zip(written, outputs[first - len(written) :]):
            given[names.index(name)].detach().copy_(value)
        return pytree.tree_unflatten(outputs[first:], spec.out_spec)

    return call'''


def made_contiguous(script: Script) -> str:
    """Statements that bind ``args`` and ``kwargs`` again, with contiguous tensors."""
    script.imports.add(IMPORT_PYTREE)
    return _CONTIGUOUS


def lowering(
    script: Script, module: str, options: Mapping[str, Any]
) -> tuple[str, str]:
    """Statements that export ``module``, and then an expression for its program."""
    script.imports.add("from executorch.exir import to_edge_transform_and_lower")
    script.imports.add(_IMPORT_QUANTIZED)
    sources = {name: _source(script, value) for name, value in options.items()}
    if "partitioner" not in sources:
        script.imports.add(_IMPORT_XNNPACK)
        sources = {"partitioner": "[XnnpackPartitioner()]", **sources}
    arguments = module, "args", "kwargs", "dynamic_shapes=dynamic_shapes"
    capture = call_source("torch.export.export", arguments, chosen(sources, CAPTURE))
    edge = call_source(
        "to_edge_transform_and_lower", ["program"], chosen(sources, EDGE)
    )
    final = call_source("program.to_executorch", [], chosen(sources, PROGRAM))
    return f"program = {capture}\nprogram = {edge}", final


def executorch_function(script: Script, program: str) -> str:
    """An expression for the program that ``program`` gives, as a function."""
    script.imports.add(IMPORT_PYTREE)
    script.helpers[_FUNCTION] = None
    return f"executorch_function({program})"


def _source(script: Script, value: Any) -> str:
    """As ``Script.source``, with ExecuTorch's objects as calls of their classes."""
    from fxwidgets.compat.executorch_options import own_arguments

    if type(value) is list:
        return bracketed_compactly("[", [_source(script, v) for v in value], "]")
    if type(value) is dict:
        items = [f"{script.source(k)}: {_source(script, v)}" for k, v in value.items()]
        return bracketed_compactly("{", items, "}")
    if (arguments := own_arguments(value)) is None:
        return script.source(value)
    sources = {name: _source(script, each) for name, each in arguments.items()}
    return call_source(script.name_of(type(value), "Option"), [], sources)
