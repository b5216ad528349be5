"""ExecuTorch's quantizer for ``quantizer="int8"``."""

from typing import Any


def int8_quantizer() -> Any:
    """Static int8 for XNNPACK: activations by tensor, and weights by channel."""
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack

    config = xnnpack.get_symmetric_quantization_config(is_per_channel=True)
    return xnnpack.XNNPACKQuantizer().set_global(config)
