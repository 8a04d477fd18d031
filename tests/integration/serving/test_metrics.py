"""The metrics, read with Prometheus's own parser, and the log."""

import json
import os
from collections import Counter
from pathlib import Path

import graphs
import numpy as np
from harness import in_parallel, wait_for
from prometheus_client.parser import text_string_to_metric_families


def scrape(server):
    families = text_string_to_metric_families(server.get("/metrics").body.decode())
    return {family.name: family for family in families}


def series_of(server):
    return {(s.name, *s.labels.items()) for f in scrape(server).values() for s in f.samples}


def test_counts_equal_the_clients_own(serve, tmp_path):
    server = serve(graphs.save(tmp_path, "net", graphs.scale(2), 7))
    bodies = [{"instances": [[1], [2]]}] * 12 + [{"instances": "wrong"}] * 4
    in_parallel(lambda body: server.post("/v1/models/net:predict", body), bodies)
    labels = {"model": "net", "version": "7"}
    wait_for(lambda: server.metric("inferd_request_duration_seconds_count", **labels) == 16)
    assert server.metric("inferd_requests_total", **labels, code=200) == 12
    assert server.metric("inferd_requests_total", **labels, code=400) == 4
    assert server.metric("inferd_stage_duration_seconds_count", **labels, stage="compute") == 12
    assert server.metric("inferd_batch_size_sum", **labels) == 24
    assert server.metric("inferd_plan_cache_misses_total", **labels) >= 1

    (statistics,) = server.get("/v2/models/net/stats").json()["model_stats"]
    runs = {each["batch_size"]: each["compute_infer"] for each in statistics["batch_stats"]}
    assert sum(size * tally["count"] for size, tally in runs.items()) == 24
    assert sum(tally["count"] for tally in runs.values()) == statistics["execution_count"]
    assert all(tally["ns"] > 0 for tally in runs.values())

    families = scrape(server)
    assert {name: family.type for name, family in families.items()}.items() >= {
        "inferd_requests": "counter",
        "inferd_request_duration_seconds": "histogram",
        "inferd_stage_duration_seconds": "histogram",
        "inferd_batch_size": "histogram",
        "inferd_queue_depth": "gauge",
        "inferd_core_busy_seconds": "counter",
        "inferd_build_info": "gauge",
        "process_cpu_seconds": "counter",
        "process_resident_memory_bytes": "gauge",
    }.items()
    samples = families["inferd_request_duration_seconds"].samples
    buckets = {float(s.labels["le"]): s.value for s in samples if "le" in s.labels}
    assert (min(buckets), sorted(buckets)[-2]) == (50e-6, 60)
    assert list(buckets.values()) == sorted(buckets.values()) and buckets[float("inf")] == 16


def test_labels_never_come_from_a_request(serve, tmp_path):
    name = 'a"b\\c\nd'
    server = serve(graphs.save(tmp_path, name, graphs.scale(2)))
    before = series_of(server)
    assert ("inferd_queue_depth", ("model", name)) in before
    for i in range(3):
        assert server.post(f"/v1/models/guess{i}:predict", {"instances": [[1]]}).status == 404
    wait_for(lambda: server.metric("inferd_requests_total", code=404) == 3)
    assert series_of(server) == before


def kernel_seconds_of_workers(server):
    tasks = Path(f"/proc/{server.process.pid}/task").iterdir()
    workers = [task for task in tasks if (task / "comm").read_text().startswith("worker")]
    return sum(int((task / "schedstat").read_text().split()[0]) for task in workers) / 1e9


def test_busy_time_agrees_with_the_kernel_on_a_shared_core(serve, tmp_path):
    folder = graphs.save(tmp_path, "net", graphs.mlp(8, 1024, 1024, 8))
    rivals = [serve(folder, "--cores", min(os.sched_getaffinity(0))) for _ in range(2)]

    def work(server):
        while kernel_seconds_of_workers(server) < 0.2:
            server.infer("net", {"x": np.ones((256, 8), "f")})

    in_parallel(work, rivals)
    for server in rivals:
        before = kernel_seconds_of_workers(server)
        busy = server.metric("inferd_core_busy_seconds_total", device="cpu:0")
        assert 0.95 * before < busy < 1.05 * kernel_seconds_of_workers(server)


def test_counts_equal_the_clients_own_under_overload(serve, tmp_path):
    folder = graphs.save(tmp_path, "net", graphs.mlp(8, 1024, 1024, 8))
    server = serve(folder, "--max-queue-bytes=8K", "--max-body-bytes=16K")
    rows = np.ones((1024, 8), "f")
    kinds = [(rows[:64], {}), (rows[:64], {"timeout": 1}), (rows, {}), (rows[:1, :3], {})]
    counts = Counter()

    def send(client):
        sent = kinds[client % 4 :] + kinds[: client % 4]
        return [server.try_infer("net", {"x": x}, parameters).status for x, parameters in sent]

    def has_seen_each_status():
        counts.update(status for statuses in in_parallel(send, range(12)) for status in statuses)
        return set(counts) == {200, 400, 413, 503, 504}

    wait_for(has_seen_each_status)
    wait_for(lambda: server.metric("inferd_requests_total") == sum(counts.values()))
    assert {code: server.metric("inferd_requests_total", code=code) for code in counts} == counts
    for reason, code in [("too_large", 413), ("queue_bytes", 503), ("deadline", 504)]:
        assert server.metric("inferd_refusals_total", reason=reason) == counts[code]


def test_no_client_can_forge_a_line_of_the_log(serve, tmp_path):
    server = serve(
        graphs.save(tmp_path, "net", graphs.scale(2)), "--access-log", "--max-body-bytes=1K"
    )
    forged = "%0A2026-01-01T00:00:00.000Z%20error%20forged%0D%1B"
    assert server.post(f"/v1/models/{forged}:predict", b"{}").status == 404
    assert server.post("/v1/models/net:predict", b" " * 2000, {"X-Request-Id": 'a"b'}).status == 413
    server.stop()
    assert server.log.count(" request ") == 2 and "\x1b" not in server.log
    assert not any(line.startswith("2026-01-01T") for line in server.log.splitlines())


def test_no_name_can_forge_a_line_of_the_log(serve, tmp_path):
    name = 'net\n2026-01-01T00:00:00.000Z error   "forged"\x1b[0m'
    graphs.save(tmp_path, name, graphs.scale(2))
    text = serve(tmp_path).log
    assert "\x1b" not in text and "\n2026-01-01T" not in text
    lines = [json.loads(line) for line in serve(tmp_path, "--log-format=json").log.splitlines()]
    assert {line["level"] for line in lines} == {"info"}
    assert any(line["message"].startswith(f"loaded {name} version 1") for line in lines)


def test_an_idle_model_adds_no_empty_buckets_and_old_versions_are_forgotten(serve, tmp_path):
    names = [f"net{i}" for i in range(20)]
    for name in names:
        graphs.save(tmp_path, name, graphs.scale(2))
    server = serve(tmp_path, "--allow-model-control")

    def models_in(family):
        return {sample.labels["model"] for sample in scrape(server)[family].samples} - {""}

    def models_with_buckets():
        samples = scrape(server)["inferd_request_duration_seconds"].samples
        return {each.labels["model"] for each in samples if each.labels.get("le", "+Inf") != "+Inf"}

    for family in ("inferd_refusals", "inferd_queue_depth", "inferd_request_duration_seconds"):
        assert models_in(family) == set(names)
    assert models_with_buckets() == set()
    server.predict("net7", [[1]])
    assert wait_for(models_with_buckets) == {"net7"}
    for name in names:
        assert server.post(f"/v2/repository/models/{name}/unload", {}).status == 200
    assert models_in("inferd_requests") == set(names[-16:])
