"""Two replicas behind HAProxy, with the settings of conf/, are restarted in turn under load."""

import http.client
import json
import os
import re
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import graphs
from deploying import background, free_port, is_listening
from harness import PATIENCE_S, ROOT, Server, wait_for

CLIENTS = 8
MOST_REQUESTS = 200_000  # for each client


def ask(connection, number):
    try:
        connection.request("POST", "/v1/models/m:predict", f'{{"instances": [[{number}]]}}')
        reply = connection.getresponse()
        body = reply.read()
    except ConnectionError:
        connection.close()
        return "cut off"
    is_right = reply.status == 200 and json.loads(body) == {"predictions": [[2 * number]]}
    return "right" if is_right else f"status {reply.status}"


def send_until(stop, port, keeps_alive):
    """Counts the outcomes of requests that are all different, and are never tried again."""
    outcomes = Counter()
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE_S)) as connection:
        for number in range(MOST_REQUESTS):
            if stop.is_set():
                break
            outcomes[ask(connection, number)] += 1
            if not keeps_alive:
                connection.close()
            time.sleep(0.001)
    return outcomes


def roll(folder, *flags):
    """The outcomes of all the requests."""
    model = graphs.save(folder, "m", graphs.scale(2))
    # Retries would hide a refused connection.
    config = re.sub(r"retries \d+", "retries 0", (ROOT / "conf" / "haproxy.cfg").read_text())
    (folder / "haproxy.cfg").write_text(config)

    def await_traffic(replica):
        wait_for(lambda: replica.metric("inferd_requests_total", model="m") > 200, "requests")

    with ExitStack() as stack:

        def start(port=0):
            settings = ["--config", ROOT / "conf" / "inferd.json", "--port", port, *flags]
            return stack.enter_context(Server(model, *settings, wait_ready=False))

        replicas, port, stop = [start(), start()], free_port(), threading.Event()
        for replica in replicas:
            wait_for(lambda replica=replica: replica.get("/v2/health/ready").status == 200)
        ports = {"FRONT": port, "REPLICA_A": replicas[0].port, "REPLICA_B": replicas[1].port}
        env = os.environ | {name: f"127.0.0.1:{each}" for name, each in ports.items()}
        command = ["haproxy", "-db", "-f", folder / "haproxy.cfg"]
        stack.enter_context(background(folder / "haproxy.log", *command, env=env))
        wait_for(lambda: is_listening(port), "HAProxy")

        pool = stack.enter_context(ThreadPoolExecutor(CLIENTS))
        stack.callback(stop.set)
        clients = [pool.submit(send_until, stop, port, index % 2) for index in range(CLIENTS)]
        for replica in replicas:
            await_traffic(replica)
            replica.stop()
            await_traffic(start(replica.port))
        stop.set()
        return sum((client.result() for client in clients), Counter())


def test_no_request_is_lost(tmp_path):
    outcomes = roll(tmp_path)
    print(outcomes)
    assert list(outcomes) == ["right"]


def test_requests_are_lost_without_the_drain_delay(tmp_path):
    """So the test above can fail."""
    assert roll(tmp_path, "--drain-delay-ms=0")["status 503"] > 0


def test_names_and_origins_through_the_proxy(tmp_path):
    # 127.0.0.2 stands for an address on a network.
    config = (ROOT / "conf" / "haproxy.cfg").read_text().replace("127.0.0.0/8", "127.0.0.1")
    (tmp_path / "haproxy.cfg").write_text(config)
    with ExitStack() as stack:
        replica = stack.enter_context(Server(graphs.save(tmp_path, "m", graphs.scale(2))))
        port, address = free_port(), f"127.0.0.1:{replica.port}"
        front = f"127.0.0.2:{port},127.0.0.1:{port}"
        env = os.environ | {"FRONT": front, "REPLICA_A": address, "REPLICA_B": address}
        command = ["haproxy", "-db", "-f", tmp_path / "haproxy.cfg"]
        stack.enter_context(background(tmp_path / "haproxy.log", *command, env=env))
        wait_for(lambda: is_listening(port), "HAProxy")

        def status(address, **headers):
            with closing(http.client.HTTPConnection(address, port, timeout=PATIENCE_S)) as client:
                client.request("POST", "/v1/models/m:predict", '{"instances": [[1]]}', headers)
                return client.getresponse().status

        assert status("127.0.0.2", Host="models.example") == 200
        assert status("127.0.0.2", Host="models.example", Origin="https://models.example") == 200
        assert status("127.0.0.2", Host="models.example", Origin="https://evil.example") == 403
        assert status("127.0.0.2", Host="models.example", Origin="http://localhost") == 403
        assert status("127.0.0.1", Origin=f"http://127.0.0.1:{port}") == 200
        assert status("127.0.0.1", Host="rebound.example") == 403
