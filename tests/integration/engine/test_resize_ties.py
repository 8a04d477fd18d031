"""Nearest Resize against ONNX's formulas in exact fractions, where floats would round a tie."""

import itertools
import math
from fractions import Fraction

import graphs
import numpy as np
import pytest

HALF = Fraction(1, 2)
CROP = Fraction(1, 10), Fraction(13, 10)
OUTSIDE = -1

# The place in the input of output i, where n elements become m at a scale of s.
PLACES = {
    "half_pixel": lambda i, n, m, s: (i + HALF) / s - HALF,
    "half_pixel_symmetric": lambda i, n, m, s: (n - m / s) / 2 + (i + HALF) / s - HALF,
    "pytorch_half_pixel": lambda i, n, m, s: (i + HALF) / s - HALF if m > 1 else 0,
    "align_corners": lambda i, n, m, s: Fraction(i * (n - 1), max(m - 1, 1)),
    "asymmetric": lambda i, n, m, s: i / s,
    "tf_half_pixel_for_nn": lambda i, n, m, s: (i + HALF) / s,
    "tf_crop_and_resize": lambda i, n, m, s: (
        (n - 1) * (CROP[0] + (CROP[1] - CROP[0]) * (Fraction(i, m - 1) if m > 1 else HALF))
    ),
}
ROUNDINGS = {
    "round_prefer_floor": lambda place: math.ceil(place - HALF),
    "round_prefer_ceil": lambda place: math.floor(place + HALF),
    "floor": math.floor,
    "ceil": math.ceil,
}
SIZES = [(20, 6), (6, 20), (14, 18), (26, 64), (15, 9), (10, 7), (22, 26), (28, 46), (6, 1), (9, 3)]


def resizer(coordinates, given):
    """An output for each rounding, from the tuned kernel (FP32) and from the reference (FP64)."""
    rest = {"sizes": ", , how", "scales": ", how"}[given]
    nodes = {
        f"{rounding}_{x}": f"""Resize<coordinate_transformation_mode="{coordinates}",
            nearest_mode="{rounding}", extrapolation_value={OUTSIDE}.0>({x}, roi{rest})"""
        for rounding, x in itertools.product(ROUNDINGS, ["x", "wide"])
    }
    outputs = ", ".join(f"{'float' if y.endswith('x') else 'double'}[M] {y}" for y in nodes)
    body = " ".join(f"{y} = {node}" for y, node in nodes.items())
    return graphs.model(
        f"""(float[N] x, {"int64" if given == "sizes" else "float"}[1] how) => ({outputs})
        {{ wide = Cast<to=11>(x) {body} }}""",
        19,
        roi=np.float32(CROP),
    )


@pytest.fixture(scope="module")
def server(tmp_path_factory, serve_for_module):
    folder = tmp_path_factory.mktemp("resizers")
    for coordinates, given in itertools.product(PLACES, ["sizes", "scales"]):
        graphs.save(folder, f"{coordinates}-{given}", resizer(coordinates, given))
    return serve_for_module(folder)


def check(server, coordinates, given, n, scale):
    how = np.int64([n * scale]) if given == "sizes" else np.float32([scale])
    m = int(how[0] if given == "sizes" else how[0] * np.float32(n))
    places = [PLACES[coordinates](i, n, m, scale) for i in range(m)]
    answers = server.infer(f"{coordinates}-{given}", {"x": np.arange(n, dtype="f"), "how": how})
    for name, answer in answers.items():
        expected = [
            OUTSIDE
            if coordinates == "tf_crop_and_resize" and not 0 <= place <= n - 1
            else min(max(ROUNDINGS[name.rpartition("_")[0]](place), 0), n - 1)
            for place in places
        ]
        assert answer.tolist() == expected, (name, n, scale)


@pytest.mark.parametrize("coordinates", PLACES)
@pytest.mark.parametrize("given", ["sizes", "scales"])
def test_ties_are_exact(server, coordinates, given):
    for n, m in SIZES:
        check(server, coordinates, given, n, Fraction(m, n))
    if given == "scales":
        for scale in ["0.3", "0.6", "1.2", "1/3", "1.7"]:
            check(server, coordinates, given, 47, Fraction(scale))


def test_a_long_axis_loses_no_element_to_fp32(tmp_path, serve):
    proto = graphs.model(
        """(uint8[1] x, int64[1] length) => (int64[1] y) {
            long = Expand(x, length)  doubled = Resize(long, , two)  y = Shape(doubled) }""",
        two=np.float32([2]),
    )
    inputs = {"x": np.uint8([1]), "length": np.int64([2**24 + 1])}
    assert serve(graphs.save(tmp_path, "m", proto)).infer("m", inputs)["y"] == [2**25 + 2]
