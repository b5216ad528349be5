"""Real models, repaired and then exported by their scripts alone."""

import copy

import pytest
import torch
import transformers

from scripts import zoo
from tests.fixes.repairing import repair

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

ONE_LAYER = zoo.DECODER | {"num_hidden_layers": 1}


def exported_by_script(report, model, example):
    exec(report.export_script(), script := {})
    return script["export"](model, **copy.deepcopy(example))


def assert_same_logits(program, model, example):
    torch.manual_seed(1)
    inputs = {
        name: torch.ones(4, 11, dtype=torch.long)
        if "mask" in name
        else zoo.tokens((4, 11))
        for name in example
    }
    with torch.no_grad():
        torch.testing.assert_close(
            program(**inputs)[0], model(**inputs).logits, atol=1e-4, rtol=1e-3
        )


def test_t5_goes_to_onnx():
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}
    model, sets = zoo.tiny(
        "T5ForConditionalGeneration", zoo.pairs, vocab_size=128, **sizes
    )

    report = repair(model, sets, exporter="onnx", probe=False)

    assert (report.outcome, len(report.fixes)) == ("ok", 1), report
    assert_same_logits(exported_by_script(report, model, sets[0]), model, sets[0])


def test_mixtral_goes_to_onnx_with_other_experts():
    model, sets = zoo.tiny(
        "MixtralForCausalLM", zoo.text, **ONE_LAYER, num_local_experts=4
    )
    before = model.config._experts_implementation

    report = repair(model, sets, exporter="onnx", probe=False)

    assert 'experts_implementation="batched_mm"' in report.fixes[0].code
    assert_same_logits(exported_by_script(report, model, sets[0]), model, sets[0])
    assert model.config._experts_implementation == before


def test_gpt2_decomposes():
    torch.manual_seed(0)
    config = transformers.GPT2Config(vocab_size=128, n_embd=16, n_layer=1, n_head=2)
    model = transformers.GPT2LMHeadModel(config).eval()
    sets = zoo.text(model)

    report = repair(model, sets, decompose=True, probe=False)

    assert [c.kind for fix in report.fixes for c in fix.culprits] == ["view-layout"]
    assert "decomposition-failed" not in [each.rule for each in report.diagnostics]
    program = exported_by_script(report, model, sets[0]).run_decompositions()
    assert_same_logits(program.module(), model, sets[0])
