"""Spans, as OpenTelemetry's own classes read them, and what the access log says of a request."""

import json
import socket
import time

import graphs
import numpy as np
import pytest
from collector import Collector, attributes
from grpc_calls import Client
from grpc_messages import infer_request
from harness import wait_for

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
PATH = "/v1/models/net:predict"
BODY = {"instances": [[1.0], [2.0]]}


def traceparent(flags="01"):
    return {"traceparent": f"00-{TRACE}-{PARENT}-{flags}"}


@pytest.fixture
def net(tmp_path):
    return graphs.save(tmp_path, "net", graphs.scale(2), version=3)


@pytest.fixture
def collector():
    with Collector() as collector:
        yield collector


def otel(url, **variables):
    named = {"EXPORTER_OTLP_ENDPOINT": url, **variables}
    return {"no_proxy": "*", **{f"OTEL_{name}": str(value) for name, value in named.items()}}


def test_a_request_is_a_span_with_its_stages_and_none_of_its_data(serve, net, collector):
    server = serve(net, env=otel(collector.url))
    before = time.time_ns()
    assert server.post(PATH + "?outputs=y", BODY, traceparent()).status == 200
    assert "secret" in server.post(PATH, {"instances": [{"secret": 1}]}).error
    assert server.post("/v1/models/secret:predict", BODY).status == 404
    server.get("/v2/health/live", headers=traceparent())
    server.stop()  # long before a batch is due

    (export,) = collector.exports
    assert (export.path, export.headers["Content-Type"]) == ("/v1/traces", "application/x-protobuf")
    assert attributes(export.message.resource_spans[0].resource)["service.name"] == "inferd"
    assert b"secret" not in export.body
    by_status = {attributes(span)["http.response.status_code"]: span for span in collector.spans}
    good, bad, lost = by_status.values()
    assert (good.trace_id.hex(), good.parent_span_id.hex()) == (TRACE, PARENT)
    assert (good.name, good.kind) == ("POST /v1/models/{model}:predict", good.SPAN_KIND_SERVER)
    assert before <= good.start_time_unix_nano < good.end_time_unix_nano <= time.time_ns()
    facts = attributes(good)
    assert [facts[f"inferd.{key}"] for key in ("model", "version", "batch_size")] == ["net", 3, 2]
    stages = {key: ms for key, ms in facts.items() if key.startswith("inferd.stage.")}
    assert len(stages) == 6 and stages["inferd.stage.compute_ms"] > 0
    assert (
        sum(stages.values()) <= (good.end_time_unix_nano - good.start_time_unix_nano) / 1e6 + 1e-6
    )
    assert not bad.parent_span_id and bad.status.code == bad.status.STATUS_CODE_UNSET
    assert len({span.trace_id for span in (good, bad, lost)}) == 3
    assert len({span.span_id for span in (good, bad, lost)}) == 3


def test_a_call_and_each_message_of_a_stream_join_the_trace(serve, net, collector):
    server = serve(net, "--grpc-port", 0, "--access-log", env=otel(collector.url))
    inputs, metadata = {"x": np.float32([[1]])}, [*traceparent().items()]
    with Client(server) as client:
        client.infer("net", inputs, metadata=metadata)
        assert len([*client.stream([infer_request("net", inputs)] * 2, metadata=metadata)]) == 2
    server.stop()
    methods = sorted(attributes(span)["rpc.method"] for span in collector.spans)
    assert methods == ["ModelInfer", "ModelStreamInfer", "ModelStreamInfer"]
    assert {span.parent_span_id.hex() for span in collector.spans} == {PARENT}
    assert server.log.count(TRACE) == 3


def test_the_usual_variables(serve, net, collector):
    variables = otel(
        "http://127.0.0.1:1",
        EXPORTER_OTLP_TRACES_ENDPOINT=f"{collector.url}/elsewhere",
        EXPORTER_OTLP_HEADERS="authorization=Basic%20eA==, x-team = a",
        EXPORTER_OTLP_COMPRESSION="gzip",
        SERVICE_NAME="ranker",
        RESOURCE_ATTRIBUTES="service.name=other,region=north%2Cwest",
        BSP_MAX_EXPORT_BATCH_SIZE=4,
        BSP_MAX_QUEUE_SIZE=10,
        BSP_SCHEDULE_DELAY=20,
    )
    server = serve(net, env=variables)
    for count in range(3, 30, 3):
        for _ in range(3):
            server.post(PATH, BODY)
        wait_for(lambda count=count: server.metric("inferd_spans_exported_total") == count)
    assert len({span.span_id for span in collector.spans}) == 27
    export = collector.exports[0]
    assert export.path == "/elsewhere" and export.headers["Content-Encoding"] == "gzip"
    assert (export.headers["Authorization"], export.headers["X-Team"]) == ("Basic eA==", "a")
    resource = attributes(export.message.resource_spans[0].resource)
    assert (resource["service.name"], resource["region"]) == ("ranker", "north,west")


@pytest.mark.parametrize(
    ("variables", "own", "sampled", "unsampled"),
    [
        ({}, 400, 1, 0),
        ({"TRACES_SAMPLER": "always_on"}, 400, 1, 1),
        ({"TRACES_SAMPLER": "always_off"}, 0, 0, 0),
        ({"TRACES_SAMPLER": "parentbased_always_off"}, 0, 1, 0),
        ({"TRACES_SAMPLER": "parentbased_traceidratio", "TRACES_SAMPLER_ARG": 0.25}, 100, 1, 0),
        # The last half of that trace's id is 0.64 of the greatest.
        ({"TRACES_SAMPLER": "traceidratio", "TRACES_SAMPLER_ARG": 0.63}, 252, 0, 0),
        ({"TRACES_SAMPLER": "traceidratio", "TRACES_SAMPLER_ARG": 0.65}, 260, 1, 1),
        ({"SDK_DISABLED": "TRUE"}, 0, 0, 0),
        ({"TRACES_EXPORTER": "none"}, 0, 0, 0),
    ],
)
def test_sampling(serve, net, collector, variables, own, sampled, unsampled):
    server = serve(net, env=otel(collector.url, **variables))
    connection = server.connect()
    for headers in [{}] * 400 + [traceparent("01")] + [traceparent("00")] * 2:
        server.post(PATH, BODY, headers, connection=connection)
    server.stop()
    inherited = sum(span.trace_id.hex() == TRACE for span in collector.spans)
    assert inherited == sampled + 2 * unsampled
    assert len(collector.spans) - inherited == pytest.approx(own, abs=55 if own % 400 else 0)


def test_a_collector_that_never_answers_holds_up_no_request_and_no_stop(serve, net):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        url = f"http://127.0.0.1:{mute.getsockname()[1]}"
        server = serve(net, env=otel(url, BSP_MAX_QUEUE_SIZE=8, EXPORTER_OTLP_TIMEOUT=3_600_000))
        assert all(server.post(PATH, BODY).status == 200 for _ in range(30))
        wait_for(lambda: server.metric("inferd_spans_dropped_total") == 22)
        server.stop()


def test_spans_that_are_refused_are_counted_and_it_is_said_once(serve, net, collector):
    collector.status = 503
    server = serve(net, env=otel(collector.url, BSP_SCHEDULE_DELAY=1))
    for count in 1, 2:
        server.post(PATH, BODY)
        wait_for(lambda count=count: server.metric("inferd_spans_dropped_total") == count)
    collector.status = 200
    server.post(PATH, BODY)
    server.wait_for_log("the collector takes spans again")
    assert server.log.count("spans are dropped") == 1 and "it answers 503" in server.log


def test_variables_that_cannot_be_followed_are_named(serve, net):
    assert "set it to http/protobuf" in serve(net, env=otel("x", EXPORTER_OTLP_PROTOCOL="grpc")).log
    odd = otel("http://127.0.0.1:1", TRACES_SAMPLER="xray", BSP_SCHEDULE_DELAY="5s")
    log = serve(net, env=odd).log
    assert "OTEL_TRACES_SAMPLER is ignored" in log and "OTEL_BSP_SCHEDULE_DELAY is ignored" in log
    assert "must begin with http://" in serve(net, env=otel("localhost:4318")).log


def logged(server, count):
    def find():
        lines = [json.loads(line) for line in server.log.split("\n")[:-1]]
        return [line for line in lines if line["message"] == "request"][count - 1 :]

    return wait_for(find)[0]


def test_the_access_log_has_the_version_the_stages_the_batch_and_the_error(serve, net):
    server = serve(net, "--access-log", "--log-format", "json")
    server.post(PATH, BODY, traceparent())
    line = logged(server, 1)
    assert [line[key] for key in ("model", "version", "batch_size")] == ["net", 3, 2]
    assert line["trace_id"] == TRACE and "error" not in line
    assert 0 < line["parse_ms"] + line["queue_ms"] + line["compute_ms"] <= line["duration_ms"]
    error = server.post(PATH, {"instances": [{"a\nb": 1}]}).error
    line = logged(server, 2)
    assert (line["status"], line["version"], line["error"]) == (400, 3, error)


def test_only_a_traceparent_that_follows_the_standard_counts(serve, net):
    server = serve(net, "--access-log", "--log-format", "json")
    good = f"00-{TRACE}-{PARENT}-01"
    valid = [good, f" {good}\t", "cc" + good[2:], "cc" + good[2:] + "-more", good[:-2] + "fe"]
    invalid = [good + "-more", good + "0", good[:-1], "ff" + good[2:], good.upper(), "-", "00"]
    invalid += [
        good.replace(TRACE, "0" * 32),
        good.replace(PARENT, "0" * 16),
        "cc" + good[2:] + ".",
    ]
    for count, header in enumerate(valid + invalid, 1):
        assert server.post(PATH, BODY, {"traceparent": header}).status == 200
        assert logged(server, count).get("trace_id") == (TRACE if header in valid else None), header
