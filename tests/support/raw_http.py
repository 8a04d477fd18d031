"""A request to graphs.scale(2), and HTTP over a bare socket."""

import http.client
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from harness import PATIENCE_S

PREDICT = "/v1/models/net:predict"
BODY = b'{"instances": [[1, 2]]}'
ANSWER = {"predictions": [[2, 4]]}


def send_head(server, path, length, *headers):
    client = socket.create_connection(("127.0.0.1", server.port), PATIENCE_S)
    lines = [
        f"POST {path} HTTP/1.1",
        "Host: localhost",
        f"Content-Length: {length}",
        *headers,
        "",
        "",
    ]
    client.sendall("\r\n".join(lines).encode())
    return client


def read_reply(client):
    response = http.client.HTTPResponse(client)
    response.begin()
    return response.status, json.load(response)


@contextmanager
def repeating(action, pause_s=0.02):
    """Calls `action` again and again on another thread."""
    done = threading.Event()

    def repeat():
        while not done.wait(pause_s):
            action()

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(repeat)
        try:
            yield
        finally:
            done.set()
        future.result()


@contextmanager
def steady_upload(server, first_bytes, length, *headers):
    """An upload that starts with a rush, keeps moving, and at the end must get its answer."""
    rest = bytearray(BODY.ljust(length))

    def send(size):
        client.sendall(rest[:size])
        del rest[:size]

    with send_head(server, PREDICT, length, "Expect: 100-continue", *headers) as client:
        assert client.recv(100).startswith(b"HTTP/1.1 100")
        send(first_bytes)
        with repeating(lambda: send(max(length // 1000, 200))):
            yield
        send(length)
        reply = read_reply(client)
        assert reply == (200, ANSWER), reply
