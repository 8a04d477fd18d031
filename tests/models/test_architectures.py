"""Folders in safetensors against Transformers and timm: real ones, and small variants."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import timm
import tiny_models
import torch
import transformers
from harness import Server
from huggingface_hub import snapshot_download
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError
from PIL import Image
from tiny_models import difference, heads_of, read_config, sample_inputs

TOLERANCE = 1e-4
OUTPUTS = ("logits", "start_logits", "end_logits", "last_hidden_state")
TEXTS = [
    "A cat sleeps.",
    "Grüße aus Zürich, 東京 and São Paulo, where a typed <pad> or [SEP] is a token too.",
    "Wolfgang lives in Berlin, and has worked for the United Nations since 1997. " * 14,
]


def load_judge(folder):
    """The class that the config names, but the bare encoder in place of one that predicts words."""
    config = read_config(folder)
    if "pretrained_cfg" in config:
        return timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
    name = config["architectures"][0]
    has_head = name.endswith(("Classification", "QuestionAnswering"))
    judge = getattr(transformers, name) if has_head else transformers.AutoModel
    model, report = judge.from_pretrained(folder, dtype=torch.float32, output_loading_info=True)
    assert [key for key in report["missing_keys"] if not re.search("pooler|_tracked", key)] == []
    return model.eval()


@torch.no_grad()
def judge_outputs(judge, inputs):
    tensors = {name: torch.from_numpy(array) for name, array in inputs.items()}
    if not isinstance(judge, transformers.PreTrainedModel):
        pixels = tensors["pixel_values"]
        if judge.num_classes:
            return {"logits": judge(pixels).numpy()}
        features = judge.forward_features(pixels)
        return {"last_hidden_state": features.numpy(), "pooler_output": judge(pixels).numpy()}
    outputs = judge(**tensors)
    names = (*OUTPUTS, "pooler_output") if "pixel_values" in inputs else OUTPUTS
    return {name: outputs[name].numpy() for name in names if name in outputs}


def check(folder, *requests):
    judge = load_judge(folder)
    with Server(folder) as server:
        (name,) = (each["id"] for each in server.get("/v1/models").json()["data"])
        for inputs in requests:
            error = difference(server.infer(name, inputs), judge_outputs(judge, inputs), inputs)
            print(f"{name}: {error:.1e}")
            assert error <= TOLERANCE
        assert "zeros" not in server.log


# ---- Real models


def download(name):
    try:
        patterns = ["*.json", "vocab.txt", "merges.txt", "model.safetensors"]
        return Path(snapshot_download(name, allow_patterns=patterns))
    except (HfHubHTTPError, LocalEntryNotFoundError) as error:
        pytest.skip(f"{name} could not be downloaded: {error}")


@pytest.mark.parametrize(
    "name",
    [
        "sentence-transformers/all-MiniLM-L6-v2",
        "sentence-transformers/all-mpnet-base-v2",
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        "cross-encoder/ms-marco-MiniLM-L6-v2",
        "google-bert/bert-base-uncased",
        "google-bert/bert-base-cased",
        "google-bert/bert-base-multilingual-cased",
        "distilbert/distilbert-base-uncased",
        "distilbert/distilbert-base-cased-distilled-squad",
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "dslim/bert-base-NER",
        "FacebookAI/roberta-base",
        "FacebookAI/xlm-roberta-base",
        "answerdotai/ModernBERT-base",
    ],
)
def test_a_real_model_of_texts(name):
    folder = download(name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    options = {"padding": True, "return_tensors": "np", "return_token_type_ids": True}
    batches = [tokenizer(TEXTS, **options), tokenizer(TEXTS[:1], TEXTS[1:2], **options)]
    check(folder, *({key: batch[key] for key in sample_inputs(folder)} for batch in batches))


@pytest.mark.parametrize(
    "name",
    [
        "google/vit-base-patch16-224",
        "facebook/dinov2-small",
        "microsoft/resnet-50",
        "timm/resnet18.a1_in1k",
        "timm/resnet50.a1_in1k",
    ],
)
def test_a_real_model_of_pictures(name, photos):
    def pixels(size):
        arrays = [np.asarray(Image.open(photo).resize(size), np.float32) for photo in photos]
        return {"pixel_values": np.stack(arrays).transpose(0, 3, 1, 2) / 64 - 2}

    sizes = [(224, 224)] if "vit" in name else [(224, 224), (301, 150)]
    check(download(name), *map(pixels, sizes))


# ---- Small ones, as Transformers and timm save them


def shake(model):
    """A new model's biases are 0, its scales are 1 and its layers do next to nothing."""
    torch.manual_seed(0)
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point():
            spread = 0.1 if tensor.ndim == 1 else max(tensor[0].numel(), 1) ** -0.5
            is_scale = tensor.ndim == 1 and not name.endswith(("bias", "running_mean"))
            tensor.normal_(is_scale, spread)
    return model


def save_small(folder, kind, head, keys, **options):
    settings = tiny_models.make_config(kind, head, 3, keys)
    config = transformers.AutoConfig.for_model(**settings)
    model = shake(getattr(transformers, config.architectures[0])(config))
    model.to(options.pop("dtype", torch.float32)).save_pretrained(folder, **options)
    return folder


def rope(theta, **more):
    return {"rope_type": "default", "rope_theta": theta, **more}


CLASSIFIER = "ForSequenceClassification"
PICTURE_CLASSIFIER = "ForImageClassification"
ACTIVATIONS = (
    "gelu_python gelu_accurate gelu_fast gelu_new gelu_python_tanh gelu_pytorch_tanh quick_gelu "
    "silu swish hardswish leaky_relu linear mish relu sigmoid tanh"
)
BIASES = dict.fromkeys(["attention_bias", "mlp_bias", "norm_bias", "classifier_bias"], True)
THETAS = {"full_attention": rope(50.0), "sliding_attention": rope(7.0)}
VARIANTS = [
    *(
        (kind, head, {})
        for kind in tiny_models.ARCHITECTURES
        for head in heads_of(kind)
        if kind != "timm"
    ),
    *(("bert", "Model", {"hidden_act": name}) for name in ACTIVATIONS.split()),
    *((kind, "ForMaskedLM", {}) for kind in ("bert", "roberta", "mpnet", "modernbert", "gte")),
    ("bert", "ForPreTraining", {"layer_norm_eps": 0.1}),
    ("bert", CLASSIFIER, {"type_vocab_size": 1, "id2label": {"0": "score"}}),
    ("bert", "Model", {"type_vocab_size": 5, "num_attention_heads": 1, "hidden_size": 7}),
    ("roberta", "Model", {"type_vocab_size": 2, "pad_token_id": 0}),
    ("roberta", "Model", {"pad_token_id": 3}),
    ("electra", CLASSIFIER, {"embedding_size": 32, "hidden_act": "relu"}),
    ("distilbert", "Model", {"activation": "relu", "sinusoidal_pos_embds": True}),
    ("distilbert", "Model", {"layer_norm_eps": 0.1}),
    ("mpnet", "Model", {"pad_token_id": 0, "max_position_embeddings": 200}),
    ("modernbert", CLASSIFIER, {"classifier_pooling": "mean", "classifier_activation": "silu"}),
    ("modernbert", CLASSIFIER, {**BIASES, "norm_eps": 0.1, "hidden_activation": "relu"}),
    ("modernbert", "Model", {"rope_parameters": THETAS, "local_attention": 9}),
    ("modernbert", "Model", {"layer_types": ["sliding_attention", "full_attention"]}),
    ("modernbert", "Model", {"num_hidden_layers": 5, "global_attn_every_n_layers": 2}),
    ("nomic_bert", "Model", {"head_dim": 6, "hidden_act": "gelu"}),
    ("gte", "Model", {"rope_parameters": rope(90.0, rope_type="linear", factor=1.5)}),
    ("gte", "Model", {"type_vocab_size": 0}),
    ("qwen3", "ForCausalLM", {"num_key_value_heads": 1, "rms_norm_eps": 0.1}),
    ("qwen3", "Model", {"num_key_value_heads": 4, "attention_bias": True}),
    ("vit", PICTURE_CLASSIFIER, {"qkv_bias": False, "num_channels": 1, "head_dim": 5}),
    ("vit", "Model", {"image_size": [24, 35], "patch_size": [8, 4]}),
    ("vit", "Model", {"pooler_output_size": 5, "pooler_act": "relu"}),
    ("dinov2", PICTURE_CLASSIFIER, {"use_swiglu_ffn": True, "qkv_bias": False}),
    ("dinov2", "Model", {"mlp_ratio": 2, "image_size": 16, "use_mask_token": False}),
    ("dinov2_with_registers", "Model", {"image_size": 100, "num_register_tokens": 0}),
    ("resnet", PICTURE_CLASSIFIER, {"layer_type": "basic", "embedding_size": 16}),
    ("resnet", "Model", {"downsample_in_first_stage": True, "downsample_in_bottleneck": True}),
    ("resnet", "Model", {"layer_type": "basic", "downsample_in_bottleneck": True}),
    ("resnet", "Model", {"hidden_act": "silu", "num_channels": 1}),
]


def requests_for(folder):
    longest = min(read_config(folder).get("max_position_embeddings", 130) - 4, 150)
    shapes = [((longest, 5, 12), (35, 50)), ((1,), 40)]
    return [sample_inputs(folder, lengths, side) for lengths, side in shapes]


@pytest.mark.parametrize(("kind", "head", "keys"), VARIANTS, ids=str)
def test_a_variant(tmp_path, kind, head, keys):
    folder = save_small(tmp_path / "small", kind, head, keys)
    check(folder, *requests_for(folder))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64], ids=str)
def test_shards_of_another_type(tmp_path, dtype):
    folder = save_small(
        tmp_path / "small", "bert", CLASSIFIER, {}, dtype=dtype, max_shard_size=9000
    )
    assert len(list(folder.glob("*.safetensors"))) > 2
    check(folder, *requests_for(folder))


def test_the_keys_of_an_older_modernbert(tmp_path):
    folder = save_small(tmp_path / "small", "modernbert", "Model", {"num_hidden_layers": 4})
    config = read_config(folder)
    del config["rope_parameters"], config["layer_types"]
    config |= {"global_rope_theta": 50.0, "local_rope_theta": 7.0, "global_attn_every_n_layers": 2}
    (folder / "config.json").write_text(json.dumps(config))
    check(folder, *requests_for(folder))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("resnet18", {"num_classes": 0}),
        ("resnet18", {"num_classes": 4, "in_chans": 1}),
        *(
            (name, {"num_classes": 4})
            for name in ("resnet26", "resnet34", "resnet101", "resnet152")
        ),
        *((f"wide_resnet{depth}_2", {"num_classes": 4}) for depth in (50, 101)),
        *((f"resnext{size}d", {}) for size in ("50_32x4", "101_32x4", "101_32x8", "101_64x4")),
    ],
    ids=str,
)
def test_a_network_of_timm(tmp_path, name, options):
    model, channels = shake(timm.create_model(name, **options)).eval(), options.get("in_chans", 3)
    timm.models._hub.save_for_hf(model, tmp_path / name, safe_serialization=True)
    inputs = {"pixel_values": torch.randn(2, channels, 64, 45).numpy()}
    with Server(tmp_path / name) as server:
        actual = server.infer(name, inputs)
    assert difference(actual, judge_outputs(model, inputs), inputs) <= TOLERANCE


# ---- The judge of the quick tests


@pytest.mark.parametrize("kind", tiny_models.ARCHITECTURES)
def test_the_numpy_networks_agree_with_their_originals(tmp_path, kind):
    for head in heads_of(kind):
        keys = {"widths": [64, 128, 256, 512]} if kind == "timm" else {}
        folder = tiny_models.write_model(tmp_path / head, kind, head, **keys)
        inputs = sample_inputs(folder)
        expected = judge_outputs(load_judge(folder), inputs)
        assert difference(tiny_models.reference(folder, inputs), expected, inputs) <= 1e-5
