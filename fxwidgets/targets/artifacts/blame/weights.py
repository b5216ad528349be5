"""Whether a file holds a module's weights."""

from collections.abc import Iterable

import torch
from torch import nn


def differing_weight(
    module: nn.Module, stored: Iterable[torch.Tensor], *, recurse: bool
) -> str | None:
    """The name of a weight that some of ``stored`` could be, and none is.

    Exporters rename weights, share equal ones and transpose those of a ``Linear``, so
    only shapes and values are of use.
    """
    forms = [*_forms(stored)]
    parameters = module.named_parameters(recurse=recurse)
    for name, weight in (*parameters, *module.named_buffers(recurse=recurse)):
        rivals = [form for form in forms if form.shape == weight.shape]
        is_held = any(torch.equal(weight.to(form), form) for form in rivals)
        if weight.is_floating_point() and weight.dim() and rivals and not is_held:
            return name
    return None


def _forms(stored: Iterable[torch.Tensor]) -> Iterable[torch.Tensor]:
    for tensor in stored:
        if tensor.is_floating_point():
            yield tensor
            if tensor.dim() == 2:
                yield tensor.T
