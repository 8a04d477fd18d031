"""ONNX's own node tests, each served as a model and asked over HTTP with binary tensors.

To run some of them: make integration ARGS="-k 'test_onnx_suite and resize'"
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import pytest
from differential import assert_close, load_error, oracle, trial_server  # noqa: F401
from onnx import TensorProto, numpy_helper

SUITE = Path(onnx.__file__).parent / "backend" / "test" / "data" / "node"

INTEGERS = [f"{sign}INT{bits}" for sign in ["", "U"] for bits in [8, 16, 32, 64]]
NUMPY_TYPES = {
    getattr(TensorProto, name) for name in ["BOOL", "FLOAT16", "FLOAT", "DOUBLE", *INTEGERS]
}
TRAINING_OR_RANDOM = ("training", "bernoulli")

# These are for training too, and so are not counted. They are run all the same.
LOSSES = ("nllloss", "sce")

# Each case that is refused, and the name that its refusal must give.
REFUSED = {
    "image_decoder_decode_bmp_rgb": "ImageDecoder",
    "image_decoder_decode_jpeg2k_rgb": "ImageDecoder",
    "image_decoder_decode_jpeg_bgr": "ImageDecoder",
    "image_decoder_decode_jpeg_grayscale": "ImageDecoder",
    "image_decoder_decode_jpeg_rgb": "ImageDecoder",
    "image_decoder_decode_png_rgb": "ImageDecoder",
    "image_decoder_decode_pnm_rgb": "ImageDecoder",
    "image_decoder_decode_tiff_rgb": "ImageDecoder",
    "image_decoder_decode_webp_rgb": "ImageDecoder",
}

# Where the suite and ONNX Runtime disagree, the answer is ONNX Runtime's.
AS_ONNX_RUNTIME = {
    "maxunpool_export_with_output_shape",
    "resize_downsample_scales_cubic_align_corners",
    "resize_downsample_scales_linear_align_corners",
}


@dataclass
class NodeTest:
    folder: Path
    model: onnx.ModelProto

    def __str__(self):
        return self.folder.name.removeprefix("test_")

    def models(self):
        return {str(self): self.model}

    def applies(self):
        graph = self.model.graph
        return (
            all(node.domain in ("", "ai.onnx") for node in graph.node)
            and all(
                v.type.tensor_type.elem_type in NUMPY_TYPES for v in [*graph.input, *graph.output]
            )
            and not any(word in str(self) for word in TRAINING_OR_RANDOM)
        )

    def arrays(self, side):
        """The recorded "input" or "output" arrays, by name."""
        return {
            port.name: numpy_helper.to_array(
                onnx.load_tensor(self.folder / "test_data_set_0" / f"{side}_{i}.pb")
            )
            for i, port in enumerate(getattr(self.model.graph, side))
        }


EVERY_TEST = [
    NodeTest(folder, onnx.load(folder / "model.onnx")) for folder in sorted(SUITE.iterdir())
]
TESTS = [test for test in EVERY_TEST if test.applies()]


def test_at_least_97_percent_must_pass():
    counted = {str(test) for test in TESTS if not str(test).startswith(LOSSES)}
    assert len(counted) == 1398
    assert counted >= REFUSED.keys() | AS_ONNX_RUNTIME
    assert len(REFUSED) <= 0.03 * len(counted)


@pytest.mark.parametrize("trial", TESTS, ids=str)
def test_node(trial, trial_server):  # noqa: F811
    name = str(trial)
    if name in REFUSED:
        assert REFUSED[name] in load_error(trial_server, name)
        return
    inputs, expected = trial.arrays("input"), trial.arrays("output")
    if name in AS_ONNX_RUNTIME:
        expected = dict(zip(expected, oracle(trial.model, inputs), strict=True))
    actual = trial_server.infer(name, inputs)
    assert actual.keys() == expected.keys()
    for output, array in expected.items():
        assert_close(actual[output], array, 1e-3, 1e-3 if array.dtype == np.float16 else 1e-5)
