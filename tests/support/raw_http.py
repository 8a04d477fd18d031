"""A request to graphs.scale(2), and HTTP over a bare socket."""

import http.client
import json
import socket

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
