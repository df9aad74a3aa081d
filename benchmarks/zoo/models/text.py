"""Encoders and decoders of text."""

from typing import Any

from _zoo import pretrained, tokens, untrained
from torch import nn

from toolchain import Case

_SMALL = {"hidden_size": 48, "num_hidden_layers": 2, "num_attention_heads": 3, "intermediate_size": 96}


def from_transformers(name: str, **sizes: Any) -> Case:
    def make() -> nn.Module:
        import transformers

        kind = getattr(transformers, name)
        return kind(kind.config_class(vocab_size=256, **sizes))

    return untrained(make, tokens(12))


def minilm() -> nn.Module:
    from transformers import AutoModel

    return AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2", num_hidden_layers=2, use_kernels=False)


CASES = {
    "bert": from_transformers("BertForSequenceClassification", **_SMALL),
    "llama": from_transformers("LlamaForCausalLM", num_key_value_heads=1, use_cache=False, **_SMALL),
    "gpt2": from_transformers("GPT2LMHeadModel", n_embd=48, n_layer=2, n_head=3, use_cache=False),
    "t5_encoder": from_transformers("T5EncoderModel", d_model=48, d_kv=16, d_ff=96, num_layers=2, num_heads=3),
    "minilm": pretrained(minilm, tokens(16, 2000, 12000)),
    "distilbert": from_transformers("DistilBertForQuestionAnswering", dim=48, n_layers=2, n_heads=3, hidden_dim=96),
}
