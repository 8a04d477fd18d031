"""What a model's own files say is the lowest layer of our keys."""

import json

import graphs
import numpy as np
import onnx
import pictures
import pytest
from harness import run
from PIL import Image
from sentence_folders import write_json

SCORES = "(float[N,3] x) => (float[N,3] logits) { logits = Identity(x) }"
PIXELS = "(float[N,3,H,W] x) => (float[N,3,H,W] y) { y = Identity(x) }"
PHOTO = pictures.noise(45, 71)
IMAGENET = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
LEVELS = {"image_mean": IMAGENET[0].tolist(), "image_std": IMAGENET[1].tolist()}
RESNET = {"size": 28, "feature_extractor_type": "ConvNextFeatureExtractor", **LEVELS}


def save(folder, graph, config=None, preprocessor=None, **metadata):
    model = graphs.model(graph)
    onnx.helper.set_model_props(model, {key: str(value) for key, value in metadata.items()})
    (folder / "m").mkdir(exist_ok=True)
    onnx.save(model, folder / "m/model.onnx")
    for name, document in (("config", config), ("preprocessor_config", preprocessor)):
        if document is not None:
            write_json(folder / f"m/{name}.json", document)
    return folder / "m"


def classes(server):
    reply = server.post("/v1/models/m:classify", {"examples": [{"x": [2, 1, 0]}]})
    return dict(reply.json()["results"][0])


def assert_pixels(server, size, filter, box=None, levels=((0.5,) * 3, (0.5,) * 3)):
    expected = (np.asarray(PHOTO.resize(size, filter).crop(box)) / 255 - levels[0]) / levels[1]
    actual = pictures.tensor(server, "m", pictures.encode(PHOTO))[0].transpose(1, 2, 0)
    np.testing.assert_allclose(actual, expected, 0, 1e-5)


# ---- Labels and scores


def classifier(**keys):
    return {"model_type": "vit", "architectures": ["ViTForImageClassification"], **keys}


@pytest.mark.parametrize(
    ("config", "labels"),
    [
        (classifier(id2label={"2": "c", "0": "a\nb", "1": "猫"}), ["a\nb", "猫", "c"]),
        (classifier(id2label={"2": "c", "0": 7}), ["7", "1", "c"]),
        (classifier(id2label=None), ["0", "1", "2"]),
        (classifier(id2label={"0": "a"}, architectures=["ViTModel"]), ["0", "1", "2"]),
        ({"pretrained_cfg": {}, "label_names": ["a", "b", "c"]}, ["a", "b", "c"]),
        ({"pretrained_cfg": {}, "label_names": {"1": "b", "2": "c"}}, ["0", "b", "c"]),
    ],
)
def test_labels(serve, tmp_path, config, labels):
    assert list(classes(serve(save(tmp_path, SCORES, config)))) == labels


def test_a_file_of_labels_wins(serve, tmp_path):
    folder = save(tmp_path, SCORES, classifier(id2label=dict(enumerate("abc"))))
    (folder / "labels.txt").write_text("x\ny\nz")
    assert list(classes(serve(folder))) == ["x", "y", "z"]


@pytest.mark.parametrize(
    ("problem", "flags", "score"),
    [
        (None, [], 0.66524),
        ("multi_label_classification", [], 0.88080),
        ("multi_label_classification", ["--set", "classify.softmax=true"], 0.66524),
        ("regression", [], 2),
    ],
)
def test_the_activation(serve, tmp_path, problem, flags, score):
    server = serve(save(tmp_path, SCORES, classifier(problem_type=problem)), *flags)
    assert classes(server)["0"] == pytest.approx(score, abs=1e-5)


@pytest.mark.parametrize(
    ("config", "preprocessor", "message"),
    [
        (classifier(id2label={"a": "b"}), None, "config.json:7: id2label.a: expected the number"),
        (classifier(id2label={"9" * 30: "b"}), None, "expected the number of a class"),
        (classifier(id2label=dict(enumerate("abcd"))), None, "config.json has 4 labels"),
        (classifier(), {"size": "224"}, "preprocessor_config.json:2: size: expected an integer"),
        (classifier(), {"image_std": [1, 2]}, "preprocessor_config.json:2: image_std"),
        (None, {"crop_pct": 0} | RESNET, "preprocessor_config.json:2: crop_pct"),
    ],
)
def test_an_error_names_their_file(tmp_path, config, preprocessor, message):
    assert message in run("inspect", save(tmp_path, SCORES, config, preprocessor), status=1).stderr


# ---- Pixels


def test_a_bare_size_means_what_the_class_says(serve, tmp_path):
    vit = serve(save(tmp_path, PIXELS, {"model_type": "vit"}, {"size": 28}))
    assert_pixels(vit, (28, 28), Image.BILINEAR)
    resnet = serve(save(tmp_path, PIXELS, {"model_type": "resnet"}, {"size": 28}))
    assert_pixels(resnet, (50, 32), Image.BICUBIC, (11, 2, 39, 30))
    assert " warning " not in vit.log + resnet.log


def test_newer_saves_nest_the_keys(serve, tmp_path):
    folder = save(tmp_path, PIXELS, {"model_type": "vit"})
    write_json(folder / "processor_config.json", {"image_processor": {"size": [9, 20]}})
    assert_pixels(serve(folder), (20, 9), Image.BILINEAR)


def test_timms_own_size_and_not_that_of_its_tests(serve, tmp_path):
    keys = {"input_size": [3, 28, 28], "crop_pct": 0.9, "test_input_size": [3, 40, 40]}
    server = serve(save(tmp_path, PIXELS, {"pretrained_cfg": keys}))
    assert_pixels(server, (48, 31), Image.BICUBIC, (10, 2, 38, 30), IMAGENET)


SAME = {"preset": "imagenet", "crop": 28, "filter": "bicubic", "crop_rounding": "down"}


@pytest.mark.parametrize(
    ("block", "difference", "expected"),
    [
        (SAME, None, [(50, 32), Image.BICUBIC, (11, 2, 39, 30), IMAGENET]),
        ({"exif_orientation": False}, None, [(50, 32), Image.BICUBIC, (11, 2, 39, 30), IMAGENET]),
        ({"filter": "lanczos"}, "filter", [(50, 32), Image.LANCZOS, (11, 2, 39, 30), IMAGENET]),
        ({"mean": 0.5, "std": 0.5}, "scale, mean", [(50, 32), Image.BICUBIC, (11, 2, 39, 30)]),
        ({"resize": "exact"}, "resize", [(28, 28), Image.BICUBIC, None, IMAGENET]),
        ({"preset": "keras_tf", "size": 9}, "resize; size; filter", [(9, 9), Image.NEAREST]),
        ({"size": 9, "scale": 1 / 255}, "resize", [(9, 9), Image.BILINEAR, None, (0, 1)]),
    ],
)
def test_an_image_block_wins_with_a_warning(serve, tmp_path, block, difference, expected):
    server = serve(save(tmp_path, PIXELS, {"image": block}, RESNET))
    assert_pixels(server, *expected)
    warning = f"disagrees with {tmp_path}/m/preprocessor_config.json ({difference}"
    assert warning in server.log if difference else " warning " not in server.log


@pytest.mark.parametrize(
    ("graph", "keys", "reason"),
    [
        (PIXELS, {"image_processor_type": "DonutImageProcessor"}, "DonutImageProcessor"),
        (PIXELS, {"size": {"max_height": 9, "max_width": 9}}, '"size"'),
        (PIXELS, {"pad_size": {"height": 9, "width": 9}}, '"pad_size"'),
        (PIXELS, {"resample": 4}, '"resample"'),
        (PIXELS.replace("H,W", "9,9"), {"size": 28}, "another height or width"),
    ],
)
def test_what_cannot_be_followed_is_not_guessed(serve, tmp_path, graph, keys, reason):
    server = serve(save(tmp_path, graph, {"model_type": "vit"}, keys))
    assert reason in server.wait_for_log("preprocessor_config.json is not used, as .*")[0]
    assert pictures.send(server, "m", pictures.encode(PHOTO)).status == 400
    server.infer("m", {"x": np.zeros((1, 3, 9, 9), np.float32)})


def test_a_file_for_sound_is_not_one_for_images(tmp_path):
    keys = {"feature_extractor_type": "WhisperFeatureExtractor", "sampling_rate": 16000}
    report = run("inspect", "--json", save(tmp_path, SCORES, None, keys)).stdout
    assert json.loads(report)["warnings"] == []


# ---- Ultralytics

NAMES = ["men's shoe", "a \"b\" 'c' \\", "猫\xa0\t\U000e0001, True: (1,)"]
ULTRALYTICS = {"names": dict(enumerate(NAMES)), "stride": 32, "imgsz": [64, 64]}


@pytest.mark.parametrize("names", [dict(enumerate(NAMES)), NAMES])
def test_ultralyticss_names_are_pythons(serve, tmp_path, names):
    folder = save(tmp_path, SCORES, names=names, stride=32)
    assert list(classes(serve(folder / "model.onnx", "--name", "m"))) == NAMES


def test_names_that_cannot_be_read(tmp_path):
    folder = save(tmp_path, SCORES, names="{0: 'a", stride=32)
    assert "Ultralytics's metadata" in run("inspect", folder, status=1).stderr


def test_ultralyticss_classifier(serve, tmp_path):
    server = serve(save(tmp_path, PIXELS, **ULTRALYTICS | {"task": "classify", "imgsz": [20, 20]}))
    assert_pixels(server, (31, 20), Image.BILINEAR, (6, 0, 26, 20), (0, 1))


def test_a_lone_file_of_ultralyticss_is_a_detector(serve, tmp_path):
    anchors = np.zeros((1, 7, 84), np.float32)
    anchors[0, :, 5] = [32, 32, 32, 16, 0, 0.75, 0]
    values = ",".join(map(str, anchors.flat))
    graph = f"""(float[1,3,64,64] images) => (float[1,7,84] output0) {{
        found = Constant<value = float[1,7,84] {{{values}}}>()  zero = Sub(images, images)
        sum = ReduceSum<keepdims = 0>(zero)  output0 = Add(found, sum) }}"""
    folder = save(tmp_path, graph, task="detect", end2end=False, **ULTRALYTICS)
    reply = serve(folder / "model.onnx").post(
        "/models/model", pictures.encode(pictures.noise(64, 128))
    )
    box = {"xmin": 32, "ymin": 16, "xmax": 96, "ymax": 48}
    assert reply.json() == [{"label": NAMES[1], "score": 0.75, "box": box}]
