"""Repositories and command lines of Triton and TensorFlow Serving."""

import re
import socket
import urllib.request
from contextlib import ExitStack

import graphs
from prometheus_client.parser import text_string_to_metric_families

TRITON = ["triton", "--http-port=0", "--grpc-port=0", "--metrics-port=0"]


def free_ports(count):
    """For TensorFlow Serving's flags, to which 0 means none."""
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(count)]
        for each in sockets:
            each.bind(("127.0.0.1", 0))
        return [each.getsockname()[1] for each in sockets]


def tfserving():
    grpc, rest = free_ports(2)
    return ["tfserving", f"--port={grpc}", f"--rest_api_port={rest}"]


def save(repository, name, text, proto=None, versions=(1,)):
    """A model with a config.pbtxt. Unless one is given, each version multiplies by its number."""
    for version in versions:
        folder = graphs.save(repository, name, proto or graphs.scale(int(version)), version)
    (folder / "config.pbtxt").write_bytes(text.encode())
    return folder


def factor(server, model):
    """What a model that multiplies makes of 1."""
    return server.predict(model, [[1]])[0][0]


def served(server, name):
    statuses = server.get(f"/v1/models/{name}").json().get("model_version_status", [])
    return sorted(int(each["version"]) for each in statuses if each["state"] == "AVAILABLE")


def metrics_url(server):
    return f"http://127.0.0.1:{re.search(r'metrics are on port ([0-9]+)', server.log)[1]}"


def scrape(url):
    """A function from a name and labels to the sum of such samples, as Prometheus reads them."""
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as reply:
        text = reply.read().decode()
    # The parser adds _total to the name of a counter.
    families = text_string_to_metric_families(text.replace(" counter\n", " gauge\n"))
    samples = [sample for family in families for sample in family.samples]

    def total(name, **labels):
        found = [s.value for s in samples if s.name == name and labels.items() <= s.labels.items()]
        assert found, (name, labels)
        return sum(found)

    return total
