"""A model that is served on the CPU and on the GPU, and what the server can say of the second."""

import contextlib
import re

import harness
from subjects import install

# By kernel. All others are inferd's own.
CALLS = {
    "cudnn-conv": "cudnnBackendExecute or cublasLtMatmul",
    "cudnn-recurrent": "cudnnRNNForward",
    "cublas-attention": "cudnnBackendExecute or cublasLtMatmul",
    "cublas-matmul": "cublasLtMatmul",
    "cublas-recurrent": "cublasLtMatmul",
}

# The reasons for a fast path to give way that are no fault of the card's or of inferd's.
EXCUSES = re.compile(r"gives way.*(it is slower|it loses a NaN)$")


@contextlib.contextmanager
def serving(machine, path, folder, cpu_config, gpu_config, env=None):
    """In a process of its own, so that an error which loses the GPU spoils no other check."""
    install(path, folder / "cpu", {**cpu_config, "devices": ["cpu"]})
    install(path, folder / "gpu", gpu_config)
    *loader, program = machine.command
    server = harness.Server(
        folder,
        "--pin-threads=never",
        "--max-queue-ms=600000",
        env={**machine.env, **(env or {})},
        wrapper=[*machine.limit("--foreground"), *loader],
        program=program,
        wait_ready=False,
    )
    try:
        server.wait_for_log(r"ready, with \d+ of")
        for name in ("cpu", "gpu"):
            (version,) = server.get(f"/v1/models/{name}").json()["model_version_status"]
            assert version["state"] == "AVAILABLE", f"{name}: {version['status']['error_message']}"
        yield server
    except Exception as failure:
        with contextlib.suppress(Exception):
            server.stop()
        lost = re.findall(r"the server must restart: .*", server.log)
        raise AssertionError("; ".join([*lost[:1], str(failure) or repr(failure)])) from failure
    server.stop()


def count(server, event):
    return int(server.metric("inferd_gpu_events_total", event=event))


def warnings(server):
    return re.findall(r"on gpu:\d+, (.*)", server.log)


def check_events(server, has_products):
    """What went amiss at load, though the answers may be right. Returns what gave way."""
    said = "; ".join(warnings(server)) or "the load gave no reason"
    assert not count(server, "failed_recording"), f"a CUDA Graph was not recorded: {said}"
    assert not count(server, "failed_search"), f"a search for algorithms failed: {said}"
    assert count(server, "search") or not has_products, "no search for algorithms has succeeded"
    faults = [line for line in warnings(server) if not EXCUSES.search(line)]
    faults += re.findall(
        r"(?:some shapes are not timed|not warmed up|not checked against).*", server.log
    )
    assert not faults, "; ".join(faults)
    return "".join(f"; {line}" for line in warnings(server))


def profile(server, body):
    reply = server.post("/v1/models/gpu:profile", body)
    assert reply.status == 200, reply.error
    return reply.json()["steps"]


def describe_step(step):
    call = CALLS.get(step["kernel"], "cudaLaunchKernel")
    return f"step {step['name']}, {step['op']} on {step['kernel']}, by {call}"
