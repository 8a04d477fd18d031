"""The architectures that are built from safetensors leave no step to the CPU."""

import json

import pytest
from cuda_on_host import on_host
from harness import fake_gpus
from tiny_models import difference, reference, sample_inputs, write_model

# The host runs CUDA's kernels slowly, so these are few and small. Together they have every part.
SMALL = {"hidden_size": 8, "num_attention_heads": 2, "num_hidden_layers": 1, "intermediate_size": 8}
MODELS = {
    "bert": ("ForQuestionAnswering", SMALL),
    "mpnet": ("ForSequenceClassification", SMALL),
    "modernbert": ("ForSequenceClassification", SMALL | {"num_hidden_layers": 2}),
    "qwen3": ("Model", SMALL | {"num_key_value_heads": 1, "head_dim": 4}),
    "vit": ("Model", SMALL | {"image_size": 4, "patch_size": 2}),
    "dinov2": ("ForImageClassification", SMALL | {"image_size": 12, "patch_size": 4}),
    "dinov2_with_registers": ("Model", SMALL | {"image_size": 12, "patch_size": 4}),
    "resnet": ("ForImageClassification", {"embedding_size": 4, "hidden_sizes": [8, 8]}),
}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("architectures")
    for kind, (head, keys) in MODELS.items():
        write_model(folder / kind, kind, head, **keys)
    return folder


@pytest.fixture(scope="module", params=["fake", "host"])
def server(request, root, serve_for_module):
    env = fake_gpus() if request.param == "fake" else on_host()
    keys = f"devices={json.dumps(['gpu:0'])}", "batching.max_size=2"
    return serve_for_module(root, *(word for key in keys for word in ("--set", key)), env=env)


@pytest.mark.parametrize("kind", MODELS)
def test_it_runs_wholly_on_the_gpu_and_matches(root, server, kind):
    inputs = sample_inputs(root / kind, (9, 4), side=8)
    assert difference(server.infer(kind, inputs), reference(root / kind, inputs), inputs) < 1e-5
    body = {"inputs": {name: array.tolist() for name, array in inputs.items()}}
    steps = server.post(f"/v1/models/{kind}:profile", body).json()["steps"]
    assert [step["name"] for step in steps if not step["device"].startswith("gpu:")] == []
    assert kind == "resnet" or "FusedAttention" in {step["op"] for step in steps}
