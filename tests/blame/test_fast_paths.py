"""The reference is the user's plain eager run, with torch's fast paths."""

import pytest
import torch
from torch import nn
from torch.overrides import has_torch_function

from fxwidgets import minimize, run_passes, trace_modules
from tests.exploring import explore, fingerprint, is_marked

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

X = torch.linspace(-2, 2, 80).sin().reshape(2, 5, 8)
PADDING = torch.arange(5) >= torch.tensor([[5], [3]])


def encoder(**options):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        return nn.TransformerEncoder(layer, 1, **options).eval()


class Padded(nn.Module):
    def __init__(self, *, zeroes=False, **options):
        super().__init__()
        self.encoder, self.zeroes = encoder(**options), zeroes
        self.eval()

    def forward(self, x, padding):
        out = self.encoder(x, src_key_padding_mask=padding)  # <- fault
        return out.masked_fill(padding[..., None], 0) if self.zeroes else out


class Shortcut(nn.Module):
    def forward(self, x):
        if not has_torch_function((x,)):  # <- fault
            return x.cos()
        return x.sin()


def test_an_encoder_with_no_mask_is_ok():
    assert explore(encoder(), X).outcome == "ok"


@pytest.mark.slow
def test_a_padding_mask_is_a_mismatch_of_the_size_that_a_user_would_see():
    model = Padded()
    program = torch.export.export(model, (X, PADDING)).module()
    with torch.no_grad():
        error = (model(X, PADDING) - program(X, PADDING)).abs().max().item()

    report = explore(model, (X, PADDING))

    (culprit,) = report.culprits
    assert (culprit.kind, culprit.module) == ("fast-path", "encoder")
    assert is_marked(culprit)
    assert report.groups[0].differences[0].absolute == pytest.approx(error)
    assert "enable_nested_tensor=False" in culprit.advice
    assert report.rest_exports


@pytest.mark.parametrize("fix", [{"enable_nested_tensor": False}, {"zeroes": True}])
def test_the_advice_for_a_padding_mask_works(fix):
    assert explore(Padded(**fix), (X, PADDING)).outcome == "ok"


@pytest.mark.slow
@pytest.mark.parametrize("exporter", ["onnx", "torch_script", "inductor"])
def test_the_advice_for_a_padding_mask_works_under_other_exporters(exporter):
    (culprit,) = explore(Padded(), (X, PADDING), exporter=exporter).culprits
    assert (culprit.kind, culprit.module) == ("fast-path", "encoder")
    assert "enable_nested_tensor=False" in culprit.advice

    fixed = Padded(enable_nested_tensor=False)
    assert explore(fixed, (X, PADDING), exporter=exporter).outcome == "ok"


@pytest.mark.slow
def test_only_the_fast_path_that_reaches_the_output_is_blamed():
    class Both(nn.Module):
        def __init__(self):
            super().__init__()
            self.harmless, self.harmful = Padded(zeroes=True), Shortcut()

        def forward(self, x, padding):
            return self.harmful(self.harmless(x, padding))

    (culprit,) = explore(Both().eval(), (X, PADDING)).culprits

    assert (culprit.kind, culprit.module) == ("fast-path", "harmful")
    assert is_marked(culprit)


def test_a_program_that_takes_the_fast_path_too_is_ok():
    report = explore(Padded(), (X, PADDING), exporter=lambda module, *_, **__: module)

    assert report.outcome == "ok"


def test_a_model_that_runs_only_on_its_fast_path_is_not_an_eager_error():
    rows = torch.nested.nested_tensor([X[0], X[1, :3]])

    tree = trace_modules(encoder(), rows)

    assert str(tree[""].calls[0].outputs[0]) == "f32[2, 5, 8]"


def test_a_write_that_only_a_later_plain_call_makes_is_undone():
    class Decays(nn.Linear):
        calls = 0

        def forward(self, x):
            self.calls += 1
            if self.calls == 2:
                self.weight.data.mul_(0.5)
            return super().forward(x)

    model = Decays(8, 8).eval()
    before = fingerprint(model)

    assert explore(model, X).outcome == "mismatch"
    assert fingerprint(model) == before


def traced():
    return torch.fx.symbolic_trace(Padded())


def test_a_pass_that_changes_only_the_fast_path_is_blamed():
    def without_nested_tensors(graph):
        graph.encoder.use_nested_tensor = False

    log = run_passes(traced(), [without_nested_tensors], (X, PADDING))

    assert [culprit.kind for culprit in log.culprits] == ["wrong-pass"]


def test_minimize_compares_a_called_module_with_its_plain_run():
    def slow(graph, inputs):
        graph.encoder.use_nested_tensor = False
        return graph

    assert minimize(traced(), (X, PADDING), lambda graph, _: graph).culprits == []
    (culprit,) = minimize(traced(), (X, PADDING), slow).culprits
    assert culprit.node == "encoder"


def test_minimize_says_when_the_captured_graph_is_not_the_model():
    def notes(model):
        return " ".join(minimize(model, (X, PADDING), lambda graph, _: graph).notes)

    assert "graph differs from the model" in notes(Padded())
    assert "graph differs" not in notes(Padded(zeroes=True))
