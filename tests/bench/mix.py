"""Sends a seeded mix of heavy and slow clients at a budget of 512 MB, and checks that it holds."""

import argparse
import gzip
import http.client
import os
import random
import shutil
import socket
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import graphs
import heavy
import numpy as np
from grpc_calls import Client
from grpc_messages import OIP, infer_request
from harness import Server, encode_infer
from heavy import MB
from raw_grpc import PING, Connection, frame, framed, prefix

BUDGET_MB, PEAK_MB, LEFT_MB, REST_S = 512, 600, 20, 10
TABLE_MB = 40
SMALL = "/v1/models/small:predict"
INFER = OIP + "ModelInfer"
UNKNOWN_FIELD = b"\x7a"  # the key of field 15, of bytes


class Mix:
    """Each kind of client is a method, which takes its own generator and returns an outcome."""

    def __init__(self, server, root):
        self.server, self.root, self.version = server, root, 1
        self.port = server.port
        self.has_ended = threading.Event()
        self.spaces = memoryview(b" " * 300 * MB)
        self.packed_mb = gzip.compress(b" " * MB)
        self.pictures = [
            heavy.flat_picture(2000),
            heavy.flat_picture(5000, progressive=True),
            heavy.flat_picture(8000, progressive=True, subsampling=0),
            heavy.flat_picture(5000, "PNG", compress_level=1),
        ]

    def infer(self, model, inputs):
        return self.server.try_infer(model, inputs).status

    def ask_if_live(self):
        return self.server.get("/v2/health/live").status

    def huge_body(self, chance):
        return self.server.post(SMALL, self.spaces[: chance.randint(1, 300) * MB]).status

    def huge_tensor(self, chance):
        x = np.ones((chance.randint(1, 64), MB // 4), np.float32)
        return self.infer("scale", {"x": x})

    def many_bodies(self, chance):
        body = self.spaces[: chance.randint(20_000, 900_000)]
        with ExitStack() as stack:
            for _ in range(200):
                stack.enter_context(heavy.post_unread(self.server, SMALL, body, length=MB))
            self.has_ended.wait(chance.uniform(0, 3))

    def gzip(self, chance):
        body = self.packed_mb * chance.randint(1, 600)
        return self.server.post(SMALL, body, {"Content-Encoding": "gzip"}).status

    def large_image(self, chance):
        return self.server.post("/v1/models/picture:predict", chance.choice(self.pictures)).status

    def large_reply(self, chance):
        if chance.random() < 0.3:
            inputs = {"n": [chance.randint(1, 10) * MB]}
            return self.server.post("/v1/models/wide:predict", {"inputs": inputs}).status
        return self.infer("wide", heavy.wide_inputs(chance.randint(1, 250)))

    def large_run(self, chance):
        return self.infer("deep", heavy.deep_inputs(chance.randint(1, 500)))

    def slow_readers(self, chance):
        with ExitStack() as stack:
            clients = [
                stack.enter_context(heavy.ask_unread(self.server, "wide", heavy.wide_inputs(25)))
                for _ in range(chance.randint(1, 24))
            ]
            status = heavy.read_status(clients[-1])
            clients[0].setblocking(False)
            for _ in range(chance.randint(1, 20)):
                self.has_ended.wait(0.2)
                with suppress(BlockingIOError):
                    clients[0].recv(1 << 16)
            return status

    def stalled_upload(self, chance):
        body = self.spaces[: chance.randint(1, 150) * MB]
        with heavy.post_unread(self.server, SMALL, body, length=len(body) + 1):
            self.has_ended.wait(chance.uniform(1, 6))

    def silent_sockets(self, chance):
        with ExitStack() as stack:
            for _ in range(chance.randint(100, 600)):
                stack.enter_context(socket.create_connection(("127.0.0.1", self.port), 30))
            self.has_ended.wait(chance.uniform(1, 6))

    def reload(self, chance):
        self.version += 1
        folder = self.root / "table"
        draft = graphs.save(self.root / ".drafts", "table", heavy.table(TABLE_MB, self.version))
        os.rename(draft / "1", folder / str(self.version))
        while not self.has_ended.wait(0.2):
            if self.server.get(f"/v2/models/table/versions/{self.version}/ready").status == 200:
                shutil.rmtree(folder / str(self.version - 1))
                return "loaded"
        return "waiting"

    def small(self, chance):
        body, headers = encode_infer({"x": np.ones((1, 64), np.float32)})
        return self.server.post("/v2/models/small/infer", body, headers).status

    def liveness(self, chance):
        start = time.monotonic()
        status = self.ask_if_live()
        return status if time.monotonic() - start < 1 else "late"

    def repeat(self, kind, seed):
        chance, outcomes = random.Random(f"{seed} {kind}"), Counter()
        while not self.has_ended.wait(chance.uniform(0, PAUSES_S[kind])):
            try:
                outcomes[getattr(self, kind)(chance) or "held"] += 1
            except (OSError, http.client.HTTPException):
                outcomes["closed"] += 1
        return outcomes


class GrpcMix(Mix):
    """The same clients over gRPC. An outcome is the HTTP status that goes with gRPC's."""

    STATUSES = {0: 200, 3: 400, 8: 413, 13: 500, 14: 503}

    def __init__(self, server, root):
        super().__init__(server, root)
        self.port = server.grpc_port
        self.steady = Client(server)

    def outcome(self, stream):
        return self.STATUSES[stream.status] if "grpc-status" in stream.fields else "reset"

    def send(self, *parts, flag=0, metadata=None):
        with Connection(self.port) as connection:
            stream = connection.open(INFER, metadata)
            for part in prefix(sum(map(len, parts)), flag), *parts:
                connection.send(stream, part)
            connection.send(stream, b"", ends=True)
            while not stream.has_ended:
                connection.read_frame()
                stream.data.clear()
            return self.outcome(stream)

    def infer(self, model, inputs):
        return self.send(infer_request(model, inputs).SerializeToString())

    def huge_body(self, chance):
        size = chance.randint(1, 300) * MB
        return self.send(UNKNOWN_FIELD + padded_varint(size), self.spaces[:size])

    def many_bodies(self, chance):
        body = self.spaces[: chance.randint(20_000, 900_000)]
        with ExitStack() as stack:
            # On a connection each, or all on one.
            count = chance.choice([1, 200])
            connections = [stack.enter_context(Connection(self.port)) for _ in range(count)]
            for connection in connections * (200 // count):
                connection.send(connection.open(INFER), prefix(MB) + body)
            self.has_ended.wait(chance.uniform(0, 3))

    def gzip(self, chance):
        count = chance.randint(1, 600)
        head = gzip.compress(UNKNOWN_FIELD + padded_varint(count * MB))
        return self.send(head + self.packed_mb * count, flag=1, metadata={"grpc-encoding": "gzip"})

    def large_image(self, chance):
        return self.infer("picture", {"x": np.array([chance.choice(self.pictures)], object)})

    def large_reply(self, chance):
        return self.infer("wide", heavy.wide_inputs(chance.randint(1, 250)))

    def slow_readers(self, chance):
        """Some are held up by their window, some by their socket, and some ask in one stream."""
        request = framed(infer_request("wide", heavy.wide_inputs(25)))
        with ExitStack() as stack:
            for _ in range(chance.randint(1, 12)):
                connection = stack.enter_context(
                    Connection(self.port, chance.choice([MB, 30 * MB]))
                )
                if chance.random() < 0.3:
                    stream = connection.start(OIP + "ModelStreamInfer", 100 * request)
                else:
                    stream = [connection.start(INFER, request) for _ in range(2)][-1]
            while not stream.fields and not stream.has_ended:
                connection.read_frame()
            for _ in range(chance.randint(1, 20)):
                self.has_ended.wait(0.2)
                connection.socket.sendall(frame(PING, 0, 0, bytes(8)))
            return self.outcome(stream) if stream.has_ended else 200

    def stalled_upload(self, chance):
        body = self.spaces[: chance.randint(1, 150) * MB]
        with Connection(self.port) as connection:
            stream = connection.open(INFER)
            for part in prefix(len(body) + 1), body:
                connection.send(stream, part)
            self.has_ended.wait(chance.uniform(1, 6))

    def ask(self, path, request):
        code = self.steady.method(path).future(request).code()
        return self.STATUSES.get(code.value[0], code.name)

    def small(self, chance):
        return self.ask(INFER, infer_request("small", {"x": np.ones((1, 64), np.float32)}))

    def ask_if_live(self):
        with Connection(self.port) as connection:
            return self.outcome(connection.call(OIP + "ServerLive", framed(b"")))


def padded_varint(value):
    return bytes(value >> shift & 127 | 128 * (shift < 28) for shift in range(0, 35, 7))


KINDS = [
    *("huge_body", "huge_tensor", "many_bodies", "gzip", "large_image", "large_reply", "large_run"),
    *("slow_readers", "stalled_upload", "silent_sockets", "reload", "small", "liveness"),
]
PAUSES_S = defaultdict(lambda: 4, small=0.02, liveness=0.2)


def save_models(root):
    graphs.save(root, "small", graphs.mlp(64, 256, 10))
    graphs.save(root, "scale", graphs.scale(2))
    graphs.save(root, "wide", heavy.WIDE)
    graphs.save(root, "deep", heavy.DEEP)
    graphs.save(root, "picture", heavy.PICTURE)
    graphs.save(root, "table", heavy.table(TABLE_MB, 1))


def run(mix, seconds, seed):
    """Yields each figure, and whether it meets its target."""
    server = mix.server
    start_mb = heavy.memory_mb(server)
    with ThreadPoolExecutor(len(KINDS)) as pool:
        futures = {kind: pool.submit(mix.repeat, kind, seed) for kind in KINDS}
        try:
            time.sleep(seconds)
        finally:
            mix.has_ended.set()
    outcomes = {kind: future.result() for kind, future in futures.items()}
    for kind, counts in outcomes.items():
        print(f"     {kind:<15}", ", ".join(f"{count} {key}" for key, count in counts.items()))
    time.sleep(REST_S)
    peak_mb, end_mb = heavy.memory_mb(server, "VmHWM"), heavy.memory_mb(server)
    yield f"at most {peak_mb:.0f} MB were resident", peak_mb <= PEAK_MB
    share = outcomes["small"][200] / outcomes["small"].total()
    yield f"the small client got {share:.2%} of its answers", share >= 0.99
    failures = outcomes["liveness"].total() - outcomes["liveness"][200]
    yield f"liveness failed or took a second {failures} times", failures == 0
    yield f"{outcomes['reload']['loaded']} reloads got through", outcomes["reload"]["loaded"] > 0
    yield f"from {start_mb:.0f} MB before to {end_mb:.0f} MB after", end_mb <= start_mb + LEFT_MB
    errors = sum(counts[500] for counts in outcomes.values())
    yield f"{errors} internal errors", errors == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--grpc", action="store_true", help="send it all over gRPC")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        save_models(root)
        with Server(root, "--max-memory-bytes", f"{BUDGET_MB}M", "--grpc-port", 0) as server:
            mix = (GrpcMix if options.grpc else Mix)(server, root)
            figures = list(run(mix, options.seconds, options.seed))
    for figure, is_met in figures:
        print("ok  " if is_met else "MISS", figure)
    return 0 if all(is_met for _, is_met in figures) else 1


if __name__ == "__main__":
    sys.exit(main())
