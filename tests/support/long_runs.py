"""Models whose run a request can make last for seconds or hours, one for each way of computing."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass
class LongRun:
    graph: str
    inputs: Callable[[int], dict[str, np.ndarray]]
    size: int  # that makes the run long
    weights: Callable[[], dict[str, np.ndarray]] = dict


def noise(*shape, dtype="f"):
    return np.random.default_rng(0).random(shape, np.float32).astype(dtype)


def product(onnx_type, dtype, size):
    graph = f"""({onnx_type}[N,1] x) => ({onnx_type}[1,1] y) {{
        row = Transpose(x)
        square = Add(x, row)
        product = Einsum<equation="ij,jk->ik">(square, square)
        y = ReduceMax(product)
    }}"""
    return LongRun(graph, lambda n: {"x": (9 * noise(n, 1)).astype(dtype)}, size)


def boxes_apart(count):
    corners = np.arange(count, dtype="f")[:, None] * [2, 0, 2, 0] + [0, 0, 1, 1]
    return {"boxes": corners[None].astype("f"), "scores": noise(1, 1, count)}


LONG_RUNS = {
    "attention": LongRun(
        """(float[1,1,T,8] x) => (float[1,1,T,8] y) {
            keys = Transpose<perm=[0,1,3,2]>(x)
            scores = MatMul(x, keys)
            weights = Softmax(scores)
            y = MatMul(weights, x)
        }""",
        lambda n: {"x": noise(1, 1, n, 8)},
        200_000,
    ),
    "product": product("float", "f", 5000),
    "product_fp64": product("double", "d", 4000),
    "product_int32": product("int32", "i", 2500),
    "convolution": LongRun(
        """(float[1,1,H,W] x) => (float[1,1,1,1] y) {
            deep = Conv(x, spread)
            mixed = Conv<pads=[10,10,10,10]>(deep, mix)
            y = ReduceMax(mixed)
        }""",
        lambda n: {"x": noise(1, 1, n, n)},
        512,
        lambda: {"spread": noise(32, 1, 1, 1), "mix": noise(64, 32, 21, 21)},
    ),
    "reference_convolution": LongRun(
        "(float[1,1,L] x) => (float[1,1,M] y) { y = Conv<pads=[200000,200000]>(x, x) }",
        lambda n: {"x": noise(1, 1, n)},
        400_000,
    ),
    "pooling": LongRun(
        """(float[1,1,H,W] x) => (float[1,1,H,W] y) {
            y = MaxPool<kernel_shape=[101,101], pads=[50,50,50,50]>(x)
        }""",
        lambda n: {"x": noise(1, 1, n, n)},
        1500,
    ),
    "recurrence": LongRun(
        "(float[T,1,1] x) => (float[1,1,1024] y) { h, y = RNN<hidden_size=1024>(x, w, r) }",
        lambda n: {"x": noise(n, 1, 1)},
        30_000,
        lambda: {"w": noise(1, 1024, 1), "r": noise(1, 1024, 1024) / 1024},
    ),
    "loop": LongRun(
        """(int64[1] x) => (float[1] y) {
            y = Loop(x, yes, start) <
                body = step (int64 i, bool c, float[1] a) => (bool d, float[1] b) {
                    d = Identity(c)
                    b = Cos(a)
                }
            >
        }""",
        lambda n: {"x": np.array([n], np.int64)},
        10**15,
        lambda: {"yes": np.array(True), "start": np.ones(1, np.float32)},
    ),
    "suppression": LongRun(
        """(float[1,B,4] boxes, float[1,1,B] scores) => (int64[K,3] y) {
            y = NonMaxSuppression(boxes, scores, most)
        }""",
        boxes_apart,
        400_000,
        lambda: {"most": np.array([10**9], np.int64)},
    ),
    "top_k": LongRun(
        """(float[L] x) => (float[L] y, int64[L] places) {
            all = Shape(x)
            y, places = TopK(x, all)
        }""",
        lambda n: {"x": noise(n)},
        6_000_000,
    ),
    "unique": LongRun(
        "(float[L] x) => (float[K] y) { y = Unique(x) }", lambda n: {"x": noise(n)}, 4_000_000
    ),
    "fourier": LongRun(
        "(float[1,L,1] x) => (float[1,L,2] y) { y = DFT(x) }",
        lambda n: {"x": noise(1, n, 1)},
        1_500_000,
    ),
}
