"""Each preset against the library that it is named for."""

import subprocess

import graphs
import harness
import numpy as np
import pytest
import transformers
from PIL import Image
from torchvision import models, transforms

from tests.zoo import tf2onnx_exports

KERAS = """
import sys, keras, numpy
application, result, *files = sys.argv[1:]
images = [keras.utils.img_to_array(keras.utils.load_img(f, target_size=(224, 224))) for f in files]
numpy.save(result, getattr(keras.applications, application).preprocess_input(numpy.array(images)))
"""


@pytest.fixture
def check(files, tmp_path):
    def check(block, shape, expected, allowed):
        model = graphs.model(f"(float[N,{shape}] x) => (float[N,{shape}] y) {{ y = Identity(x) }}")
        with harness.Server(graphs.save(tmp_path, "m", model, config={"image": block})) as server:
            for file in files:
                reply = server.post("/v1/models/m:preprocess", file.read_bytes()).json()
                actual = reply["inputs"]["x"][0]
                np.testing.assert_allclose(actual, expected(file), 0, allowed, err_msg=file.name)

    return check


@pytest.mark.parametrize(
    "weights, size, keys",
    [
        (models.ResNet50_Weights.IMAGENET1K_V1, 224, {}),
        (models.ResNet50_Weights.IMAGENET1K_V2, 224, {"size": 232}),
        (models.Inception_V3_Weights.IMAGENET1K_V1, 299, {}),
        (models.EfficientNet_B0_Weights.IMAGENET1K_V1, 224, {"filter": "bicubic"}),
    ],
)
def test_imagenet(check, weights, size, keys):
    def expected(file):
        return weights.transforms()(Image.open(file))

    check({"preset": "imagenet", **keys}, f"3,{size},{size}", expected, 1e-5)


def test_clip(check):
    def expected(file):
        return transformers.CLIPImageProcessorPil()(Image.open(file))["pixel_values"][0]

    check({"preset": "clip"}, "3,224,224", expected, 1e-5)


def test_detr(check):
    def expected(file):
        return transformers.DetrImageProcessorPil()(Image.open(file))["pixel_values"][0]

    keys = {"size": 800, "max_size": 1333, "size_rounding": "detr", "crop": False}
    check({"preset": "imagenet", **keys}, "3,H,W", expected, 1e-5)


def test_open_clip(check):
    clip = transformers.CLIPImageProcessorPil()
    steps = [
        transforms.Resize(224, transforms.InterpolationMode.BICUBIC),
        transforms.CenterCrop(224),
        transforms.ToTensor(),
        transforms.Normalize(clip.image_mean, clip.image_std),
    ]

    def expected(file):
        return transforms.Compose(steps)(Image.open(file))

    check({"preset": "open_clip"}, "3,224,224", expected, 1e-5)


@pytest.mark.parametrize(
    "mode, application", [("caffe", "resnet50"), ("tf", "mobilenet_v2"), ("torch", "densenet")]
)
def test_keras(check, files, tmp_path, mode, application):
    result = tmp_path / "keras.npy"
    subprocess.run([tf2onnx_exports.PYTHON, "-c", KERAS, application, result, *files], check=True)
    expected = dict(zip(files, np.load(result), strict=True))
    check({"preset": f"keras_{mode}"}, "224,224,3", expected.get, 1e-4)


@pytest.mark.parametrize("shape, keys", [("3,640,640", {}), ("3,H,W", {"pad_multiple": 32})])
def test_yolo(check, tmp_path, monkeypatch, shape, keys):
    # Ultralytics goes online and writes its settings when it is imported.
    monkeypatch.setenv("YOLO_OFFLINE", "true")
    monkeypatch.setenv("YOLO_CONFIG_DIR", str(tmp_path))
    import cv2
    from ultralytics.data.augment import LetterBox

    def expected(file):
        boxed = LetterBox((640, 640), auto=bool(keys))(image=cv2.imread(file))
        return boxed[..., ::-1].transpose(2, 0, 1) / 255

    # OpenCV rounds once, and its weights have 11 bits.
    check({"preset": "yolo", **keys}, shape, expected, 1.001 / 255)
