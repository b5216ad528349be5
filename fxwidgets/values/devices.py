"""The device that a run's model is on, for runtimes that must choose their own."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import nn

from fxwidgets.values.nested import tensors_in

CPU = torch.device("cpu")

model_device: ContextVar[torch.device] = ContextVar("model_device", default=CPU)


@contextmanager
def on_device_of(model: nn.Module, inputs: object) -> Iterator[None]:
    """Set ``model_device`` to the first accelerator of the weights or inputs."""
    tensors = [*model.parameters(), *model.buffers(), *tensors_in(inputs)]
    devices = (t.device for t in tensors if t.device.type not in ("cpu", "meta"))
    token = model_device.set(next(devices, CPU))
    try:
        yield
    finally:
        model_device.reset(token)
