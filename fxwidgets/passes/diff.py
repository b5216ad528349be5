"""The difference between two graphs."""

from fxwidgets.passes.snapshots import snapshot
from fxwidgets.records.diffs import GraphDiff
from fxwidgets.records.matching import diff_snapshots


def diff_graphs(before: object, after: object) -> GraphDiff:
    """Compare two graphs node by node. Renaming is no change.

    Each may be an FX graph, a graph module, an exported program, an ONNX program or
    model, or the ``before`` or ``after`` of a recorded pass.

    >>> import torch
    >>> program = torch.export.export(torch.nn.Linear(4, 2), (torch.ones(3, 4),))
    >>> diff = diff_graphs(program, program.run_decompositions())
    >>> [node.target for node in diff.removed]
    ['aten.linear.default']
    >>> [node.target for node in diff.added]
    ['aten.permute.default', 'aten.addmm.default']
    """
    return diff_snapshots(snapshot(before), snapshot(after))
