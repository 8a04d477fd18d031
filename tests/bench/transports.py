"""The part on gRPC, beside REST with binary tensors on the same server."""

import sys
import tempfile
from argparse import Namespace
from collections.abc import Callable
from functools import partial

import grpc
import numpy as np
from grpc_messages import OIP, infer_outputs, infer_request, types_of

from tests import zoo
from tests.bench import timing
from tests.bench.contenders import start_inferd
from tests.bench.front import CLIENTS, MLP_WIDTHS, encode_json, mlp_inputs
from tests.bench.report import Findings, print_header, print_row
from tests.bench.traffic import Generator, Inputs, Traffic, latencies_ms, per_second
from tests.support import graphs
from tests.support.harness import Server

LARGE = "resnet50"
METHOD = OIP + "ModelInfer"


def check(server: Server, model: str, inputs: Inputs) -> None:
    with grpc.insecure_channel(server.grpc_address, [("grpc.enable_http_proxy", 0)]) as channel:
        reply = channel.unary_unary(METHOD)(infer_request(model, inputs).SerializeToString())
    ours, rests = infer_outputs(types_of(METHOD)[1].FromString(reply)), server.infer(model, inputs)
    if not all(np.array_equal(ours[name], array) for name, array in rests.items()):
        sys.exit(f"{model} answers otherwise over gRPC")


def start_calls(
    options: Namespace, server: Server, model: str, inputs: list[Inputs], *shape: float
) -> Generator:
    """`shape` is the connections, the streams of each, and the seconds."""
    messages = (infer_request(model, each).SerializeToString() for each in inputs)
    return Generator([options.programs / "calls", server.grpc_port, METHOD, *shape], messages)


def race(
    options: Namespace,
    starts: dict[str, Callable[[], Generator]],
    measure: Callable[[np.ndarray], float],
) -> dict[str, np.ndarray]:
    """The server has one core. The clients take another, if there is one."""

    def turn(start: Callable[[], Generator]) -> float:
        records = start().on(options.available[:2][-1:]).finish()
        if not np.all(records["status"] == 200):
            sys.exit("some requests failed")
        return measure(records)

    turns = {label: partial(turn, start) for label, start in starts.items()}
    return timing.interleave(turns, options.rounds)


def tiny(options: Namespace, cores: list[int], findings: Findings) -> None:
    inputs, seconds = mlp_inputs(), options.seconds
    with tempfile.TemporaryDirectory() as root:
        folder = graphs.save(root, "mlp", graphs.mlp(*MLP_WIDTHS))
        with start_inferd(folder, cores, "--grpc-port", 0) as server:
            check(server, "mlp", inputs[0])
            rest = partial(Traffic, server, "mlp", inputs, CLIENTS, seconds)
            calls = partial(start_calls, options, server, "mlp", inputs)
            starts: dict[str, Callable[[], Generator]] = {
                "REST, binary": rest,
                "REST, JSON": partial(rest, encode=encode_json),
                "gRPC, 1 connection": partial(calls, 1, CLIENTS, seconds),
                f"gRPC, {CLIENTS} connections": partial(calls, CLIENTS, 1, seconds),
            }
            rates = race(options, starts, per_second)
    title = f"A tiny MLP: requests a second with {CLIENTS} under way, 1 core"
    print_header(title, "Transport", "Rate", "vs REST")
    best = max(rates["REST, binary"], rates["REST, JSON"], key=lambda each: float(np.median(each)))
    for label, rate in rates.items():
        print_row(label, timing.summary(rate), f"{timing.speedup(best, rate):.2f}x")
        if label.startswith("gRPC"):
            findings.at_least(
                f"A tiny MLP over {label}, against REST", 1, timing.speedup(best, rate)
            )


def large(options: Namespace, cores: list[int], findings: Findings) -> None:
    folder = options.zoo / LARGE
    inputs, seconds = zoo.samples(folder)[:1], options.seconds
    with start_inferd(folder, cores, "--grpc-port", 0) as server:
        check(server, LARGE, inputs[0])
        starts: dict[str, Callable[[], Generator]] = {
            "REST, binary": partial(Traffic, server, LARGE, inputs, 1, seconds),
            "gRPC": partial(start_calls, options, server, LARGE, inputs, 1, 1, seconds),
        }
        times = race(options, starts, lambda records: float(np.median(latencies_ms(records))))
    ratio = timing.speedup(times["gRPC"], times["REST, binary"])
    print_header("One request at a time: ms, 1 core", "Model", *times, "vs REST")
    print_row(LARGE, *map(timing.summary, times.values()), f"{ratio:.3f}x")
    findings.at_least("ResNet-50's latency over gRPC, against binary REST", 0.97, ratio)


def compare(options: Namespace, cores: list[int], findings: Findings) -> None:
    tiny(options, cores, findings)
    large(options, cores, findings)
