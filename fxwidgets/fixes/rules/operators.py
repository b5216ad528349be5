"""An operator with no translation or kernel, or with a wrong one."""

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import libcst as cst
import torch

from fxwidgets.compat import script_helpers
from fxwidgets.fixes.candidates import Candidate
from fxwidgets.fixes.operator_calls import OperatorCall, operator_calls
from fxwidgets.fixes.rules import exact
from fxwidgets.fixes.site import Site
from fxwidgets.fixes.source import syntax
from fxwidgets.fixes.source.functions import Function
from fxwidgets.records.culprits import Kind
from fxwidgets.values.nested import tensors_in


class _Replacement(NamedTuple):
    """A helper that computes the operators whose names match, exactly."""

    pattern: str
    helper: Callable[..., Any]
    summary: str
    applies: Callable[[OperatorCall], bool] = lambda _: True
    assumes: tuple[str, ...] = ()


_REPLACEMENTS = (
    _Replacement(
        "any|all",
        exact._of_booleans,
        "Make the tensor boolean before `{name}`",
        lambda call: call.args[0].dtype not in (torch.bool, torch.uint8),
    ),
    _Replacement(
        "cum(max|min)",
        exact._cumulative,
        "Compute `{name}` as a reduction over each prefix",
        assumes=("Its memory grows with the square of that axis's size.",),
    ),
    _Replacement(
        "scatter_reduce",
        exact._scatter_mean,
        "Compute the mean as a sum over a count",
        lambda call: any(
            isinstance(v, str) and v == "mean"
            for v in (*call.args, *call.kwargs.values())
        ),
    ),
    _Replacement(
        "scaled_dot_product_attention",
        exact._with_masked_rows,
        "Zero the rows of attention that the mask hides wholly",
        lambda call: len(tensors_in([call.args, call.kwargs])) > 3,
    ),
    _Replacement(
        r"avg_pool[23]d",
        exact._with_divisor,
        "Scale a plain average in place of `divisor_override`",
        lambda call: any(call.args[6:]) or bool(call.kwargs.get("divisor_override")),
    ),
    _Replacement(
        r"adaptive_(avg|max)_pool\dd",
        exact._adaptive,
        "Pool with a mask, which holds for every size",
    ),
    _Replacement(
        "batch_norm",
        exact._by_batch_statistics,
        "Write out the normalisation by the batch's statistics",
        lambda call: call.args[1:2] == (None,),
    ),
    _Replacement(
        r"\w*stack|cat|concat\w*",
        exact._promoted,
        "Cast the tensors to one dtype before joining them",
        lambda call: len({each.dtype for each in tensors_in(call.args[:1])}) > 1,
    ),
)
# For a dtype that a kernel lacks, those to try. One that holds every value goes first.
_STAND_INS = {
    **dict.fromkeys((torch.float16, torch.bfloat16, torch.float64), (torch.float32,)),
    **dict.fromkeys(
        (torch.bool, torch.uint8, torch.int8, torch.int16), (torch.int32, torch.float32)
    ),
    torch.int32: (torch.int64, torch.float64),
    torch.int64: (torch.float64, torch.int32),
}
_NARROWING = torch.float64, torch.int64


def operators(site: Site) -> Iterator[Candidate]:
    if not site.culprit.op:
        return
    calls = [*operator_calls(site)]
    for call in calls:
        yield from _exact(call)
    for call in (
        calls
        if site.culprit.kind in (Kind.NO_RUNTIME_KERNEL, Kind.OPERATOR_CRASH)
        else ()
    ):
        yield from _casts(site, call)
    for call in calls:
        yield from _opened(call, site.culprit.op)


def _through(call: OperatorCall, helper: Any, *first: str, **fields: Any) -> Candidate:
    return Candidate(function=call.through(helper.__name__, first, helper), **fields)


def _exact(call: OperatorCall) -> Iterator[Candidate]:
    for each in _REPLACEMENTS:
        if re.fullmatch(each.pattern, call.name) and each.applies(call):
            summary = each.summary.format(name=call.name)
            yield _through(call, each.helper, summary=summary, assumes=each.assumes)


def _casts(site: Site, call: OperatorCall) -> Iterator[Candidate]:
    given = tensors_in([call.args[call.name == "where" :], call.kwargs])
    for lacking in [*dict.fromkeys(each.dtype for each in given)][:1]:
        for working in _STAND_INS.get(lacking, ()):
            old, new = (str(each).removeprefix("torch.") for each in (lacking, working))
            helper, dtypes = exact._in_dtype, [str(lacking), str(working)]
            edited = (
                _layer_cast(site, working)
                if call.is_in_torch
                else _cast(call, lacking, working)
            ) or call.through(helper.__name__, dtypes, helper)
            narrows = (
                f"It assumes that `{new}` will do for this step, which was in `{old}`."
            )
            yield Candidate(
                summary=f"Compute `{call.name}` in `{new}`, and cast back",
                function=edited,
                assumes=[narrows] * (lacking in _NARROWING),
            )


def _cast(
    call: OperatorCall, lacking: torch.dtype, working: torch.dtype
) -> Function | None:
    """The casts written out, if each argument and the result always has one dtype."""

    def is_lacking(node: cst.CSTNode) -> bool:
        return {getattr(each, "dtype", None) for each in call.values.of(node)} == {
            lacking
        }

    templates: syntax.Templates = {}
    for node in call.nodes:
        if not isinstance(node, cst.Call) or not is_lacking(node):
            return None
        inputs = [each.value for each in node.args][call.name == "where" :]
        inputs += [syntax.receiver(node)] if node in call.methods else []
        if syntax.callee(node).endswith("_") or not any(map(is_lacking, inputs)):
            return None
        for each in filter(is_lacking, inputs):
            templates[each] = lambda it: f"{syntax.operand(it)}.to({working})"
        templates[node] = lambda it: f"{syntax.code(it)}.to({lacking})"
    return call.function.edited(syntax.rewritten(call.function.tree, templates), torch)


def _layer_cast(site: Site, working: torch.dtype) -> Function | None:
    """Around the user's call of a stock layer, so that torch's file needs no diff."""
    calls = syntax.found_in(site.header if site.culprit.line else [], cst.Call)
    own = [
        c
        for c in calls
        if site.values.first(c.func) is site.module and len(c.args) == 1
    ]
    helper = exact._layer_in_dtype

    def through(it: cst.Call) -> cst.Call:
        return syntax.with_arguments(
            it, helper.__name__, [syntax.code(it.func), str(working)]
        )

    if not own or not site.context.target.capture.symbolic:  # The tracer refuses it.
        return None
    tree = syntax.replaced(site.function.tree, dict.fromkeys(own, through))
    return site.function.edited(tree, torch, helper)


def _opened(call: OperatorCall, operator: str) -> Iterator[Candidate]:
    """The operators inside it: torch's decomposition, or its own code."""
    namespace, _, name = operator.partition(".")
    if script_helpers.has_python_kernel(qualified := f"{namespace}::{name}"):
        helper = script_helpers._kernel_of
        edited = call.through(
            f'{helper.__name__}("{qualified}")', [], helper, passes_callee=False
        )
        yield Candidate(
            summary=f"Call the operators inside `{name}` directly", function=edited
        )
    elif overload := script_helpers.decomposable(name, call.args, call.kwargs):
        decomposed = script_helpers._decomposed
        edited = call.through(
            decomposed.__name__, [overload], decomposed, passes_callee=False
        )
        yield Candidate(
            summary=f"Use torch's own decomposition of `{name}`", function=edited
        )
