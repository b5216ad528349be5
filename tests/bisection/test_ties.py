"""Back ends that choose another of some equal values, and ones that choose wrongly."""

import re

import pytest
import torch
import torch.nn.functional as F
from torch import fx
from torch.overrides import TorchFunctionMode

from fxwidgets import minimize
from tests.bisection.planted import Step, backend, sample
from tests.exploring import explore

X = sample(3, 6, 8).round()

SELECTIONS = {
    "topk": lambda x: x.topk(4).indices,
    "smallest": lambda x: torch.topk(x, 4, dim=1, largest=False)[1],
    "sort": lambda x: x.sort(0)[1],
    "argsort": lambda x: torch.argsort(x, descending=True),
    "argmax": lambda x: x.argmax(1),
    "flat argmin": lambda x: x.relu().argmin(),
    "max": lambda x: x.max(-1, keepdim=True)[1],
    "kthvalue": lambda x: x.kthvalue(3, 1)[1],
    "median": lambda x: x.median(dim=2).indices,
    "cummax": lambda x: x.cummax(1)[1],
    "pool": lambda x: F.max_pool2d_with_indices(x, 2)[1],
}
NAMES = re.compile("topk|sort|max|min|kthvalue|median")


class Altered(TorchFunctionMode):
    """Selects from ``alter(x)``, as a back end with another algorithm might."""

    def __init__(self, alter):
        super().__init__()
        self.alter = alter

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if not NAMES.search(function.__name__):
            return result
        other = function(self.alter(args[0]), *args[1:], **kwargs or {})
        return other if torch.is_tensor(other) else type(result)((result[0], other[1]))


def selecting_from(alter):
    def candidate(graph_module, example_inputs):
        def run(*args):
            with Altered(alter):
                return graph_module(*args)

        return run

    return candidate


def shuffled_ties(x):
    return x.double() + 1e-14 * sample(*x.shape).double().clamp(-3, 3)


def advised(culprit):
    """The function of ``x`` that the advice says to take the indices from."""
    (source,) = re.findall(r"indices from `(.*?)`", culprit.advice)
    return eval(f"lambda x: {source}", {"torch": torch})


@pytest.mark.parametrize("select", SELECTIONS.values(), ids=SELECTIONS)
def test_another_choice_among_equals_is_a_tie_and_any_other_is_wrong(select):
    graph = fx.symbolic_trace(Step(select))
    (tie,) = minimize(graph, X, selecting_from(shuffled_ties)).culprits
    (wrong,) = minimize(graph, X, selecting_from(torch.neg)).culprits
    assert (tie.kind, wrong.kind) == ("tie", "wrong-operator")


@pytest.mark.parametrize("name", ["smallest", "argmax", "median", "pool"])
def test_the_advised_key_has_no_ties_and_selects_the_same_values(name):
    select, candidate = SELECTIONS[name], selecting_from(shuffled_ties)
    key = advised(minimize(Step(select), X, candidate).culprits[0])
    assert not minimize(Step(lambda x: select(key(x))), X, candidate).culprits
    if name in ("argmax", "pool"):  # Eager takes the first, and so does the key.
        assert select(key(X)).equal(select(X))


def test_an_index_that_is_returned_twice_is_no_tie():
    def first_only(graph_module, example_inputs):
        return lambda x: [torch.zeros_like(each) for each in graph_module(x)]

    graph = fx.symbolic_trace(lambda x: x.argsort())
    (culprit,) = minimize(graph, torch.ones(4), first_only).culprits
    assert culprit.kind == "wrong-operator"


def test_a_stable_sort_has_no_choice():
    graph = fx.symbolic_trace(lambda x: x.argsort(stable=True))
    (culprit,) = minimize(graph, X, selecting_from(shuffled_ties)).culprits
    assert culprit.kind == "wrong-operator"


def compiled_with(candidate):
    return {"exporter": "inductor", "exporter_kwargs": {"backend": candidate}}


def own_exporter(module, args, *, kwargs, dynamic_shapes):
    program = torch.export.export(module, args, kwargs, dynamic_shapes=dynamic_shapes)
    return selecting_from(shuffled_ties)(program.module(), args)


EXPORTERS = {
    "onnx": {"exporter": "onnx"},
    "torch_script": {"exporter": "torch_script"},
    "torch.compile": compiled_with(selecting_from(shuffled_ties)),
    "callable": {"exporter": own_exporter},
}


@pytest.mark.slow
@pytest.mark.parametrize("options", EXPORTERS.values(), ids=EXPORTERS)
def test_breaking_the_ties_as_advised_gives_ok(options):
    scores = X.masked_fill(X < 0, -torch.inf)
    (culprit,) = explore(Step(lambda x: x.topk(6)), scores, **options).culprits
    assert (culprit.kind, culprit.op) == ("tie", "aten.topk")
    key = advised(culprit)

    def fixed(x):
        indices = key(x).topk(6).indices
        return x.gather(-1, indices), indices

    assert fixed(scores)[0].equal(scores.topk(6).values)
    assert explore(Step(fixed), scores, **options).outcome == "ok"


@pytest.mark.slow
def test_a_tie_that_changes_no_output_is_not_blamed_beside_a_fault():
    def candidate(graph_module, example_inputs):
        wrong = backend(["sin"])(graph_module, example_inputs)
        return selecting_from(shuffled_ties)(wrong, example_inputs)

    model = Step(lambda x: x.gather(-1, x.argsort()).sin())
    report = explore(model, X, **compiled_with(candidate))
    assert [culprit.op for culprit in report.culprits] == ["aten.sin"]
