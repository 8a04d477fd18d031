"""`traffic` splits requests among versions, and checks.jsonl keeps a wrong one from serving."""

import json
import shutil
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import graphs
import numpy as np
import pytest
from grpc_calls import Client
from grpc_messages import PREDICTION, infer_outputs, infer_request, tensor_proto
from harness import DIGITS, run, wait_for

QUICK = ("--poll-ms", 10)
LABELS = {"stable": 1, "canary": 2}


def configure(folder, traffic, **keys):
    (folder / ".next").write_text(json.dumps({"traffic": traffic, **keys}))
    (folder / ".next").rename(folder / "config.json")


def save_versions(repository, count, traffic, **keys):
    for version in range(1, count + 1):
        folder = graphs.save(repository, "net", graphs.scale(version), version=version)
    configure(folder, traffic, **keys)
    return folder


def check(x, y, **keys):
    return json.dumps({"request": {"instances": x}, "reply": {"predictions": y}, **keys}) + "\n"


def offer(folder, version, factor, checks):
    """Puts a version in place all at once."""
    staged = graphs.save(folder.parent, ".staged", graphs.scale(factor), version=version)
    (staged / str(version) / "checks.jsonl").write_text(checks)
    (staged / str(version)).rename(folder / str(version))


def ask(server, key=None, model="net", **options):
    """The version that answers, which its header and its answer must agree on."""
    headers = {"Inferd-Routing-Key": key} if key else {}
    reply = server.post(f"/v1/models/{model}:predict", {"instances": [[1]]}, headers, **options)
    assert reply.status == 200, reply.body
    assert reply.json()["predictions"] == [[int(reply.headers["Inferd-Version"])]]
    return int(reply.headers["Inferd-Version"])


def tally(server, count=200):
    connection = server.connect()
    return Counter(ask(server, connection=connection) for _ in range(count))


def await_share(server, version, share):
    name = "inferd_model_traffic_share"
    wait_for(lambda: server.metric(name, version=version) == pytest.approx(share), f"{share}")


def messages(server):
    rows = server.get("/v1/models/net").json()["model_version_status"]
    return {int(row["version"]): row["status"]["error_message"] for row in rows}


@contextmanager
def load(server):
    is_over, seen = threading.Event(), Counter()

    def client():
        connection = server.connect()
        while not is_over.is_set():
            seen[ask(server, connection=connection)] += 1

    with ThreadPoolExecutor() as pool:
        clients = [pool.submit(client) for _ in range(3)]
        try:
            yield seen
        finally:
            is_over.set()
        for each in clients:
            each.result()


def test_a_rollout_and_its_rollback_under_load(serve, tmp_path):
    folder = save_versions(tmp_path, 2, {"stable": 100, "canary": 0}, version_labels=LABELS)
    server = serve(tmp_path, *QUICK)
    with load(server) as seen:
        assert tally(server) == {1: 200} and ask(server, model="net/labels/canary") == 2
        for share in 10, 100, 10, 0:
            configure(folder, {"stable": 100 - share, "canary": share}, version_labels=LABELS)
            await_share(server, 2, share / 100)
            assert tally(server)[2] == pytest.approx(2 * share, abs=19 if share == 10 else 0)
        assert server.metric("inferd_model_loads_total") == 2

        offer(folder, 3, 3.1, check([[1]], [[3]]))
        configure(folder, {"stable": 50, "canary": 50}, version_labels={**LABELS, "canary": 3})
        server.wait_for_log("version 3 cannot serve, so its 50% of the traffic goes to the others")
        assert tally(server) == {1: 200}
    assert set(seen) == {1, 2}
    assert (
        "checks.jsonl:1: check 1 fails: predictions[0][0] is 3.1, and 3 was" in messages(server)[3]
    )


def test_shares_are_exact_and_need_not_be_percents(serve, tmp_path):
    save_versions(tmp_path, 4, {"1": 0.5, "2": 1.5, "3": 3})
    server = serve(tmp_path)
    counts = tally(server, 500)
    assert [counts[v] for v in (1, 2, 3, 4)] == pytest.approx([50, 150, 300, 0], abs=3)
    assert ask(server, model="net/versions/4") == 4
    specs = [server.get("/v1/models/net/metadata").json()["model_spec"] for _ in range(5)]
    assert {spec["version"] for spec in specs} == {"3"}


def test_a_key_keeps_its_version_across_servers_and_as_the_canary_grows(serve, tmp_path):
    folder = save_versions(tmp_path, 2, {"1": 80, "2": 20})
    server, twin = serve(tmp_path, *QUICK), serve(tmp_path)

    def on_canary(server):
        connection = server.connect()
        return {n for n in range(400) if ask(server, f"user-{n}", connection=connection) == 2}

    early = on_canary(server)
    assert 55 < len(early) < 105 and on_canary(server) == early == on_canary(twin)
    configure(folder, {"2": 50, "1": 50})
    await_share(server, 2, 0.5)
    late = on_canary(server)
    assert early < late and 165 < len(late) < 235


def test_a_key_reaches_the_same_version_over_grpc(serve, tmp_path):
    save_versions(tmp_path, 2, {"1": 50, "2": 50})
    server, x = serve(tmp_path, "--grpc-port", 0), np.float32([[1]])
    request = infer_request("net", {"x": x})
    with Client(server) as client:
        for key in map(str, range(12)):
            version, metadata = ask(server, key), [("inferd-routing-key", key)]
            assert client.infer("net", {"x": x}, metadata=metadata)["y"] == version
            replies = client.stream([request] * 3, metadata=metadata)
            assert {infer_outputs(each.infer_response)["y"].item() for each in replies} == {version}
            reply, call = client.method(PREDICTION + "Predict").with_call(
                {"model_spec": {"name": "net"}, "inputs": {"x": tensor_proto(x)}}, metadata=metadata
            )
            assert reply.model_spec.version.value == version
            assert ("inferd-version", str(version)) in call.initial_metadata()
        replies = client.stream([request] * 10)
        assert {each.infer_response.model_version for each in replies} == {"1", "2"}


def test_a_version_that_is_absent_or_broken_gives_up_its_share_until_it_serves(serve, tmp_path):
    folder = save_versions(tmp_path, 1, {"1": 20, "2": 40, "3": 40})
    graphs.save(tmp_path, "net", b"no model", version=2)
    server = serve(tmp_path, *QUICK)
    assert tally(server, 20) == {1: 20}
    assert "version 2 cannot serve" in server.log and "version 3 is not loaded" in server.log
    offer(folder, 3, 3, check([[2]], [[6]]))
    await_share(server, 3, 2 / 3)


@pytest.mark.parametrize(
    ("traffic", "words"),
    [
        ({"canry": 5, "1": 95}, "neither a version's number nor a key"),
        ({"2": 5}, "stands alone would get every request"),
        ({"1": 0, "2": 0}, "must be above 0"),
        ({"1": -1, "2": 5}, "from 0 up"),
        ({"1": "90%", "2": "10%"}, "number"),
        ({"7": 100}, "no version that has a share can serve"),
    ],
)
def test_a_split_that_cannot_be_meant_leaves_the_old_one(serve, tmp_path, traffic, words):
    folder = save_versions(tmp_path, 2, {"1": 100})
    server = serve(tmp_path, *QUICK)
    configure(folder, traffic)
    wait_for(lambda: words in messages(server)[1], words)
    assert tally(server, 20) == {1: 20}


def test_an_error_names_its_version_too(serve, tmp_path):
    save_versions(tmp_path, 2, {"1": 100})
    reply = serve(tmp_path).post("/v1/models/net:predict", {"instances": "?"})
    assert (reply.status, reply.headers["Inferd-Version"]) == (400, "1")


# ---- Checks --------------------------------------------------------------------------------------


def try_checks(tmp_path, text, factor=2, status=0):
    folder = graphs.save(tmp_path, "net", graphs.scale(factor))
    (folder / "checks.jsonl").write_bytes(text if isinstance(text, bytes) else text.encode())
    (tmp_path / "body.json").write_text('{"instances": [[1]]}')
    return run("predict", folder, tmp_path / "body.json", status=status).stderr


GOOD = check([[1, 2]], [[2, 4]])
NAN = float("nan")
SAMPLE_IMAGE, SAMPLE_ROW = DIGITS / "sample.png", np.zeros((1, 8, 8)).tolist()
OTHER_PIXELS = ("--set", "image.scale=0.004")


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + (GOOD + "\n  \n" + GOOD).replace("\n", "\r\n"),
        json.dumps(json.loads(GOOD), indent=2) + GOOD.strip(),
        check([[1000]], [[2000.1]]),
        check([[1]], [[2.4]], tolerance=0.2),
        check([[NAN, np.inf]], [[NAN, np.inf]]),
    ],
)
def test_checks_that_pass(tmp_path, text):
    assert try_checks(tmp_path, text) == ""


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (GOOD + "\n" + check([[1, 2]], [[2, 4.01]]), ":3: check 2 fails: predictions[0][1] is 4.0"),
        (check([[1e-6]], [[3e-6]]), "is 2e-6, and 3e-06 was recorded"),
        (check([[1]], [[2.00001]], tolerance=0), "the tolerance is 0"),
        (check([[1]], [[NAN]]), "is 2.0, and NaN was recorded"),
        (check([[NAN]], [[2]]), "is NaN, and 2 was recorded"),
        (check([[1]], [[2, 2]]), "predictions[0] has 1 items, and 2 were recorded"),
        (check([[1]], [2]), "predictions[0] is [2.0], and 2 was recorded"),
        (GOOD.replace("predictions", "outputs"), "outputs was recorded, and is not in the reply"),
        ('{"request": {"instances": [[1]]}, "reply": {}}', "predictions is in the reply"),
        (check("?", []), "the request was refused"),
        (check([[1]], [[2]], tolerence=1), 'unknown key "tolerence"'),
        ('{"request": {"instances": [[1]]}}', 'needs "request" and "reply"'),
        (GOOD + GOOD[:30], "checks.jsonl:2: "),
        ("\n", "holds no check"),
        (GOOD.encode("utf-16"), "UTF-16"),
    ],
)
def test_checks_that_fail_say_where_and_why(tmp_path, text, words):
    assert words in try_checks(tmp_path, text, status=1)


def test_predict_records_checks_that_the_model_passes_and_another_fails(serve, tmp_path):
    folder = shutil.copytree(DIGITS, tmp_path / "digits")
    (folder / "checks.jsonl").write_text("")
    (tmp_path / "body.json").write_text(json.dumps({"instances": [SAMPLE_ROW]}, indent=2))
    lines = run("predict", folder, SAMPLE_IMAGE, tmp_path / "body.json", "--as-checks").stdout
    first, second = map(json.loads, lines.splitlines())
    assert "b64" in first["request"]["instances"][0] and len(second["reply"]["predictions"]) == 1
    (folder / "checks.jsonl").write_text(lines)
    server = serve(folder)
    assert server.metric("inferd_requests_total") == server.metric("inferd_batch_size_count") == 0
    assert "check 1 fails" in run("predict", folder, SAMPLE_IMAGE, *OTHER_PIXELS, status=1).stderr


def test_checks_that_come_after_the_weights_still_gate_them(serve, tmp_path):
    folder = graphs.save(tmp_path, "net", graphs.scale(1))
    graphs.save(tmp_path, "net", graphs.scale(2), version=2)
    (folder / "checks.jsonl").write_text(check([[1]], [[1]]))
    (folder / "2" / "checks.jsonl").write_text(check([[1]], [[2]]))
    server = serve(tmp_path, *QUICK)
    assert ask(server) == 2

    (folder / "2" / "checks.jsonl").write_text("{")
    wait_for(lambda: "checks.jsonl:1" in messages(server)[2])
    assert ask(server) == 2
    (folder / "2" / "checks.jsonl").write_text(check([[1]], [[5]]))
    wait_for(lambda: ask(server) == 1)
    assert "and 5 was recorded" in messages(server)[2]

    (folder / "checks.jsonl").write_text(check([[1]], [[6]]))
    wait_for(lambda: "and 6 was recorded" in messages(server)[1])
    assert ask(server) == 1


def test_a_labelled_canary_that_fails_later_checks_loses_its_share(serve, tmp_path):
    folder = save_versions(tmp_path, 2, {"stable": 50, "canary": 50}, version_labels=LABELS)
    server = serve(tmp_path, *QUICK)
    (folder / "2" / "checks.jsonl").write_text(check([[1]], [[5]]))
    wait_for(lambda: "and 5 was recorded" in messages(server)[2])
    assert tally(server, 20) == {1: 20}
    (folder / "2" / "checks.jsonl").write_text(check([[1]], [[2]]))
    await_share(server, 2, 0.5)

    configure(folder, {"stable": 100, "canary": 0}, version_labels=LABELS)
    await_share(server, 2, 0)
    (folder / "1" / "checks.jsonl").write_text(check([[1]], [[5]]))
    server.wait_for_log("cannot confirm net version 1")
    assert tally(server, 20) == {1: 20}

    configure(folder, {"stable": 0, "canary": 100}, version_labels=LABELS)
    await_share(server, 2, 1)
    assert server.get("/v2/models/net/versions/1/ready").status != 200


def test_a_labelled_version_that_fails_later_checks_gives_way_to_one_on_disk(serve, tmp_path):
    folder = save_versions(tmp_path, 2, {}, version_labels={"stable": 2})
    server = serve(tmp_path, *QUICK)
    assert ask(server) == 2
    (folder / "2" / "checks.jsonl").write_text(check([[1]], [[5]]))
    wait_for(lambda: ask(server) == 1)
    assert "and 5 was recorded" in messages(server)[2]


def test_an_order_stops_a_version_that_fails_later_checks(serve, tmp_path):
    folder = save_versions(tmp_path, 2, {})
    server = serve(tmp_path, "--poll-ms", 0, "--allow-model-control")
    (folder / "2" / "checks.jsonl").write_text(check([[1]], [[5]]))
    assert "and 5 was recorded" in server.post("/v2/repository/models/net/load").json()["error"]
    assert ask(server) == 1


def test_a_pipeline_that_fails_later_checks_gives_way(serve, tmp_path):
    for version in 1, 2:
        graphs.save(tmp_path, f"times{version}", graphs.scale(version))
        step = {"model": f"times{version}", "inputs": {"x": "x"}, "outputs": {"y": "y"}}
        block = {"inputs": ["x"], "outputs": ["y"], "steps": [step]}
        (folder := tmp_path / "net" / str(version)).mkdir(parents=True)
        (folder / "config.json").write_text(json.dumps({"pipeline": block}))
    server = serve(tmp_path, *QUICK)
    assert ask(server) == 2
    (folder / "checks.jsonl").write_text(check([[1]], [[5]]))
    wait_for(lambda: ask(server) == 1)


def test_a_version_waits_for_checks_if_the_one_before_had_its_own(serve, tmp_path):
    folder = graphs.save(tmp_path, "net", graphs.scale(1))
    (folder / "1" / "checks.jsonl").write_text(check([[1]], [[1]]))
    server = serve(tmp_path, *QUICK)
    with load(server) as seen:
        graphs.save(tmp_path, "net", graphs.scale(2), version=2)
        server.wait_for_log("cannot load net version 2: it has no checks.jsonl, as version 1 had")
        (folder / "2" / "checks.jsonl").write_text(check([[1]], [[5]]))
        server.wait_for_log("and 5 was recorded")
    assert set(seen) <= {1}
    (folder / "2" / "checks.jsonl").write_text(check([[1]], [[2]]))
    wait_for(lambda: ask(server) == 2)
