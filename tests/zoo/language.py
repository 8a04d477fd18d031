"""Small Transformers models, with seeded weights."""

from pathlib import Path

import torch
import transformers

from tests.zoo import Tensors
from tests.zoo.pretrained import texts, transformer
from tests.zoo.pytorch import seeded

DECODER = {"vocab_size": 30000, "use_cache": False, "initializer_range": 0.1}


def gpt2(folder: Path) -> list[Tensors]:
    config = transformers.GPT2Config(n_embd=64, n_layer=2, n_head=4, **DECODER)
    model = seeded(transformers.GPT2Model, config)
    return transformer(folder, model, texts(), ["last_hidden_state"])


def llama(folder: Path) -> list[Tensors]:
    config = transformers.LlamaConfig(
        hidden_size=64,
        intermediate_size=176,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        **DECODER,
    )
    model = seeded(transformers.LlamaModel, config)
    return transformer(folder, model, texts(), ["last_hidden_state"])


def t5_encoder(folder: Path) -> list[Tensors]:
    config = transformers.T5Config(d_model=64, d_kv=16, d_ff=128, num_layers=2, num_heads=4)
    model = seeded(transformers.T5EncoderModel, config)
    return transformer(folder, model, texts(), ["last_hidden_state"])


def roberta(folder: Path) -> list[Tensors]:
    config = transformers.RobertaConfig(
        hidden_size=64, intermediate_size=128, num_hidden_layers=2, num_attention_heads=4
    )
    model = seeded(transformers.RobertaModel, config)
    return transformer(folder, model, texts(), ["last_hidden_state", "pooler_output"])


def wav2vec2(folder: Path) -> list[Tensors]:
    config = transformers.Wav2Vec2Config(
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=4,
        conv_dim=[48] * 7,
    )
    model = seeded(transformers.Wav2Vec2ForCTC, config)
    samples = [{"input_values": torch.randn(shape)} for shape in ((1, 16000), (3, 9001))]
    return transformer(folder, model, samples, ["logits"])
