"""The architectures of Hugging Face folders in plain NumPy, as a judge that needs no PyTorch.

A network asks for each weight with its shape and a fitting distribution. So the same code that
computes an answer from a file can also make up the file.
"""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

ACTIVATIONS = {
    "gelu": lambda x: x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2,
    "gelu_new": lambda x: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
    "relu": lambda x: np.maximum(x, 0),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "tanh": np.tanh,
}


class Module:
    """The weights whose names start alike."""

    def __init__(self, config, source, scope=""):
        self.config, self.source, self.scope = config, source, scope

    def __truediv__(self, name):
        return Module(self.config, self.source, f"{self.scope}{name}.")

    def weight(self, name, shape, mean=0.0, spread=1.0):
        return self.source(self.scope + name, shape, mean, spread).astype(np.float64)

    def table(self, name, rows, width):
        return self.weight(f"{name}.weight", (rows, width))

    def linear(self, name, x, width, bias=True):
        y = x @ self.weight(f"{name}.weight", (width, x.shape[-1]), 0, x.shape[-1] ** -0.5).T
        return y + self.weight(f"{name}.bias", (width,), 0, 0.2) if bias else y

    def norm(self, name, x, epsilon, bias=True):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + epsilon)
        x = x * self.weight(f"{name}.weight", x.shape[-1:], 1, 0.2)
        return x + self.weight(f"{name}.bias", x.shape[-1:], 0, 0.2) if bias else x

    def rms_norm(self, name, x):
        scale = self.weight(f"{name}.weight", x.shape[-1:], 1, 0.2)
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * scale

    def convolve(self, name, x, width, side, stride, pad):
        shape = (width, x.shape[1], side, side)
        kernel = self.weight(f"{name}.weight", shape, 0, math.prod(shape[1:]) ** -0.5)
        return np.einsum("bchwyx,ocyx->bohw", windows(x, side, stride, pad), kernel, optimize=True)


def windows(x, side, stride, pad):
    x = np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)])
    return sliding_window_view(x, (side, side), (2, 3))[:, :, ::stride, ::stride]


# ---- Attention -----------------------------------------------------------------------------------


def rotate(x, theta):
    """Each pair of a head is a complex number."""
    half = x.shape[-1] // 2
    angles = np.arange(x.shape[1])[:, None, None] * theta ** (-np.arange(half) / half)
    turned = (x[..., :half] + 1j * x[..., half:]) * np.exp(1j * angles)
    return np.concatenate([turned.real, turned.imag], -1)


def attend(q, k, v, heads, bias=0.0, theta=None):
    q, k, v = (each.reshape(*each.shape[:2], heads, -1) for each in (q, k, v))
    if theta:
        q, k = rotate(q, theta), rotate(k, theta)
    scores = np.einsum("bqhd,bkhd->bhqk", q, k) / math.sqrt(q.shape[-1]) + bias
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    y = np.einsum("bhqk,bkhd->bqhd", weights / weights.sum(-1, keepdims=True), v)
    return y.reshape(*y.shape[:2], -1)


def hide(is_hidden):
    return np.where(is_hidden, -1e9, 0)


def padding_bias(inputs):
    return hide(inputs["attention_mask"][:, None, None, :] == 0)


def distances(length):
    return np.arange(length) - np.arange(length)[:, None]


# ---- Encoders of texts ---------------------------------------------------------------------------

# Q, K, V, the output, its norm, the two layers that feed forward, and their norm.
BERT_LAYER = (
    "attention.self.query attention.self.key attention.self.value attention.output.dense "
    "attention.output.LayerNorm intermediate.dense output.dense output.LayerNorm"
)
MPNET_LAYER = (
    "attention.attn.q attention.attn.k attention.attn.v attention.attn.o "
    "attention.LayerNorm intermediate.dense output.dense output.LayerNorm"
)
DISTILBERT_LAYER = (
    "attention.q_lin attention.k_lin attention.v_lin attention.out_lin "
    "sa_layer_norm ffn.lin1 ffn.lin2 output_layer_norm"
)
DISTILBERT_KEYS = {
    "dim": "hidden_size",
    "n_heads": "num_attention_heads",
    "n_layers": "num_hidden_layers",
    "hidden_dim": "intermediate_size",
    "activation": "hidden_act",
}


def bert_embeddings(module, inputs):
    config, ids = module.config, inputs["input_ids"]
    width = config.get("embedding_size", config["hidden_size"])
    places = np.arange(ids.shape[1])
    if config["model_type"] in ("roberta", "xlm-roberta", "camembert", "mpnet"):
        is_real = ids != config["pad_token_id"]
        places = is_real.cumsum(1) * is_real + config["pad_token_id"]
    x = module.table("word_embeddings", config["vocab_size"], width)[ids]
    if "rope_parameters" not in config:
        x += module.table("position_embeddings", config["max_position_embeddings"], width)[places]
    if config.get("type_vocab_size"):
        types = module.table("token_type_embeddings", config["type_vocab_size"], width)
        x += types[inputs.get("token_type_ids", 0)]
    return x


def mpnet_bias(module, length):
    apart = distances(length)
    far = np.minimum(15, 2 + 2 * np.log2(np.maximum(abs(apart), 1))).astype(int)
    buckets = np.where(abs(apart) < 8, abs(apart), far) + 16 * (apart > 0)
    table = module.table("relative_attention_bias", 32, module.config["num_attention_heads"])
    return table[buckets].transpose(2, 0, 1)


def bert(module, inputs):
    config, kind = module.config, module.config["model_type"]
    width, epsilon = config["hidden_size"], config.get("layer_norm_eps", 1e-12)
    x = module.norm("embeddings.LayerNorm", bert_embeddings(module / "embeddings", inputs), epsilon)
    if x.shape[-1] != width:
        x = module.linear("embeddings_project", x, width)
    stack = module / ("transformer" if kind == "distilbert" else "encoder")
    bias = padding_bias(inputs) + (mpnet_bias(stack, x.shape[1]) if kind == "mpnet" else 0)
    names = {"mpnet": MPNET_LAYER, "distilbert": DISTILBERT_LAYER}.get(kind, BERT_LAYER)
    *qkv, output, first_norm, up, down, second_norm = names.split()
    activation = ACTIVATIONS[config.get("hidden_act", "gelu")]
    for i in range(config["num_hidden_layers"]):
        layer = stack / "layer" / i
        q, k, v = (layer.linear(name, x, width) for name in qkv)
        y = attend(q, k, v, config["num_attention_heads"], bias)
        x = layer.norm(first_norm, x + layer.linear(output, y, width), epsilon)
        y = activation(layer.linear(up, x, config["intermediate_size"]))
        x = layer.norm(second_norm, x + layer.linear(down, y, width), epsilon)
    return x


def modernbert(module, inputs):
    config, width = module.config, module.config["hidden_size"]
    x = module.table("embeddings.tok_embeddings", config["vocab_size"], width)[inputs["input_ids"]]
    x = module.norm("embeddings.norm", x, 1e-5, False)
    window = hide(abs(distances(x.shape[1])) > config["local_attention"] // 2)
    for i in range(config["num_hidden_layers"]):
        layer, is_local = module / "layers" / i, i % 3 != 0
        y = layer.norm("attn_norm", x, 1e-5, False) if i else x
        q, k, v = np.split(layer.linear("attn.Wqkv", y, 3 * width, False), 3, -1)
        bias = padding_bias(inputs) + window * is_local
        y = attend(q, k, v, config["num_attention_heads"], bias, 1e4 if is_local else 16e4)
        x = x + layer.linear("attn.Wo", y, width, False)
        y = layer.norm("mlp_norm", x, 1e-5, False)
        gate, y = np.split(layer.linear("mlp.Wi", y, 2 * config["intermediate_size"], False), 2, -1)
        x = x + layer.linear("mlp.Wo", ACTIVATIONS["gelu"](gate) * y, width, False)
    return module.norm("final_norm", x, 1e-5, False)


def nomic_or_gte(module, inputs):
    config, is_gte = module.config, module.config["model_type"] == "gte"
    width, inner = config["hidden_size"], config["intermediate_size"]
    x = bert_embeddings(module / "embeddings", inputs)
    x = module.norm("embeddings.LayerNorm" if is_gte else "emb_ln", x, 1e-12)
    gte = "attention.qkv_proj attention.o_proj attn_ln mlp.down_proj mlp_ln"
    nomic = "attn.Wqkv attn.out_proj norm1 mlp.fc2 norm2"
    qkv, output, first_norm, down, second_norm = (gte if is_gte else nomic).split()
    heads, theta = config["num_attention_heads"], config["rope_parameters"]["rope_theta"]
    for i in range(config["num_hidden_layers"]):
        layer = module / ("encoder.layer" if is_gte else "encoder.layers") / i
        q, k, v = np.split(layer.linear(qkv, x, 3 * width, is_gte), 3, -1)
        y = attend(q, k, v, heads, padding_bias(inputs), theta)
        x = layer.norm(first_norm, x + layer.linear(output, y, width, is_gte), 1e-12)
        if is_gte:
            up, gate = np.split(layer.linear("mlp.up_gate_proj", x, 2 * inner, False), 2, -1)
        else:
            up, gate = (layer.linear(name, x, inner, False) for name in ("mlp.fc11", "mlp.fc12"))
        y = up * ACTIVATIONS["gelu" if is_gte else "silu"](gate)
        x = layer.norm(second_norm, x + layer.linear(down, y, width, is_gte), 1e-12)
    return x


def qwen3(module, inputs):
    config, width = module.config, module.config["hidden_size"]
    heads, size = config["num_attention_heads"], config["head_dim"]
    x = module.table("embed_tokens", config["vocab_size"], width)[inputs["input_ids"]]
    bias = padding_bias(inputs) + hide(distances(x.shape[1]) > 0)

    def project(attention, part, y, count):
        y = attention.linear(f"{part}_proj", y, count * size, False).reshape(*y.shape[:2], -1, size)
        y = y if part == "v" else attention.rms_norm(f"{part}_norm", y)
        return y.repeat(heads // count, 2)

    for i in range(config["num_hidden_layers"]):
        layer = module / "layers" / i
        y, shared = layer.rms_norm("input_layernorm", x), config["num_key_value_heads"]
        q, k, v = (project(layer / "self_attn", p, y, heads if p == "q" else shared) for p in "qkv")
        y = attend(q, k, v, heads, bias, config["rope_parameters"]["rope_theta"])
        x = x + layer.linear("self_attn.o_proj", y, width, False)
        y, inner = layer.rms_norm("post_attention_layernorm", x), config["intermediate_size"]
        gate, up = (layer.linear(f"mlp.{part}_proj", y, inner, False) for part in ("gate", "up"))
        x = x + layer.linear("mlp.down_proj", ACTIVATIONS["silu"](gate) * up, width, False)
    return module.rms_norm("norm", x)


# ---- Encoders of pictures ------------------------------------------------------------------------


def cubic(distance, a):
    if distance <= 1:
        return ((a + 2) * distance - (a + 3)) * distance**2 + 1
    return a * (distance - 1) * (distance - 2) ** 2 if distance < 2 else 0


def cubic_matrix(old, new, smooths):
    """Plainly, the edges repeat. To smooth, the kernel widens, and is cut off at the edges."""
    matrix = np.zeros((new, old))
    for row in range(new):
        centre = (row + 0.5) * old / new - 0.5
        for tap in range(old) if smooths else range(-2, old + 2):
            distance = abs(centre - tap) / (max(old / new, 1) if smooths else 1)
            matrix[row, min(max(tap, 0), old - 1)] += cubic(distance, -0.5 if smooths else -0.75)
    return matrix / matrix.sum(1, keepdims=True)


def patch_embeddings(module, pixels):
    width, patch = module.config["hidden_size"], module.config["patch_size"]
    side = module.config["image_size"] // patch
    grid = module.convolve("patch_embeddings.projection", pixels, width, patch, patch, 0)
    positions = module.weight("position_embeddings", (1, 1 + side * side, width))
    registers = module.config.get("num_register_tokens", 0)
    rows, columns = (cubic_matrix(side, size, registers > 0) for size in grid.shape[2:])
    grid += np.einsum("hy,wx,yxc->chw", rows, columns, positions[0, 1:].reshape(side, side, width))
    patches = grid.reshape(len(grid), width, -1).transpose(0, 2, 1)
    patches += module.weight("patch_embeddings.projection.bias", (width,))
    token = module.weight("cls_token", (1, 1, width)) + positions[:, :1]
    if registers:
        token = np.concatenate([token, module.weight("register_tokens", (1, registers, width))], 1)
    return np.concatenate([token.repeat(len(grid), 0), patches], 1)


def vit(module, inputs):
    config, width = module.config, module.config["hidden_size"]
    is_dino = config["model_type"] != "vit"
    epsilon, inner = (1e-6, 4 * width) if is_dino else (1e-12, config["intermediate_size"])
    names = ("layernorm_before", "layernorm_after", "intermediate.dense", "output.dense")
    first_norm, second_norm, up, down = (
        ("norm1", "norm2", "mlp.fc1", "mlp.fc2") if is_dino else names
    )
    x = patch_embeddings(module / "embeddings", inputs["pixel_values"])
    if is_dino:
        module.weight("embeddings.mask_token", (1, width))
    for i in range(config["num_hidden_layers"]):
        layer = module / "encoder.layer" / i
        scales = [layer.weight(f"layer_scale{k}.lambda1", (width,)) if is_dino else 1 for k in "12"]
        y = layer.norm(first_norm, x, epsilon)
        parts = ("query", "key", "value")
        q, k, v = (layer.linear(f"attention.attention.{part}", y, width) for part in parts)
        y = attend(q, k, v, config["num_attention_heads"])
        x = x + scales[0] * layer.linear("attention.output.dense", y, width)
        y = ACTIVATIONS["gelu"](layer.linear(up, layer.norm(second_norm, x, epsilon), inner))
        x = x + scales[1] * layer.linear(down, y, width)
    return module.norm("layernorm", x, epsilon)


def resnet_unit(module, names, x, width, side, stride):
    x = module.convolve(names[0], x, width, side, stride, side // 2)
    members = {"weight": 1, "bias": 0, "running_mean": 0, "running_var": 1}
    scale, shift, mean, variance = (
        (module / names[1]).weight(name, (width,), centre, 0.1)[:, None, None]
        for name, centre in members.items()
    )
    return (x - mean) / np.sqrt(variance + 1e-5) * scale + shift


def resnet(module, inputs):
    """Transformers' with bottlenecks, or timm's resnet18 with an eighth of its channels."""
    config, relu = module.config, ACTIVATIONS["relu"]
    is_timm = "pretrained_cfg" in config
    if is_timm:
        widths = config.get("widths", [8, 16, 32, 64])
        config = {"embedding_size": widths[0], "hidden_sizes": widths, "depths": [2] * 4}

    def names(ours, *timm):
        return timm if is_timm else (f"{ours}.convolution", f"{ours}.normalization")

    stem = names("embedder.embedder", "conv1", "bn1")
    x = resnet_unit(module, stem, inputs["pixel_values"], config["embedding_size"], 7, 2)
    x = windows(relu(x), 3, 2, 1).max((-2, -1))
    for stage, (width, depth) in enumerate(
        zip(config["hidden_sizes"], config["depths"], strict=True)
    ):
        for i in range(depth):
            block = (
                module / (f"layer{stage + 1}" if is_timm else f"encoder.stages.{stage}.layers") / i
            )
            stride, y = 2 if stage and not i else 1, x
            basic = [(width, 3, stride), (width, 3, 1)]
            bottleneck = [(width // 4, 1, 1), (width // 4, 3, stride), (width, 1, 1)]
            for k, sizes in enumerate(basic if is_timm else bottleneck):
                unit = names(f"layer.{k}", f"conv{k + 1}", f"bn{k + 1}")
                y = resnet_unit(block, unit, relu(y), *sizes)
            if x.shape != y.shape:
                shortcut = names("shortcut", "downsample.0", "downsample.1")
                x = resnet_unit(block, shortcut, x, width, 1, stride)
            x = relu(x + y)
    return x


# ---- Heads ---------------------------------------------------------------------------------------


def text_head(top, encoder, head, states):
    config, kind = top.config, top.config["model_type"]
    width, labels = states.shape[-1], len(config.get("id2label", "ab"))
    x, last = states[:, 0] if head.endswith("SequenceClassification") else states, "classifier"
    if kind == "modernbert":
        x = ACTIVATIONS["gelu"](top.linear("head.dense", x, width, False))
        x = top.norm("head.norm", x, 1e-5, False)
    elif head.endswith("QuestionAnswering"):
        last = "qa_outputs"
    elif x.ndim == 2 and kind == "distilbert":
        x = ACTIVATIONS["relu"](top.linear("pre_classifier", x, width))
    elif x.ndim == 2 and kind in ("bert", "nomic_bert", "gte"):
        x = np.tanh(encoder.linear("pooler.dense", x, width))
    elif x.ndim == 2:
        activation = ACTIVATIONS["gelu" if kind == "electra" else "tanh"]
        x, last = activation(top.linear("classifier.dense", x, width)), "classifier.out_proj"
    logits = top.linear(last, x, labels)
    if head.endswith("QuestionAnswering"):
        return {"start_logits": logits[..., 0], "end_logits": logits[..., 1]}
    return {"logits": logits}


def picture_head(top, kind, states):
    labels = len(top.config.get("id2label", [])) or top.config.get("num_classes")
    vector = states.mean((2, 3)) if states.ndim == 4 else states[:, 0]
    if labels:
        if kind.startswith("dinov2"):
            patches = states[:, 1 + top.config.get("num_register_tokens", 0) :]
            vector = np.concatenate([vector, patches.mean(1)], 1)
        name = {"resnet": "classifier.1", "timm": "fc"}.get(kind, "classifier")
        return {"logits": top.linear(name, vector, labels)}
    if kind == "vit":
        vector = np.tanh(top.linear("pooler.dense", vector, vector.shape[1]))
    pooled = vector[..., None, None] if kind == "resnet" else vector
    return {"last_hidden_state": states, "pooler_output": pooled}


ENCODERS = {
    **{"modernbert": modernbert, "nomic_bert": nomic_or_gte, "gte": nomic_or_gte, "qwen3": qwen3},
    **{"vit": vit, "dinov2": vit, "dinov2_with_registers": vit, "resnet": resnet, "timm": resnet},
}


def forward(config, source, prefix, inputs):
    """`source(name, shape, mean, spread)` gives a weight. The encoder's names have the prefix."""
    config = {DISTILBERT_KEYS.get(key, key): value for key, value in config.items()}
    kind = "timm" if "pretrained_cfg" in config else config["model_type"]
    top, encoder = Module(config, source), Module(config, source, prefix)
    states = ENCODERS.get(kind, bert)(encoder, inputs)
    if "pixel_values" in inputs:
        return picture_head(top, kind, states)
    head = config["architectures"][0]
    if head.endswith(("Classification", "QuestionAnswering")):
        return text_head(top, encoder, head, states)
    return {"last_hidden_state": states}
