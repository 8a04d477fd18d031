"""Models and requests that take much memory from few bytes, and a server's own use of it."""

import re
import socket
from pathlib import Path

import numpy as np
from graphs import model
from harness import PATIENCE_S, encode_infer
from pictures import encode
from PIL import Image

MB = 1 << 20

# Each takes a count of floats: the first replies with so many, and the second only computes them.
WIDE = model("(int64[1] n) => (float[W] y) { y = Expand(k, n) }", k=np.array([1], np.float32))
DEEP = model(
    """(int64[1] n, float[1] x) => (float[1] y) {
        wide = Expand(x, n)
        sums = CumSum(wide, axis)
        y = ReduceMin(sums)
    }""",
    axis=np.int64(0),
)
PICTURE = model("(uint8[N,64,64,3] x) => (uint8[N,64,64,3] y) { y = Identity(x) }")


def wide_inputs(size_mb):
    return {"n": np.int64([size_mb * MB // 4])}


def deep_inputs(size_mb):
    """A run that needs about so much."""
    return {"n": np.int64([size_mb * MB // 4]), "x": np.float32([1])}


def table(size_mb, value):
    """A model with so many MB of weights, whose every answer is `value`."""
    weights = np.full(size_mb * MB // 4, value, np.float32)
    return model("(int64[N] x) => (float[N] y) { y = Gather(w, x) }", w=weights)


def flat_picture(side, format="JPEG", **options):
    return encode(Image.new("RGB", (side, side), (200, 100, 50)), format, **options)


def post_unread(server, path, body, headers=None, length=None):
    """Returns the socket, which takes in little until it is read."""
    client = socket.socket()
    try:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
        client.settimeout(PATIENCE_S)
        client.connect(("127.0.0.1", server.port))
        fields = {"Host": "localhost", "Content-Length": length or len(body), **(headers or {})}
        lines = [f"POST {path} HTTP/1.1", *(f"{key}: {value}" for key, value in fields.items())]
        client.sendall("\r\n".join([*lines, "", ""]).encode())
        client.sendall(body)
    except OSError:
        client.close()
        raise
    return client


def ask_unread(server, name, inputs):
    return post_unread(server, f"/v2/models/{name}/infer", *encode_infer(inputs))


def read_status(client):
    """0 if the connection was closed."""
    return int(client.recv(12, socket.MSG_WAITALL)[9:] or 0)


def memory_mb(server, key="VmRSS"):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(rf"{key}:\s*(\d+)", status)[1]) / 1024
