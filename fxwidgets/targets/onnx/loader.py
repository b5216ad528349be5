"""Source that runs an ONNX model as the module would be called."""

from fxwidgets.compat.pytrees import IMPORT_TREE_LEAVES
from fxwidgets.faults.scripts.writer import Script

_FUNCTION = '''\
def onnx_function(program, names=()):
    """An ONNXProgram or a ModelProto as a function of the module's arguments."""
    import onnxruntime

    model = getattr(program, "model_proto", program)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    declared = [each.name for each in session.get_inputs()]

    def call(*args, **kwargs):
        leaves = tree_leaves((args, kwargs))
        inputs = [*filter(torch.is_tensor, leaves)]
        if len(inputs) < len(declared):  # Numbers are inputs too.
            inputs = [x for x in leaves if isinstance(x, (torch.Tensor, int, float))]
        elif len(inputs) > len(declared):  # It has dropped the unused ones.
            inputs = [inputs[names.index(name)] for name in declared]
        inputs = [torch.as_tensor(x).detach().cpu() for x in inputs]
        if model is not program:
            return program(*inputs)
        outputs = session.run(None, {k: x.numpy() for k, x in zip(declared, inputs)})
        return [torch.from_numpy(output) for output in outputs]

    return call'''


def onnx_function(script: Script, program: str, names: str = "") -> str:
    """An expression for the model in the variable ``program``, as a function.

    Args:
        names: An expression for what each of the call's tensors is called in the model.
    """
    script.imports.add(IMPORT_TREE_LEAVES)
    script.helpers[_FUNCTION] = None
    return (
        f"onnx_function({program}, {names})" if names else f"onnx_function({program})"
    )
