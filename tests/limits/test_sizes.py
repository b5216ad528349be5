"""Limits on sizes: what is probed, how it is worded, and what is no limit."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

from fxwidgets.eager.models import as_module
from fxwidgets.eager.runner import ModelRunner
from fxwidgets.limits import search
from fxwidgets.limits.dry_run import largest_activation
from fxwidgets.values.inputs import InputSet
from tests import tiny_models
from tests.exploring import explore, fingerprint, is_marked
from tests.limits.planted import Padding, Special, Threshold, after_tanh, sets

EXPORTERS = ["fx", "torch_script", pytest.param("onnx", marks=pytest.mark.slow)]


def texts(report):
    assert report.outcome == "ok"
    return [limit.text for limit in report.limits]


def checked(report):
    return {axis.name: axis.sizes for axis in report.groups[0].checked}


class Branching(nn.Module):
    def __init__(self, test):
        super().__init__()
        self.test = test

    def forward(self, x):
        return x.sin() if self.test(*x.shape) else x.cos()


class Logging(nn.Module):
    """Keeps the shape of each real input outside itself, where nothing restores it."""

    def __init__(self, log):
        super().__init__()
        self.log = lambda shape: log.append(shape)

    def forward(self, x):
        if type(x) is torch.Tensor:
            self.log(tuple(x.shape))
        return x


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_a_branch_on_size_one_is_found_though_torch_records_nothing(exporter):
    report = explore(after_tanh(Special(1, axis=0)), sets(), exporter=exporter)

    (limit,) = report.limits
    assert (limit.text, limit.effect) == ("`batch` must be at least 2", "wrong")
    assert (limit.module, is_marked(limit)) == ("1", True)
    assert limit.inputs.args[0].shape == (1, 8)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("test", "text"),
    [
        (lambda b, n: n < 5, "`seq` must be at least 5"),
        (lambda b, n: (n + 7) // 8 * 8 == n, "`seq` must be a multiple of 8"),
        (lambda b, n: n % 8 == 3, "`seq` cannot be 3 more than a multiple of 8"),
        (lambda b, n: n % 100 == 0, "`seq` cannot be a multiple of 100"),
        (lambda b, n: 3 * n + 1 == 301, "`seq` cannot be 100"),
        (lambda b, n: n > 20_000, "`seq` must be at most 20000"),
        (lambda b, n: b * n > 200, "`batch*seq` must be at most 200"),
        (lambda b, n: b == n, "`batch` must differ from `seq`"),
        (lambda b, n: bool(n < 4 or n > 40), "`seq` must be at least 4 and at most 40"),
        (
            lambda b, n: bool(b > 30 or n > 30),
            "`seq` and `batch` must each be at most 30",
        ),
    ],
)
def test_a_guard_is_put_in_plain_words(test, text):
    assert texts(explore(Branching(test).eval(), sets())) == [text]


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_one_cause_in_many_layers_is_one_limit(exporter):
    model = after_tanh(Padding(2), Padding(4), Padding(8))

    assert texts(explore(model, sets(), exporter=exporter)) == [
        "`seq` must be a multiple of 8"
    ]


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_two_causes_are_two_limits(exporter):
    report = explore(after_tanh(Threshold(), Padding()), sets(), exporter=exporter)

    assert {limit.module: limit.text for limit in report.limits} == {
        "1": "`seq` must be at most 64",
        "2": "`seq` must be a multiple of 4",
    }


def test_a_strict_export_tells_equal_axes_apart():
    class Pair(nn.Module):
        def forward(self, a, b):
            return a.sum(1) + Threshold.forward(self, b).sum(1)

    model, inputs = Pair().eval(), [(x, x.clone()) for x in sets()]
    model.most = 40
    (limit,) = explore(model, inputs, exporter_kwargs={"strict": True}).limits

    assert (limit.text, is_marked(limit)) == ("`seq` must be at most 40", True)


def test_an_operators_guard_is_a_limit_only_where_the_program_checks_it():
    model = nn.Sequential(nn.Conv1d(2, 2, 5), nn.Conv1d(2, 2, 1)).eval()
    inputs = sets((2, 2, 12), (2, 2, 20))

    (limit,) = explore(model, inputs).limits
    traced = explore(model, inputs, exporter="torch_script")

    assert (limit.text, limit.effect) == ("`seq` must be at least 6", "refused")
    assert texts(traced) == []


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_a_size_that_the_model_refuses_is_no_limit(exporter):
    class Patches(nn.Module):
        def forward(self, x):
            if x.shape[1] > 64:
                raise ValueError("too long")
            return x.reshape(x.shape[0], x.shape[1] // 8, 8).sum(2)

    report = explore(Patches().eval(), sets((2, 16), (3, 24)), exporter=exporter)

    assert [text for text in texts(report) if "at least" not in text] == []
    assert all(size % 8 == 0 and size <= 64 for size in checked(report)["seq"])


def test_a_limit_is_found_among_the_sizes_that_the_model_takes():
    class Windows(nn.Module):
        def forward(self, x):
            return x.unflatten(1, (-1, 32)).flatten(1)

    model = after_tanh(Threshold(200), Windows())
    report = explore(model, sets((2, 64), (3, 96)), exporter="torch_script")

    (limit,) = report.limits
    assert limit.inputs.args[0].shape[1] == 224


def test_axes_that_the_model_needs_equal_change_together():
    class Square(nn.Module):
        def forward(self, x):
            x = x + x.transpose(2, 3)
            return x.sin() if x.shape[2] > 20 else x

    report = explore(Square().eval(), sets((1, 1, 8, 8), (1, 1, 12, 12)))

    (limit,) = report.limits
    assert limit.inputs.args[0].shape == (1, 1, 21, 21)
    assert "`height` = 21 and `width` = 21" in limit.evidence


def test_a_harmless_branch_is_no_limit_where_guards_are_dropped():
    class Chunked(nn.Module):
        def forward(self, x):
            if x.shape[1] > 32:
                return torch.cat([x[:, :32].tanh(), x[:, 32:].tanh()], 1)
            return x.tanh()

    assert texts(explore(Chunked().eval(), sets(), exporter="torch_script")) == []
    assert texts(explore(Chunked().eval(), sets())) == ["`seq` must be at most 32"]


def test_a_limits_inputs_turn_it_into_a_culprit():
    model, inputs = after_tanh(Threshold()), sets()
    (limit,) = explore(model, inputs).limits

    (culprit,) = explore(model, [*inputs, limit.inputs]).culprits

    assert (culprit.module, culprit.line) == (limit.module, limit.line)


def test_a_healthy_model_has_no_limit_and_says_what_was_checked():
    report = explore(after_tanh(nn.Softmax(1)), sets())

    assert (report.limits, report.notes) == ([], ())
    assert checked(report) == {
        "batch": (1, 2, 3, 4, 5, 64),
        "seq": (1, 3, 8, 16, 17, 18, 512),
    }


def test_repeating_an_input_makes_no_ties():
    class Ranks(nn.Module):
        def forward(self, x):
            return x.topk(x.shape[1], dim=1).indices

    assert texts(explore(Ranks().eval(), sets(), exporter="torch_script")) == []


@pytest.mark.slow
def test_ids_masks_and_caches_stay_valid_in_a_language_model():
    model, inputs = tiny_models.llama(1), []
    for batch, past in (2, 4), (3, 7):
        ids = torch.randint(tiny_models.VOCABULARY, (batch, past + 1))
        mask = torch.ones_like(ids)
        mask[0, :2] = 0
        with torch.no_grad():
            cache = model(ids[:, :-1], attention_mask=mask[:, :-1]).past_key_values
        inputs.append(
            {"input_ids": ids[:, -1:], "attention_mask": mask, "cache": cache}
        )

    report = explore(model, inputs)

    # Torch assumes that the cache has two tokens, and checks that on the mask.
    (limit,) = [limit for limit in report.limits if limit.inputs]
    assert limit.text == "`past` must be at least 2"
    with pytest.raises(AssertionError, match=r"attention_mask.size\(\)\[1\] >= 3"):
        report.program.module()(**limit.inputs.kwargs)
    assert {8, 9, 512} <= {*checked(report)["past"]}


def test_a_left_padded_mask_keeps_a_token_in_each_row():
    masks = []

    def model(x, mask):
        masks.extend([mask] * (type(mask) is torch.Tensor))
        return x * mask

    inputs = [
        (x, (torch.arange(x.shape[1]) > 2).expand(x.shape).long()) for x in sets()
    ]
    explore(model, inputs)

    assert any(mask.shape[1] == 1 for mask in masks)
    assert all(mask.any(1).all() for mask in masks)


def test_no_operator_gets_an_index_out_of_range_in_a_dry_run():
    table, inside = torch.ones(4, 4), InputSet((torch.arange(4),), {})
    for lookup in (
        lambda i: F.embedding(i, table),
        lambda i: table[:, i],
        lambda i: table.index_select(1, i),
        lambda i: table.gather(1, i[None]),
        lambda i: table.clone().index_put_((i,), torch.ones(())),
    ):
        runner = ModelRunner(as_module(lookup), [inside])
        assert largest_activation(runner, inside) >= 16
        with pytest.raises(IndexError, match="has an index outside a size of 4"):
            largest_activation(runner, InputSet((torch.arange(5),), {}))


def test_probes_leave_the_model_and_the_inputs_as_they_were():
    model = after_tanh(nn.BatchNorm1d(2), nn.Dropout()).train()
    inputs = sets((4, 2, 8), (3, 2, 16))
    before, copies = fingerprint(model), [x.clone() for x in inputs]

    report = explore(model, inputs)

    assert 64 in checked(report)["batch"]
    assert fingerprint(model) == before
    assert all(map(torch.equal, inputs, copies))


def test_without_probes_only_the_given_inputs_run_and_guards_are_unchecked():
    shapes = []
    report = explore(after_tanh(Logging(shapes), Threshold()), sets(), probe=False)

    (limit,) = report.limits
    assert {*shapes} == {(2, 8), (3, 16)}
    assert (limit.text, limit.effect) == ("`seq` must be at most 64", "unchecked")
    assert "`probe=False`" in limit.evidence


def test_a_model_with_no_weights_gets_its_guards_as_unchecked_limits():
    with torch.device("meta"):
        model, inputs = (
            after_tanh(Padding(), nn.Linear(4, 4)),
            sets((2, 8, 4), (3, 16, 4)),
        )

    assert [(x.module, x.effect) for x in explore(model, inputs).limits] == [
        ("1", "unchecked")
    ]


def test_probes_stay_within_the_memory_budget():
    class Pairs(nn.Module):
        def forward(self, x):
            return (x[:, :, None] * x[:, None]).sum(2)

    shapes = []
    model = after_tanh(Logging(shapes), Pairs(), Threshold(2000))
    (limit,) = explore(model, sets(), memory_budget=1 << 20).limits

    assert (limit.effect, limit.inputs.args[0].shape) == ("unchecked", (2, 2001))
    assert "`memory_budget`" in limit.evidence
    assert 16 * 16 * 4 * 3 < max(b * n * n * 4 for b, n in shapes) <= 1 << 20


def test_with_no_time_nothing_is_probed_and_that_is_said(monkeypatch):
    for name in ("MIN_SECONDS", "MIN_WIDENING_SECONDS", "SHARE_OF_EXPORT"):
        monkeypatch.setattr(search, name, 0.0)

    report = explore(after_tanh(Threshold()), sets())

    assert [limit.effect for limit in report.limits] == ["unchecked"]
    assert checked(report) == {"batch": (2, 3), "seq": (8, 16)}
    assert "Not probed, because it may take too long: `batch` = 1" in str(report)


def test_probes_make_no_further_export():
    calls = []

    def exporter(module, args, *, kwargs, dynamic_shapes):
        calls.append(module)
        return torch.export.export(module, args, kwargs, dynamic_shapes=dynamic_shapes)

    report = explore(after_tanh(Threshold()), sets(), exporter=exporter)

    assert (texts(report), len(calls)) == (["`seq` must be at most 64"], 1)


def test_an_axis_that_may_be_static_and_was_fixed_is_a_limit():
    model = Branching(lambda b, n: int(b) > 100).eval()
    report = explore(model, sets()[0], dynamic_shapes=({0: Dim.AUTO},))

    assert texts(report) == ["`batch` must be 2"]


@pytest.mark.slow
def test_an_isolated_run_gives_a_limits_inputs():
    (limit,) = explore(after_tanh(Threshold()), sets(), isolate=True).limits

    assert limit.inputs.args[0].shape == (2, 65)


@pytest.mark.slow
def test_a_guard_that_lowering_adds_is_a_limit_at_the_nodes_line():
    def exporter(module, args, *, kwargs, dynamic_shapes):
        program = torch.export.export(module, args, dynamic_shapes=dynamic_shapes)
        return program.run_decompositions({torch.ops.aten.sin.default: sine})

    def sine(x):
        return (x - torch.pi / 2).cos() if x.shape[1] < 700 else x

    class Wave(nn.Module):
        def forward(self, x):
            return x.sin()  # <- fault

    (limit,) = explore(after_tanh(Wave()), sets(), exporter=exporter).limits

    assert (limit.text, limit.module) == ("`seq` must be at most 699", "1")
    assert is_marked(limit)


def test_a_probe_whose_outputs_are_constant_confirms_nothing():
    model = after_tanh(Threshold(), nn.Linear(4, 4, bias=False))
    nn.init.zeros_(model[2].weight)

    report = explore(model, sets((2, 8, 4), (3, 16, 4)), exporter="torch_script")

    assert [(x.module, x.effect) for x in report.limits] == [("1", "unchecked")]
    assert checked(report) == {"batch": (2, 3), "seq": (8, 16)}


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_a_dynamic_int_is_probed_as_an_axis_is(exporter):
    class Steps(nn.Module):
        def forward(self, x, steps):
            return x * steps if steps < 20 else x + steps  # <- fault

    inputs = [(torch.randn(3), 3), (torch.randn(5), 7)]
    shapes = {"x": {0: Dim.DYNAMIC}, "steps": Dim.DYNAMIC}
    report = explore(Steps().eval(), inputs, exporter=exporter, dynamic_shapes=shapes)

    (limit,) = report.limits
    assert (limit.text.startswith("`steps` "), is_marked(limit)) == (True, True)
    assert limit.inputs.args[1] >= 20


class Rounded(nn.Module):
    def forward(self, x):
        size = math.ceil(x.shape[1] / 16) * 16  # <- fault
        return F.pad(x, (0, size - x.shape[1])).mean(1)


class Best(nn.Module):
    def forward(self, x):
        return x.topk(min(20, x.shape[1]), 1).values  # <- fault


@pytest.mark.parametrize(("module", "most"), [(Rounded(), 16), (Best(), 20)])
def test_a_bound_that_no_guard_describes_is_found_by_bisection(module, most):
    inputs = sets((2, 8), (3, 12))
    (limit,) = explore(after_tanh(module), inputs, exporter="torch_script").limits

    assert (limit.text, is_marked(limit)) == (f"`seq` must be at most {most}", True)
    assert limit.inputs.args[0].shape[1] == most + 1


def test_a_branch_on_a_long_input_of_batch_one_is_found():
    (limit,) = explore(Branching(lambda b, n: b == 1 and n > 16).eval(), sets()).limits

    assert (limit.effect, limit.inputs.args[0].shape) == ("wrong", (1, 512))


def test_ties_among_repeated_ids_are_no_limit():
    table = nn.Embedding(1000, 4)
    inputs = [torch.randperm(1000)[: 2 * n].view(2, n) for n in (8, 12)]

    def best(ids):
        return table(ids).sum(-1).topk(3).indices

    assert texts(explore(best, inputs, exporter="torch_script")) == []


def test_a_size_too_large_to_try_is_no_limit_if_the_model_refuses_it():
    class Positions(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("table", torch.randn(2000))

        def forward(self, x):
            return x + self.table[: x.shape[1]]

    assert texts(explore(after_tanh(Positions()), sets(), memory_budget=20_000)) == []
