"""Whatever an export does to the model, it is undone, and the program keeps it."""

import copy
import ctypes
import io
import threading
from contextlib import contextmanager

import pytest
import torch
from torch import nn
from torch.testing._internal.two_tensor import TwoTensor

from fxwidgets import minimize, run_passes
from fxwidgets.values import storages
from tests.exploring import explore, fingerprint

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

X = torch.linspace(-1, 1, 12).reshape(3, 4)


def net():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 2)).eval()


def in_place(layer):
    with torch.no_grad():
        layer.weight.mul_(0.5)


def through_numpy(layer):
    layer.weight.detach().numpy()[:] *= 0.5


def through_a_pointer(layer):
    halved = layer.weight.detach() * 0.5
    ctypes.memmove(layer.weight.data_ptr(), halved.data_ptr(), halved.nbytes)


def in_a_thread(layer):
    thread = threading.Thread(target=layer.weight.data.mul_, args=(0.5,))
    thread.start()
    thread.join()


def rebinding_data(layer):
    layer.weight.data = layer.weight.data * 0.5


def replacing(layer):
    layer.weight = nn.Parameter(layer.weight.detach() * 0.5)


def swapping(layer):
    torch.utils.swap_tensors(layer.weight, nn.Parameter(layer.weight.detach() * 0.5))


def halve_all(module, halve=in_place):
    for layer in module.modules():
        if isinstance(layer, nn.Linear):
            halve(layer)


def halved_output():
    model = net()
    halve_all(model)
    return model(X)


def explore_harmlessly(model, inputs=X, **options):
    before = fingerprint(model), [each.data_ptr() for each in model.parameters()]
    report = explore(model, inputs, **options)
    assert (fingerprint(model), [p.data_ptr() for p in model.parameters()]) == before
    return report


@pytest.mark.slow
@pytest.mark.parametrize("halve", [through_numpy, rebinding_data, replacing])
def test_an_exported_program_keeps_the_weights_that_the_model_gets_back(halve):
    def exporter(module, args, *, kwargs, dynamic_shapes):
        halve_all(module, halve)
        return torch.export.export(module, args, kwargs)

    model = net()
    report = explore_harmlessly(model, exporter=exporter)

    assert report.outcome == "mismatch"
    assert [culprit.module for culprit in report.culprits] == ["0", "2"]
    assert {culprit.kind for culprit in report.culprits} == {"changed-weights"}
    assert "`0.weight` and 1 other tensor" in " ".join(report.notes)
    torch.testing.assert_close(report.program.module()(X), halved_output())


@pytest.mark.parametrize("halve", [in_a_thread, rebinding_data, replacing, swapping])
def test_a_program_that_is_the_model_itself_keeps_them_too(halve):
    def exporter(module, args, *, kwargs, dynamic_shapes):
        halve_all(module, halve)
        return module

    model = net()
    report = explore_harmlessly(model, exporter=exporter)

    assert report.outcome == "mismatch"
    torch.testing.assert_close(report.program(X), halved_output())
    assert torch.equal(model(X), net()(X))


def test_only_a_module_that_runs_with_a_changed_weight_is_blamed():
    model = net()
    model[0].spare = nn.Linear(1, 1).eval()

    def exporter(module, args, *, kwargs, dynamic_shapes):
        in_place(model[0].spare)
        in_place(model[2])
        return module

    report = explore_harmlessly(model, exporter=exporter)

    assert [(c.module, c.kind) for c in report.culprits] == [("2", "changed-weights")]
    assert explore(model, X, exporter=exporter, atol=1).outcome == "ok"


def test_an_exporter_that_swaps_modules_is_blamed_for_those_alone():
    def exporter(module, args, *, kwargs, dynamic_shapes):
        for name, layer in [*module.named_children()]:
            if isinstance(layer, nn.Linear):
                module.add_module(name, nn.Linear(*layer.weight.shape[::-1]))
        return module

    report = explore_harmlessly(net(), exporter=exporter)

    assert [culprit.module for culprit in report.culprits] == ["0", "2"]


def test_the_weights_of_a_scripted_submodule_are_restored():
    model = nn.Sequential(torch.jit.script(net())).eval()

    def exporter(module, args, *, kwargs, dynamic_shapes):
        for weight in module.parameters():
            weight.data = weight.data * 2
        return module

    assert explore(model, X, exporter=exporter).outcome == "mismatch"
    assert torch.equal(model(X), net()(X))


def test_a_traced_program_is_saved_with_its_changed_weights():
    def exporter(module, args, *, kwargs, dynamic_shapes):
        halve_all(module)
        return torch.jit.trace(module, args)

    program = explore_harmlessly(net(), exporter=exporter).program

    loaded = torch.jit.load(io.BytesIO(program.save_to_buffer()))
    torch.testing.assert_close(loaded(X), halved_output())


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.__setitem__(1, nn.ReLU()),
        lambda model: model[1].register_forward_hook(lambda *call: call[2] * 2),
        lambda model: setattr(model[1], "forward", torch.sin),
    ],
)
def test_other_changes_to_the_model_reach_the_program_only(change):
    model = net()

    def exporter(module, args, *, kwargs, dynamic_shapes):
        change(model)
        return module

    assert explore_harmlessly(model, exporter=exporter).outcome == "mismatch"


def test_a_program_that_writes_when_called_does_not_move_the_reference():
    def exporter(module, args, *, kwargs, dynamic_shapes):
        def program(*args):
            halve_all(module, through_a_pointer)
            return module(*args)

        return program

    report = explore_harmlessly(net(), [X, X], exporter=exporter)

    first, second = (each.absolute for each in report.groups[0].differences)
    assert first == pytest.approx((halved_output() - net()(X)).abs().max().item())
    assert second > first


def test_a_numpy_view_from_before_the_run_is_restored_in_place():
    model = net()
    view = model[0].weight.detach().numpy()

    def exporter(module, args, *, kwargs, dynamic_shapes):
        view[:] = 0
        return module

    assert explore_harmlessly(model, exporter=exporter).outcome == "mismatch"
    assert view.tolist() == net()[0].weight.tolist()


def free(module):
    for weight in module.parameters():
        weight.untyped_storage().resize_(0)


def swap_to_meta(module):
    for weight in module.parameters():
        torch.utils.swap_tensors(weight, nn.Parameter(weight.detach().to("meta")))


@pytest.mark.slow
@pytest.mark.parametrize("wreck", [halve_all, nn.Module.half, free, swap_to_meta])
@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_an_export_that_ends_half_way_leaves_no_trace(wreck, error):
    def exporter(module, args, *, kwargs, dynamic_shapes):
        wreck(module)
        raise error

    model = net()
    model[0].bias.grad = torch.ones(4)
    try:
        explore(model, X, exporter=exporter)
    except KeyboardInterrupt:
        assert error is KeyboardInterrupt

    torch.testing.assert_close(model.state_dict(), net().state_dict(), atol=0, rtol=0)
    torch.testing.assert_close(model[0].bias.grad, torch.ones(4))


def test_the_inner_tensors_of_a_subclass_are_restored():
    model = net()
    model.extra = TwoTensor(torch.ones(2), torch.ones(2))

    def exporter(module, args, *, kwargs, dynamic_shapes):
        model.extra.a.zero_()
        model.extra.b = torch.zeros(2)
        return module

    explore(model, X, exporter=exporter)

    assert (model.extra.a.tolist(), model.extra.b.tolist()) == ([1, 1], [1, 1])


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls = 0
        self.register_buffer("total", torch.zeros(()))

    def forward(self, x):
        self.calls += 1
        self.total += 1
        return x * self.calls + self.total


def test_what_the_model_does_in_a_warm_up_call_is_not_the_exporters_doing():
    def exporter(module, args, *, kwargs, dynamic_shapes):
        module(*args)
        return module

    model = Counting().eval()
    report = explore_harmlessly(model, [X, X], exporter=exporter)

    assert (report.outcome, report.program) == ("ok", model)


@pytest.mark.slow
@pytest.mark.parametrize("tidies_up", [True, False])
@pytest.mark.parametrize("halve", [through_a_pointer, rebinding_data, replacing])
def test_a_patch_changes_the_program_and_not_the_reference(halve, tidies_up):
    model = net()

    @contextmanager
    def patch():
        saved = copy.deepcopy(model.state_dict())
        halve_all(model, halve)
        yield
        if tidies_up:
            model.load_state_dict(saved)

    report = explore_harmlessly(model, patches=[patch])

    assert report.outcome == "mismatch"
    assert "your patches" in report.culprits[0].reason
    torch.testing.assert_close(report.program.module()(X), halved_output())


@pytest.mark.slow
def test_an_onnx_program_keeps_what_a_patch_wrote():
    model = net()

    @contextmanager
    def patch():
        halve_all(model)
        yield

    report = explore_harmlessly(model, patches=[patch], exporter="onnx")

    assert report.outcome == "mismatch"
    torch.testing.assert_close(report.program(X)[0], halved_output())


def halving_backend(graph, inputs):
    for tensor in (*graph.parameters(), *inputs):
        if isinstance(tensor, nn.Parameter):
            tensor.data.mul_(0.5)
    return graph


@pytest.mark.slow
def test_a_compile_back_end_that_writes_is_a_mismatch():
    options = {"exporter": "inductor", "exporter_kwargs": {"backend": halving_backend}}

    report = explore_harmlessly(net(), **options)

    assert report.outcome == "mismatch"
    assert [culprit.module for culprit in report.culprits] == ["0", "2"]
    assert "raise `atol`" in report.culprits[0].advice
    assert explore_harmlessly(net(), atol=1, **options).outcome == "ok"


@pytest.mark.parametrize("capture", [lambda model: model, torch.fx.symbolic_trace])
def test_minimize_survives_a_back_end_that_writes(capture):
    model = net()
    before = fingerprint(model)

    def backend(graph, inputs):
        halve_all(model, through_a_pointer)
        return halving_backend(graph, inputs)

    search = minimize(capture(model), X, backend, find_all=True)

    assert [culprit.module for culprit in search.culprits] == ["0", "2"]
    assert fingerprint(model) == before


class Tagged(nn.Parameter):
    pass


@pytest.mark.parametrize("halve", [through_a_pointer, in_a_thread])
def test_a_pass_may_write_where_torch_does_not_see_it(halve):
    model = net()
    model[0].weight = Tagged(model[0].weight.data)
    graph = torch.fx.symbolic_trace(model)

    log = run_passes(graph, [lambda module: halve_all(module, halve)], X)

    assert [culprit.kind for culprit in log.culprits] == ["wrong-pass"]
    assert torch.equal(model(X), net()(X))
    torch.testing.assert_close(log.graph_module(X), halved_output())


def test_a_healthy_fx_run_copies_no_weight(monkeypatch):
    copied, copy_storage = [], storages.StorageCopy.__init__

    def noting(self, storage):
        copied.append(storage.data_ptr())
        copy_storage(self, storage)

    monkeypatch.setattr(storages.StorageCopy, "__init__", noting)
    model = net()

    program = explore(model, [X, X[:2]]).program

    assert copied == []
    assert program.state_dict["0.weight"].data_ptr() == model[0].weight.data_ptr()


SCALE = torch.linspace(0.1, 0.9, 4)


def scaling_by_a_closure():
    scale = nn.Parameter(SCALE.clone())
    return scale, lambda x: x * scale


@pytest.mark.parametrize(
    ("scale", "model"), [(SCALE, lambda x: x * SCALE), scaling_by_a_closure()]
)
def test_a_tensor_that_a_function_reads_from_outside_is_a_weight_too(scale, model):
    def rounding(graph, inputs):
        for tensor in inputs:
            if tensor.dim() == 1:
                tensor.data.round_()
        return graph

    before = scale.clone()
    report = explore(
        model, X, exporter="inductor", exporter_kwargs={"backend": rounding}
    )

    assert (report.outcome, torch.equal(scale, before)) == ("mismatch", True)
