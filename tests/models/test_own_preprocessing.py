"""The pixels that a model's own files ask for, against the library that wrote those files."""

import json
import shutil

import graphs
import harness
import numpy as np
import pytest
import timm.data
import transformers
from huggingface_hub import hf_hub_download
from PIL import Image

ANY_SIZE = graphs.model("(float[N,3,H,W] x) => (float[N,3,H,W] y) { y = Identity(x) }")


def assert_pixels(folder, files, expected, allowed):
    (folder / "model.onnx").write_bytes(ANY_SIZE.SerializeToString())
    with harness.Server(folder, "--name", "m") as server:
        assert " warning " not in server.log
        for file in files:
            actual = server.infer("m", {"x": np.array([file.read_bytes()], object)})["y"][0]
            wanted = np.asarray(expected(Image.open(file)))
            np.testing.assert_allclose(actual, wanted, 0, allowed, err_msg=file.name)


def assert_as_transformers(folder, files, backend="pil", allowed=1e-5):
    processor = transformers.AutoImageProcessor.from_pretrained(folder, backend=backend)
    assert_pixels(folder, files, lambda image: processor(image)["pixel_values"][0], allowed)


def save(folder, model_type, keys):
    (folder / "config.json").write_text(json.dumps({"model_type": model_type}))
    (folder / "preprocessor_config.json").write_text(json.dumps(keys))
    return folder


@pytest.mark.parametrize(
    "name",
    [
        "google/vit-base-patch16-224",
        "microsoft/resnet-50",
        "facebook/dinov2-small",
        "facebook/detr-resnet-50",
    ],
)
def test_published_files(tmp_path, files, name):
    for file in ("config.json", "preprocessor_config.json"):
        shutil.copyfile(hf_hub_download(name, file), tmp_path / file)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps({"model_type": config["model_type"]}))
    assert_as_transformers(tmp_path, files)


TYPES = """vit vit_mae vit_msn swin swinv2 swiftformer dinat ijepa resnet regnet convnext convnextv2
cvt bit dinov2 focalnet hiera clip deit beit data2vec-vision siglip mobilenet_v1 mobilenet_v2
mobilevit mobilevitv2 efficientnet poolformer levit segformer upernet dpt detr table-transformer
conditional_detr deformable_detr"""


@pytest.mark.parametrize("keys", [{"do_resize": True}, {"size": 301}], ids=["default", "bare"])
@pytest.mark.parametrize("model_type", TYPES.split())
def test_the_defaults_of_each_type(tmp_path, files, model_type, keys):
    assert_as_transformers(save(tmp_path, model_type, keys), files[1:2] + files[-1:])


def test_a_crop_that_pads_by_an_odd_margin(tmp_path, files):
    """The two back ends put the odd pixel on different sides, and torchvision's is the default."""
    keys = {"do_resize": False, "crop_size": {"height": 500, "width": 701}}
    assert_as_transformers(save(tmp_path, "bit", keys), files, "torchvision")


def test_dinov3_which_resizes_floats(tmp_path, files):
    one_level = 1 / 255 / 0.224
    folder = save(tmp_path, "dinov3_vit", {"do_resize": True})
    assert_as_transformers(folder, files, "torchvision", 1.01 * one_level)


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("ViTFeatureExtractor", {"size": {"height": 96, "width": 160}, "resample": 1}),
        ("ViTImageProcessorFast", {"size": [50, 70], "do_rescale": False, "resample": 0}),
        ("ViTImageProcessor", {"do_resize": False, "do_normalize": False, "rescale_factor": 0.5}),
        ("ViTImageProcessor", {"image_mean": 0.3, "image_std": 0.7, "crop_size": None}),
        ("ConvNextImageProcessor", {"size": {"shortest_edge": 224}, "crop_pct": 0.95}),
        ("BitImageProcessor", {"size": {"shortest_edge": 99}, "do_center_crop": False}),
        ("BitImageProcessor", {"size": 100, "crop_size": {"height": 91, "width": 97}}),
        ("CLIPImageProcessor", {"do_resize": False, "crop_size": 65}),
        ("BeitImageProcessor", {"size": 256, "do_center_crop": True}),
        ("DetrFeatureExtractor", {"size": 300, "max_size": 401}),
        ("DetrImageProcessor", {"size": {"height": 120, "width": 200}}),
        ("RTDetrImageProcessor", {}),
        ("EfficientNetImageProcessor", {"rescale_offset": True, "rescale_factor": 1 / 127.5}),
        ("EfficientNetImageProcessor", {"include_top": False, "do_center_crop": True}),
        ("MobileViTImageProcessor", {"size": 288, "do_flip_channel_order": False}),
        ("PoolFormerImageProcessor", {"size": {"height": 200, "width": 200}, "crop_pct": 0.8}),
    ],
)
def test_keys(tmp_path, files, name, keys):
    kind = "feature_extractor_type" if "Feature" in name else "image_processor_type"
    allowed = 1e-5 if keys.get("do_rescale", True) else 1e-3
    assert_as_transformers(save(tmp_path, "vit", {kind: name, **keys}), files, allowed=allowed)


@pytest.mark.parametrize(
    "keys",
    [
        {"input_size": [3, 224, 224], "crop_pct": 0.95, "test_input_size": [3, 288, 288]},
        {"input_size": [3, 299, 299], "crop_pct": 0.9, "interpolation": "bilinear"},
        {"input_size": [3, 160, 256], "crop_pct": 0.875, "crop_mode": "squash"},
        {"crop_pct": 1.0, "mean": [0.5, 0.5, 0.5], "std": [0.25, 0.5, 1]},
        {"tag": "only the defaults"},
    ],
)
def test_timm(tmp_path, files, keys):
    config = {"architecture": "resnet18", "num_classes": 3, "pretrained_cfg": keys}
    (tmp_path / "config.json").write_text(json.dumps(config))
    transform = timm.data.create_transform(**timm.data.resolve_data_config(keys))
    assert_pixels(tmp_path, files, transform, 1e-5)


@pytest.mark.parametrize(
    ("network", "options"),
    [
        ("yolo11n", {"imgsz": [96, 160]}),
        ("yolo11n", {"imgsz": 128, "dynamic": True}),
        ("yolo11n-cls", {"imgsz": 96}),
    ],
)
def test_ultralytics(tmp_path, files, monkeypatch, network, options):
    """OpenCV resizes in fixed point, so a pixel may be a level away."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("YOLO_OFFLINE", "true")
    monkeypatch.setenv("YOLO_AUTOINSTALL", "false")
    import ultralytics

    path = ultralytics.YOLO(f"{network}.yaml").export(format="onnx", simplify=False, **options)
    theirs = ultralytics.YOLO(path, task="classify" if "cls" in network else "detect")
    with harness.Server(path, "--name", "m") as server:
        for file in files:
            image = Image.open(file)
            theirs.predict(image, imgsz=options["imgsz"], verbose=False)
            expected = theirs.predictor.preprocess([np.asarray(image)[..., ::-1].copy()])
            reply = server.post("/v1/models/m:preprocess", file.read_bytes()).json()
            np.testing.assert_allclose(reply["inputs"]["images"], expected, 0, 1.01 / 255)
        assert server.post("/models/m", files[0].read_bytes()).status == 200
    assert f"{len(theirs.names)} labels" in harness.run("inspect", path).stdout
