"""One server, for clients that we did not write."""

import os
from dataclasses import dataclass
from pathlib import Path

import pytest
from graphs import mlp, model, save
from harness import Server, make_certificate
from text_models import write_text_models

# Each client is given the server's address, and must call no other.
os.environ |= {"HF_HUB_DISABLE_TELEMETRY": "1", "LANGSMITH_TRACING": "false"}

# Triton's and KServe's schemas have the same names, so one process cannot load both.
collect_ignore = ["test_kserve.py"]


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    return write_text_models(tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="session")
def server(models):
    root = models["vectors"].folder.parent
    twice = model("(float[N,3] x) => (float[N,3] y) { y = Add(x, x) }")
    for name in ("twice", "spare", "a b"):
        save(root, name, twice, labels=["a", "b", "c"], config={"version_labels": {"stable": 1}})
    mixed = """(int64[N] ids, float16[N] half, bool[N] flag)
        => (int64[N] minus, float16[N] same, bool[N] not)
        { minus = Neg(ids) same = Identity(half) not = Not(flag) }"""
    save(root, "mixed", model(mixed))
    save(
        root, "twice_over", model("(string[N,W] x) => (string[N,V] y) { y = Concat<axis=1>(x, x) }")
    )
    save(root, "line", mlp(3, 1))
    mean = model(
        "(float[N,3,8,8] x) => (float[N,3] y) { y = ReduceMean<axes=[2,3],keepdims=0>(x) }"
    )
    save(root, "colour", mean, labels=["red", "green", "blue"], config={"image": {"scale": 1}})
    with Server(root, "--allow-model-control", "--grpc-port", 0) as started:
        yield started


@dataclass
class Endpoint:
    address: str
    certificate: Path | None
    headers: dict[str, str]


@pytest.fixture(scope="session", params=["plain", "tls"])
def endpoint(request, server, models, tmp_path_factory):
    """gRPC on that server, and on another of the same models that has TLS and a key."""
    if request.param == "plain":
        yield Endpoint(server.grpc_address, None, {})
        return
    folder = tmp_path_factory.mktemp("secrets")
    cert, key = make_certificate(folder)
    (folder / "keys").write_text("secret\n")
    flags = ["--tls-cert-file", cert, "--tls-key-file", key, "--api-key-file", folder / "keys"]
    root = models["vectors"].folder.parent
    with Server(root, "--allow-model-control", "--grpc-port", 0, *flags) as guarded:
        yield Endpoint(guarded.grpc_address, cert, {"authorization": "Bearer secret"})
