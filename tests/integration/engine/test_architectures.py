"""Each architecture that is built from safetensors, with seeded weights, against NumPy."""

import json
import re
import shlex
from collections import Counter

import numpy as np
import pytest
from differential import load_error
from harness import in_parallel, run
from tiny_models import (
    ARCHITECTURES,
    FOR_PICTURES,
    difference,
    heads_of,
    read_config,
    read_safetensors,
    reference,
    sample_inputs,
    write_model,
    write_safetensors,
)

MODELS = {f"{kind}{head}": (kind, head) for kind in ARCHITECTURES for head in heads_of(kind)}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("architectures")
    for name, (kind, head) in MODELS.items():
        write_model(folder / name, kind, head)
    return folder


@pytest.fixture(scope="module")
def server(root, serve_for_module):
    return serve_for_module(root)


def check(server, folder, inputs):
    expected = reference(folder, inputs)
    assert difference(server.infer(folder.name, inputs), expected, inputs) < 1e-5


@pytest.mark.parametrize("name", MODELS)
def test_the_answer(root, server, name):
    check(server, root / name, sample_inputs(root / name))


@pytest.mark.parametrize("kind", ["mpnet", "modernbert", "dinov2", "dinov2_with_registers", "timm"])
def test_the_longest_text_and_pictures_of_other_sizes(root, server, kind):
    folder = root / f"{kind}Model"
    for lengths, side in [((128, 1), (17, 59)), ((1,), 40)]:
        check(server, folder, sample_inputs(folder, lengths, side))


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_it_batches_and_reaches_the_fused_kernels(root, kind):
    graph = run("inspect", root / f"{kind}{heads_of(kind)[:2][-1]}").stdout
    assert "every node keeps rows apart" in graph
    steps = Counter(re.findall(r"= (\w+)\S*\(.* on (\S+)$", graph, re.M))
    ops = {op for op, _ in steps}
    assert not ops & {"Softmax", "Gelu", "Swish", "Tanh", "BatchNormalization"}
    assert not {op for op, kernel in steps if "reference" in kernel} & {"MatMul", "Conv"}
    assert steps["FusedAttention", "attention"] == (0 if kind in ("resnet", "timm") else 2)
    assert kind in FOR_PICTURES or "Transpose" not in ops


def test_merged_requests_get_their_own_answers(root, server):
    folder = root / "robertaForSequenceClassification"
    in_parallel(lambda i: check(server, folder, sample_inputs(folder, (9, i), seed=i)), range(1, 9))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"input_ids": np.full((1, 4), 1000)}, "word_embeddings.*1000"),
        ({"token_type_ids": np.full((1, 4), 2)}, "token_type_embeddings"),
        ({"attention_mask": np.ones((1, 1), np.int64)}, "attention_mask"),
        ({"attention_mask": np.ones((1, 5), np.int64)}, "attention_mask"),
    ],
    ids=["id", "type", "short mask", "long mask"],
)
def test_a_wrong_input_is_named(root, server, change, words):
    reply = server.try_infer("bertModel", sample_inputs(root / "bertModel", [4]) | change)
    assert reply.status == 400
    assert re.search(words, reply.error), reply.error


def test_more_tokens_than_positions_are_refused(root, server):
    reply = server.try_infer("robertaModel", sample_inputs(root / "robertaModel", [129]))
    assert reply.status == 400
    assert "position_embeddings" in reply.error


# ---- Checkpoints as they are found


def rewrite(folder, change):
    path = folder / "model.safetensors"
    write_safetensors(path, change(read_safetensors(path)))


def set_keys(folder, **keys):
    (folder / "config.json").write_text(json.dumps(read_config(folder) | keys))


def test_a_masked_language_model_with_old_names_is_served_as_its_encoder(tmp_path, serve):
    folder = write_model(tmp_path / "old", "bert", "ForMaskedLM")
    inputs = sample_inputs(folder)
    expected = reference(folder, inputs)

    def age(tensors):
        spare = {"bert.embeddings.position_ids": np.arange(9), "cls.predictions.bias": np.ones(9)}
        return spare | {
            name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): tensor
            for name, tensor in tensors.items()
        }

    rewrite(folder, age)
    server = serve(folder)
    assert difference(server.infer("old", inputs), expected, inputs) < 1e-5
    assert "do not use 1 of the file's tensors, such as 'cls.predictions.bias'" in server.log


@pytest.mark.parametrize("kind", ["roberta", "dinov2", "resnet", "timm"])
def test_a_classifier_loses_its_head_to_extract_features(root, tmp_path, serve, kind):
    task = "image-feature-extraction" if kind in FOR_PICTURES else "feature-extraction"
    server = serve(root / f"{kind}{heads_of(kind)[1]}", "--name", "net", "--set", f"task={task}")
    bare = write_model(tmp_path, kind)  # with the same seed, so with the same encoder
    inputs = sample_inputs(bare)
    assert difference(server.infer("net", inputs), reference(bare, inputs), inputs) < 1e-5


def test_a_config_with_a_byte_order_mark_and_huge_numbers(tmp_path, serve):
    folder = write_model(tmp_path / "odd", "bert", hidden_act="gelu_new", layer_norm_eps=0.1)
    inputs = sample_inputs(folder)
    expected = reference(folder, inputs)
    config = read_config(folder) | {"max_length": 10**30, "is_decoder": None, "pruned_heads": {}}
    text = json.dumps(config, indent=2).replace("\n", "\r\n")
    (folder / "config.json").write_bytes(text.encode("utf-8-sig"))
    assert difference(serve(folder).infer("odd", inputs), expected, inputs) < 1e-5


# ---- What is not built

NOT_BUILT = [
    ("bert", "model_type", "deberta-v2"),
    ("bert", "architectures", ["BertForMultipleChoice"]),
    ("bert", "architectures", ["BertLMHeadModel"]),
    ("bert", "architectures", ["BertForImageClassification"]),
    ("bert", "position_embedding_type", "alibi"),
    ("bert", "position_embedding_type", "relative_key"),
    ("bert", "is_decoder", True),
    ("bert", "is_causal", True),
    ("bert", "hidden_act", "xielu"),
    ("bert", "pruned_heads", {"0": [1]}),
    ("bert", "auto_map", {"AutoModel": "modeling.Own"}),
    ("bert", "quantization_config", {"quant_method": "bitsandbytes"}),
    ("mpnet", "relative_attention_num_buckets", 16),
    ("modernbert", "rope_scaling", {"rope_type": "yarn", "factor": 4}),
    ("modernbert", "rope_parameters", {"full_attention": {"rope_type": "yarn"}}),
    ("modernbert", "layer_types", ["full_attention", "chunked_attention"]),
    ("nomic_bert", "moe_every_n_layers", 2),
    ("gte", "rope_parameters", {"rope_type": "dynamic", "factor": 2}),
    ("qwen3", "use_sliding_window", True),
    ("qwen3", "architectures", ["Qwen3ForSequenceClassification"]),
    ("resnet", "layer_type", "preactivation"),
    ("timm", "architecture", "resnet18d"),
    ("timm", "global_pool", "max"),
    ("timm", "model_args", {"output_stride": 8}),
]


def test_a_variant_that_is_not_built_is_refused_by_its_key(tmp_path, serve):
    for i, (kind, key, value) in enumerate(NOT_BUILT):
        set_keys(write_model(tmp_path / f"m{i}", kind), **{key: value})
    write_model(tmp_path / "good")
    server = serve(tmp_path)
    for i, (_, key, _) in enumerate(NOT_BUILT):
        pattern = rf'"{key}\S*" is .+, which inferd does not build; .* optimum-cli export onnx '
        assert re.search(pattern, load_error(server, f"m{i}")), (key, load_error(server, f"m{i}"))


def test_the_export_command_has_the_task_and_quotes_the_folder(tmp_path):
    folder = write_model(tmp_path / "it's $(a) b", "bert", "ForTokenClassification")
    set_keys(folder, model_type="albert")
    command = re.search("optimum-cli .*", run("inspect", folder, status=1).stderr)[0]
    ending = ["--task", "token-classification", "--model", str(folder), f"{folder}/onnx"]
    assert shlex.split(command)[-5:] == ending


LAST = "encoder.layer.1.output.dense"


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"num_hidden_layers": 3}, "has no tensor 'encoder.layer.2.attention.self.query.weight'"),
        ({"hidden_size": 64}, "has shape [1000,32], but the model in config.json needs [1000,64]"),
        ({"architectures": ["BertForTokenClassification"]}, "has no tensor 'classifier.weight'"),
        ({"num_attention_heads": None}, 'has no "num_attention_heads"'),
        ({"num_attention_heads": 5}, "the heads do not divide the hidden size"),
        ({"num_attention_heads": 0}, '"num_attention_heads" is 0, which is not a valid size'),
        ({"layer_norm_eps": "1e-5"}, '"layer_norm_eps" is "1e-5", but must be a number'),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
def test_a_config_that_does_not_fit_the_weights(tmp_path, keys, words):
    set_keys(write_model(tmp_path), **keys)
    assert words in run("inspect", tmp_path, status=1).stderr


def test_a_missing_bias_is_not_taken_for_zeros(tmp_path):
    rewrite(write_model(tmp_path), lambda all: {k: all[k] for k in all if k != f"{LAST}.bias"})
    assert f"has no tensor '{LAST}.bias'" in run("inspect", tmp_path, status=1).stderr


def test_integer_weights_are_refused(tmp_path):
    rewrite(write_model(tmp_path), lambda all: all | {f"{LAST}.weight": np.ones((32, 48), "i1")})
    assert f"tensor '{LAST}.weight' is I8" in run("inspect", tmp_path, status=1).stderr
