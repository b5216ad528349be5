from unittest import mock

from onnxscript._internal import ast_utils
from torch.onnx._internal.exporter._registration import ONNXRegistry

from fxwidgets.compat.onnx_registry import signatures_remembered


def listed(registry):
    return {
        target: [(f.onnx_function, f.is_complex, str(f.signature)) for f in functions]
        for target, functions in registry.functions.items()
    }


def test_a_registry_from_memory_is_the_same_and_parses_no_source():
    with signatures_remembered():
        ONNXRegistry.from_torchlib().functions.clear()

    parse = ast_utils.get_src_and_ast
    with mock.patch.object(ast_utils, "get_src_and_ast", wraps=parse) as parsing:
        with signatures_remembered():
            remembered = ONNXRegistry.from_torchlib()
        assert not parsing.called
        plain = ONNXRegistry.from_torchlib()
        assert parsing.called

    assert listed(remembered) == listed(plain) != {}
