"""Another model as the reference: running it, and comparing the modules by path."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from typing import Any

import torch
from torch import nn

from fxwidgets.checking.context import RunContext
from fxwidgets.compat.pytrees import mapped_besides_caches
from fxwidgets.diagnostics import summary
from fxwidgets.eager import interrupts
from fxwidgets.eager.observing import Forward
from fxwidgets.eager.runner import ModelRunner
from fxwidgets.records.differences import Difference
from fxwidgets.records.noise import Noise
from fxwidgets.values.comparing import Tolerance, incomparable
from fxwidgets.values.inputs import InputSet
from fxwidgets.values.nested import copied, mapped, size_in_bytes, tensors_in
from fxwidgets.values.results import output_differences
from fxwidgets.values.sqnr import sqnr


class Reference:
    """The ``reference`` model, with the casts between its dtype and the model's.

    Attributes:
        shared: The paths that both have.
        dtypes: The model's and its own, if they differ.
    """

    def __init__(self, context: RunContext, model: nn.Module) -> None:
        self._context = context
        own, other = _dtype_of(context.runner.model), _dtype_of(model)
        self.dtypes = (own, other) if own and other and own != other else None
        self.runner = ModelRunner(model, context.runner.input_sets)
        self.runner.earlier_calls = [*map(self.widened, context.runner.earlier_calls)]
        self.shared = context.modules.keys() & self.runner.paths.modules.keys()
        self._tolerance = Tolerance(min_sqnr=context.options.least_sqnr)
        self._outputs: dict[int, Any] = {}

    def run(self, indices: Iterable[int]) -> None:
        """Get its outputs on these input sets, in order. It raises what they raise."""
        with self.runner.fresh():
            for index in indices:
                given = self.widened(self.runner.input_sets[index])
                output, _ = self.runner.call_plainly(self.runner.model, given)
                self._outputs[index] = copied(output)

    def output(self, index: int) -> Any:
        return self._outputs[index]

    def differences(self, expected: Any, actual: Any, index: int) -> list[Difference]:
        return output_differences(expected, actual, self._tolerance, index)

    def with_its_modules(self, paths: Collection[str]) -> list[Difference]:
        """The eager model's differences, with the reference's modules at ``paths``.

        A result that would overflow stays wide, until a module of the model reads it.
        """
        runner, found = self._context.runner, []

        def around(path: str, forward: Forward, arguments: InputSet) -> Any:
            if path in paths:
                args, kwargs = _with_tensors(arguments, self._wider)
                output = self.runner.paths.modules[path](*args, **kwargs)
                return mapped_besides_caches(self._narrower_if_it_fits, output)
            if not any(runner.paths.modules[path].children()):
                arguments = _with_tensors(arguments, self._narrower)
            return forward(*arguments.args, **arguments.kwargs)

        with self.runner.fresh(), runner.observed(around):
            for index, expected in self._outputs.items():
                try:
                    actual = runner.run(runner.input_sets[index])
                except Exception as error:
                    interrupts.stop_if_asked(error)
                    return [incomparable("output", summary(error), index)]
                found += self.differences(expected, actual, index)
        return found

    def module_noise(self, index: int) -> dict[str, Noise]:
        """For each shared path, on one input set, as far as ``memory_budget`` goes."""
        runner, room = self._context.runner, self._context.options.memory_budget
        own, inherited = dict[str, float](), dict[str, float]()
        kept, calls = dict[tuple[str, int], Any](), Counter[str]()

        def in_reference(path: str, forward: Forward, arguments: InputSet) -> Any:
            nonlocal room
            given = mapped(self._narrower, arguments.copy()[:])
            output = forward(*arguments.args, **arguments.kwargs)
            calls[path] += 1
            if path in self.shared:
                with suppress(Exception):  # The two may differ in more than a dtype.
                    actual = runner.paths.modules[path](*given[0], **given[1])
                    _keep_least(own, path, output, actual)
                if (room := room - size_in_bytes(output)) >= 0:
                    kept[path, calls[path]] = copied(output)
            return output

        def in_model(path: str, forward: Forward, arguments: InputSet) -> Any:
            output = forward(*arguments.args, **arguments.kwargs)
            calls[path] += 1
            _keep_least(inherited, path, kept.pop((path, calls[path]), None), output)
            return output

        given = runner.input_sets[index]
        with runner.fresh(), runner.state.writes, self.runner.observed(in_reference):
            self.runner.run(self.widened(given))
        calls.clear()
        with runner.observed(in_model):
            runner.run(given)
        return {
            path: Noise(own=own.get(path), inherited=inherited.get(path))
            for path in own | inherited
        }

    def widened(self, input_set: InputSet) -> InputSet:
        return InputSet(*mapped(self._wider, input_set[:]))

    def _wider(self, leaf: Any) -> Any:
        return _cast(leaf, *self.dtypes) if self.dtypes else leaf

    def _narrower(self, leaf: Any) -> Any:
        return _cast(leaf, *self.dtypes[::-1]) if self.dtypes else leaf

    def _narrower_if_it_fits(self, leaf: Any) -> Any:
        narrow = self._narrower(leaf)
        overflows = narrow is not leaf and (narrow.isinf() & ~leaf.isinf()).any()
        return leaf if overflows else narrow


def _with_tensors(arguments: InputSet, cast: Callable[[Any], Any]) -> InputSet:
    return InputSet(*mapped_besides_caches(cast, arguments[:]))


def _cast(leaf: Any, old: torch.dtype, new: torch.dtype) -> Any:
    if not (isinstance(leaf, torch.Tensor) and leaf.dtype == old):
        return leaf
    # A mask of the least number stays one, and does not become infinite.
    return leaf.to(new).masked_fill(leaf == torch.finfo(old).min, torch.finfo(new).min)


def _dtype_of(model: nn.Module) -> torch.dtype | None:
    """That of most of its weights."""
    sizes = Counter[torch.dtype]()
    for weight in (*model.parameters(), *model.buffers()):
        sizes[weight.dtype] += weight.numel() * weight.is_floating_point()
    return max(+sizes, key=sizes.__getitem__, default=None)


def _keep_least(found: dict[str, float], path: str, expected: Any, actual: Any) -> None:
    for a, b in zip(tensors_in(expected), tensors_in(actual), strict=False):
        if a.is_floating_point() and a.shape == b.shape:
            ratio = sqnr(a, b)
            found[path] = min(ratio, found.get(path, ratio))
