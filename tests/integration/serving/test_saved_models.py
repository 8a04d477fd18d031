"""Finding and watching TensorFlow's files, and TensorFlow Serving's own test models."""

import json
import os
from pathlib import Path

import graphs
import numpy as np
import pytest
from harness import ROOT, run, wait_for
from tf_cases import table_of_a_file
from tf_files import (
    const,
    graph,
    node,
    placeholder,
    save,
    saved_model_files,
    signature,
    write_files,
)

QUICK = ("--poll-ms", 5)
SHARD = "variables/variables.data-00000-of-00001"
NEGATION = graphs.model("(float[N] x) => (float[N] y) { y = Neg(x) }").SerializeToString()


def times(factor):
    nodes = [
        placeholder("x", (None,)),
        node("k", "ReadVariableOp", "w"),
        node("y", "Mul", "x", "k"),
    ]
    return saved_model_files(nodes, variables={"w": float(factor)}) | {"fingerprint.pb": b"\x08\1"}


def frozen(factor):
    return graph([placeholder("x", (None,)), const("k", float(factor)), node("y", "Mul", "x", "k")])


def factor_of(server, name):
    reply = server.post(f"/v1/models/{name}:predict", {"instances": [1]})
    return reply.json()["predictions"][0] if reply.status == 200 else None


@pytest.mark.parametrize("path", ["m", "m/", "m/saved_model.pb"])
def test_a_folder_or_its_graph_is_the_model(serve, tmp_path, path):
    write_files(tmp_path / "m", times(2))
    server = serve(f"{tmp_path}/{path}")
    assert factor_of(server, "m") == 2
    assert "warning" not in server.log


def test_a_folder_of_versions(serve, tmp_path):
    write_files(tmp_path / "m/00000123", times(2))
    write_files(tmp_path / "m/00000124", times(3))
    server = serve(tmp_path / "m")
    assert factor_of(server, "m/versions/124") == 3
    assert server.get("/v2/models/m").json()["platform"] == "tensorflow_savedmodel"


def test_a_repository(serve, tmp_path):
    write_files(tmp_path / "saved/1", times(2))
    write_files(tmp_path, {"bare.pb": frozen(3), "kept/1/graph.pb": frozen(4)})
    write_files(tmp_path, {"triton/1/model.graphdef": frozen(5), "keras/1/m.keras": b"PK\3\4"})
    # Folders that were served before TensorFlow's files were read keep their model.
    write_files(tmp_path / "converted", times(6) | {"net.onnx": NEGATION})
    write_files(tmp_path / "tested", {"net.onnx": NEGATION, "input_0.pb": b"\x08\1\x10\1"})
    server = serve(tmp_path)
    factors = {"saved": 2, "bare": 3, "kept": 4, "triton": 5, "converted": -1, "tested": -1}
    assert {name: factor_of(server, name) for name in factors} == factors
    assert "model.export(path)" in server.log


def test_an_onnx_file_may_end_in_pb(serve, tmp_path):
    path = write_files(tmp_path, {"m.pb": NEGATION}) / "m.pb"
    assert factor_of(serve(path, "--name", "m"), "m") == -1


@pytest.mark.parametrize("name", ["m.keras", "m.h5"])
@pytest.mark.parametrize("is_folder", [False, True])
def test_keras_s_own_files_are_told_to_export(tmp_path, name, is_folder):
    write_files(tmp_path, {name: b"PK\3\4"})
    result = run("inspect", tmp_path if is_folder else tmp_path / name, status=1)
    assert "model.export(path)" in result.stdout + result.stderr


def test_a_graph_as_text_is_refused_by_name(tmp_path):
    write_files(tmp_path, {"1/saved_model.pbtxt": b"meta_graphs {}"})
    assert "saved_model.pbtxt, a SavedModel as text" in run("inspect", tmp_path, status=1).stdout


def test_a_version_is_served_once_all_of_it_has_been_copied(serve, tmp_path):
    write_files(tmp_path / "m/1", times(2))
    server = serve(tmp_path / "m", *QUICK)
    files, new = times(3), tmp_path / "m/2"
    for name, data, said in [
        ("saved_model.pb", files["saved_model.pb"], "variables.index is missing"),
        (
            "variables/variables.index",
            files["variables/variables.index"],
            "cannot open its data file",
        ),
        (SHARD, bytes(len(files[SHARD])), "variable 'shared_w'.*do not have their checksum"),
    ]:
        write_files(new, {name: data})
        server.wait_for_log(said)
        assert factor_of(server, "m") == 2
    write_files(new, {SHARD: files[SHARD]})
    wait_for(lambda: factor_of(server, "m") == 3)


def test_a_changed_asset_is_read_again(serve, tmp_path):
    server = serve(save(tmp_path / "m", **table_of_a_file(b"no\nyes\n")), *QUICK)
    assert server.predict("m", [[1] * 4]) == [[1] * 4]
    write_files(tmp_path / "m", {"assets/words.txt": b"no\nmaybe\nyes\n"})
    wait_for(lambda: server.predict("m", [[1] * 4]) == [[2] * 4])


def test_the_other_commands_take_the_folder(tmp_path):
    folder = write_files(tmp_path / "m", times(2))
    request = write_files(tmp_path, {"request.json": b'{"instances": [4]}'}) / "request.json"
    assert json.loads(run("predict", folder, request).stdout) == {"predictions": [8]}
    assert json.loads(run("score", folder, "-", input="5\n").stdout)["result"] == 10


@pytest.mark.parametrize("classes", ["top:1", "names:0"])
def test_the_best_scores_are_not_named_by_their_places(serve, tmp_path, classes):
    nodes = [placeholder("x", (None, 3)), const("k", 2), node("top", "TopKV2", "x", "k")]
    nodes += [const("all", ["a", "b", "c"]), node("names", "Gather", "all", "top:1")]
    outputs = {
        "ranked": {"scores": "top:0", "classes": classes},
        "whole": {"scores": "x:0", "classes": classes},
    }
    ports = {name: signature({"x": "x:0"}, each) for name, each in outputs.items()}
    server = serve(save(tmp_path / "m", nodes, ports))
    ranked, whole = (
        server.post("/v1/models/m:classify", {"instances": [[1, 2, 3]], "signature_name": name})
        for name in outputs
    )
    assert ranked.status == 400 and "ranked output 'scores'" in ranked.error
    assert whole.json()["results"][0][0][0] == "2"


def test_the_commands_follow_the_signature_of_a_body(tmp_path):
    nodes = [placeholder("x", (None, 3)), placeholder("z", (None, 3)), node("y", "Sub", "x", "z")]
    ports = {
        "serving_default": signature({"x": "x:0"}, {"scores": "x:0"}),
        "other": signature({"x": "x:0", "z": "z:0"}, {"scores": "y:0"}),
    }
    folder, body = save(tmp_path / "m", nodes, ports), tmp_path / "body.json"
    row = {"x": [1, 2, 3], "z": [0, -99, 0]}
    body.write_text(json.dumps({"signature_name": "other", "instances": [row]}))
    run("score", folder, body, "--verb=classify", "--output", tmp_path / "out.csv")
    assert ',"1",1' in (tmp_path / "out.csv").read_text()
    assert "--set signature=NAME" in run("bench", folder, body, "--requests=1", status=1).stderr
    assert "z [1,3]" in run("bench", folder, body, "--requests=1", "--set=signature=other").stdout


def test_an_optimizer_s_state_takes_no_memory(serve, tmp_path):
    folder = write_files(tmp_path / "m", times(2))
    os.truncate(folder / SHARD, 150 << 20)
    assert factor_of(serve(folder, "--max-memory-bytes", "100M"), "m") == 2


# ---- TensorFlow Serving's test models: tensorflow_serving/servables/tensorflow/testdata ----------

TESTDATA = Path(os.environ.get("TFSERVING_TESTDATA", ROOT.parent / "shared/tfserving-testdata"))
needs_testdata = pytest.mark.skipif(not TESTDATA.is_dir(), reason="TFSERVING_TESTDATA is not set")

VALUES, A, B = [1.0, 2.0, 5.0], [2.5, 3, 4.5], [3.5, 4, 5.5]
HALF_PLUS_TWO = {"serving_default": A, "regress_x_to_y": A, "classify_x_to_y": A}
HALF_PLUS_TWO |= {"regress_x_to_y2": B, "regress_x2_to_y3": B}
ANSWERS = {
    "half_plus_two_cpu": HALF_PLUS_TWO,
    "half_plus_two_tf2_cpu": HALF_PLUS_TWO | {"classify_x2_to_y3": B},
    "half_plus_two_2_versions": HALF_PLUS_TWO | {"classify_x2_to_y3": B},
    "half_plus_three": {"serving_default": B, "tensorflow/serving/regress": B},
}


@needs_testdata
@pytest.mark.parametrize("name", ANSWERS)
def test_a_public_model_gives_its_answers(serve, name):
    server = serve(TESTDATA / f"saved_model_{name}", "--name", "m")
    for key, expected in ANSWERS[name].items():
        takes_floats = key == "serving_default" or "x2" in key
        verb = "predict" if takes_floats else "classify" if "classify" in key else "regress"
        body = {"instances": VALUES} if takes_floats else {"examples": [{"x": x} for x in VALUES]}
        reply = server.post(f"/v1/models/m:{verb}", body | {"signature_name": key})
        assert reply.status == 200, (key, reply.body)
        (results,) = reply.json().values()
        assert ([row[0][1] for row in results] if verb == "classify" else results) == expected


@needs_testdata
def test_the_metadata_of_a_public_model(serve):
    server = serve(TESTDATA / "saved_model_half_plus_two_cpu", "--name", "default")
    expected = json.loads((TESTDATA / "half_plus_two_model_metadata.json").read_text())
    assert server.get("/v1/models/default/metadata").json() == expected


@needs_testdata
def test_the_default_of_a_public_model(serve):
    server = serve(TESTDATA / "saved_model_half_plus_two_tf2_cpu", "--name", "m")
    np.testing.assert_array_equal(server.infer("m", {})["y"], [2])


@needs_testdata
def test_the_public_counter_is_refused_by_name():
    said = run("inspect", TESTDATA / "saved_model_counter", status=1)
    assert "AssignAdd node 'incr_counter_op/AssignAdd': it writes state" in said.stdout
