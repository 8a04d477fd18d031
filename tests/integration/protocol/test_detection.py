"""Object detection: each format against NumPy, and boxes back in the original's pixels."""

import base64
import json
import re

import graphs
import numpy as np
import pytest
from findings import constant_model, corners
from harness import run
from pictures import encode, noise, upright
from PIL import Image
from text_models import softmax

LABELS = ["cat", "dog", "bird"]
SIDE = 64
CELLS = 8 * 8 + 4 * 4 + 2 * 2
STRETCH = {"scale": 1}
WIDTH, HEIGHT = 320, 128
PHOTO = encode(noise(HEIGHT, WIDTH))
ZOOM = np.array([WIDTH, HEIGHT] * 2) / SIDE


def draw(count, seed=0):
    """Boxes that crowd each other, as centres and sizes, and a probability for each class."""
    random = np.random.default_rng(seed)
    centres = random.uniform(4, 60, (6, 2))[random.integers(0, 6, count)]
    boxes = np.hstack([random.normal(centres, 1), random.uniform(14, 20, (count, 2))])
    return boxes.astype("f"), (random.random((count, len(LABELS))) ** 3).astype("f")


def to_corners(boxes):
    return np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])


def overlap(a, b):
    shared = np.prod(np.clip(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0, None))
    return shared / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - shared)


def expect(boxes, scores, classes, threshold, iou=None, clips=True):
    """Label, score and corners in the photo, for corners in the model's input."""
    kept = [i for i in range(len(scores)) if scores[i] > threshold]
    if iou is not None:
        candidates, kept = sorted(kept, key=lambda i: -scores[i]), []
        for i in candidates:
            if all(classes[i] != classes[k] or overlap(boxes[i], boxes[k]) <= iou for k in kept):
                kept.append(i)
    placed = (np.clip(boxes, 0, SIDE) if clips else boxes) * ZOOM
    return [(LABELS[int(classes[i])], scores[i], placed[i].astype(int).tolist()) for i in kept]


def formats():
    """Name, outputs, config, and what is to be found."""
    boxes, scores = draw(CELLS)
    xyxy, best, classes = to_corners(boxes), scores.max(1), scores.argmax(1)
    rows = np.hstack([boxes, scores])
    suppressed = expect(xyxy, best, classes, 0.25, 0.7)
    assert 10 < len(suppressed) < (best > 0.25).sum()
    yolo = {"detect": {"format": "yolo"}}
    yield "v8", {"y": rows.T[None]}, {}, suppressed
    yield "v8_double", {"y": rows.T[None].astype("d")}, yolo, suppressed
    yield "v8_turned", {"y": rows[None]}, yolo, suppressed
    masked = {"y": np.hstack([rows, 50 * rows]).T[None], "prototypes": rows}
    yield "v8_masks", masked, {"detect": {"format": "yolov8"}}, suppressed
    fractions = {"y": np.hstack([boxes / SIDE, scores]).T[None]}
    yield "v8_fractions", fractions, {"detect": {"units": "fractions"}}, suppressed
    keys = {"detect": {"threshold": 0.6, "iou": 0.3, "max_boxes": 7}}
    yield "v8_keys", {"y": rows.T[None]}, keys, expect(xyxy, best, classes, 0.6, 0.3)[:7]
    named = {"detect": {"format": {"boxes": "b", "scores": "s"}, "threshold": 0.25}}
    yield "scores_by_class", {"b": xyxy[None], "s": scores[None]}, named, suppressed

    chosen = np.column_stack([best, classes]).astype("f")[:50]
    listed = expect(xyxy[:50], best[:50], classes, 0.25)
    task = {"task": "object-detection"}
    yield "end_to_end", {"y": np.hstack([xyxy[:50], chosen])[None]}, task, listed
    v7 = np.hstack([np.zeros((50, 1), "f"), xyxy[:50], chosen[:, ::-1]])
    yield "v7", {"y": v7}, yolo, listed
    rtdetr = {"y": np.hstack([boxes[:50] / SIDE, chosen])[None]}
    yield "rtdetr", rtdetr, {"detect": {"format": "yolo_rtdetr"}}, listed

    sure = expect(xyxy, best, classes, 0.5)
    yield "torchvision", {"boxes": xyxy, "labels": classes, "scores": best}, {}, sure
    tensorflow = {
        "detection_boxes": xyxy[None, :, [1, 0, 3, 2]] / SIDE,
        "detection_classes": classes[None].astype("f") + 1,
        "detection_scores": best[None],
        "num_detections": np.float32([30]),
    }
    from_one = {"classify": {"label_offset": 1}}
    yield "tensorflow", tensorflow, from_one, expect(xyxy, best[:30], classes, 0.5)
    sized = {"c": classes, "s": best, "b": np.hstack([xyxy[:, :2], boxes[:, 2:]])}
    yield "named", sized, {"detect": {"format": ["b", "s", "c"], "box_order": "xywh"}}, sure
    joined = {"dets": np.column_stack([xyxy, best])[None], "c": classes[None]}
    yield "joined", joined, {"detect": {"format": ["dets", "dets", "c"]}}, sure

    logits = np.random.default_rng(1).normal(0, 2, (CELLS, 4)).astype("f")
    likely = softmax(logits)[:, :-1]
    detr = {"logits": logits[None], "pred_boxes": boxes[None] / SIDE}
    yield "detr", detr, {}, expect(xyxy, likely.max(1), likely.argmax(1), 0.5, clips=False)
    all_named = {**detr, "logits": logits[None, :, :3]}
    likely = softmax(logits[:, :3])[:, :-1]
    found = expect(xyxy, likely.max(1), likely.argmax(1), 0.5, clips=False)
    yield "all_named", all_named, {"detect": {"format": "detr"}}, found
    each = 1 / (1 + np.exp(-logits[:, :3] + 2)).ravel()
    pairs = expect(xyxy.repeat(3, 0), each, np.arange(each.size) % 3, 0.5, 1, clips=False)
    deformable = {"l": logits[None, :, :3] - 2, "b": boxes[None] / SIDE}
    yield "deformable", deformable, {"detect": {"format": "detr_sigmoid"}}, pairs

    boxes, scores = draw(3 * CELLS)
    objectness = np.random.default_rng(2).random(3 * CELLS).astype("f")
    v5 = {"y": np.column_stack([boxes, objectness, scores])[None]}
    found = expect(to_corners(boxes), scores.max(1) * objectness, scores.argmax(1), 0.25, 0.7)
    yield "v5", v5, {}, found


FORMATS = {name: rest for name, *rest in formats()}


def unclear():
    """Name, outputs, config, and the words that say what to do."""
    rows = FORMATS["v8"][0]["y"]
    yolo = {"detect": {"format": "yolo"}}
    yield "masks", FORMATS["v8_masks"][0], yolo, 'set detect.format to "yolov8"'
    yield "fractions", FORMATS["v8_fractions"][0], yolo, "look like fractions.*detect.units"
    yield "queries", FORMATS["rtdetr"][0], yolo, "look like fractions"
    yield "yolox", {"y": np.zeros((1, CELLS, 8), "f")}, yolo, "YOLOX"
    yield "logits", {"y": 9 * rows}, yolo, "where a score from 0 to 1 should be"
    yield "nan", {"y": np.nan * rows}, yolo, "nan where a score"
    yield "few_classes", {"y": rows[:, :6]}, {"detect": {"format": "yolov8"}}, "has 2 classes"
    yield "class", {"y": np.full((1, 5, 6), 0.5, "f")}, yolo, "0.5 where a class should be"
    detr = FORMATS["detr"][0]
    yield "which_detr", {**detr, "logits": detr["logits"][..., :3]}, {}, '"detr_sigmoid"'
    yield "no_detr", {"y": rows}, {"detect": {"format": "detr"}}, "'logits' and 'pred_boxes'"
    yield "unnamed", FORMATS["named"][0], {"task": "object-detection"}, "name the outputs"
    swapped = {"detect": {"format": ["s", "b"]}}
    yield "swapped", FORMATS["named"][0], swapped, r"output 's' has the shape \[84\]"


UNCLEAR = {name: rest for name, *rest in unclear()}

# Finds the bright part of its input, so its box shows where that part of a photo has landed.
FINDER = """(float[N,3,{}] x) => (float[N,1,4] boxes, float[N,1] scores, int64[N,1] labels) {{
    columns = ReduceMax<axes=[1,2],keepdims=0>(x)  rows = ReduceMax<axes=[1,3],keepdims=0>(x)
    wide = Greater(columns, half)  w = Cast<to=1>(wide)
    tall = Greater(rows, half)  h = Cast<to=1>(tall)
    left = ArgMax<axis=1>(w)  last_x = ArgMax<axis=1,select_last_index=1>(w)
    top = ArgMax<axis=1>(h)  last_y = ArgMax<axis=1,select_last_index=1>(h)
    edges = Concat<axis=1>(left, top, last_x, last_y)  real = Cast<to=1>(edges)
    boxes_flat = Add(real, beyond)  boxes = Unsqueeze(boxes_flat, second)
    scores = ReduceMax<axes=[1]>(w)  labels = Sub(left, left)
}}"""

GEOMETRIES = {
    "stretched": ("96,128", {}),
    "letterbox": ("128,128", {"resize": "letterbox"}),
    "cropped": ("128,128", {"resize": "shorter_side", "size": 140}),
    "capped": ("H,W", {"resize": "shorter_side", "size": 120, "max_size": 150}),
    "padded": ("400,400", {"resize": "none"}),
}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    root = tmp_path_factory.mktemp("detectors")
    for name, (outputs, config, _) in {**FORMATS, **UNCLEAR}.items():
        config = {"image": STRETCH, **config}
        graphs.save(root, name, constant_model(outputs), config=config, labels=LABELS)
    weights = {"half": np.float32(128), "beyond": np.float32([0, 0, 1, 1]), "second": [1]}
    for name, (size, image) in GEOMETRIES.items():
        finder = graphs.model(FINDER.format(size), **weights)
        graphs.save(root, name, finder, config={"image": {**STRETCH, **image}})
    return root


@pytest.fixture(scope="module")
def server(serve_for_module, models):
    return serve_for_module(models)


def check(reply, expected):
    assert reply.status == 200, reply.body
    found = reply.json()
    assert [(each["label"], corners(each)) for each in found] == [(a, b) for a, _, b in expected]
    assert [each["score"] for each in found] == pytest.approx([e[1] for e in expected], abs=1e-6)


@pytest.mark.parametrize("name", FORMATS)
def test_formats(server, name):
    assert len(FORMATS[name][2]) > 5
    check(server.post(f"/models/{name}", PHOTO), FORMATS[name][2])


@pytest.mark.parametrize("name", UNCLEAR)
def test_what_is_unclear_is_asked_for(server, name):
    reply = server.post(f"/models/{name}?threshold=0.3", PHOTO)
    assert reply.status == 400 and re.search(UNCLEAR[name][2], reply.error), reply.body
    assert server.post(f"/v1/models/{name}:predict", PHOTO).status == 200


def test_a_detector_needs_an_image_block(serve, tmp_path):
    config = {"task": "object-detection"}
    server = serve(graphs.save(tmp_path, "m", constant_model(FORMATS["v8"][0]), config=config))
    assert '"image" block' in server.post("/models/m", PHOTO).error and "no input" in server.log


def test_the_load_warns(server):
    assert re.search("yolox.*objects cannot be detected", server.log)
    assert re.search("all_named.*the last label", server.log)
    assert server.log.count("the last label") == 1
    assert re.search("v8_masks.*7 numbers after the scores", server.log)
    assert re.findall(r"(torchvision|tensorflow)\b.*classify.label_offset to 1", server.log) == [
        "torchvision"
    ]


def test_parameters(server):
    boxes, scores = draw(CELLS)
    given = to_corners(boxes), scores.max(1), scores.argmax(1)
    check(server.post("/models/v8?threshold=0.7&iou=0.2", PHOTO), expect(*given, 0.7, 0.2))
    body = {"inputs": base64.b64encode(PHOTO).decode(), "parameters": {"threshold": 0}}
    check(server.post("/models/v8", body), expect(*given, 0, 0.7))
    check(server.post("/models/v8?top_k=2", PHOTO), FORMATS["v8"][2][:2])
    check(server.post("/models/v8?threshold=1", PHOTO), [])
    check(server.post("/models/torchvision?iou=0.4", PHOTO), expect(*given, 0.5, 0.4))
    assert "from 0 to 1" in server.post("/models/v8?threshold=50", PHOTO).error
    assert "'threshold'" in server.post("/models/v8?treshold=0.5", PHOTO).error


def photo_with_patch(orientation):
    image = Image.new("RGB", (300, 200))
    image.paste("white", (90, 70, 170, 120))
    return encode(image, "JPEG", orientation, quality=95)


def patch_in(file):
    return upright(file).convert("L").point(lambda level: level > 128).getbbox()


@pytest.mark.parametrize("name", GEOMETRIES)
def test_boxes_are_in_the_upright_original(server, name):
    for orientation in range(1, 9):
        file = photo_with_patch(orientation)
        (found,) = server.post(f"/models/{name}", file).json()
        assert corners(found) == pytest.approx(patch_in(file), abs=0 if name == "padded" else 2)


def test_each_image_of_a_list_has_its_own_place(server):
    files = [photo_with_patch(1), encode(Image.new("RGB", (9, 9))), photo_with_patch(6)]
    body = {"inputs": [base64.b64encode(file).decode() for file in files]}
    alone = [server.post("/models/letterbox", file).json() for file in files]
    assert server.post("/models/letterbox", body).json() == alone
    assert [len(found) for found in alone] == [1, 0, 1]


@pytest.mark.parametrize(("size", "rows"), [("H,W", range(16, 48)), ("8,8", range(2, 6))])
def test_detr_is_given_its_mask(serve, tmp_path, size, rows):
    outputs = {"logits": np.float32([[[9, 0]]]), "pred_boxes": np.float32([[[0.5, 0.5, 0.5, 1]]])}
    model = constant_model(outputs, more_inputs=f", int64[1,{size}] pixel_mask")
    config = {"image": {**STRETCH, "resize": "letterbox"}}
    server = serve(graphs.save(tmp_path, "m", model, config=config, labels=["cat"]))
    file = encode(noise(100, 200))
    (mask,) = server.post("/v1/models/m:preprocess", file).json()["inputs"]["pixel_mask"]
    assert mask == [[int(y in rows)] * len(mask) for y in range(len(mask))]
    assert [corners(each) for each in server.post("/models/m", file).json()] == [[50, 0, 150, 100]]
    tensor = {"inputs": {"x": np.zeros((1, 3, SIDE, SIDE)).tolist()}}
    assert "'pixel_mask' is missing" in server.post("/v1/models/m:predict", tensor).error


def test_rtdetr_is_given_its_size(serve, tmp_path):
    outputs = FORMATS["torchvision"][0]
    model = constant_model(outputs, "1,3,32,48", ", int64[1,2] orig_target_sizes")
    server = serve(graphs.save(tmp_path, "m", model, config={"image": STRETCH}))
    inputs = server.post("/v1/models/m:preprocess", PHOTO).json()["inputs"]
    assert inputs["orig_target_sizes"] == [[48, 32]]


@pytest.mark.parametrize(
    ("key", "words"),
    [
        ("format=yolo8", "yolov8"),
        ('format={"boxes":"y"}', '"scores"'),
        ('format=["y","z"]', "detect.format"),
        ("threshold=25", "from 0 to 1"),
        ("nms=0.5", "unknown key"),
    ],
)
def test_a_wrong_block_fails_the_load(models, key, words):
    assert words in run("inspect", models / "v8", "--set", f"detect.{key}", status=1).stderr


def test_the_command_prints_the_same(server, models, tmp_path):
    file = tmp_path / "photo.png"
    file.write_bytes(PHOTO)
    printed = run("predict", models / "v8", file, file, "--parameter", "threshold=0.8").stdout
    assert printed == 2 * server.post("/models/v8?threshold=0.8", PHOTO).body.decode()
    assert "predictions" in json.loads(run("predict", models / "v8", file, "--verb=predict").stdout)
    assert "YOLOX" in run("predict", models / "yolox", file, status=1).stderr
