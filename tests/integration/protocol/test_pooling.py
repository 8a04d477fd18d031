"""From a model's states to a text's vector, as a sentence-transformers folder says."""

import json
import math
import shutil

import graphs
import numpy as np
import pytest
import tiny_models
from harness import run
from numpy.testing import assert_allclose
from pictures import noise
from text_models import unit
from text_requests import embed, sentences, tensors_of, write_modules
from tiny_tokenizers import write_tokenizer

RANDOM = np.random.default_rng(0)
TEXTS, WIDTH, PROMPT = sentences([4, 0, 13]), 72, "the dog "
MEAN = ("Pooling", {"word_embedding_dimension": WIDTH, "pooling_mode_mean_tokens": True})

# Each is given the states that count, and their places from 1.
MODES = {
    "cls": lambda x, _: x[0],
    "max": lambda x, _: x.max(0),
    "mean": lambda x, _: x.mean(0),
    "mean_sqrt_len_tokens": lambda x, _: x.sum(0) / len(x) ** 0.5,
    "weightedmean": lambda x, places: places @ x / places.sum(),
    "lasttoken": lambda x, _: x[-1],
}
ACTIVATIONS = {
    "Tanh": np.tanh,
    "Identity": lambda x: x,
    "ReLU": lambda x: np.maximum(x, 0),
    "GELU": lambda x: x * (1 + np.vectorize(math.erf)(x / 2**0.5)) / 2,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "SiLU": lambda x: x / (1 + np.exp(-x)),
    "LeakyReLU": lambda x: np.maximum(x, x / 100),
}


class Folder:
    def __init__(self, path):
        self.path = tiny_models.write_model(path, hidden_size=WIDTH)
        self.tokenizer = write_tokenizer(path, max_tokens=128)

    def states(self, text):
        inputs = tensors_of(self.tokenizer, text, tiny_models.sample_inputs(self.path))
        return tiny_models.reference(self.path, inputs)["last_hidden_state"][0]

    def pooled(self, *modes, prompt="", skipped=0):
        def pool(states):
            places = np.arange(1, len(states) + 1)[skipped:]
            return np.concatenate([MODES[mode](states[skipped:], places) for mode in modes])

        return np.array([pool(self.states(prompt + text)) for text in TEXTS])

    def dense(self, place, inputs, outputs, dtype="F32"):
        """Writes the weights of the module at that place, and returns them as they were stored."""
        path = self.path / f"{place}_Dense" / "model.safetensors"
        shapes = {"linear.weight": (outputs, inputs), "linear.bias": outputs}
        shapes["residual.weight"] = (outputs, inputs)
        tensors = {name: RANDOM.normal(0, 0.2, shape) for name, shape in shapes.items()}
        tiny_models.write_safetensors(path, tensors, dtype)
        stored = tiny_models.read_safetensors(path)
        return [stored[name].T for name in shapes]


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path / "net")


def check(server, expected, **keys):
    assert_allclose(embed(server, "net", TEXTS, **keys), expected, rtol=1e-4, atol=3e-5)


def refusal(folder, *flags):
    return run("inspect", folder.path, *flags, status=1).stderr


def test_modes_are_joined_in_the_order_that_the_file_gives(folder, serve):
    modes = list(MODES)[::-1]
    write_modules(folder.path, ("Pooling", {"pooling_mode": modes}))
    server = serve(folder.path)
    check(server, folder.pooled(*modes))
    assert server.get("/info").json()["model_type"]["embedding"]["pooling"] == "+".join(modes)
    assert "how to pool" not in server.log


def test_an_older_save_has_a_key_for_each_mode(folder, serve):
    keys = {"lasttoken": True, "mean_tokens": False, "max_tokens": True, "cls_token": True}
    config = {f"pooling_mode_{key}": is_on for key, is_on in keys.items()}
    write_modules(folder.path, ("Pooling", config), ("Normalize", None))
    check(serve(folder.path), unit(folder.pooled("cls", "max", "lasttoken")))


@pytest.mark.parametrize("includes", [True, False])
def test_the_prompt_may_be_left_out_of_the_pool(folder, serve, includes):
    write_modules(
        folder.path, ("Pooling", {"pooling_mode": list(MODES), "include_prompt": includes})
    )
    settings = {"prompts": {"query": PROMPT}, "default_prompt_name": "query"}
    (folder.path / "config_sentence_transformers.json").write_text(json.dumps(settings))
    skipped = 0 if includes else len(folder.tokenizer.encode(PROMPT)) - 1
    check(serve(folder.path), folder.pooled(*MODES, prompt=PROMPT, skipped=skipped))


@pytest.mark.parametrize("name", [None, *ACTIVATIONS])
def test_dense_has_its_activation(folder, serve, name):
    keys = {"activation_function": f"torch.nn.modules.activation.{name}"} if name else {}
    write_modules(folder.path, MEAN, ("Dense", {"in_features": WIDTH, "out_features": 9, **keys}))
    weights, bias, _ = folder.dense(2, WIDTH, 9)
    check(serve(folder.path), ACTIVATIONS[name or "Tanh"](folder.pooled("mean") @ weights + bias))


def test_modules_follow_each_other_with_residuals_and_any_type_of_weights(folder, serve):
    plain = {"bias": False, "use_residual": True, "out_features": 100}
    write_modules(
        folder.path,
        MEAN,
        ("Dense", {"in_features": WIDTH, **plain}),
        ("Normalize", {}),
        ("Dropout", {"dropout": 0.5}),
        ("Dense", {"in_features": 100, **plain}),
    )
    (first, _, residual), (second, *_) = (
        folder.dense(2, WIDTH, 100, "BF16"),
        folder.dense(5, 100, 100),
    )
    x = folder.pooled("mean")
    x = unit(np.tanh(x @ first) + x @ residual)
    check(serve(folder.path), np.tanh(x @ second) + x)


def test_a_request_may_cut_and_normalize(folder, serve):
    write_modules(folder.path, MEAN, ("Normalize", None))
    server, pooled = serve(folder.path), folder.pooled("mean")
    check(server, unit(pooled[:, :10]), dimensions=10)
    reply = server.post("/embed", {"inputs": TEXTS, "normalize": False, "dimensions": 10})
    assert_allclose(reply.json(), pooled[:, :10], atol=3e-5)
    reply = server.post("/embed", {"inputs": TEXTS, "dimensions": WIDTH + 1})
    assert reply.status // 100 == 4 and f"from 1 to {WIDTH}" in reply.error


def test_the_folders_own_cut_comes_after_its_normalize(folder, serve):
    write_modules(folder.path, MEAN, ("Normalize", None))
    (folder.path / "config_sentence_transformers.json").write_text('{"truncate_dim": 20}')
    check(serve(folder.path), unit(folder.pooled("mean"))[:, :20])


def test_the_config_wins_over_the_modules(folder, serve):
    write_modules(folder.path, MEAN, ("Normalize", None))
    flags = ["--set", "text.pooling=cls", "--set", "text.normalize=false"]
    check(serve(folder.path, *flags), folder.pooled("cls"))


def test_a_guess_at_the_pooling_is_said(folder, serve):
    server = serve(folder.path)
    check(server, folder.pooled("mean"))
    assert "do not say how to pool" in server.log
    told = serve(folder.path, "--set", "text.pooling=max", "--set", "text.normalize=true")
    check(told, unit(folder.pooled("max")))
    assert "how to pool" not in told.log


def dense(**keys):
    return "Dense", {"in_features": WIDTH, "out_features": 9, **keys}


@pytest.mark.parametrize(
    ("modules", "words"),
    [
        (
            [MEAN, ("LayerNorm", {})],
            "modules.json:1: [2]: the module 'sentence_transformers.models.LayerNorm'",
        ),
        ([dense(), MEAN], "'sentence_transformers.models.Dense' is not supported here"),
        ([("Pooling", None)], "1_Pooling/config.json"),
        ([("Pooling", {"pooling_mode": "median"})], "median"),
        ([("Pooling", {"pooling_mode_attention": True})], "pooling_mode_attention"),
        ([MEAN, dense(activation_function="mine.Tanh")], "'mine.Tanh' is not supported"),
        ([MEAN, dense(module_input_name="token_embeddings")], "module_input_name"),
        ([MEAN, dense(in_features=5)], f"takes 5 numbers, but is given {WIDTH}"),
        ([MEAN, dense(out_features=8)], f"has shape [9,{WIDTH}], but its config says [8,{WIDTH}]"),
    ],
)
def test_what_is_not_understood_is_refused_by_name(folder, modules, words):
    write_modules(folder.path, *modules)
    if (folder.path / "2_Dense").exists():
        folder.dense(2, WIDTH, 9)
    assert words in refusal(folder)


def test_dense_weights_are_never_read_from_a_pickle_or_from_elsewhere(folder):
    write_modules(folder.path, MEAN, dense())
    (folder.path / "2_Dense" / "pytorch_model.bin").write_bytes(b"PK")
    assert "pytorch_model.bin is a pickle" in refusal(folder)
    shutil.move(folder.path / "1_Pooling", folder.path.parent)
    listed = folder.path / "modules.json"
    listed.write_text(listed.read_text().replace("1_Pooling", "../1_Pooling"))
    assert "leads out of the model's folder" in refusal(folder)


def test_a_classifier_has_nothing_to_pool(tmp_path):
    path = tiny_models.write_model(tmp_path / "net", "bert", "ForSequenceClassification")
    write_tokenizer(path)
    found = run("inspect", path, "--set", "text.pooling=cls", status=1).stderr
    assert "text.pooling: the model makes no embeddings" in found


TABLE = RANDOM.normal(size=(1000, 8)).astype("f")
HALVES = "x = Gather(table, input_ids) last_hidden_state = Cast<to=10>(x)"
STATES = "last_hidden_state = Gather(table, input_ids)"


@pytest.mark.parametrize(
    ("length", "outputs", "body", "mode"),
    [
        ("T", "float[N,T,8] last_hidden_state", STATES, "mean"),
        ("64", "float[N,64,8] last_hidden_state", STATES, "mean"),
        ("T", "float16[N,T,8] last_hidden_state", HALVES, "mean"),
        (
            "T",
            "float[N,T,8] last_hidden_state, float[N,8] sentence_embedding",
            f"{STATES} sentence_embedding = ReduceMax<axes=[1], keepdims=0>(last_hidden_state)",
            "max",
        ),
    ],
)
def test_an_export_is_pooled_unless_it_pools_itself(tmp_path, serve, length, outputs, body, mode):
    path, table = tmp_path / "net", TABLE.astype("f2").astype("f")
    inputs = f"int64[N,{length}] input_ids, int64[N,{length}] attention_mask"
    model = graphs.model(f"({inputs}) => ({outputs}) {{ {body} }}", table=table)
    (path / "onnx").mkdir(parents=True)
    (path / "onnx" / "model.onnx").write_bytes(model.SerializeToString())
    (path / "config.json").write_text('{"model_type": "toy"}')
    tokenizer = write_tokenizer(path, max_tokens=64)
    write_modules(path, MEAN)
    server, states = serve(path), [table[tokenizer.encode(text).ids] for text in TEXTS]
    check(server, [MODES[mode](each, None) for each in states])


@pytest.mark.parametrize("kind", ["vit", "dinov2", "resnet"])
def test_a_picture_has_a_vector_too(tmp_path, serve, kind):
    path = tiny_models.write_model(tmp_path / "net", kind)
    settings = {"image_processor_type": "ViTImageProcessor", "size": 32}
    (path / "preprocessor_config.json").write_text(json.dumps(settings))
    noise(50, 40).save(tmp_path / "noise.png")
    server, file = serve(path), (tmp_path / "noise.png").read_bytes()
    pixels = server.post("/v1/models/net:preprocess", file).json()["inputs"]["pixel_values"]
    outputs = tiny_models.reference(path, {"pixel_values": np.float32(pixels)})
    expected = outputs.get("pooler_output", outputs["last_hidden_state"][:, 0])
    actual = server.post("/models/net", file).json()
    assert_allclose(np.ravel(actual), expected.ravel(), rtol=1e-4, atol=3e-5)
