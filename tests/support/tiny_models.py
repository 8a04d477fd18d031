"""Writes tiny Hugging Face folders with seeded weights, and says what they should answer.

    folder = write_model(path, "bert", "ForSequenceClassification", num_labels=3)
    expected = reference(folder, sample_inputs(folder))

It needs only NumPy. tests/models checks that Transformers and timm open these folders, and agree.
"""

import json
from pathlib import Path

import numpy as np
from numpy_networks import forward

SIZES = {"hidden_size": 32, "num_attention_heads": 4, "num_hidden_layers": 2}
TEXT = {**SIZES, "intermediate_size": 48, "vocab_size": 1000, "max_position_embeddings": 130}
BERT = {**TEXT, "type_vocab_size": 2, "pad_token_id": 0}
ROBERTA = {**TEXT, "type_vocab_size": 1, "pad_token_id": 1, "layer_norm_eps": 1e-5}
DISTILBERT = {
    **{"dim": 32, "n_heads": 4, "n_layers": 2, "hidden_dim": 48},
    **{"vocab_size": 1000, "max_position_embeddings": 130, "pad_token_id": 0},
}
NO_SPECIAL_IDS = dict.fromkeys(["bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"])
MODERNBERT = {**TEXT, **NO_SPECIAL_IDS, "pad_token_id": 0, "local_attention": 6}
ROTARY = {**BERT, "rope_parameters": {"rope_type": "default", "rope_theta": 500.0}}
QWEN3 = {**ROTARY, "type_vocab_size": 0, "head_dim": 16, "num_key_value_heads": 2}
DINOV2 = {**SIZES, "image_size": 40, "patch_size": 8}
REGISTERS = {**DINOV2, "num_register_tokens": 2}
RESNET = {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [1, 2]}
TIMM_ARGUMENTS = {"in_chans": 3, "global_pool": "avg"}
TIMM = {
    **{"input_size": [3, 32, 32], "crop_pct": 0.875, "interpolation": "bicubic"},
    **{"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]},
}

# By model_type: how its classes' names start, the prefix of its encoder's weights, and its config.
ARCHITECTURES = {
    "bert": ("Bert", "bert.", BERT),
    "roberta": ("Roberta", "roberta.", ROBERTA),
    "xlm-roberta": ("XLMRoberta", "roberta.", ROBERTA),
    "camembert": ("Camembert", "roberta.", ROBERTA),
    "electra": ("Electra", "electra.", {**BERT, "embedding_size": 16}),
    "distilbert": ("DistilBert", "distilbert.", DISTILBERT),
    "mpnet": ("MPNet", "mpnet.", {**TEXT, "pad_token_id": 1}),
    "modernbert": ("ModernBert", "model.", MODERNBERT),
    "nomic_bert": ("NomicBert", "nomic_bert.", ROTARY),
    "gte": ("Gte", "gte.", ROTARY),
    "qwen3": ("Qwen3", "model.", QWEN3),
    "vit": ("ViT", "vit.", {**SIZES, "intermediate_size": 48, "image_size": 32, "patch_size": 8}),
    "dinov2": ("Dinov2", "dinov2.", DINOV2),
    "dinov2_with_registers": ("Dinov2WithRegisters", "dinov2_with_registers.", REGISTERS),
    "resnet": ("ResNet", "resnet.", RESNET),
    "timm": (
        "",
        "",
        {"architecture": "resnet18", "model_args": TIMM_ARGUMENTS, "pretrained_cfg": TIMM},
    ),
}
FOR_PICTURES = ("vit", "dinov2", "dinov2_with_registers", "resnet", "timm")


def heads_of(model_type):
    """How the names of its classes end."""
    if model_type in FOR_PICTURES:
        return ["Model", "ForImageClassification"]
    heads = ["Model", "ForSequenceClassification", "ForTokenClassification", "ForQuestionAnswering"]
    return heads[: {"qwen3": 1, "nomic_bert": 3, "gte": 3}.get(model_type, 4)]


# ---- Safetensors ---------------------------------------------------------------------------------

DTYPES = {"F32": "<f4", "F16": "<f2", "F64": "<f8", "BF16": "<u2", "I64": "<i8", "I8": "i1"}


def narrow(array, dtype):
    if dtype == "BF16":
        return (array.astype("<f4").view("<u4") >> 16).astype("<u2")
    return array.astype(DTYPES[dtype])


def write_safetensors(path, tensors, dtype="F32"):
    """Floats become `dtype`. The data starts at an odd offset, as it does in many a real file."""
    header, data = {"__metadata__": {"format": "pt"}}, b""
    for name, array in tensors.items():
        kind = dtype if array.dtype.kind == "f" else f"I{8 * array.itemsize}"
        raw = narrow(array, kind).tobytes()
        offsets = [len(data), len(data) + len(raw)]
        header[name] = {"dtype": kind, "shape": array.shape, "data_offsets": offsets}
        data += raw
    Path(path).write_bytes(join_safetensors(header, data))


def join_safetensors(header, data):
    text = json.dumps(header).encode()
    text += b" " * (1 - len(text) % 2)
    return len(text).to_bytes(8, "little") + text + data


def split_safetensors(path):
    """The header, and the data."""
    raw = Path(path).read_bytes()
    start = 8 + int.from_bytes(raw[:8], "little")
    return json.loads(raw[8:start]), raw[start:]


def read_safetensors(path):
    header, data = split_safetensors(path)
    header.pop("__metadata__", None)
    tensors = {}
    for name, entry in header.items():
        array = np.frombuffer(data[slice(*entry["data_offsets"])], DTYPES[entry["dtype"]])
        if entry["dtype"] == "BF16":
            array = (array.astype("<u4") << 16).view("<f4")
        tensors[name] = array.reshape(entry["shape"])
    return tensors


def write_weights(folder, tensors, dtype="F32", shards=1):
    if shards == 1:
        write_safetensors(folder / "model.safetensors", tensors, dtype)
        return
    places = {}
    for shard in range(shards):
        file = f"model-{shard + 1:05}-of-{shards:05}.safetensors"
        names = list(tensors)[shard::shards]
        write_safetensors(folder / file, {name: tensors[name] for name in names}, dtype)
        places |= dict.fromkeys(names, file)
    index = {"metadata": {}, "weight_map": places}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))


# ---- Folders -------------------------------------------------------------------------------------


def read_config(folder):
    return json.loads((Path(folder) / "config.json").read_text())


def type_of(config):
    return "timm" if "pretrained_cfg" in config else config["model_type"]


def make_config(model_type, head, num_labels, keys):
    family, _, config = ARCHITECTURES[model_type]
    if model_type == "timm":
        return {**config, "num_classes": 0 if head == "Model" else num_labels, **keys}
    config = {"model_type": model_type, "architectures": [family + head], **config}
    if head.endswith("Classification"):
        config["id2label"] = {str(i): f"LABEL_{i}" for i in range(num_labels)}
    return config | keys


def make_inputs(config, lengths, side, seed):
    random = np.random.default_rng(seed)
    if type_of(config) in FOR_PICTURES:
        size = config.get("image_size", side) if type_of(config) == "vit" else side
        shape = (len(lengths), config.get("num_channels", 3), *np.broadcast_to(size, 2))
        return {"pixel_values": random.standard_normal(shape, np.float32)}
    mask = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.int64)
    ids = random.integers(2, config["vocab_size"], mask.shape)
    inputs = {"input_ids": np.where(mask, ids, config.get("pad_token_id") or 0)}
    inputs["attention_mask"] = mask
    if config.get("type_vocab_size", 0) > 1:
        inputs["token_type_ids"] = random.integers(0, config["type_vocab_size"], mask.shape) * mask
    return inputs


def sample_inputs(folder, lengths=(21, 5, 12), side=32, seed=0):
    """Texts of these lengths, padded; or as many pictures, of one side or a height and a width."""
    return make_inputs(read_config(folder), lengths, side, seed)


def prefix_of(config):
    is_bare = config.get("architectures", ["Model"])[0].endswith("Model")
    return "" if is_bare else ARCHITECTURES[type_of(config)][1]


def write_model(
    path, model_type="bert", head="Model", *, num_labels=3, seed=0, dtype="F32", shards=1, **keys
):
    """Writes config.json and the weights. `head` ends the class's name; `keys` go in the config."""
    folder, random, tensors = Path(path), np.random.default_rng(seed), {}
    config = make_config(model_type, head, num_labels, keys)

    def invent(name, shape, mean, spread):
        if name not in tensors:
            tensors[name] = (mean + spread * random.standard_normal(shape)).astype(np.float32)
        return tensors[name]

    forward(config, invent, prefix_of(config), make_inputs(config, [2], 32, seed))
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config, indent=2))
    write_weights(folder, tensors, dtype, shards)
    return folder


def reference(folder, inputs):
    """The outputs by name, computed in FP64."""
    config, tensors = read_config(folder), {}
    for path in Path(folder).glob("model*.safetensors"):
        tensors |= read_safetensors(path)
    return forward(config, lambda name, *_: tensors[name], prefix_of(config), inputs)


def difference(actual, expected, inputs):
    """The largest relative L2 error of any row of any output. Padding does not count."""
    assert actual.keys() == expected.keys()
    mask, errors = inputs.get("attention_mask"), []
    for name, wanted in expected.items():
        assert actual[name].shape == wanted.shape
        is_by_token = mask is not None and (wanted.ndim == 3 or name.endswith("_logits"))
        for row in range(len(wanted)):
            kept = mask[row] != 0 if is_by_token else slice(None)
            a, b = actual[name][row][kept], wanted[row][kept]
            errors.append(np.linalg.norm(a - b) / np.linalg.norm(b))
    return np.max(errors)
