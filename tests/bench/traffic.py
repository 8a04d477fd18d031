"""Runs a load generator, such as clients.c, and reads what it recorded."""

import os
import subprocess
import tempfile
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tests.support.harness import ROOT, Server, encode_infer

CLIENTS = os.environ.get("CLIENTS", str(ROOT / "build" / "clients"))
MAX_REQUESTS = 5_000_000

RECORD = np.dtype(
    [("start", "i8"), ("end", "i8"), ("status", "i4"), ("version", "i4"), ("tail", "2f4")]
)

Inputs = dict[str, Any]


def spell_post(path: str, body: bytes, headers: dict[str, str] | None = None) -> bytes:
    fields = {"Host": "127.0.0.1", "Content-Length": len(body), **(headers or {})}
    head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    return f"POST {path} HTTP/1.1\r\n{head}\r\n".encode() + body


class Generator:
    """Starts a load generator at once, with these requests."""

    def __init__(self, words: list[Any], requests: Iterable[bytes]) -> None:
        self._records = tempfile.TemporaryFile()  # noqa: SIM115 (it lasts until finish)
        with tempfile.TemporaryFile() as file:
            for request in requests:
                file.write(np.uint32(len(request)).tobytes() + request)
            file.seek(0)
            self.process = subprocess.Popen(list(map(str, words)), stdin=file, stdout=self._records)

    def on(self, cores: list[int]) -> "Generator":
        os.sched_setaffinity(self.process.pid, cores)
        return self

    def finish(self) -> np.ndarray:
        """The records in order of their start, with times in nanoseconds."""
        with self._records as records:
            if self.process.wait() != 0:
                raise RuntimeError("the load generator failed")
            records.seek(0)
            read = np.fromfile(records, RECORD)
        return read[np.argsort(read["start"], kind="stable")]


class Traffic(Generator):
    """Over HTTP. Without a `rate`, each client asks again as soon as it is answered."""

    def __init__(
        self,
        server: Server,
        model: str,
        inputs: Iterable[Any],
        clients: int,
        seconds: float,
        rate: float = 0,
        count: int = MAX_REQUESTS,
        encode: Callable[[Any], tuple[bytes, dict[str, str]]] = encode_infer,
        path: str = "/v2/models/{model}/infer",
    ) -> None:
        requests = (spell_post(path.format(model=model), *encode(each)) for each in inputs)
        super().__init__([CLIENTS, server.port, clients, rate, seconds, count], requests)


def per_second(*runs: np.ndarray) -> float:
    """Successful answers a second, from each run's first request to its last answer."""
    answers = sum(np.count_nonzero(run["status"] == 200) for run in runs)
    return answers / sum(run["end"].max() - run["start"].min() for run in runs) * 1e9


def latencies_ms(records: np.ndarray) -> np.ndarray:
    """Infinite for a request that failed."""
    return np.where(records["status"] == 200, (records["end"] - records["start"]) / 1e6, np.inf)
