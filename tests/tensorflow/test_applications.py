"""Keras's applications, with seeded weights, in each form that TensorFlow saves."""

import pytest
import saved
from saved import LIBRARIES, assert_alive, check, images

# The side of the image, and its greatest value: some scale their own input.
APPLICATIONS = {
    "MobileNetV2": (224, 1),
    "MobileNetV3Small": (224, 255),
    "ResNet50": (224, 1),
    "EfficientNetB0": (224, 255),
    "ConvNeXtTiny": (224, 255),
    "MobileNet": (96, 1),
    "MobileNetV3Large": (96, 255),
    "ResNet50V2": (96, 1),
    "EfficientNetV2B0": (96, 255),
    "DenseNet121": (96, 1),
    "InceptionV3": (139, 1),
    "Xception": (99, 1),
    "NASNetMobile": (96, 1),
    "VGG16": (64, 255),
}
IN_KERAS_2 = ["MobileNetV2", "MobileNetV3Small", "ResNet50", "EfficientNetB0", "ConvNeXtTiny"]

# All that the fused forms of these leave to run, as with an ONNX export.
LAYERS = {"Conv", "MatMul", "Strips", "ReduceMean", "MaxPool"}
FUSED = {
    "MobileNetV2": LAYERS,
    "ResNet50": LAYERS | {"Pad"},
    "MobileNetV3Small": LAYERS | {"Mul", "Chain"},
    "EfficientNetB0": LAYERS | {"Mul", "Chain"},
    "ConvNeXtTiny": LAYERS | {"LayerNormalization", "Chain"},
}


def application(folder, library_name, name, side, high):
    library = LIBRARIES[library_name]

    def build(image):
        options = {"weights": None, "classifier_activation": None}
        make = getattr(library.applications, name)
        return make(input_shape=image.shape[1:], **options)(image)

    return saved.save_keras(folder, build, images(side, high), library=library)


def frozen_application(folder, name):
    samples = application(folder, "keras3", name, 96, 1)
    saved.freeze(folder)
    return samples


@pytest.mark.parametrize(
    "library, name",
    [*(("keras3", name) for name in APPLICATIONS), *(("keras2", name) for name in IN_KERAS_2)],
)
def test_application(library, name):
    checked = check(application, library, name, *APPLICATIONS[name])
    assert_alive(checked.answers)
    if name in FUSED:
        assert set(checked.operators) <= FUSED[name]


def test_frozen_application():
    checked = check(frozen_application, "MobileNetV2")
    assert_alive(checked.answers)
    assert set(checked.operators) <= FUSED["MobileNetV2"]
