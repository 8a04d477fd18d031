"""Real models, as ONNX Runtime's optimizers and quantizers rewrite them, against ONNX Runtime."""

import json
import shutil
from functools import partial

import numpy as np
import onnx
import onnxruntime
import pytest
from harness import Server, in_parallel, run
from huggingface_hub import hf_hub_download
from onnxruntime.quantization import QuantFormat
from text_requests import embed, tensors_of
from tokenizers import Tokenizer

from tests import zoo
from tests.zoo.optimized import WITH_TABLES, fuse, save_session, to_blocks, to_int8, to_nf4

O2 = partial(fuse, enable_embed_layer_norm=False)
O3 = partial(O2, enable_gelu_approximation=True)
EXACT, HALVES = 1e-4, 3e-3
# One value that rounds the other way spreads, as in the zoo.
ROUNDED, BLOCKS = zoo.tolerance("minilm_dynamic_int8"), zoo.tolerance("minilm_4bit_int8")

# The model, the tools in turn, an operator that they must have written, and the tolerance.
MINILM = {
    "o1": ([partial(save_session, level="BASIC")], "MatMul", EXACT),
    "extended": ([save_session], "FusedMatMul", EXACT),
    "o2": ([O2], "Attention", EXACT),
    "o3": ([O3], "FastGelu", EXACT),
    "o4": ([partial(O3, fp16=True)], "SkipLayerNormalization", HALVES),
    "embeddings": ([fuse], "EmbedLayerNormalization", EXACT),
    "heads": ([partial(fuse, level=0, use_multi_head_attention=True)], "MultiHeadAttention", EXACT),
    "int8": ([fuse, partial(to_int8, per_channel=True)], "QAttention", ROUNDED),
    "int8_extended": ([to_int8, save_session], "MatMulIntegerToFloat", ROUNDED),
    "4bit": ([partial(to_blocks, **WITH_TABLES)], "GatherBlockQuantized", EXACT),
    "4bit_fused": ([fuse, partial(to_blocks, block_size=128)], "MatMulNBits", EXACT),
    "4bit_rounded": ([partial(to_blocks, accuracy_level=4)], "MatMulNBits", BLOCKS),
    "4bit_qdq": (
        [partial(to_blocks, opset=21, quant_format=QuantFormat.QDQ)],
        "DequantizeLinear",
        EXACT,
    ),
    "8bit": ([partial(to_blocks, bits=8)], "MatMulNBits", EXACT),
    "nf4": ([to_nf4], "MatMulBnb4", EXACT),
}
FORMS = {f"minilm-{name}": ("minilm", *form) for name, form in MINILM.items()} | {
    f"{model}-{operator}": (f"{model}_torchscript", tools, operator, tolerance)
    for model, tools, operator, tolerance in [
        ("roberta", [fuse], "SkipLayerNormalization", EXACT),
        ("roberta", [save_session], "FusedGemm", EXACT),
        ("gpt2", [partial(fuse, kind="gpt2")], "FastGelu", EXACT),
        ("llama", [partial(fuse, kind="gpt2", level=0)], "SkipSimplifiedLayerNormalization", EXACT),
        ("llama", [save_session, to_blocks], "QuickGelu", EXACT),
        ("t5_encoder", [partial(fuse, kind="t5")], "SimplifiedLayerNormalization", EXACT),
        ("whisper_encoder", [partial(fuse, kind="bart"), to_blocks], "BiasGelu", EXACT),
        ("swin", [partial(fuse, kind="swin")], "BiasGelu", EXACT),
        ("mobilenet_v3", [save_session], "FusedConv", EXACT),
        ("lstm", [to_int8], "DynamicQuantizeLSTM", 0.02),
    ]
}
TEXTS = ["A cat sleeps.", "", "Two dogs run across the wet grass, barking.", "Stocks fell. " * 30]


def session_of(path):
    """With its optimizer on, ONNX Runtime would round the inputs of a QDQ file's products."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(path, options)


def typed_for(session, tensors):
    """The optimizer may make the inputs INT32."""
    narrowed = {port.name for port in session.get_inputs() if "int32" in port.type}
    return {name: x.astype(np.int32) if name in narrowed else x for name, x in tensors.items()}


def check_texts(server, folder, session, tolerance):
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding()
    names = [port.name for port in session.get_inputs()]
    alone = [typed_for(session, tensors_of(tokenizer, text, names)) for text in TEXTS]
    parts = in_parallel(lambda texts: embed(server, "net", texts), [TEXTS[:1], TEXTS[1:]])
    for vector, tensors in zip(np.concatenate(parts), alone, strict=True):
        assert zoo.relative_error(vector, session.run(None, tensors)[0][0].mean(0)) < tolerance


@pytest.mark.parametrize("form", FORMS)
def test_form(export, tmp_path, form):
    name, tools, operator, tolerance = FORMS[form]
    source = path = export(name) / "model.onnx"
    for step, tool in enumerate(tools):
        tool(path, path := tmp_path / f"step{step}")
    folder = tmp_path / "net"
    (folder / "onnx").mkdir(parents=True)
    path = path.rename(folder / "onnx" / "model.onnx")
    assert operator in {node.op_type for node in onnx.load(path).graph.node}
    if name == "minilm":
        for file in ["config.json", "tokenizer.json", "tokenizer_config.json"]:
            shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", file), folder)
    else:
        path = path.rename(folder / "model.onnx")

    session, report = session_of(path), run("inspect", folder).stdout
    with Server(folder) as server:
        for sample in zoo.samples(source.parent):
            tensors = typed_for(session, sample)
            actual = next(iter(server.infer("net", tensors).values()))
            assert zoo.relative_error(actual, session.run(None, tensors)[0]) < tolerance
        if name == "minilm":
            check_texts(server, folder, session, tolerance)
    is_dynamic = tolerance == ROUNDED or operator == "DynamicQuantizeLSTM"
    assert ("Requests are merged" in report) != is_dynamic
    if name == "minilm":
        assert report.count("= FusedAttention(") == 6
        assert is_dynamic or "packed with no padding" in report
    shutil.rmtree(tmp_path)


def test_a_piper_voice():
    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    path = hf_hub_download("rhasspy/piper-voices", voice)
    with open(hf_hub_download("rhasspy/piper-voices", f"{voice}.json")) as file:
        ids = json.load(file)["phoneme_id_map"]
    session = session_of(path)
    with Server(path, "--name", "voice") as server:
        for phonemes, pace in [("həlˈoʊ wˈɜːld.", 1.0), ("ðə kwˈɪk bɹˈaʊn fˈɑːks dʒˈʌmps.", 1.2)]:
            row = [id for each in f"^{'_'.join(phonemes)}_$" for id in ids[each]]
            given = {"input": np.int64([row]), "input_lengths": np.int64([len(row)])}
            quiet = given | {"scales": np.float32([0, pace, 0])}
            actual, (expected,) = server.infer("voice", quiet)["output"], session.run(None, quiet)
            assert actual.shape == expected.shape
            assert zoo.relative_error(actual, expected) < 1e-3
        noisy = given | {"scales": np.float32([0.667, 1, 0.8])}
        takes = [server.infer("voice", noisy)["output"] for _ in range(2)]
    assert takes[0].tobytes() != takes[1].tobytes()
    assert all(0.5 < take.std() / expected.std() < 2 for take in takes)
