"""Measures the server under load, on its default settings, and checks each figure's target."""

import argparse
import itertools
import json
import os
import resource
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from tests import zoo
from tests.bench.traffic import Inputs, Traffic, latencies_ms, per_second
from tests.support import graphs
from tests.support.harness import Server, encode_infer, wait_for
from tests.support.long_runs import LONG_RUNS

CORES = sorted(os.sched_getaffinity(0))
RANDOM = np.random.default_rng(0)
MLP_WIDTHS = {"small_mlp": (64, 256, 256, 10), "large_mlp": (1024, 2048, 1024)}
LEAST_ROUNDS, MOST_ROUNDS = 8, 200

# What was measured, and whether that meets the target.
Findings = Iterator[tuple[str, bool]]


@dataclass
class Bench:
    zoo: Path
    scratch: Path
    scale: float  # of every duration
    error: float  # the standard error that `defaults` measures each ratio to

    def model(self, name: str) -> tuple[Path, list[Inputs]]:
        """A folder that holds the model's file, and the inputs of one row."""
        if name in MLP_WIDTHS:
            folder = graphs.save(self.scratch / "sources", name, graphs.mlp(*MLP_WIDTHS[name]))
            return folder / "1", [{"x": RANDOM.random((1, MLP_WIDTHS[name][0]), np.float32)}]
        folder = zoo.export(self.zoo, name).resolve()
        return folder, zoo.samples(folder)[:1]

    def repository(self, source: Path, configs: dict[str, dict]) -> Path:
        """The same model under each of these names."""
        path = Path(tempfile.mkdtemp(dir=self.scratch))
        for name, config in configs.items():
            (path / name).mkdir()
            (path / name / "1").symlink_to(source)
            (path / name / "config.json").write_text(json.dumps(config))
        return path

    def in_turns(
        self,
        targets: dict[str, tuple[Server, str]],
        inputs: list[Inputs],
        clients: int,
        seconds: float,
        turns: int,
    ) -> dict[str, list[np.ndarray]]:
        """Back and forth, so that a drift in the machine's speed falls on all targets alike."""
        runs: dict[str, list[np.ndarray]] = {name: [] for name in targets}
        for turn in range(turns):
            for name in list(targets)[:: -1 if turn % 2 else 1]:
                traffic = Traffic(*targets[name], inputs, clients, seconds * self.scale)
                runs[name].append(traffic.finish())
        return runs


def resident_mb(server: Server) -> float:
    return server.metric("process_resident_memory_bytes") / 1e6


def throughput(
    server: Server, inputs: list[Inputs], clients: int, seconds: float, model: str
) -> float:
    return per_second(Traffic(server, model, inputs, clients, seconds).finish())


def fixed_settings(clients: int) -> dict[str, dict]:
    """Those that could be best for so many clients."""
    settings: dict[str, dict] = {}
    for size, threads in itertools.product((1, 8, 32), (1, len(CORES))):
        if size <= clients:
            batching = {"max_size": size, "adaptive": False}
            name = f"size-{size}-threads-{threads}"
            settings[name] = {"batching": batching, "intra_op_threads": threads}
    if (share := min(clients // len(CORES), 32)) > 1:
        settings[f"size-{share}-wait-1ms"] = {"batching": {"max_size": share, "max_wait_us": 1000}}
    return settings


def race(
    rate: Callable[[str], float], rivals: Iterable[str], error: float
) -> dict[str, tuple[float, float]]:
    """The logarithm of the default's rate over each rival's, and its standard error.

    On a shared machine one turn can be 15% off, and the best of several rivals is then just the
    luckiest. So each runs beside the default, in a shuffled order, until its ratio is known to
    within `error`, or it is plainly the slower, or MOST_ROUNDS have passed.
    """
    logs: dict[str, list[float]] = {rival: [] for rival in rivals}
    results: dict[str, tuple[float, float]] = {}
    while running := [rival for rival in logs if rival not in results]:
        rates = {name: rate(name) for name in RANDOM.permutation(["default", *running])}
        for rival in running:
            logs[rival].append(np.log(rates["default"] / rates[rival]))
            if (rounds := len(logs[rival])) < LEAST_ROUNDS:
                continue
            mean = float(np.mean(logs[rival]))
            spread = float(np.std(logs[rival], ddof=1) / np.sqrt(rounds))
            if spread <= error or mean > 3 * spread or rounds == MOST_ROUNDS:
                results[rival] = mean, spread
    return results


def defaults(bench: Bench) -> Findings:
    """Throughput on the defaults is within 10% of the best fixed setting."""
    for name, turn_s in (("resnet50", 1), ("minilm", 0.5), ("small_mlp", 0.1)):
        source, inputs = bench.model(name)
        configs = {"default": {}, **fixed_settings(8), **fixed_settings(64)}
        with Server(bench.repository(source, configs), "--poll-ms", 0) as server:
            for clients in (1, 8, 64):
                rate = partial(throughput, server, inputs, clients, turn_s * bench.scale)
                results = race(rate, fixed_settings(clients), bench.error)
                (mean, spread), best = min((result, key) for key, result in results.items())
                text = f"{np.exp(mean):.2f}x ±{spread:.1%} the best fixed setting, {best}"
                yield f"{name}, {clients} at a time: {text}", np.exp(mean) >= 0.9


def scaling(bench: Bench) -> Findings:
    """ResNet-50's throughput on two cores is 1.8 times that on one."""
    if len(CORES) < 2:
        yield "there is only one core", False
        return
    source, inputs = bench.model("resnet50")
    path = bench.repository(source, {"net": {}})
    with (
        Server(path, "--cores", CORES[0]) as first,
        Server(path, "--cores", CORES[1]) as second,
        Server(path, "--cores", f"{CORES[0]},{CORES[1]}") as both,
    ):

        def rate(servers: list[Server], seconds: float) -> float:
            flows = [Traffic(s, "net", inputs, 8 // len(servers), seconds) for s in servers]
            return sum(per_second(flow.finish()) for flow in flows)

        teams = [[first], [both], [first, second], [second]]
        rates = np.zeros((7, len(teams)))
        for turn, row in enumerate(rates):
            for index in range(len(teams))[:: -1 if turn % 2 else 1]:
                row[index] = rate(teams[index], 3 * bench.scale)
    on_first, two, apart, on_second = rates[1:].mean(axis=0)  # the first turn warms up
    one = (on_first + on_second) / 2
    text = f"{one:.1f}/s on one core, {two:.1f}/s on two: {two / one:.2f}x"
    ceiling = f"two one-core servers, which share only the machine, reach {apart / one:.2f}x"
    yield f"{text}; {ceiling}", two >= 1.8 * one


def batching(bench: Bench) -> Findings:
    """Batching doubles the throughput of a 16 MB MLP, and costs a lone client under 0.1 ms."""
    source, inputs = bench.model("large_mlp")
    configs = {"on": {}, "off": {"batching": {"max_size": 1}}}
    with Server(bench.repository(source, configs)) as server:
        targets = {name: (server, name) for name in configs}
        crowd = bench.in_turns(targets, inputs, 64, seconds=1.5, turns=4)
        lone = bench.in_turns(targets, inputs, 1, seconds=0.5, turns=8)
    on, off = (per_second(*crowd[name]) for name in configs)
    yield f"64 clients: {on:.0f}/s against {off:.0f}/s without, {on / off:.1f}x", on >= 2 * off
    on, off = (float(np.median(latencies_ms(np.concatenate(lone[name])))) for name in configs)
    yield f"1 client: median {on:.3f} ms against {off:.3f} ms without", on - off < 0.1


def overload(bench: Bench) -> Findings:
    """At 5 times MiniLM's capacity: 90% of the peak, flat memory, and recovery within 2 s."""
    source, inputs = bench.model("minilm")
    seconds = 20 * bench.scale
    with Server(bench.repository(source, {"net": {}})) as server:
        Traffic(server, "net", inputs, 16, bench.scale).finish()
        peak = per_second(Traffic(server, "net", inputs, 16, 5 * bench.scale).finish())
        calm = min(peak / 5, 50)
        usual = Traffic(server, "net", inputs, 64, 3 * bench.scale, calm).finish()
        flood = Traffic(server, "net", inputs, 3500, seconds, 5 * peak)
        start, memory = time.monotonic(), []
        for tick in range(1, 21):
            time.sleep(max(0, start + tick * seconds / 20 - time.monotonic()))
            memory.append(resident_mb(server))
        after = Traffic(server, "net", inputs, 512, 6 * bench.scale, calm).finish()
        records = flood.finish()

    end = records["start"].max()
    useful = np.count_nonzero((records["status"] == 200) & (records["end"] <= end)) / seconds
    others = np.count_nonzero(~np.isin(records["status"], (200, 503)))
    text = f"{useful:.1f}/s, {useful / peak:.0%} of the peak; {others} were neither 200 nor 503"
    yield text, bool(useful >= 0.9 * peak and others == 0)
    early, late = max(memory[:10]), max(memory[10:])
    yield f"{early:.1f} MB in the first half, {late:.1f} MB in the second", late <= 1.05 * early
    normal_ms = 2 * np.median(latencies_ms(usual))
    is_normal = latencies_ms(after) <= normal_ms
    steady = np.flatnonzero(is_normal[:-2] & is_normal[1:-1] & is_normal[2:])
    delay = max(0, after["start"][steady[0]] - end) / 1e9 if steady.size else np.inf
    yield f"latency is under twice its usual {normal_ms / 2:.1f} ms after {delay:.1f} s", delay <= 2


def reloads(bench: Bench) -> Findings:
    """200 reloads under load, every tenth one broken, lose no request and leak nothing."""
    graph = """(float[N,512] x) => (float[N,1] y) {
        product = MatMul(x, weights)
        y = ReduceMax<axes=[1]>(product)
    }"""
    inputs = [{"x": np.ones((1, 512), np.float32)}]
    path = bench.scratch / "reloads"

    def publish(version: int) -> None:
        weights = np.eye(512, dtype=np.float32) * version
        data = graphs.model(graph, weights=weights).SerializeToString()
        graphs.save(path, "net", data if version % 10 else data[: len(data) // 2], version)

    def usage() -> tuple[float, float, float]:
        time.sleep(0.5)
        counts = (server.metric(name) for name in ("process_threads", "process_open_fds"))
        return resident_mb(server), next(counts), next(counts)

    publish(1)
    with Server(path, "--poll-ms", 20) as server:
        Traffic(server, "net", inputs, 8, 1).finish()
        before = usage()
        traffic = Traffic(server, "net", inputs, 8, 120)
        for version in range(2, 202):
            publish(version)
            server.wait_for_log(
                f"{'loaded' if version % 10 else 'cannot load'} net version {version}\\b"
            )
            shutil.rmtree(path / "net" / str(version - 3), ignore_errors=True)
        wait_for(lambda: server.infer("net", inputs[0])["y"] == 201)
        traffic.process.terminate()
        records = traffic.finish()
        after = usage()

    failed = np.count_nonzero(records["status"] != 200)
    wrong = np.count_nonzero(records["tail"][:, 1] != records["version"])
    versions = len(np.unique(records["version"]))
    text = f"{len(records)} requests met {versions} versions: {failed} failed, {wrong} were wrong"
    yield text, failed == wrong == 0
    text = "{:.1f} MB, {:.0f} threads and {:.0f} descriptors"
    has_returned = after[0] <= before[0] + 2 and after[1:] == before[1:]
    yield f"{text.format(*before)} before; {text.format(*after)} after", has_returned


def drift(bench: Bench) -> Findings:
    """100,000 requests in 10,000 shapes cause no drift. An idle server uses under 1% of a core."""
    proto = graphs.model(
        """(uint8[N,T] x) => (float[N,4] y) {
            ids = Cast<to=7>(x)
            states = Gather(table, ids)
            mean = ReduceMean<axes=[1], keepdims=0>(states)
            scores = MatMul(mean, weights)
            y = Softmax(scores)
        }""",
        table=RANDOM.random((256, 4), np.float32),
        weights=RANDOM.random((4, 4), np.float32),
    )
    shapes = RANDOM.permutation(list(itertools.product(range(1, 21), range(1, 501))))
    inputs = [{"x": RANDOM.integers(0, 256, shape, np.uint8)} for shape in shapes]
    memory, failed = [], 0
    folder = graphs.save(bench.scratch / "drift", "net", proto)
    with Server(folder) as server:
        for _ in range(10):
            records = Traffic(server, "net", inputs, 4, 60, count=len(inputs)).finish()
            failed += len(inputs) - int(np.count_nonzero(records["status"] == 200))
            memory.append(resident_mb(server))
        start, cpu_s = time.monotonic(), server.metric("process_cpu_seconds_total")
        time.sleep(10 * bench.scale)
        idle = (server.metric("process_cpu_seconds_total") - cpu_s) / (time.monotonic() - start)
        # Beside a new server, since the machine itself drifts.
        with Server(folder) as new:
            targets = {"old": (server, "net"), "new": (new, "net")}
            runs = bench.in_turns(targets, inputs[:500], 4, seconds=0.05, turns=20)

    old_ms, new_ms = (np.array([np.median(latencies_ms(r)) for r in runs[key]]) for key in targets)
    ratio = np.median(old_ms / new_ms)
    text = f"median {np.median(old_ms):.3f} ms at the end, {ratio:.2f}x a new server's"
    yield f"{text}; {failed} failed", ratio <= 1.1 and failed == 0
    text = f"{memory[1]:.1f} MB after 20,000 requests, {memory[-1]:.1f} MB after 100,000"
    yield text, memory[-1] <= memory[1] + 1
    yield f"idle: {idle:.2%} of a core", idle < 0.01


def stop_delays_ms(server: Server, inputs: Inputs, seconds: float) -> tuple[float, float]:
    """How long a run outlasts a deadline, and a client, of so many seconds."""
    connection = server.connect()
    path = "/v2/models/net/infer"
    connection.request("POST", path, *encode_infer(inputs, {"timeout": int(seconds * 1e6)}))
    deadline = time.monotonic() + seconds
    reply = connection.getresponse()
    past_deadline = time.monotonic() - deadline if reply.status == 504 else np.inf
    reply.read()

    def count(**labels: int) -> float:
        return server.metric("inferd_requests_total", model="net", **labels)

    connection.request("POST", path, *encode_infer(inputs))
    time.sleep(seconds)
    ended, left = count(), count(code=499)
    connection.close()
    closed = time.monotonic()
    while count() == ended and time.monotonic() < closed + 5:
        time.sleep(0.002)
    past_client = time.monotonic() - closed
    return 1000 * past_deadline, 1000 * past_client if count(code=499) > left else np.inf


def cancellation(bench: Bench) -> Findings:
    """Every kind of long run stops within 100 ms of its deadline, and of its client's leaving."""
    for kind, run in LONG_RUNS.items():
        proto, inputs = graphs.model(run.graph, **run.weights()), run.inputs(run.size)
        source = graphs.save(bench.scratch / "sources", kind, proto) / "1"
        for threads in sorted({1, len(CORES)}):
            with Server(bench.repository(source, {"net": {"intra_op_threads": threads}})) as server:
                delays = [stop_delays_ms(server, inputs, seconds) for seconds in (0.1, 0.3)]
            deadline_ms, client_ms = np.max(delays, axis=0)
            text = f"{deadline_ms:.0f} ms after its deadline, {client_ms:.0f} ms after its client"
            yield f"{kind}, {threads} of {len(CORES)} threads: {text}", np.max(delays) <= 100


FIGURES: dict[str, Callable[[Bench], Findings]] = {
    figure.__name__: figure
    for figure in (defaults, scaling, batching, overload, reloads, drift, cancellation)
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="make bench-load", description=__doc__)
    parser.add_argument("figures", nargs="*", metavar="figure", help=", ".join(FIGURES))
    parser.add_argument("--zoo", type=Path, required=True, help="where exports are kept")
    parser.add_argument("--scale", type=float, default=1, help="multiplies every duration")
    parser.add_argument(
        "--error", type=float, default=0.025, help="standard error of the ratios in `defaults`"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.figures) - set(FIGURES):
        parser.error(f"no such figure: {', '.join(sorted(unknown))}")
    print(f"{len(CORES)} cores, with a load average of {os.getloadavg()[0]:.1f}")
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    misses = 0
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(arguments.zoo, Path(scratch), arguments.scale, arguments.error)
        for name in arguments.figures or FIGURES:
            print(f"\n{name}: {FIGURES[name].__doc__}", flush=True)
            for text, is_met in FIGURES[name](bench):
                print(f"  {'ok  ' if is_met else 'MISS'}  {text}", flush=True)
                misses += not is_met
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
