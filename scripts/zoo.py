"""The transformers models of ``docs/models.md``, each with its input sets."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import transformers

import fxwidgets

Built = tuple[torch.nn.Module, list[Any]]

VOCABULARY = 128
SIZES = ((2, 6), (3, 9))
TEXT = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
DECODER = TEXT | {"num_key_value_heads": 2}
PAIRED = {
    "vocab_size": VOCABULARY,
    "d_model": 32,
    **{f"{side}_layers": 2 for side in ("encoder", "decoder")},
    **{f"{side}_attention_heads": 4 for side in ("encoder", "decoder")},
    **{f"{side}_ffn_dim": 64 for side in ("encoder", "decoder")},
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "decoder_start_token_id": 1,
}
IMAGE = {k: v for k, v in TEXT.items() if "token" not in k and k != "vocab_size"}
IMAGE |= {"image_size": 32, "patch_size": 8}


def tokens(size: tuple[int, int]) -> torch.Tensor:
    return torch.randint(3, VOCABULARY, size)


def text(_: torch.nn.Module) -> list[Any]:
    return [
        {
            "input_ids": tokens(size),
            "attention_mask": torch.ones(size, dtype=torch.long),
        }
        for size in SIZES
    ]


def ids(_: torch.nn.Module) -> list[Any]:
    return [{"input_ids": tokens(size)} for size in SIZES]


def generation(model: Any) -> list[Any]:
    """The calls of ``generate``: a prefill and two decode steps, for each size."""
    with fxwidgets.record_calls(model) as calls:
        for prompt in text(model):
            model.generate(**prompt, min_new_tokens=3, max_new_tokens=3, pad_token_id=0)
    return calls.inputs


def pairs(model: torch.nn.Module) -> list[Any]:
    return [
        prompt | {"decoder_input_ids": tokens((batch, length - 2))}
        for prompt, (batch, length) in zip(text(model), SIZES, strict=True)
    ]


def images(side: int, _: torch.nn.Module) -> list[Any]:
    return [{"pixel_values": torch.randn(batch, 3, side, side)} for batch, _ in SIZES]


def waves(_: torch.nn.Module) -> list[Any]:
    return [{"input_values": torch.randn(b, 100 * length)} for b, length in SIZES]


def speech(model: Any) -> list[Any]:
    frames = model.config.num_mel_bins, 2 * model.config.max_source_positions
    return [
        {
            "input_features": torch.randn(size[0], *frames),
            "decoder_input_ids": tokens(size),
        }
        for size in SIZES
    ]


def tiny(name: str, inputs: Callable[[Any], list[Any]], **settings: Any) -> Built:
    torch.manual_seed(0)
    cls = getattr(transformers, name)
    model = cls(cls.config_class(**settings)).eval()
    return model, inputs(model)


def pretrained(name: str, repository: str, inputs: Callable[[Any], list[Any]]) -> Built:
    torch.manual_seed(0)
    model = getattr(transformers, name).from_pretrained(repository)
    return model, inputs(model)


_EXPERTS = {"num_experts_per_tok": 2}
_T5 = {"vocab_size": VOCABULARY, "d_model": 32, "d_kv": 8, "d_ff": 64}
_T5 |= {"num_layers": 2, "num_heads": 4}
_NO_ATTENTION = {k: v for k, v in TEXT.items() if "att" not in k}
_SMALL_WAVES = {"conv_dim": (16, 16), "conv_stride": (5, 2), "conv_kernel": (10, 3)}
_TINY: dict[str, list[tuple[str, Callable[[Any], list[Any]], dict[str, Any]]]] = {
    "Decoder": [
        ("LlamaForCausalLM", generation, DECODER),
        ("MistralForCausalLM", generation, DECODER),
        ("Phi3ForCausalLM", generation, DECODER),
        ("Qwen2ForCausalLM", generation, DECODER),
        ("Gemma2ForCausalLM", generation, DECODER | {"head_dim": 8}),
        ("GPT2LMHeadModel", generation, {k: v for k, v in TEXT.items() if k[0] != "i"}),
        ("GPTNeoXForCausalLM", generation, TEXT),
        ("OPTForCausalLM", generation, TEXT | {"ffn_dim": 64}),
    ],
    "Encoder": [
        ("BertModel", text, TEXT),
        ("RobertaModel", text, TEXT),
        ("DistilBertModel", text, TEXT | {"hidden_dim": 64}),
        ("DebertaV2Model", text, TEXT),
        ("LongformerModel", text, TEXT | {"attention_window": 4}),
    ],
    "Encoder-decoder": [
        ("T5ForConditionalGeneration", pairs, _T5),
        ("BartForConditionalGeneration", pairs, PAIRED),
    ],
    "Mixture of experts": [
        ("MixtralForCausalLM", text, DECODER | _EXPERTS | {"num_local_experts": 4}),
        (
            "Qwen2MoeForCausalLM",
            text,
            DECODER
            | _EXPERTS
            | {"num_experts": 4, "moe_intermediate_size": 32}
            | {"shared_expert_intermediate_size": 32},
        ),
        (
            "SwitchTransformersForConditionalGeneration",
            pairs,
            _T5
            | {"num_decoder_layers": 2, "num_experts": 4}
            | {"num_sparse_encoder_layers": 1, "num_sparse_decoder_layers": 1},
        ),
    ],
    "Recurrent": [
        ("MambaForCausalLM", text, _NO_ATTENTION),
        ("RwkvForCausalLM", ids, _NO_ATTENTION),
    ],
    "Vision": [
        ("ViTModel", partial(images, 32), IMAGE),
        ("CLIPVisionModel", partial(images, 32), IMAGE),
        (
            "ResNetModel",
            partial(images, 32),
            {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]},
        ),
        (
            "ConvNextModel",
            partial(images, 32),
            {"num_stages": 2, "hidden_sizes": [8, 16], "depths": [1, 1]},
        ),
    ],
    "Audio": [
        ("Wav2Vec2Model", waves, TEXT | _SMALL_WAVES),
        (
            "WhisperForConditionalGeneration",
            speech,
            PAIRED | {"num_mel_bins": 8, "max_source_positions": 10},
        ),
    ],
}
_PRETRAINED = [
    ("GPT2LMHeadModel", "distilbert/distilgpt2", generation),
    ("BertModel", "google-bert/bert-base-uncased", text),
    ("T5ForConditionalGeneration", "google-t5/t5-small", pairs),
    ("WhisperForConditionalGeneration", "openai/whisper-tiny", speech),
    ("ResNetForImageClassification", "microsoft/resnet-50", partial(images, 224)),
]

ZOO: dict[str, tuple[str, Callable[[], Built]]] = {
    name: (family, partial(tiny, name, inputs, **settings))
    for family, members in _TINY.items()
    for name, inputs, settings in members
} | {entry[1]: ("Pretrained", partial(pretrained, *entry)) for entry in _PRETRAINED}
