"""The ways to run a model that the benchmark compares, each at its best for given cores."""

import http.client
import io
import json
import socket
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

from tests.bench.traffic import spell_post
from tests.support import harness
from tests.zoo import Tensors

# Runs the input of that index. What it returns is made an array only when it is to be checked.
Caller = Callable[[int], Any]


@dataclass
class Job:
    """For latency there is one caller. For throughput there are enough to fill the cores."""

    folder: Path
    inputs: list[Tensors]
    cores: list[int]
    throughput: bool = False
    tolerance: float = 1e-4


Start = Callable[[Job, ExitStack], list[Caller]]


def run_onnxruntime(job: Job, _: ExitStack) -> list[Caller]:
    path = job.folder / "model.onnx"
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = 1 if job.throughput else len(job.cores)
    if options.intra_op_num_threads > 1:
        # It counts processors from 1, and leaves the calling thread out.
        others = ";".join(str(core + 1) for core in job.cores[1:])
        options.add_session_config_entry("session.intra_op_thread_affinities", others)
    for port in onnx.load(path, load_external_data=False).graph.input:
        sizes = job.inputs[0][port.name].shape
        for dim, size in zip(port.type.tensor_type.shape.dim, sizes, strict=True):
            if dim.dim_param:
                options.add_free_dimension_override_by_name(dim.dim_param, size)
    session = onnxruntime.InferenceSession(path, options)
    count = len(job.cores) if job.throughput else 1
    return [lambda index: session.run(None, job.inputs[index])[0]] * count


def run_openvino(job: Job, _: ExitStack) -> list[Caller]:
    # Importing OpenVINO reports to Intel, unless this module cannot be found.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    core = openvino.Core()
    model = core.read_model(job.folder / "model.onnx")
    model.reshape({name: list(tensor.shape) for name, tensor in job.inputs[0].items()})
    streams = len(job.cores) if job.throughput else 1
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": len(job.cores),
        "NUM_STREAMS": streams,
        "ENABLE_HYPER_THREADING": True,
    }
    compiled = core.compile_model(model, "CPU", settings)

    def caller() -> Caller:
        request = compiled.create_infer_request()
        return lambda i: request.infer(job.inputs[i], share_inputs=True, share_outputs=True)[0]

    return [caller() for _ in range(streams)]


@dataclass
class RawReply:
    parts: list[bytes | memoryview]

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        stream = io.BytesIO(b"".join(self.parts))
        status = int(stream.readline().split()[1])
        reply = harness.Reply(status, http.client.parse_headers(stream), stream.read())
        return next(iter(reply.outputs().values()))


def raw_request(model: str, tensors: Tensors) -> bytes:
    return spell_post(f"/v2/models/{model}/infer", *harness.encode_infer(tensors))


def connect(server: harness.Server, stack: ExitStack) -> socket.socket:
    connection = stack.enter_context(socket.create_connection(("127.0.0.1", server.port)))
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def exchange(connection: socket.socket, request: bytes, room: bytearray | None = None) -> RawReply:
    """A bare HTTP client, since the 0.2 ms of Python's own would be charged to the server.

    A large reply lies in `room` until that is used again, as a peer's lies in its own buffers.
    """
    connection.sendall(request)
    start = connection.recv(1 << 16)
    head, _, body = start.partition(b"\r\n\r\n")
    assert head.startswith(b"HTTP/1.1 200"), start
    missing = int(head.partition(b"\nContent-Length:")[2].split()[0]) - len(body)
    if not missing:
        return RawReply([start])
    if room is None:
        return RawReply([start, connection.recv(missing, socket.MSG_WAITALL)])
    if len(room) < missing:
        room.extend(bytes(missing + (1 << 16) - len(room)))
    connection.recv_into(room, missing, socket.MSG_WAITALL)
    return RawReply([start, memoryview(room)[:missing]])


def start_inferd(path: Path, cores: list[int], *flags: Any, **options: Any) -> harness.Server:
    return harness.Server(path, "--cores", ",".join(map(str, cores)), *flags, **options)


def with_config(folder: Path, config: dict[str, Any], stack: ExitStack) -> Path:
    twin = Path(stack.enter_context(tempfile.TemporaryDirectory())) / folder.name
    twin.mkdir()
    for path in folder.glob("model.onnx*"):
        (twin / path.name).symlink_to(path.resolve())
    (twin / "config.json").write_text(json.dumps(config))
    return twin


def run_inferd(
    job: Job,
    stack: ExitStack,
    precision: str = "",
    program: str = harness.INFERD,
    env: dict[str, str] | None = None,
) -> list[Caller]:
    folder = with_config(job.folder, {"precision": precision}, stack) if precision else job.folder
    server = stack.enter_context(start_inferd(folder, job.cores, env=env, program=program))
    requests = [raw_request(job.folder.name, tensors) for tensors in job.inputs]

    def caller() -> Caller:
        connection = connect(server, stack)
        room = bytearray()
        return lambda index: exchange(connection, requests[index], room)

    # A backlog keeps each worker busy while its last reply travels.
    return [caller() for _ in range(3 * len(job.cores) if job.throughput else 1)]


PEERS: dict[str, Start] = {
    "onnxruntime": run_onnxruntime,
    "openvino": run_openvino,
    "inferd-avx2": partial(run_inferd, env={"INFERD_ISA": "avx2"}),
}
