"""Real transformers architectures at toy size, for tests and benchmarks."""

import torch
import transformers
from transformers.models.llama.modeling_llama import LlamaAttention

VOCABULARY = 128


def built(cls, config):
    """A seeded model in eval mode, leaving the global random state alone."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return cls(config).eval()


def llama(layers=2, **overrides):
    settings = {
        "vocab_size": VOCABULARY,
        "hidden_size": 64,
        "intermediate_size": 128,
        "num_hidden_layers": layers,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
    }
    config = transformers.LlamaConfig(**settings | overrides)
    return built(transformers.LlamaForCausalLM, config)


class CheckedAttention(LlamaAttention):
    def forward(self, hidden_states, **kwargs):
        assert not hidden_states.isnan().any()  # <- fault
        return super().forward(hidden_states, **kwargs)


def token_sets(sizes=((2, 6), (3, 9))):
    """Keyword arguments for a language model, one set for each (batch, length)."""
    generator = torch.Generator().manual_seed(0)
    return [
        {"input_ids": torch.randint(VOCABULARY, size, generator=generator)}
        for size in sizes
    ]


def gpt2(layers=2, **overrides):
    settings = {"vocab_size": VOCABULARY, "n_embd": 32, "n_layer": layers, "n_head": 4}
    tokens = {"bos_token_id": 1, "eos_token_id": 2}
    config = transformers.GPT2Config(**settings | tokens | overrides)
    return built(transformers.GPT2LMHeadModel, config)


def t5_encoder(**overrides):
    settings = {"vocab_size": VOCABULARY, "d_model": 32, "d_kv": 8, "d_ff": 64}
    config = transformers.T5Config(**settings | overrides, num_layers=2, num_heads=4)
    return built(transformers.T5EncoderModel, config)
