"""The graph of an ONNX file."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import onnx_ir as ir
import torch
from onnx_ir.tensor_adapters import from_torch_dtype

from fxwidgets.faults.scripts.writer import Script
from fxwidgets.targets.artifacts.graph import FileGraph, FileNode
from fxwidgets.targets.onnx.reader import module_of
from fxwidgets.targets.onnx.searches.submodels import reads, submodel
from fxwidgets.targets.onnx.session import onnx_session

_PLAIN_FLOATS = (ir.DataType.FLOAT, ir.DataType.FLOAT16, ir.DataType.DOUBLE)
_VALUE_IN_FILE = '''\
def value_in_file(path, inputs, name, fed):
    """One value of an ONNX model, with the `fed` values replaced."""
    model = onnx.load(path, load_external_data=False)
    graph, fed = model.graph, {key: x.numpy() for key, x in fed.items()}
    for node in graph.node:
        node.output[:] = [f"{key}.unused" if key in fed else key for key in node.output]
    for key, x in fed.items():
        dtype = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
        graph.input.append(onnx.helper.make_tensor_value_info(key, dtype, x.shape))
    del graph.output[:]
    graph.output.add().name = name
    options = onnxruntime.SessionOptions()
    folder = "session.model_external_initializers_file_folder_path"
    options.add_session_config_entry(folder, os.path.dirname(path))
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    feeds = {i.name: x.numpy() for i, x in zip(session.get_inputs(), inputs)}
    return torch.as_tensor(session.run(None, feeds | fed)[0])'''


class OnnxGraph(FileGraph):
    """The main graph. onnxruntime runs it as it stands, with its optimiser off.

    Args:
        inputs: The model's inputs that are no initializers.
    """

    def __init__(self, model: ir.Model, inputs: Sequence[ir.Value]) -> None:
        self._model, self._inputs = model, inputs
        graph = model.graph
        graph.sort()
        self.nodes = [*map(_read, graph)]
        self.results = [str(value.name) for value in graph.outputs]
        values = (*graph.outputs, *(value for node in graph for value in node.outputs))
        self._values = {value.name: value for value in values}

    def run(
        self,
        inputs: Sequence[Any],
        wanted: Collection[str],
        fed: Mapping[str, torch.Tensor],
    ) -> dict[str, Any]:
        known = dict(zip(self._inputs, inputs, strict=True))
        known |= {self._values[name]: tensor for name, tensor in fed.items()}
        names = [*dict.fromkeys(wanted)]
        outputs = [self._values[name] for name in names]
        part = submodel(self._model, outputs, known.__contains__, shapes=False)
        for own, value in part.inputs.items():  # A file need not type its values.
            own.type = own.type or ir.TensorType(from_torch_dtype(known[value].dtype))
        with onnx_session(part.model, optimise=False) as run:
            return dict(zip(names, run(part.feed(known)), strict=True))

    def weight(self, name: str) -> torch.Tensor | None:
        value = self._model.graph.initializers.get(name)
        if value is None or value.const_value is None:
            return None
        is_float = value.const_value.dtype in _PLAIN_FLOATS
        return torch.tensor(value.const_value.numpy()) if is_float else None

    def define_value_in_file(self, script: Script) -> None:
        script.imports |= {"import onnx", "import onnxruntime", "import os"}
        script.helpers[_VALUE_IN_FILE] = None

    def culprit_fields(self, nodes: Sequence[FileNode]) -> dict[str, Any]:
        return {"onnx_nodes": tuple(f"{node.operator} ({node.name})" for node in nodes)}


def _read(node: ir.Node) -> FileNode:
    results = tuple(value.name for value in node.outputs if value.name)
    given = tuple(value.name for value in reads(node) if value.name)
    name = node.name or next(iter(results), "")
    return FileNode(name, node.op_type, module_of(node), given, results)
