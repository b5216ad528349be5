import weakref
from collections import defaultdict, namedtuple
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch import nn

from fxwidgets import record_calls, trace_modules
from scripts.zoo import ZOO
from tests import export_cases as cases
from tests import more_cases, tiny_models
from tests.exploring import fingerprint


def shapes_in(value):
    if isinstance(value, torch.Tensor):
        return [tuple(value.shape)]
    if isinstance(value, dict):
        value = list(value.values())
    is_nested = isinstance(value, tuple | list)
    return [shape for item in value for shape in shapes_in(item)] if is_nested else []


@pytest.mark.parametrize(
    "name",
    ["LlamaForCausalLM", "BertModel", "T5ForConditionalGeneration", "ResNetModel"],
)
def test_shapes_are_those_that_forward_hooks_see(name):
    model, inputs = ZOO[name][1]()
    tree = trace_modules(model, inputs)

    hooked = defaultdict(list)
    for path, module in model.named_modules():
        module.register_forward_hook(
            lambda _, args, kwargs, output, path=path: hooked[path].append(
                (shapes_in((args, kwargs)), shapes_in(output))
            ),
            with_kwargs=True,
        )
    for input_set in inputs:
        args, kwargs = input_set if isinstance(input_set, tuple) else ((), input_set)
        model(*args, **kwargs)

    def outside_caches(tensors):
        return [t.shape for t in tensors if "layers[" not in t.name]

    assert len(hooked) > 20
    assert hooked == {
        path: [(outside_caches(c.inputs), outside_caches(c.outputs)) for c in m.calls]
        for path, m in tree.items()
        if m.calls
    }


def test_nested_values_are_named_and_described():
    Pair = namedtuple("Pair", "left right")

    @dataclass
    class Batch:
        pair: Pair
        extra: dict

    def model(batch, scale, mask=None):
        return {"sum": batch.pair.left * scale, "logs": [batch.pair.right.log()]}

    pair = Pair(torch.tensor([1, 5]), torch.tensor([0.0, 1.0]))
    batch = Batch(pair, {"a b": np.arange(3.0)})

    (call,) = trace_modules(model, ((batch, 2), {"mask": None}))[""].calls

    assert [(t.name, t.shape, t.dtype, t.min, t.max) for t in call.inputs] == [
        ("batch.pair.left", (2,), "int64", 1, 5),
        ("batch.pair.right", (2,), "float32", 0.0, 1.0),
        ("batch.extra['a b']", (3,), "float64", 0.0, 2.0),
    ]
    assert call.other_inputs == (("scale", "2"), ("mask", "None"))
    assert [(t.name, t.finite) for t in call.outputs] == [
        ("sum", True),
        ("logs[0]", False),
    ]


def test_shared_direct_repeated_and_missing_calls_are_all_seen():
    class Odd(nn.Module):
        def __init__(self):
            super().__init__()
            self.step = nn.Linear(2, 2)
            self.parts = nn.ModuleDict({"again": self.step, "spare": nn.ReLU()})

        def forward(self, x):
            return self.parts["again"](self.step.forward(self.step(x)))

    tree = trace_modules(Odd(), [torch.ones(1, 2), torch.ones(3, 2)], flops=True)

    assert [call.input_set for call in tree["step"].calls] == [0, 0, 0, 1, 1, 1]
    assert tree["parts.again"] is tree["step"]
    assert tree["parts.spare"].status == "never called"
    assert tree[""].parameters == 6
    assert [call.flops for call in tree[""].calls] == [3 * 8, 3 * 24]
    assert tree.to_frame().loc["step", "calls"] == 6


def test_dimensions_are_named_and_related():
    model = tiny_models.llama(1)
    inputs = []
    for batch, past, length in ((2, 4, 3), (3, 9, 7), (5, 6, 2)):
        cache = model(torch.ones(batch, past, dtype=torch.long)).cache
        mask = torch.ones(batch, past + length, dtype=torch.long)
        ids = torch.ones(batch, length, dtype=torch.long)
        inputs.append({"input_ids": ids, "attention_mask": mask, "cache": cache})

    call = trace_modules(model, inputs)[""].calls[0]

    dims = {tensor.name: tensor.dims for tensor in call.inputs}
    assert dims["input_ids"] == ("batch", "seq")
    assert dims["attention_mask"] == ("batch", "past+seq")
    assert dims["cache.layers[0].keys"] == ("batch", "2", "past", "16")
    assert call.outputs[1].dims == ("batch", "2", "past+seq", "16")
    assert not any(tensor.proved for tensor in call.inputs)


def test_products_and_halves_are_guessed():
    model = nn.Sequential(nn.MaxPool2d(2), nn.Flatten(2), nn.Flatten(0, 1))
    inputs = [torch.ones(2, 3, 8, 12), torch.ones(5, 3, 20, 14)]

    tree = trace_modules(model, inputs)

    assert tree["0"].calls[0].outputs[0].dims == ("batch", "3", "height//2", "width//2")
    assert tree["2"].calls[0].outputs[0].dims[0] == "3*batch"


def test_activations_are_not_kept():
    alive, most = [], []

    class Step(nn.Module):
        def forward(self, x):
            most.append(sum(ref() is not None for ref in alive))
            alive.append(weakref.ref(y := x + 1))
            return y

    trace_modules(nn.Sequential(*(Step() for _ in range(20))), torch.ones(4))

    assert max(most) == 1


def test_a_model_that_writes_to_itself_and_its_input_is_left_as_it_was():
    mixers = cases.NoisyNorm, cases.FadeIn, more_cases.Renormed, more_cases.History
    model, inputs = more_cases.net(*mixers, training=True)()
    model = nn.Sequential(nn.ReLU(inplace=True), model)
    before, given = fingerprint(model), inputs[0][0][0].clone()

    trace_modules(model, inputs)

    assert fingerprint(model) == before
    assert torch.equal(inputs[0][0][0], given)


def test_a_model_that_raises_keeps_the_shapes_up_to_there():
    tree = trace_modules(nn.Sequential(nn.Linear(2, 3), nn.Linear(4, 1)), torch.ones(2))

    assert tree["0"].calls[0].outputs[0].shape == (3,)
    assert tree["1"].calls[0].raised
    assert tree["1"].status == "culprit"


def test_recorded_calls_keep_each_cache_as_it_was_passed():
    model = tiny_models.llama(1)
    prompt = torch.ones(1, 4, dtype=torch.long)

    with record_calls(model) as calls:
        model.generate(prompt, min_new_tokens=3, max_new_tokens=3)

    lengths = [kwargs["cache"].get_seq_length() for _, kwargs in calls.inputs]
    assert lengths == [0, 4, 5]
    assert [call.input_set for call in calls.tree["lm_head"].calls] == [0, 1, 2]
