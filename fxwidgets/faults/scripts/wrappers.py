"""The wrappers with which a script gets past the faults that come before its own."""

from collections.abc import Sequence

from fxwidgets.compat.pytrees import IMPORT_TREE_LEAVES
from fxwidgets.faults.scripts.comparison import NUMBERS
from fxwidgets.faults.scripts.standalone import StandaloneScript
from fxwidgets.values.inputs import InputSet
from fxwidgets.values.nested import tensors_in

_STUBBED = '''\
class Stubbed(torch.nn.Module):
    """The module, less the submodules whose own faults would come first.

    What those returned in eager mode is an input, so that its sizes stay dynamic.
    """

    def __init__(self, inner, paths):
        super().__init__()
        self.inner, self.training = inner, inner.training
        self.pending = [[] for _ in paths]
        for path, pending in zip(paths, self.pending):
            module = inner.get_submodule(path)
            module.forward = functools.partial(self.replay, module, pending)

    @staticmethod
    def replay(module, pending, /, *args, **kwargs):
        output, attributes = pending.pop(0)
        vars(module).update(attributes)
        return output

    def forward(self, args, kwargs, results):
        for pending, given in zip(self.pending, results):
            pending[:] = given
        return self.inner(*args, **kwargs)'''

_UNBOXED = '''\
class Unboxed(torch.nn.Module):
    """Takes and returns only tensors. The exporter refuses the module's classes."""

    def __init__(self, inner, slots, call):
        super().__init__()
        self.inner, self.training = inner, inner.training
        self.filled = lambda new: copy.deepcopy(call, dict(zip(map(id, slots), new)))

    def forward(self, tensors):
        args, kwargs = self.filled(tensors)
        return [*filter(torch.is_tensor, numbers(self.inner(*args, **kwargs)))]'''


def stubbed(script: StandaloneScript, paths: Sequence[str]) -> str:
    """A statement after which ``module`` takes ``(args, kwargs, results)``."""
    script.imports.add("import functools")
    script.helpers[_STUBBED] = None
    return f"module = Stubbed(module, {[*paths]!r})"


def unboxed(script: StandaloneScript, template: InputSet) -> str:
    """A statement after which ``module`` takes the tensors of a call like this one."""
    script.define("template", (tensors_in(template[:]), template[:]))
    script.imports.add(IMPORT_TREE_LEAVES)
    script.helpers |= dict.fromkeys([NUMBERS, _UNBOXED])
    return "module = Unboxed(module, *template)"
