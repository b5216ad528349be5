"""Running one slice under the reference and the candidate, and comparing them."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch.fx import GraphModule, Node

from fxwidgets.bisection.reference import GraphReference
from fxwidgets.bisection.rounding import exact_results, is_rounding, slice_tolerance
from fxwidgets.bisection.slices import (
    Slice,
    boundary_of,
    last_informative,
    same_data,
    slice_of,
)
from fxwidgets.checking.target import ContractError, Target
from fxwidgets.diagnostics import summary
from fxwidgets.eager.graphs import Feed, NodeError
from fxwidgets.records.differences import Difference
from fxwidgets.values.comparing import (
    Tolerance,
    compare,
    compare_named,
    compare_nested,
    is_numeric,
    numbers_in,
    worst,
)
from fxwidgets.values.inputs import describe
from fxwidgets.values.nested import mapped, tensors_in
from fxwidgets.values.randomness import seeded
from fxwidgets.values.results import written_name

Compile = Callable[[GraphModule, list[Any]], Callable[..., Any]]
Compare = Callable[[torch.Tensor, torch.Tensor], Any]

_FEW_NODES = 8


@dataclass(frozen=True)
class SliceResult:
    """The result of running one slice.

    Attributes:
        piece: The slice on the last input set tried, which is the failing one if any.
        error: What the candidate raised.
        doubt: Why it is inconclusive, if the reference raised or is not repeatable.
        remark: Why it passes, if it is out of tolerance.
    """

    piece: Slice
    input_set: int
    tolerance: Tolerance
    differences: Sequence[Difference] = ()
    error: Exception | None = None
    doubt: str | None = None
    remark: str | None = None
    expected: Any = None
    actual: Any = None

    @property
    def failed(self) -> bool:
        return self.error is not None or not all(d.close for d in self.differences)

    @property
    def difference(self) -> Difference | None:
        return worst(self.differences)

    def wrong_values(self) -> Feed:
        """The candidate's values that differ, by node; none if a write differs."""
        pairs, wrong = paired_values(self), {}
        names = {d.name for d in self.differences if not d.close}
        for node, value in self.piece.results.items() if pairs else ():
            own = {name for name, _ in numbers_in(value, node.name)}
            if own & names:
                wrong[node], names = pairs[node.name][1], names - own
        return {} if names else wrong


@dataclass
class SliceRunner:
    """Runs slices of one graph under one candidate, on every input set.

    Attributes:
        baseline: A back end to compare with, in place of eager mode.
        allow_rounding: Whether a mismatch passes if rounding explains it.
        saw_rounding: Whether any has passed for that reason.
        saw_information: Whether any that passed had a value that is not constant.
    """

    reference: GraphReference
    candidate: Target
    tolerance: Tolerance
    baseline: Compile | None = None
    compare: Compare | None = None
    allow_rounding: bool = False
    saw_rounding: bool = False
    saw_information: bool = False
    # By input set: the reference's and the candidate's value of each node so far.
    _upstream: dict[int, dict[Node, tuple[Any, Any]]] = field(default_factory=dict)
    _last_failed: int | None = None

    def run(
        self, nodes: Sequence[Node], upstream: Sequence[Node] | None = None
    ) -> SliceResult:
        """Try a slice until an input set fails it.

        Args:
            upstream: Nodes whose values the candidate takes from its own earlier
                results. By default it is fed the reference's.
        """
        differences: list[Difference] = []
        remark = None
        order = sorted(self.reference.values, key=lambda i: i != self._last_failed)
        for index in order:
            result = self._run_informatively(index, nodes, upstream)
            differences += result.differences
            remark = remark or result.remark
            if result.failed and upstream is None:
                self._last_failed = index
            if result.failed or result.doubt:
                break
        return replace(result, differences=differences, remark=remark)

    def boundary_error(self, nodes: Sequence[Node]) -> Exception | None:
        """What the candidate raises on a slice's inputs and outputs with no node."""
        values = self.reference.values
        index = next(iter(values)) if self._last_failed is None else self._last_failed
        module, arguments = boundary_of(slice_of(nodes, values[index]))
        try:
            with torch.no_grad():
                self.candidate.compile(module, arguments)(*arguments)
        except Exception as error:
            return error
        return None

    def _run_informatively(
        self, index: int, nodes: Sequence[Node], upstream: Sequence[Node] | None
    ) -> SliceResult:
        """Try a slice, and the values before its outputs if those prove nothing.

        That is a second run, since a further output can prevent a faulty fusion.
        """
        result = self.run_on(index, nodes, upstream)
        if result.failed or result.doubt:
            return result
        exposed = last_informative(result.piece, self.reference.values[index])
        self.saw_information |= exposed is not None
        return self.run_on(index, nodes, upstream, exposed) if exposed else result

    def run_on(
        self,
        index: int,
        nodes: Sequence[Node],
        upstream: Sequence[Node] | None = None,
        exposed: Collection[Node] = (),
    ) -> SliceResult:
        """Try a slice on one input set."""
        values = self.reference.values[index]
        piece = slice_of(nodes, values, exposed)
        dtypes = {dtype for node in nodes for dtype in values.dtypes[node]}
        tolerance = slice_tolerance(self.tolerance.through(dtypes), piece)
        result = SliceResult(piece, index, tolerance)
        fed = piece if upstream is None else self._chained(piece, index, upstream)
        try:
            actual, arguments = _compiled_run(self.candidate.compile, fed)
        except ContractError:
            raise
        except Exception as error:
            # A back end need not take a graph that only asserts or computes sizes.
            idle = not tensors_in(list(piece.results.values())) and not piece.written
            return result if idle else self._verified(replace(result, error=error))
        result = replace(result, actual=actual)
        if self.baseline is None and values.impure.isdisjoint(nodes):
            result = self._compared(result, tuple(piece.results.values()))
        if result.expected is None or result.failed:
            result = self._verified(result)
        if self.allow_rounding and _only_rounding(result):
            self.saw_rounding = True
            passed = [replace(d, close=True) for d in result.differences]
            result = replace(result, differences=passed, remark="only rounding differs")
        if upstream is not None:
            self._remember(result)
        writes = self._stray_writes(result, fed, arguments)
        return replace(result, differences=[*result.differences, *writes])

    def _verified(self, result: SliceResult) -> SliceResult:
        """Compare with a fresh reference run, and fail only if that is repeatable."""
        kept, expected = result.expected, self._expected(result)
        if result.error is None and not isinstance(expected, Exception):
            result = self._compared(result, expected)
            if not result.failed or (kept is not None and same_data(kept, expected)):
                return result
        again = self._expected(result)
        if errors := [e for e in (expected, again) if isinstance(e, Exception)]:
            doubt = f"the reference raises {summary(errors[0])}"
        elif self._compared(replace(result, error=None, actual=again), expected).failed:
            doubt = "the reference disagrees with itself, as random code does"
        else:
            return result
        return replace(result, differences=(), error=None, doubt=doubt)

    def _expected(self, result: SliceResult) -> Any:
        """The reference's outputs, or what it raised."""
        piece = result.piece
        try:
            is_finding = result.failed and len(piece.nodes) <= _FEW_NODES
            if self.baseline is None and not is_finding:
                return piece.run()
            # Before blaming, run the same kind of module that the candidate was given.
            outputs, _ = _compiled_run(self.baseline or (lambda graph, _: graph), piece)
            layout = [*piece.results.values(), *map(piece.given.get, piece.written)]
            return _shaped_like(layout, outputs)
        except ContractError:
            raise
        except NodeError as error:
            return error.__cause__
        except Exception as error:
            return error

    def _compared(self, result: SliceResult, expected: Any) -> SliceResult:
        differences = compare_named(
            "output",
            result.piece.named(expected),
            numbers_in(result.actual),
            result.tolerance,
            result.input_set,
            is_exported=True,
            comparison=self._difference,
        )
        return replace(result, differences=differences, expected=expected)

    def _difference(
        self, name: str, a: Any, b: Any, tolerance: Tolerance, input_set: int
    ) -> Difference:
        found = compare(name, a, b, tolerance, input_set)
        if self.compare is None or not isinstance(a, torch.Tensor):
            return found
        try:
            verdict = self.compare(a, torch.as_tensor(b))
        except AssertionError:
            verdict = False
        except RuntimeError:
            if not found.problem:
                raise
            verdict = False  # Most comparisons cannot take tensors of two shapes.
        if _agrees(verdict):
            return replace(found, close=True, wrong=0, problem=None, worst=())
        problem = found.problem if not found.close else "rejected by compare"
        return replace(found, close=False, problem=problem)

    def _stray_writes(
        self, result: SliceResult, fed: Slice, arguments: list[Any]
    ) -> list[Difference]:
        """What the candidate alone overwrote, and the rest of the graph still needs."""
        bound, differences = fed.bound, []
        end = bound.position[fed.nodes[-1]]
        for node, after in zip(fed.inputs, arguments, strict=True):
            before, name = fed.given[node], written_name(node.name)
            is_needed = node not in bound.position or bound.last_use[node] > end
            if node not in fed.written and is_needed and not same_data(before, after):
                differences += compare_nested(
                    name, before, after, result.tolerance, result.input_set
                )
        return differences

    def _chained(self, piece: Slice, index: int, upstream: Sequence[Node]) -> Slice:
        """The slice, fed the candidate's own values for the ``upstream`` nodes."""
        bound, known = piece.bound, self._upstream.setdefault(index, {})
        start = bound.position[piece.nodes[0]]
        for node in [n for n in known if bound.last_use.get(n, 0) < start]:
            del known[node]
        if not (piece.given.keys() - known.keys()).isdisjoint(upstream):
            self._remember(self.run_on(index, upstream, exposed=piece.given))
        given = dict(piece.given)
        for node in given.keys() & known.keys() & set(upstream):
            expected, actual = known[node]
            # A value overwritten since, through a view, is no longer the one kept.
            if same_data(expected, given[node]):
                given[node] = actual
        return replace(piece, given=given)

    def _remember(self, result: SliceResult) -> None:
        known = self._upstream.setdefault(result.input_set, {})
        is_usable = not result.doubt and not any(d.problem for d in result.differences)
        pairs = paired_values(result) if is_usable else {}
        for node, value in result.piece.results.items():
            known[node] = value, pairs[node.name][1] if pairs else value


def _compiled_run(backend: Compile, piece: Slice) -> tuple[Any, list[Any]]:
    """What a back end returns for a slice, and the arguments as it left them."""
    with torch.no_grad():
        with seeded():
            function = backend(piece.module(), piece.arguments())
        arguments = piece.arguments()
        with seeded():
            return function(*arguments), arguments


def paired_values(result: SliceResult) -> dict[str, tuple[Any, Any]]:
    """The reference's and the candidate's value of each output of a slice."""
    expected, actual = result.expected, result.actual
    if expected is None or len(numbers_in(expected)) != len(numbers_in(actual)):
        return {}
    pairs = zip(expected, _shaped_like(expected, actual), strict=True)
    return dict(zip(result.piece.output_names, pairs, strict=True))


def as_kind_of(expected: Any, actual: Any) -> Any:
    """A back end's output, converted to the type and device of the reference's."""
    if not isinstance(expected, torch.Tensor):
        return type(expected)(actual)
    tensor = torch.as_tensor(actual, device=expected.device)
    if expected.is_complex() and not tensor.is_complex():
        return torch.view_as_complex(tensor.contiguous())
    return tensor


def _agrees(verdict: Any) -> bool:
    """Interpret a user's ``compare``. A distance is refused: it would read as true."""
    if isinstance(verdict, tuple) and len(verdict) == 2:
        verdict = verdict[1]  # (error, passed), as torch's own minimizer has it.
    if verdict is None:
        return True
    if is_numeric(verdict) and (flags := torch.as_tensor(verdict)).dtype == torch.bool:
        return bool(flags.all())
    raise TypeError(
        "compare must say whether two tensors agree, but it returned "
        f"{describe(verdict)}. Return a bool, or raise AssertionError if they differ."
    )


def _only_rounding(result: SliceResult) -> bool:
    if not result.failed or result.error:
        return False
    return is_rounding(result.expected, result.actual, exact_results(result.piece))


def _shaped_like(expected: Any, actual: Any) -> Any:
    """The numbers of ``actual`` in the containers of ``expected``."""
    numbers = iter(value for _, value in numbers_in(actual))
    return mapped(
        lambda leaf: as_kind_of(leaf, next(numbers)) if is_numeric(leaf) else leaf,
        expected,
    )
