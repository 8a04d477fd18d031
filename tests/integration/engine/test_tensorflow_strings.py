"""TensorFlow's hashes and rows of items, in graphs that are written with no TensorFlow."""

import json

import harness
import numpy as np
import pytest
from tf_files import I64, STRING, const, node, placeholder, save

TEXTS = placeholder("x", (None,), STRING)


def test_the_hashes_are_tensorflows(tmp_path, serve):
    """It gave these, modulo 2**62."""
    expected = {
        "StringToHashBucket": [105434511174508091, 1331861223480393034, 2417448717191896467],
        "StringToHashBucketFast": [1936946117179621455, 3786372426573024488, 3930626154289304810],
        "StringToHashBucketStrong": [443797209252341627, 2957200328589801622, 656730686299328706],
    }
    for op in expected:
        more = {"key": [1, 2]} if op.endswith("Strong") else {}
        save(tmp_path / op / "1", [TEXTS, node("y", op, "x", num_buckets=2**62, **more)])
    server = serve(tmp_path)
    x = np.array(["", "hello", "a" * 100], object)
    assert {op: server.infer(op, {"x": x})["y"].tolist() for op in expected} == expected


def split(name, separator):
    """As tf.strings.split. The values are NAME:1, and there are NAME_ids and NAME_rows."""
    whole = {"begin_mask": 1, "end_mask": 1, "shrink_axis_mask": 2}
    return [
        const(f"{name}_by", separator),
        node(name, "StringSplitV2", "x", f"{name}_by"),
        node(f"{name}_ids", "StridedSlice", name, "zeros", "ones", "ones", **whole),
        node(f"{name}_rows", "StridedSlice", f"{name}:2", "zero", "one", "one", shrink_axis_mask=1),
    ]


def lengths_of_words(width, between=(), values="lengths", rows="words"):
    """The length of each word, as a row that is padded with -1."""
    constants = {"zeros": [0, 0], "ones": [1, 1], "zero": [0], "one": [1], "fill": -1, "axis": 0}
    inputs = ["shape", values, "fill", f"{rows}_rows", f"{rows}_ids"]
    kinds = ["FIRST_DIM_SIZE", "VALUE_ROWIDS"]
    return [
        TEXTS,
        *(const(name, value) for name, value in constants.items()),
        *split("words", ""),
        *split("fields", ","),
        node("lengths", "StringLength", "words:1"),
        *between,
        const("shape", np.array([-1, width], I64)),
        node("y", "RaggedTensorToTensor", *inputs, row_partition_types=kinds),
    ]


def then(op, *inputs):
    return lengths_of_words(3, [node("changed", op, "lengths", *inputs)], "changed")


GRAPHS = {
    "fixed": (lengths_of_words(3), True),
    "each_item": (then("Mul", "lengths"), True),
    "longest": (lengths_of_words(-1), False),
    "running_sum": (then("Cumsum", "axis"), False),
    "reversed": (then("ReverseV2", "zero"), False),
    "rows_of_other_items": (lengths_of_words(3, rows="fields"), False),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_requests_merge_only_if_each_item_stays_in_its_row(name, tmp_path):
    nodes, is_merged = GRAPHS[name]
    batching = json.loads(harness.run("inspect", "--json", save(tmp_path, nodes)).stdout)[
        "batching"
    ]
    assert (batching["mode"] == "merged") == is_merged
    assert "trial" not in batching["reason"]  # the proof sees it, whatever is made up


def test_rows_of_items_are_cut_and_padded(tmp_path, serve):
    for name in ["fixed", "longest", "rows_of_other_items"]:
        save(tmp_path / name / "1", GRAPHS[name][0])
    server = serve(tmp_path)

    def check(seed):
        random = np.random.default_rng(seed)
        rows = [random.integers(1, 9, random.integers(6)).tolist() for _ in range(1 + seed % 3)]
        x = np.array(["  ".join("w" * length for length in row) for row in rows], object)
        for name, width in [("fixed", 3), ("longest", max(map(len, rows)))]:
            expected = [(row + [-1] * width)[:width] for row in rows]
            assert server.infer(name, {"x": x})["y"].tolist() == expected

    harness.in_parallel(check, range(24))
    reply = server.try_infer("rows_of_other_items", {"x": np.array(["a,b,c d"], object)})
    assert reply.status == 400 and "do not add up" in reply.error
