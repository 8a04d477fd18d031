"""Starts inferd and talks to it. It needs only numpy, so benchmarks use it too."""

import http.client
import json
import os
import re
import signal
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
DIGITS = ROOT / "models" / "digits"
INFERD = os.environ.get("INFERD", str(ROOT / "build" / "inferd"))
FAKE_GPU = str(Path(INFERD).with_name("libinferd-fake.so"))

# Long enough for a sanitizer on a loaded machine. Only a failing test waits for it.
PATIENCE_S = int(os.environ.get("PATIENCE_S", 120))

DATATYPES = {
    "BOOL": np.bool_,
    "UINT8": np.uint8,
    "UINT16": np.uint16,
    "UINT32": np.uint32,
    "UINT64": np.uint64,
    "INT8": np.int8,
    "INT16": np.int16,
    "INT32": np.int32,
    "INT64": np.int64,
    "FP16": np.float16,
    "FP32": np.float32,
    "FP64": np.float64,
}
# A module that has a type which NumPy lacks adds it here.
DATATYPE_NAMES: dict[np.dtype, str] = {np.dtype(dtype): name for name, dtype in DATATYPES.items()}
DATATYPE_NAMES[np.dtype(object)] = "BYTES"
HEADER_LENGTH = "Inference-Header-Content-Length"


def check_no_sanitizer_report(stderr):
    assert not re.search(r"Sanitizer|: runtime error: ", stderr), stderr


def run(*args, env=None, status=0, **options):
    """Runs a command to its end, and checks its exit status unless that is None."""
    result = subprocess.run(
        [INFERD, *map(str, args)],
        capture_output=True,
        text=True,
        errors="replace",
        env={**os.environ, **(env or {})},
        timeout=PATIENCE_S,
        **options,
    )
    check_no_sanitizer_report(result.stderr)
    assert status in (None, result.returncode), f"exit {result.returncode}: {result.stderr}"
    return result


def fake_gpus(settings=""):
    """The environment for two fake GPUs. tests/gpu/fake/fake.h lists the settings."""
    return {"INFERD_GPU_MODULE": FAKE_GPU, "INFERD_FAKE_GPU": settings}


def wait_for(condition, what="the condition"):
    """Returns the first true value of `condition()`."""
    deadline, pause = time.monotonic() + PATIENCE_S, 0.002
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)
    return value


def in_parallel(function, items):
    """`function` of each item, each on its own thread, all starting together."""
    items = list(items)
    barrier = threading.Barrier(len(items))

    def call(item):
        barrier.wait()
        return function(item)

    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(call, items))


def make_certificate(folder):
    """A self-signed certificate for 127.0.0.1, and its key."""
    cert, key = folder / "cert.pem", folder / "key.pem"
    options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", cert, "-keyout", key]
    subprocess.run(["openssl", *options.split(), *names], check=True, capture_output=True)
    return cert, key


def as_bytes(array):
    """Strings as an array of bytes objects, which is how a reply gives them."""
    array = np.asarray(array, object)
    items = [each.encode() if isinstance(each, str) else each for each in array.flat]
    return np.array(items, object).reshape(array.shape)


def to_binary(array):
    if array.dtype != object:
        return array.tobytes()
    return b"".join(len(each).to_bytes(4, "little") + each for each in as_bytes(array).flat)


def from_binary(data, dtype):
    if dtype != np.dtype(object):
        return np.frombuffer(data, dtype)
    strings, at = [], 0
    while at < len(data):
        start = at + 4
        at = start + int.from_bytes(data[at:start], "little")
        strings.append(data[start:at])
    return np.array(strings, object)


def encode_infer(inputs, parameters=None):
    """The body and headers of a /v2 request with binary tensors both ways."""
    arrays = {name: np.asarray(value) for name, value in inputs.items()}
    data = {name: to_binary(array) for name, array in arrays.items()}
    entries = [
        {
            "name": name,
            "shape": array.shape,
            "datatype": DATATYPE_NAMES[array.dtype],
            "parameters": {"binary_data_size": len(data[name])},
        }
        for name, array in arrays.items()
    ]
    parameters = {"binary_data_output": True, **(parameters or {})}
    head = json.dumps({"inputs": entries, "parameters": parameters}).encode()
    body = b"".join([head, *data.values()])
    return body, {HEADER_LENGTH: str(len(head))}


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self):
        """The body, or the JSON in front of its binary tensors."""
        return json.loads(self.body[: int(self.headers.get(HEADER_LENGTH, len(self.body)))])

    @property
    def error(self):
        return self.json()["error"]

    def outputs(self):
        """The arrays of a successful /v2 reply, by name."""
        assert self.status == 200, (self.status, self.body)
        offset, arrays = int(self.headers.get(HEADER_LENGTH, 0)), {}
        for output in self.json()["outputs"]:
            (dtype,) = (each for each, name in DATATYPE_NAMES.items() if name == output["datatype"])
            size = output.get("parameters", {}).get("binary_data_size", 0)
            if "data" in output:
                array = np.array(output["data"], dtype)
                array = as_bytes(array) if output["datatype"] == "BYTES" else array
            else:
                array = from_binary(self.body[offset : offset + size], dtype)
            arrays[output["name"]] = array.reshape(output["shape"])
            offset += size
        return arrays


class Server:
    """`inferd serve PATH FLAGS...` on a free port. Any thread may send it requests.

    As a context manager it stops the server, and fails unless that exits with 0 and no sanitizer
    has spoken. `wrapper` goes in front of the command: ["taskset", "-c", "0"].
    With None for the path, the flags are the whole command line.
    """

    def __init__(self, path, *flags, env=None, wrapper=(), program=INFERD, wait_ready=True):
        start = [] if path is None else ["serve", str(path), "--port", "0"]
        self._folder = tempfile.TemporaryDirectory(prefix="inferd-")
        self._log_path = Path(self._folder.name) / "stderr"
        self._final_log = None
        with self._log_path.open("wb") as log:
            self.process = subprocess.Popen(
                [*wrapper, program, *start, *map(str, flags)],
                stdin=subprocess.DEVNULL,
                stderr=log,
                env={**os.environ, **(env or {})},
            )
        try:
            found = self.wait_for_log(r"listening on (https?://\S+:(\d+))|serves gRPC alone")
            self.url, self.port = found[1], int(found[2] or 0)
            found = re.search(r"gRPC is on port (\d+)", self.log)
            self.grpc_port = int(found[1]) if found else 0
            self.grpc_address = f"127.0.0.1:{self.grpc_port}"
            if wait_ready:
                self.wait_for_log(r"ready, with \d+ of")
        except BaseException:
            self.process.kill()
            self.process.wait()
            raise

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    @property
    def log(self):
        if self._final_log is not None:
            return self._final_log
        return self._log_path.read_text(errors="replace")

    def wait_for_log(self, pattern):
        def search():
            has_exited = self.process.poll() is not None
            found = re.search(pattern, self.log)
            assert found or not has_exited, f"exit {self.process.returncode}:\n{self.log}"
            return found

        return wait_for(search, f"the log to show {pattern}")

    def stop(self, status=0):
        """Sends SIGTERM and checks how the server ends. A second call does nothing."""
        if self._final_log is not None:
            return
        self.process.send_signal(signal.SIGTERM)
        try:
            self.process.wait(PATIENCE_S)
        finally:
            self.process.kill()
            self._final_log = self.log
            self._folder.cleanup()
        check_no_sanitizer_report(self.log)
        assert self.process.returncode == status, f"exit {self.process.returncode}:\n{self.log}"

    def kill(self):
        """Ends a server that would take too long to stop."""
        self.process.kill()
        self.stop(status=-signal.SIGKILL)

    def cpu_ns(self, prefix):
        """The CPU time of the threads whose names start so."""
        tasks = Path(f"/proc/{self.process.pid}/task").iterdir()
        own = [task for task in tasks if (task / "comm").read_text().startswith(prefix)]
        assert own
        return sum(int((task / "schedstat").read_text().split()[0]) for task in own)

    def connect(self):
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE_S)

    def request(self, method, path, body=None, headers=None, connection=None):
        """A dict or list is sent as JSON. Without `connection`, it opens and closes its own."""
        if isinstance(body, dict | list):
            body = json.dumps(body)
        if isinstance(body, str):
            body = body.encode()
        used = connection or self.connect()
        try:
            used.request(method, path, body, headers or {})
            response = used.getresponse()
            return Reply(response.status, response.headers, response.read())
        finally:
            if not connection:
                used.close()

    def get(self, path, **options):
        return self.request("GET", path, **options)

    def post(self, path, body=b"", headers=None, **options):
        return self.request("POST", path, body, headers, **options)

    def predict(self, model, instances):
        """The predictions of /v1, which must succeed. `model` may be "net/versions/2"."""
        reply = self.post(f"/v1/models/{model}:predict", {"instances": instances})
        assert reply.status == 200, (reply.status, reply.body)
        return reply.json()["predictions"]

    def try_infer(self, model, inputs, parameters=None, **options):
        """The Reply to a binary /v2 request, whose inputs are arrays by name."""
        return self.post(f"/v2/models/{model}/infer", *encode_infer(inputs, parameters), **options)

    def infer(self, model, inputs, parameters=None, **options):
        """The output arrays of a binary /v2 request, which must succeed."""
        return self.try_infer(model, inputs, parameters, **options).outputs()

    def metric(self, name, **labels):
        """The sum of the samples that have these labels."""
        lines = re.findall(rf"^{name}(\{{.*\}})? (\S+)$", self.get("/metrics").body.decode(), re.M)
        wanted = [f'{key}="{value}"' for key, value in labels.items()]
        return sum(float(value) for found, value in lines if all(w in found for w in wanted))
