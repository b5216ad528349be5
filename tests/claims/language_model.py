import pytest
import torch

from fxwidgets import explore
from tests.claims.checking import blamed, claim, colour


@claim("that was six calls")
def each_prompt_is_read_once_and_then_one_token_at_a_time(nb):
    lengths = [call.kwargs["input_ids"].shape[1] for call in nb.calls.inputs]
    assert lengths == [5, 1, 1, 7, 1, 1]


@claim("the prefill has a dynamic `seq`, and the decode step a dynamic `past`")
def there_are_two_programs(nb):
    axes = [(g.input_sets, [axis.name for axis in g.checked]) for g in nb.shown.groups]
    assert axes == [([0, 3], ["seq"]), ([1, 2, 4, 5], ["past"])]


@claim("the cache go in as `past` and come out as `past+1`")
def the_cache_grows_by_one(nb):
    decode = nb.shown.modules[""].calls[1]
    lengths = [
        {tensor.dims[2] for tensor in side if tensor.name.endswith(".keys")}
        for side in (decode.inputs, decode.outputs)
    ]
    assert lengths == [{"past"}, {"past+1"}]


# The explorer registers the class for the rest of the process.
@claim("Plain `torch.export` fails on this model", at="that was six calls")
def the_cache_is_no_pytree(nb):
    args, kwargs = nb.calls.inputs[1].copy()
    with pytest.raises(Exception, match="DynamicCache"):
        torch.export.export(nb.model, args, kwargs)


@claim("That is a *limit* of this export, so the card is amber")
def loading_needs_the_registration(nb):
    (limit,) = nb.shown.limits
    assert "must first register `DynamicCache`" in limit.text
    assert (colour(nb.shown), nb.shown.compared) == ("amber", True)
    assert all("register" in group.script for group in nb.shown.groups)


@claim("this 6.7-billion-parameter Llama takes no memory", below=True)
def the_llama_has_no_weights(nb):
    assert round(nb.shown.modules[""].parameters / 1e9, 1) == 6.7
    assert all(weight.is_meta for weight in nb.llama.parameters())


@claim("The fault is found, with no weights at all")
def the_check_is_blamed(nb):
    line = 'assert torch.isfinite(y).all(), "the activations overflowed"'
    assert blamed(nb.shown) == [("model.layers.31.mlp", line)]
    assert not nb.shown.compared


@claim("the card is amber: without weights, results were not compared")
def an_export_without_weights_is_amber(nb):
    report = explore(nb.layer.mlp.inner, nb.hidden, decompose=False, progress=False)
    assert (report.outcome, colour(report)) == ("ok", "amber")
