"""Telling a custom operator's wrong registration from a fault of the back end."""

import torch
from torch.fx import Node, map_arg

from fxwidgets.bisection.reference import ReferenceValues
from fxwidgets.compat.fx_graphs import namespace_of
from fxwidgets.compat.fx_nodes import is_aten_like, label_of
from fxwidgets.diagnostics import root_cause, summary
from fxwidgets.faults import catalogue
from fxwidgets.faults.catalogue import Fault
from fxwidgets.values.nested import copied

_CHECKS = {
    "test_schema": catalogue.WRONG_SCHEMA,
    "test_faketensor": catalogue.WRONG_FAKE_KERNEL,
}


def registration_fault(node: Node, values: ReferenceValues) -> Fault | None:
    """What ``torch.library.opcheck`` finds wrong with the node's custom operator."""
    if not is_aten_like(node.target) or namespace_of(node.target) in ("aten", "prims"):
        return None
    ((_, call),) = values.calls([node])
    for check, fault in _CHECKS.items():
        given = map_arg((node.args, node.kwargs), call.arguments.__getitem__)
        args, kwargs = copied(given)
        found = torch.library.opcheck(
            node.target,  # type: ignore[arg-type]
            args,
            dict(kwargs),
            test_utils=check,
            raise_exception=False,
        )[check]
        if isinstance(found, Exception):
            error = summary(root_cause(found))
            return fault.format(operator=label_of(node), error=error)
    return None
