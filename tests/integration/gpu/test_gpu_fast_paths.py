"""Buckets, images as bytes and packed texts: that each is taken, is right, and can give way."""

import base64
import io
import json
import re

import graphs
import numpy as np
import pytest
from cuda_on_host import on_host
from differential import load_error
from harness import PATIENCE_S, fake_gpus, in_parallel, run
from PIL import Image
from tiny_models import write_model

ON_GPU = {"devices": ["gpu:0"]}
RANDOM = np.random.default_rng(0)


def events(server, *names):
    return [server.metric("inferd_gpu_events_total", event=name) for name in names]


def work_of_loads(server):
    return [*events(server, "recording", "search"), server.metric("inferd_plan_cache_misses_total")]


# ---- Buckets -------------------------------------------------------------------------------------

ROWS = graphs.model(
    "(float[N,L] x) => (float[N,L] y) { a = Softmax(x)  y = CumSum(a, one) }", one=np.int64(1)
)


def check(server, name, proto, shape):
    inputs = {"x": RANDOM.normal(size=shape).astype("f")}
    expected = graphs.reference(proto)(inputs)["y"]
    np.testing.assert_allclose(server.infer(name, inputs)["y"], expected, atol=1e-5)


def test_no_batch_is_planned_or_recorded_inside_a_request(serve, tmp_path):
    """A later model that needs a larger arena leaves the recordings of the first alone."""
    protos = {"a": graphs.mlp(8, 8, 4), "b": graphs.mlp(8, 512, 4)}
    for name, proto in protos.items():
        graphs.save(tmp_path, name, proto, config={**ON_GPU, "batching": {"max_size": 20}})
    server = serve(tmp_path, env=fake_gpus())
    before, (replays,) = work_of_loads(server), events(server, "replay")
    for rows in range(1, 46):
        for name, proto in protos.items():
            check(server, name, proto, (rows, 8))
    assert work_of_loads(server) == before and min(before) > 0
    assert events(server, "replay")[0] >= replays + 90


def test_a_slow_search_does_not_cost_a_model_its_batching(tmp_path):
    """On a GPU only a loop has a deadline for its trial, and the body of a fused node is none."""
    proto = graphs.model("(float[N,4] x) => (float[N,4] y) { a = Mul(x, x)  y = Add(a, x) }")
    config = {**ON_GPU, "gpu_check": False, "batching": {"max_size": 2}}
    folder = graphs.save(tmp_path, "m", proto, config=config)
    report = run("inspect", folder, env=fake_gpus("search_ms=5100")).stdout
    assert "Chain" in report and "Requests are merged" in report


def test_typical_shapes_are_rehearsed(serve, tmp_path):
    shapes = [{"x": [1, 5]}, {"x": [1, 70]}]
    server = serve(
        graphs.save(tmp_path, "m", ROWS, config={**ON_GPU, "typical_shapes": shapes}),
        env=fake_gpus(),
    )
    before = work_of_loads(server)
    for shape in ((1, 5), (7, 5), (29, 70)):
        check(server, "m", ROWS, shape)
    assert work_of_loads(server) == before
    check(server, "m", ROWS, (5, 6))
    assert work_of_loads(server) != before


def test_wrong_typical_shapes_are_refused(serve, tmp_path):
    cases = {
        r"typical_shapes\[0\].z: unknown": [{"z": [1, 5]}],
        r"typical_shapes\[0\].x.*needed": [{}],
        r"typical_shapes\[1\].x.*must be FP32": [{"x": [1, 5]}, {"x": [5]}],
        r"typical_shapes\[0\].x\[1\]": [{"x": [1, 0]}],
    }
    for i, shapes in enumerate(cases.values()):
        graphs.save(tmp_path, f"m{i}", ROWS, config={**ON_GPU, "typical_shapes": shapes})
    graphs.save(tmp_path, "huge", ROWS, config={**ON_GPU, "typical_shapes": [{"x": [1, 1 << 14]}]})
    server = serve(tmp_path, env=fake_gpus("memory_mb=4"))
    for i, pattern in enumerate(cases):
        assert re.search(pattern, load_error(server, f"m{i}"))
    assert server.log.count("some shapes are not timed or recorded at load") == 1
    check(server, "huge", ROWS, (2, 3))


# ---- Images --------------------------------------------------------------------------------------

SIDE = 24
IMAGES = {
    name: graphs.model(f"({input_type} x) => (float[] y) {{ {body} }}")
    for name, input_type, body in [
        ("nchw", f"float[N,3,{SIDE},{SIDE}]", "a = Transpose<perm=[0,1,3,2]>(x)  y = Neg(a)"),
        ("nhwc", f"float[N,{SIDE},{SIDE},3]", "a = Flatten(x) b = Neg(a) y = Concat<axis=1>(b, b)"),
        ("halves", f"float16[N,1,{SIDE},{SIDE}]", "a = Concat<axis=1>(x, x)  y = Cast<to=1>(a)"),
    ]
}


def picture(dtype=np.uint8, shape=(30, 41, 3)):
    file = io.BytesIO()
    Image.fromarray(RANDOM.integers(0, np.iinfo(dtype).max, shape, dtype)).save(file, "PNG")
    return {"b64": base64.b64encode(file.getvalue()).decode()}


def serve_images(serve, folder, env):
    for name, proto in IMAGES.items():
        image = {"scale": 0.01, "mean": 0.4} if name == "halves" else {"preset": "imagenet"}
        for twin, devices in ((name, ["gpu:0"]), (f"{name}_cpu", ["cpu"])):
            config = {"image": image, "devices": devices, "batching": {"max_size": 4}}
            graphs.save(folder, twin, proto, config=config)
    return serve(folder, env=env)


def uploaded_bytes(server, name, instances):
    steps = server.post(f"/v1/models/{name}:profile", {"instances": instances}).json()["steps"]
    return sum(step["bytes"] for step in steps if step["kernel"] == "upload")


@pytest.mark.parametrize("module", ["fake", "host"])
def test_images_cross_as_bytes_and_get_the_same_values(serve, tmp_path, module):
    server = serve_images(serve, tmp_path, fake_gpus() if module == "fake" else on_host())
    deep = picture(np.uint16, (30, 41))
    for name in ("nchw", "nhwc") if module == "host" else IMAGES:
        for instances in ([picture()], [picture() for _ in range(7)], [picture(), deep]):
            assert server.predict(name, instances) == server.predict(f"{name}_cpu", instances)
        assert uploaded_bytes(server, name, [picture()]) == SIDE**2 * (1 if name == "halves" else 3)
    assert uploaded_bytes(server, "nchw", [deep]) == SIDE**2 * 3 * 4

    body = {"instances": [picture()]}
    tensors = [
        server.post(f"/v1/models/{name}:preprocess", body).json() for name in ("nchw", "nchw_cpu")
    ]
    assert tensors[0] == tensors[1]
    assert server.try_infer("nchw", {"x": np.zeros((1, 3, SIDE, SIDE), np.uint8)}).status == 400


def test_bytes_and_floats_share_a_queue_with_a_cpu(serve, tmp_path):
    config = {"image": {"preset": "imagenet"}, "batching": {"max_size": 4}}
    graphs.save(tmp_path, "both", IMAGES["nchw"], config={**config, "devices": ["gpu:0", "cpu"]})
    graphs.save(tmp_path, "cpu", IMAGES["nchw"], config=config)
    server = serve(tmp_path, env=fake_gpus("delay_us=3000"))
    requests = [
        [picture()] if i % 3 else RANDOM.random((1, 3, SIDE, SIDE)).tolist() for i in range(30)
    ]
    answers = in_parallel(lambda instances: server.predict("both", instances), requests)
    assert answers == [server.predict("cpu", instances) for instances in requests]


@pytest.mark.parametrize(
    ("fault", "reason"), [("wrong", "the values differ"), ("slow", "it is slower")]
)
def test_bytes_give_way(serve, tmp_path, fault, reason):
    server = serve_images(serve, tmp_path, fake_gpus(f"{fault}=levels"))
    assert f"normalizing images on the card gives way to the CPU: {reason}" in server.log
    assert events(server, "fallback") == [len(IMAGES)]
    instances = [picture()]
    assert server.predict("nchw", instances) == server.predict("nchw_cpu", instances)
    assert uploaded_bytes(server, "nchw", instances) == SIDE**2 * 3 * 4


# ---- Texts ---------------------------------------------------------------------------------------

SMALL = {
    "hidden_size": 16,
    "num_attention_heads": 2,
    "num_hidden_layers": 2,
    "intermediate_size": 8,
}


def serve_texts(serve, folder, env, kind, head, longest, rows, keys=SMALL, **config):
    for name, own in (("gpu", {**ON_GPU, **config}), ("cpu", {})):
        write_model(folder / name, kind, head, **keys)
        words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *map(str, range(900))]
        (folder / name / "vocab.txt").write_text("\n".join(words))
        (folder / name / "tokenizer_config.json").write_text('{"tokenizer_class": "BertTokenizer"}')
        own |= {"batching": {"max_size": rows}, "text": {"max_tokens": longest}}
        path = folder / name / "config.json"
        path.write_text(json.dumps({**json.loads(path.read_text()), "inferd": own}))
    return serve(folder, env=env)


def texts_of(*lengths):
    return [" ".join(map(str, RANDOM.integers(0, 900, length - 2))) for length in lengths]


def check_texts(server, texts, tolerance):
    body = {"instances": texts}
    replies = [server.post(f"/v1/models/{name}:predict", body) for name in ("gpu", "cpu")]
    assert [reply.status for reply in replies] == [200, 200], replies[0].body
    actual, expected = (
        np.float32(re.findall(r"-?\d[\d.e+-]*", each.body.decode())) for each in replies
    )
    assert np.linalg.norm(actual - expected) <= tolerance * np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("kind", "head"),
    [
        ("bert", "Model"),
        ("mpnet", "ForSequenceClassification"),
        ("modernbert", "ForTokenClassification"),
    ],
)
def test_products_skip_padding_and_no_length_is_new(serve, tmp_path, kind, head):
    log = tmp_path / ".events"
    server = serve_texts(
        serve,
        tmp_path,
        fake_gpus(f"log={log} slow=MatMul"),
        kind,
        head,
        70,
        5,
        SMALL | {"num_hidden_layers": 1},
    )
    before = events(server, "recording", "search")
    for lengths in ([2], [33], [70], [5, 40], [3, 3, 70], [64, 65, 66, 67, 68], [9] * 12 + [50]):
        check_texts(server, texts_of(*lengths), 1e-5)
    assert events(server, "recording", "search") == before

    log.write_text("")
    server.post("/v1/models/gpu:profile", {"instances": texts_of(70, 9, 9, 9, 9)})
    assert re.search(r"MatMul FP32 \[1, ?256, ?8\]|MatMul FP32 \[1, ?256, ?16\]", log.read_text())


def test_q_k_and_v_are_one_product_though_their_shapes_are_read(serve, tmp_path):
    proto = graphs.model(
        """(float[N,L,8] x) => (float[N,L,8] y, int64[2] sizes) {
            q = MatMul(x, a)  k = MatMul(x, b)  v = MatMul(x, c)
            q4 = Reshape(q, heads)  k4 = Reshape(k, heads)  v4 = Reshape(v, heads)
            qt = Transpose<perm = [0, 2, 1, 3]>(q4)  kt = Transpose<perm = [0, 2, 3, 1]>(k4)
            vt = Transpose<perm = [0, 2, 1, 3]>(v4)
            scores = MatMul(qt, kt)  shares = Softmax(scores)  mixed = MatMul(shares, vt)
            back = Transpose<perm = [0, 2, 1, 3]>(mixed)
            whole = Shape(v)  y = Reshape(back, whole)  sizes = Shape<start = 1, end = -1>(k4)
        }""",
        heads=np.int64([0, 0, 2, 4]),
        **{name: RANDOM.normal(size=(8, 8)).astype("f") for name in "abc"},
    )
    server = serve(graphs.save(tmp_path, "m", proto, config=ON_GPU), env=fake_gpus())
    inputs = {"x": RANDOM.normal(size=(3, 5, 8)).astype("f")}
    for name, expected in graphs.reference(proto)(inputs).items():
        np.testing.assert_allclose(server.infer("m", inputs)[name], expected, atol=1e-4)
    steps = server.post("/v1/models/m:profile", {"inputs": inputs["x"].tolist()}).json()["steps"]
    assert [step["op"] for step in steps if step["op"] != "Copy"] == ["MatMul", "FusedAttention"]


def test_packing_gives_way_if_its_answers_differ(serve, tmp_path):
    server = serve_texts(serve, tmp_path, fake_gpus("wrong=PickTokens"), "bert", "Model", 64, 5)
    assert "packing texts gives way to padding them" in server.log
    assert events(server, "fallback") == [1]
    check_texts(server, texts_of(64, 5, 5, 5, 5), 1e-5)


def test_packing_gives_way_if_it_is_slower(serve, tmp_path):
    server = serve_texts(serve, tmp_path, fake_gpus("slow=PickTokens"), "bert", "Model", 64, 5)
    assert "packing texts gives way to padding them: it is slower" in server.log
    before = work_of_loads(server)[:2]
    check_texts(server, texts_of(64, 5, 5, 5, 5), 1e-5)
    assert events(server, "fallback") == [1] and work_of_loads(server)[:2] == before


def test_one_product_gives_way_to_three_if_its_answers_differ(serve, tmp_path):
    server = serve_texts(serve, tmp_path, fake_gpus("wrong=joined"), "bert", "Model", 16, 2)
    assert "one product for Q, K and V gives way to three" in server.log
    assert events(server, "fallback") == [1]
    check_texts(server, texts_of(16, 5), 1e-5)


def test_a_fault_that_is_not_the_joining_still_fails_the_load(serve, tmp_path):
    env = fake_gpus("wrong=FusedAttention")
    server = serve_texts(serve, tmp_path, env, "bert", "Model", 16, 2)
    assert re.search("first step that differs.*FusedAttention", load_error(server, "gpu"))
    assert events(server, "fallback") == [0]


def test_texts_run_packed_on_the_cuda_module(serve, tmp_path):
    keys = SMALL | {
        "num_hidden_layers": 1,
        "hidden_size": 4,
        "intermediate_size": 4,
        "num_attention_heads": 1,
    }
    env = on_host("product_row_ns=100000")
    server = serve_texts(serve, tmp_path, env, "bert", "Model", 32, 9, keys)
    check_texts(server, texts_of(32, *[4] * 8), 1e-5)
    steps = server.post("/v1/models/gpu:profile", {"instances": texts_of(32, *[4] * 8)}).json()[
        "steps"
    ]
    ops = [step["op"] for step in steps]
    assert ops.count("MatMul") <= 5 and "PickTokens" in ops  # Q, K and V are one, and a pooler's


@pytest.mark.parametrize(
    ("precision", "settings"), [("fp16", ""), ("bf16", "wrong_attention_from=2")]
)
def test_attention_is_fused_or_gives_way(serve, tmp_path, precision, settings):
    keys = SMALL | {"num_hidden_layers": 1}
    server = serve_texts(
        serve, tmp_path, on_host(settings), "bert", "Model", 12, 2, keys, precision=precision
    )
    for lengths in ([12], [3, 11], [2]):
        check_texts(server, texts_of(*lengths), 3e-2)
    assert ("fused attention gives way" in server.log) == bool(settings)
    assert (events(server, "dropped_engine")[0] > 0) == bool(settings)


# ---- Cards that fail -----------------------------------------------------------------------------


def test_a_hung_card_fails_readiness_and_ends_the_server(serve, tmp_path):
    env = {**on_host(f"hangs_on_copy_of={4 * 77}"), "INFERD_GPU_TIMEOUT_S": "2"}
    server = serve(graphs.save(tmp_path, "m", ROWS, config=ON_GPU), "--drain-delay-ms=500", env=env)
    check(server, "m", ROWS, (1, 5))
    reply = server.try_infer("m", {"x": np.zeros((1, 77), "f")})
    assert reply.status == 503 and "has hung" in reply.error
    assert server.get("/v2/health/ready").status == 503
    server.process.wait(PATIENCE_S)
    server.stop(status=1)


def test_a_machine_whose_gpus_are_not_ready_ends_the_server(serve, tmp_path):
    graphs.save(tmp_path, "on_cpu", ROWS)
    graphs.save(tmp_path, "on_gpu", ROWS, config=ON_GPU)
    server = serve(tmp_path, env=on_host("start_status=802"), wait_ready=False)
    server.wait_for_log("must restart.*fabricmanager")
    server.process.wait(PATIENCE_S)
    server.stop(status=1)
