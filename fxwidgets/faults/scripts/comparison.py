"""The comparison with which a reproducer of different results ends."""

from fxwidgets.compat.pytrees import IMPORT_TREE_LEAVES
from fxwidgets.faults.scripts.writer import Script

NUMBERS = '''\
def numbers(value):
    """The tensors and numbers in a result, which an exporter may have flattened."""
    found = []
    for leaf in tree_leaves(value):
        if isinstance(leaf, (torch.Tensor, int, float, complex)):
            found.append(leaf)
        elif hasattr(leaf, "__array__"):
            found.append(torch.as_tensor(leaf))
        elif hasattr(leaf, "__dict__") and not callable(leaf):
            found += numbers({k: v for k, v in vars(leaf).items() if k[0] != "_"})
    return found'''

_ASSERT_CLOSE = """\
def assert_close(actual, expected, atol={atol}, rtol={rtol}):
    got, wanted = numbers(actual), numbers(expected)
    if len(got) != len(wanted):  # An exporter may drop plain numbers.
        wanted = [*filter(torch.is_tensor, wanted)]
    assert len(got) == len(wanted), f"{{len(got)}} outputs, not {{len(wanted)}}"
    for a, b in zip(map(torch.as_tensor, got), map(torch.as_tensor, wanted)):
        if b.is_complex() and not a.is_complex():
            b = torch.view_as_real(b.resolve_conj())
        share = rtol if b.is_floating_point() or b.is_complex() else 0
        torch.testing.assert_close(
            a, b, atol=atol, rtol=share, equal_nan=True, check_device=False
        )"""

_ASSERT_SQNR = """\
def assert_close(actual, expected, min_sqnr={least}):
    got, wanted = numbers(actual), numbers(expected)
    if len(got) != len(wanted):  # An exporter may drop plain numbers.
        wanted = [*filter(torch.is_tensor, wanted)]
    assert len(got) == len(wanted), f"{{len(got)}} outputs, not {{len(wanted)}}"
    for a, b in zip(map(torch.as_tensor, got), map(torch.as_tensor, wanted)):
        assert a.shape == b.shape, f"The shape is {{a.shape}}, not {{b.shape}}"
        if b.is_floating_point():
            is_mask = ((a == b) & (b.abs() >= 1e4)) | (a.isnan() & b.isnan())
            a, b = a[~is_mask].double(), b[~is_mask].double()
            share = (a - b).norm() / b.norm()
        else:
            share = (a != b).double().mean()
        sqnr = -20 * share.log10()
        assert torch.equal(a, b) or sqnr >= min_sqnr, f"The SQNR is {{sqnr:.1f}} dB"\
"""


def define_assert_close(script: Script, atol: float, rtol: float) -> None:
    """Define ``assert_close(actual, expected)``, for nested results."""
    script.imports.add(IMPORT_TREE_LEAVES)
    limits = {"atol": script.source(float(atol)), "rtol": script.source(float(rtol))}
    script.helpers |= dict.fromkeys([NUMBERS, _ASSERT_CLOSE.format_map(limits)])


def define_assert_sqnr(script: Script, least: float) -> None:
    """Define ``assert_close(actual, expected)``, which judges by SQNR."""
    script.imports.add(IMPORT_TREE_LEAVES)
    text = _ASSERT_SQNR.format(least=script.source(float(least)))
    script.helpers |= dict.fromkeys([NUMBERS, text])
