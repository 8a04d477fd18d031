"""The models that are checked, in each format, and what is sent to them."""

import json
import os
import shutil
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import tf_files
import tiny_models
from networks import NETWORKS
from onnx_writer import Graph
from operators import FAMILIES, OF_ANY_FLOATS

PRECISIONS = ("fp32", "tf32", "fp16", "bf16")

# A load times every size of batch up to the largest, so the others have that in two precisions.
ALWAYS_BATCHED = ("resnet50", "minilm")


@dataclass
class Subject:
    name: str
    path: Path  # a file, or a folder of them
    config: dict
    feeds: list  # the first two have one shape
    is_network: bool
    ops: set = field(default_factory=lambda: {"MatMul"})
    define: object = None  # what wrote it, if it is in ONNX
    small: bool = False

    def largest_batch(self, machine, precision):
        return machine.batch if precision in ("fp32", "fp16") or self.name in ALWAYS_BATCHED else 2


def length_of(small):
    return 6 if small else 128


def write_onnx(define, path, small, **options):
    graph = Graph(**options)
    if define in NETWORKS:
        define(graph, small)
    else:
        graph.output(list(define(graph)))
    path.write_bytes(graph.serialize())
    return graph


def of_onnx(define, folder, small, halves=False):
    path = folder / f"{define.__name__}{'_halves' * halves}.onnx"
    graph = write_onnx(define, path, small, floats=np.float16 if halves else np.float32)
    if define in NETWORKS:
        feeds = [graph.feeds(seed, N=2, L=length_of(small)) for seed in (0, 1)]
        feeds.append(graph.feeds(2, N=1, L=length_of(small) // 2 + 1))
        config = {}
    else:
        feeds = [graph.feeds(seed) for seed in (0, 1)]
        # The check at load would stop at the first case that is wrong.
        config = {"gpu_check": False, **({"disabled_passes": ["widen_halves"]} if halves else {})}
    return Subject(
        define.__name__, path, config, feeds, define in NETWORKS, graph.ops, define, small
    )


def of_one_shape(subject, batch):
    """A network in ONNX that takes no other, and so loads soon."""
    path = subject.path.with_name(f"{subject.name}-of-{batch}.onnx")
    if not path.exists():
        sizes = {"N": batch, "L": length_of(subject.small)}
        draft = path.with_suffix(f".{os.urandom(4).hex()}")
        write_onnx(subject.define, draft, subject.small, sizes=sizes)
        draft.rename(path)
    return Subject(subject.name, path, {}, [], True)


def of_safetensors(kind, head, folder, small):
    """Each has heads that cuDNN's attention takes, or else a rule of its own for the scores."""
    width = 16 if small else 256
    keys = {"hidden_size": width, "intermediate_size": width, "num_attention_heads": 2}
    keys |= {"num_hidden_layers": 1} if small and kind != "modernbert" else {}
    keys |= {"num_key_value_heads": 1} if kind == "qwen3" else {}
    keys |= {"image_size": 32, "patch_size": 16} if kind == "vit" else {}
    name = f"safetensors_{kind}"
    path = tiny_models.write_model(folder / name, kind, head, dtype="BF16", **keys)
    length = length_of(small)
    lengths = [(length, 2), (3, length), (length // 2 + 1,)]
    feeds = [tiny_models.sample_inputs(path, each, seed=seed) for seed, each in enumerate(lengths)]
    return Subject(name, path, {}, feeds, True)


def of_saved_model(folder, small):
    """A block of MobileNet as TensorFlow writes it: channels last, with variables to restore."""
    random = np.random.default_rng(0)
    side, width = (8, 4) if small else (56, 64)
    shapes = {"stem": (3, 3, 3, width), "each": (3, 3, width, 1), "head": (width, 10)}
    variables = {k: np.float32(random.normal(0, 0.3, shape)) for k, shape in shapes.items()}
    variables["gain"] = np.float32(random.uniform(0.5, 1, width))
    node, same = tf_files.node, {"padding": "SAME", "strides": [1, 2, 2, 1]}
    nodes = [
        tf_files.placeholder("x", (None, side, side, 3)),
        *(node(f"read_{name}", "ReadVariableOp", name) for name in variables),
        node("conv", "Conv2D", "x", "read_stem", **same),
        node("norm", "FusedBatchNormV3", "conv", *["read_gain"] * 4, is_training=False),
        node("clip", "Relu6", "norm"),
        node("depthwise", "DepthwiseConv2dNative", "clip", "read_each", **same),
        node("biased", "BiasAdd", "depthwise", "read_gain"),
        tf_files.const("axes", [1, 2]),
        node("mean", "Mean", "biased", "axes"),
        node("y", "MatMul", "mean", "read_head"),
    ]
    path = tf_files.save(folder / "saved_model", nodes, variables=variables)
    feeds = [{"x": np.float32(random.normal(size=(rows, side, side, 3)))} for rows in (2, 2, 1)]
    return Subject("saved_model", path, {}, feeds, True)


ARCHITECTURES = {
    "bert": "ForSequenceClassification",
    "modernbert": "ForSequenceClassification",
    "qwen3": "Model",
    "vit": "ForImageClassification",
}
IN_ONNX = {define.__name__: define for define in FAMILIES + NETWORKS}
NAMES = [*IN_ONNX, "saved_model", *(f"safetensors_{kind}" for kind in ARCHITECTURES)]


def make_subjects(name, folder, small, precisions):
    """By precision."""
    if name == "saved_model":
        return dict.fromkeys(precisions, of_saved_model(folder, small))
    if name not in IN_ONNX:
        kind = name.partition("_")[2]
        return dict.fromkeys(precisions, of_safetensors(kind, ARCHITECTURES[kind], folder, small))
    subjects = dict.fromkeys(precisions, of_onnx(IN_ONNX[name], folder, small))
    if IN_ONNX[name] in OF_ANY_FLOATS:
        subjects.pop("bf16", None)  # which would narrow none of its nodes
        if "fp16" in precisions:
            subjects["fp16"] = of_onnx(IN_ONNX[name], folder, small, halves=True)
    return subjects


def install(path, folder, config):
    """Makes the folder of a model."""
    folder.mkdir(parents=True)
    if path.is_dir():
        shutil.copytree(path, folder / "1", copy_function=os.link)
    else:
        (folder / "1").mkdir()
        os.link(path, folder / "1" / "model.onnx")
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def on_gpu(machine, subject, precision):
    config = {**subject.config, "devices": [machine.device], "precision": precision}
    if subject.is_network and subject.feeds:
        config["batching"] = {"max_size": subject.largest_batch(machine, precision)}
        config["typical_shapes"] = [{name: each.shape for name, each in subject.feeds[0].items()}]
    return config
