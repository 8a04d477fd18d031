"""The parts on what comes before a model runs: HTTP and JSON."""

import io
import json
import socket
import subprocess
import sys
import tempfile
import urllib.request
from argparse import Namespace
from contextlib import ExitStack
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from tests import zoo
from tests.bench import timing
from tests.bench.contenders import start_inferd
from tests.bench.report import Findings, print_header, print_row
from tests.bench.traffic import Inputs, Traffic, per_second
from tests.support import graphs

MLP_WIDTHS = (16, 64, 4)
CLIENTS = 32


def encode_json(inputs: Inputs) -> tuple[bytes, dict[str, str]]:
    x = inputs["x"]
    tensor = {"name": "x", "datatype": "FP32", "shape": x.shape, "data": x.ravel().tolist()}
    return json.dumps({"inputs": [tensor]}).encode(), {"Content-Type": "application/json"}


def start_fastapi(path: str, stack: ExitStack, name: str = "mlp") -> SimpleNamespace:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        words = [sys.executable, "-m", "tests.bench.fastapi_server", path, str(listener.fileno())]
        process = stack.enter_context(
            subprocess.Popen([*words, name], pass_fds=[listener.fileno()])
        )
        stack.callback(process.terminate)
        return SimpleNamespace(port=listener.getsockname()[1])


def check_mlp(port: int, inputs: Inputs, expected: np.ndarray) -> None:
    url = f"http://127.0.0.1:{port}/v2/models/mlp/infer"
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(urllib.request.Request(url, *encode_json(inputs))) as reply:
        answer = np.array(json.load(reply)["outputs"][0]["data"])
    if not zoo.relative_error(answer, expected.ravel()) < 1e-4:
        sys.exit(f"the MLP's answer from port {port} is wrong")


def mlp_inputs() -> list[Inputs]:
    random = np.random.default_rng(0)
    return [{"x": random.normal(0, 1, (1, MLP_WIDTHS[0])).astype("f")} for _ in range(64)]


def json_rate(
    model: str, inputs: list[Inputs], seconds: float, available: list[int], server: Any
) -> float:
    """The server has the first of the cores. The clients take the next, if there is one."""
    traffic = Traffic(server, model, inputs, CLIENTS, seconds, encode=encode_json)
    return per_second(traffic.on(available[:2][-1:]).finish())


def mlp(options: Namespace, cores: list[int], findings: Findings) -> None:
    model, inputs = graphs.mlp(*MLP_WIDTHS), mlp_inputs()

    turn = partial(json_rate, "mlp", inputs, 2 * options.seconds, options.available)
    with ExitStack() as stack:
        folder = graphs.save(stack.enter_context(tempfile.TemporaryDirectory()), "mlp", model)
        servers = {
            "inferd": stack.enter_context(start_inferd(folder, cores)),
            "FastAPI": start_fastapi(str(folder / "1" / "model.onnx"), stack),
        }
        for server in servers.values():
            check_mlp(server.port, inputs[0], graphs.reference(model)(inputs[0])["y"])
        turns = {label: partial(turn, server) for label, server in servers.items()}
        rates = timing.interleave(turns, max(options.rounds // 3, 1))
    title = f"A tiny MLP with JSON: requests a second from {CLIENTS} clients, 1 core"
    print_header(title, "Model", *rates, "vs FastAPI")
    ratio = timing.speedup(rates["FastAPI"], rates["inferd"])
    name = "x".join(map(str, MLP_WIDTHS))
    print_row(name, *map(timing.summary, rates.values()), f"{ratio:.2f}x")
    findings.at_least("A tiny MLP, against FastAPI with ONNX Runtime", 4, ratio)


def parsing(options: Namespace, _: list[int], findings: Findings) -> None:
    title = "Parsing a 224x224x3 JSON tensor: ms, 1 core"
    print_header(title, "Lists", "inferd", "jansson", "vs jansson")
    ratios = []
    for form in ("nested", "flat"):
        lines = subprocess.check_output([options.programs / "json", form, str(options.rounds)])
        ours, theirs = np.loadtxt(io.BytesIO(lines), ndmin=2).T
        ratios.append(timing.speedup(ours, theirs))
        print_row(form, timing.summary(ours), timing.summary(theirs), f"{ratios[-1]:.1f}x")
    findings.at_least("Parsing a JSON tensor exactly, against jansson", 12, min(ratios))
