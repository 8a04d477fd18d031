"""The `pipeline` key: models that are steps over others."""

import json
import shutil
import time

import graphs
import numpy as np
import pictures
import pytest
from harness import fake_gpus, in_parallel, run, wait_for
from text_models import close, write_embedder

QUICK = ("--poll-ms", 10)
X = np.float32([[1, 2], [3, 4]])
ADD = graphs.model("(float[N,W] a, float[N,W] b) => (float[N,W] y) { y = Add(a, b) }")
ROUND = graphs.model("(float[N,W] x) => (int64[N,W] y) { y = Cast<to=7>(x) }")


def step(model, source, result, **keys):
    inputs = source if isinstance(source, dict) else {"x": source}
    return {"model": model, "inputs": inputs, "outputs": {"y": result}, **keys}


def save_pipeline(repository, name, steps, inputs=("x",), outputs=("y",), **keys):
    folder = repository / name
    folder.mkdir(exist_ok=True)
    block = {"inputs": inputs, "outputs": outputs, "steps": steps}
    (folder / "config.json").write_text(json.dumps({"pipeline": block, **keys}, indent=1))
    return folder


def save_diamond(repository, config=None):
    """y = 2x + 3x. Its steps are listed last first, and its name sorts before its members'."""
    graphs.save(repository, "double", graphs.scale(2), config=config)
    graphs.save(repository, "triple", graphs.scale(3), config=config)
    graphs.save(repository, "sum", ADD)
    steps = [
        step("sum", {"a": "two", "b": "three"}, "y"),
        step("double", "x", "two"),
        step("triple", "x", "three"),
    ]
    return save_pipeline(repository, "all", steps, outputs=["y", "two"])


def factor(server, model="all"):
    reply = server.try_infer(model, {"x": np.float32([[1]])})
    return reply.outputs()["y"].item() if reply.status == 200 else None


def status(server, model):
    return server.get(f"/v1/models/{model}").json()["model_version_status"][0]


def test_steps_run_in_the_order_of_their_values(serve, tmp_path):
    save_diamond(tmp_path)
    server = serve(tmp_path)
    outputs = server.infer("all", {"x": X})
    assert (outputs["y"] == 5 * X).all() and (outputs["two"] == 2 * X).all()
    assert server.predict("all", [[1, 2]]) == [{"y": [5, 10], "two": [2, 4]}]
    metadata = server.get("/v2/models/all").json()
    assert metadata["platform"] == "ensemble"
    assert metadata["inputs"] == [{"name": "x", "datatype": "FP32", "shape": [-1, -1]}]
    for name in "all", "double", "triple", "sum":
        wait_for(lambda name=name: server.metric("inferd_requests_total", model=name) == 2)
    (statistics,) = server.get("/v2/models/all/stats").json()["model_stats"]
    assert (statistics["inference_count"], statistics["execution_count"]) == (3, 2)
    assert "ERROR" not in server.log.upper() and server.log.count("loaded double") == 1


def test_only_the_members_that_the_wanted_outputs_need_run(serve, tmp_path):
    save_diamond(tmp_path)
    server = serve(tmp_path)
    reply = server.post("/v1/models/all:predict?outputs=two", {"instances": [[1]]})
    assert reply.json()["predictions"] == [[2]]
    runs = [server.metric("inferd_batch_size_count", model=name) for name in ("double", "triple")]
    assert runs == [1, 0]


def test_independent_members_wait_together_and_merge_with_direct_callers(serve, tmp_path):
    """Each member runs only once it has two rows, and each direct caller waits for the other."""
    save_diamond(tmp_path, {"batching": {"max_size": 2, "max_wait_us": 10_000_000}})
    server = serve(tmp_path)

    def depth(name):
        return server.metric("inferd_queue_depth", model=name)

    def call(name):
        if name != "all":
            wait_for(lambda: depth("double") == depth("triple") == 1, "both members to wait")
            return factor(server, "double"), factor(server, "triple")
        return factor(server)

    assert in_parallel(call, ["all", "direct"]) == [5, (2, 3)]
    assert server.metric("inferd_batch_size_count", model="double") == 1


def test_many_callers_each_get_their_own_rows_and_all_memory_comes_back(serve, tmp_path):
    save_diamond(tmp_path)
    save_pipeline(tmp_path, "outer", [step("all", "x", "five"), step("all", "five", "y")])
    server = serve(tmp_path)

    def call(seed):
        random = np.random.default_rng(seed)
        for width in 3, 3, 50_000, 3, 70:
            x = random.integers(0, 100, (2, width)).astype("f")
            assert (server.infer("outer", {"x": x})["y"] == 25 * x).all()

    in_parallel(call, range(8))
    wait_for(lambda: server.metric("inferd_memory_used_bytes", use="requests") == 0)


def test_what_passes_between_steps_is_freed_after_its_last_reader(serve, tmp_path):
    """Together, the values would be 40 MB. The first is read again by the last step."""
    graphs.save(tmp_path, "flip", graphs.scale(-1))
    graphs.save(tmp_path, "sum", ADD)
    steps = [step("flip", "x", "h0")] + [step("flip", f"h{n}", f"h{n + 1}") for n in range(38)]
    steps.append(step("sum", {"a": "h0", "b": "h38"}, "y"))
    save_pipeline(tmp_path, "all", steps, outputs=["y", "h1"])
    x = np.random.default_rng(0).random((1, 1 << 18), "f")
    outputs = serve(tmp_path, "--max-inflight-bytes", "12M").infer("all", {"x": x})
    assert (outputs["y"] == -2 * x).all() and (outputs["h1"] == x).all()


def test_a_member_reloads_by_itself_and_a_pinned_one_stays(serve, tmp_path):
    graphs.save(tmp_path, "net", graphs.scale(1), config={"version_policy": "all"})
    save_pipeline(tmp_path, "latest", [step("net", "x", "y")])
    save_pipeline(tmp_path, "pinned", [step("net", "x", "y", version=1)])
    server = serve(tmp_path, *QUICK)
    graphs.save(tmp_path, "net", graphs.scale(2), version=2)
    while (answer := factor(server, "latest")) != 2:
        assert answer == 1
    assert factor(server, "pinned") == 1


def test_all_the_steps_of_a_request_reach_one_version_of_a_member(serve, tmp_path):
    for version in 2, 3:
        config = {"traffic": {"2": 50, "3": 50}}
        graphs.save(tmp_path, "net", graphs.scale(version), version=version, config=config)
    save_pipeline(tmp_path, "inner", [step("net", "x", "y")])
    steps = [step("inner", "x", "a"), step("net", "a", "b"), step("net", "b", "y")]
    save_pipeline(tmp_path, "all", steps)
    server = serve(tmp_path)
    assert {factor(server) for _ in range(20)} == {8, 27}


def test_a_canary_that_does_not_fit_gives_no_answer_of_another_shape(serve, tmp_path):
    graphs.save(tmp_path, "net", graphs.scale(1), config={"traffic": {"1": 60, "2": 40}})
    total = "(float[N,W] x) => (float y) { y = ReduceSum<keepdims=0>(x) }"
    graphs.save(tmp_path, "net", graphs.model(total), version=2)
    save_pipeline(tmp_path, "all", [step("net", "x", "y")])
    server = serve(tmp_path)
    replies = [server.try_infer("all", {"x": X}) for _ in range(5)]
    assert {reply.error for reply in replies if reply.status != 200} == {
        "member 'net': its output 'y' is FP32 [], and the pipeline needs FP32 [?,?]"
    }


def test_a_pipeline_follows_its_member_away_and_back(serve, tmp_path):
    graphs.save(tmp_path, "other", graphs.scale(1))
    save_pipeline(tmp_path, "all", [step("net", "x", "y")])
    save_pipeline(tmp_path, "above", [step("all", "x", "y")])
    server = serve(tmp_path, *QUICK)
    assert (
        "member 'net' is not among the models" in status(server, "all")["status"]["error_message"]
    )
    folder = graphs.save(tmp_path, "net", graphs.scale(7))
    wait_for(lambda: factor(server, "above") == 7)

    graphs.save(tmp_path, "net", ROUND, version=2)
    wait_for(lambda: server.get("/v2/models/above").json()["outputs"][0]["datatype"] == "INT64")
    shutil.rmtree(folder)
    wait_for(lambda: server.get("/v2/models/above/ready").status != 200)
    assert "member 'net'" in server.try_infer("all", {"x": X}).error
    graphs.save(tmp_path, "net", graphs.scale(9))
    wait_for(lambda: factor(server, "above") == 9)


FAULTS = {
    "missing": ([step("nobody", "x", "y")], {}, "member 'nobody' is not among the models"),
    "version": ([step("net", "x", "y", version=4)], {}, "'net' version 4 is not found"),
    "type": (
        [step("round", "x", "n"), step("net", "n", "y")],
        {},
        "member 'net': its input 'x' is FP32 [?,?], but 'n' is INT64 [?,?]",
    ),
    "declared": (
        [step("net", "x", "y")],
        {"outputs": [{"name": "y", "datatype": "FP32", "shape": [-1]}]},
        "its output 'y' is FP32 [?,?], but 'y' is FP32 [?]",
    ),
    "strings": (
        [step("net", "x", "y")],
        {"inputs": [{"name": "x", "datatype": "BYTES"}]},
        "its input 'x' is FP32 [?,?], but 'x' is BYTES",
    ),
    "port": ([step("net", {"z": "x"}, "y")], {}, "'z'"),
    "unfed": ([step("sum", {"a": "x"}, "y")], {}, "nothing is given to its input 'b'"),
    "unmade": ([step("sum", {"a": "x", "b": "w"}, "y")], {}, "no step makes 'w'"),
    "unread": ([step("net", "x", "y")], {"inputs": ["x", "w"]}, "no step reads input 'w'"),
    "twice": ([step("net", "x", "y"), step("round", "x", "y")], {}, "'y' is made twice"),
    "loop": (
        [step("sum", {"a": "x", "b": "w"}, "y"), step("net", "y", "w")],
        {},
        "a cycle: model 'net' reads 'y', which model 'sum' can make only after it",
    ),
    "self": ([step("self", "x", "y")], {}, "a cycle: 'self' runs 'self'"),
    "ping": ([step("pong", "x", "y")], {}, "a cycle: 'pong' runs 'ping' runs 'pong'"),
    "pong": ([step("ping", "x", "y")], {}, "a cycle: 'pong' runs 'ping' runs 'pong'"),
    "key": ([{**step("net", "x", "y"), "verison": 1}], {}, 'the nearest is "version"'),
}


@pytest.fixture(scope="module")
def faulty(serve_for_module, tmp_path_factory):
    repository = tmp_path_factory.mktemp("faults")
    for name, model in ("net", graphs.scale(2)), ("round", ROUND), ("sum", ADD):
        graphs.save(repository, name, model)
    for name, (steps, keys, _) in FAULTS.items():
        save_pipeline(repository, name, steps, **keys)
    graphs.save(repository, "both", graphs.scale(1))
    save_pipeline(repository, "both", [step("net", "x", "y")])
    return serve_for_module(repository)


@pytest.mark.parametrize("name", FAULTS)
def test_what_cannot_run_fails_the_load_by_name(faulty, name):
    assert FAULTS[name][2] in status(faulty, name)["status"]["error_message"]
    assert factor(faulty, name) is None and factor(faulty, "net") == 2


def test_a_chain_of_pipelines_too_long_for_the_stack_fails(tmp_path):
    for i in range(1500):
        save_pipeline(tmp_path, f"p{i}", [step(f"p{i + 1}", "x", "y")])
    assert "lie more than 16 deep" in run("inspect", tmp_path / "p0", status=1).stderr


def test_weights_beside_the_steps_are_not_passed_over(faulty):
    assert "has no weights of its own" in status(faulty, "both")["status"]["error_message"]


def test_a_failing_member_is_named_and_harms_no_other_request(serve, tmp_path):
    save_diamond(tmp_path)
    graphs.save(tmp_path, "triple", graphs.model("(float[N,2] x) => (float[N,2] y) { y = Neg(x) }"))
    server = serve(tmp_path)
    reply = server.try_infer("all", {"x": np.float32([[1, 2, 3]])})
    assert reply.status == 400 and "member 'triple'" in reply.error
    assert (server.infer("all", {"x": X})["y"] == X).all()
    assert "profile each" in server.post("/v1/models/all:profile", {"instances": [[1, 2]]}).error


def test_the_deadline_reaches_the_members(serve, tmp_path):
    graphs.save(tmp_path, "slow", graphs.scale(1), config={"devices": ["gpu:0"]})
    graphs.save(tmp_path, "net", graphs.scale(1))
    save_pipeline(tmp_path, "all", [step("slow", "x", "h"), step("net", "h", "y")])
    server = serve(tmp_path, env=fake_gpus("delay_us=20000"))
    assert server.try_infer("all", {"x": X}, {"timeout": 5000}).status == 504
    time.sleep(0.1)
    assert server.metric("inferd_batch_size_count", model="net") == 0


def test_images_reach_a_member_and_the_pipeline_has_classes_of_its_own(serve, tmp_path):
    means = "(float[N,3,4,4] x) => (float[N,3] y) { y = ReduceMean<axes=[2,3],keepdims=0>(x) }"
    image = {"image": {"mean": [0, 0, 0], "std": [1, 1, 1]}}
    graphs.save(tmp_path, "means", graphs.model(means), config=image)
    graphs.save(tmp_path, "net", graphs.scale(2))
    folder = save_pipeline(tmp_path, "all", [step("means", "x", "h"), step("net", "h", "y")])
    (folder / "labels.txt").write_text("red\ngreen\nblue\n")
    server = serve(tmp_path)
    file = pictures.encode(pictures.Image.new("RGB", (4, 4), (0, 255, 51)))
    (direct,) = server.post("/v1/models/means:predict", file).json()["predictions"]
    (doubled,) = server.post("/v1/models/all:predict", file).json()["predictions"]
    assert np.allclose(doubled, 2 * np.array(direct)) and direct[1] > direct[2] > 0
    assert server.post("/v1/models/all:classify", file).json()["results"][0][0][0] == "green"


def test_a_step_may_give_texts_and_take_their_vectors(serve, tmp_path):
    model = write_embedder(tmp_path / "vectors")
    graphs.save(tmp_path, "net", graphs.scale(2))
    embed = {"model": "vectors", "inputs": {"text": "x"}, "outputs": {"embedding": "h"}}
    save_pipeline(tmp_path, "all", [embed, step("net", "h", "y")])
    texts = ["the cat sat", "a dog"]
    close(serve(tmp_path).predict("all", texts), 2 * model.vectors(texts))


def test_commands_find_the_members_beside_the_pipeline(tmp_path):
    folder = save_diamond(tmp_path)
    (tmp_path / "body.json").write_text('{"instances": [[1]]}')
    reply = json.loads(run("predict", folder, tmp_path / "body.json").stdout)
    assert reply["predictions"] == [{"y": [5], "two": [2]}]
    assert "y = sum(two, three)" in run("inspect", folder).stdout
    assert "is a pipeline" in run("bench", folder, status=1).stderr
    assert "serve the folder that holds both" in run("serve", folder, "--port", 0, status=1).stderr
