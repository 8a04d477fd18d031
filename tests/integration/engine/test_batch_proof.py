"""Which whole graphs are shown to keep rows apart. Operators' own rules are tested with them."""

import re

import graphs
import numpy as np
import pytest
from harness import run

CONSTANTS = {
    "zero": np.int64(0),
    "two": np.int64(2),
    "one": np.int64(1),
    "first": np.int64([0]),
    "second": np.int64([1]),
    "rest": np.int64([-1]),
    "yes": np.bool_(True),
    "table": np.arange(12, dtype="f"),
    "limit": np.float32(9),
}
ROWS = "s = Shape(x)  n = Gather(s, first)"
LOOP = """y = Loop({}, yes, x) <
    body = b (int64 i, bool c, float[] v) => (bool d, float[] u) {{ {} }}>"""
IF = """y = If(c) <then_branch = t () => (float[] a) {{ a = Neg(x) }},
    else_branch = e () => (float[] b) {{ b = {}(x) }}>"""
BY_LENGTH = "s = Shape(x)  k = Gather(s, one)  c = Greater(k, two) "

# From x of [N,S,4]. None is batchable; otherwise, what the reason must name.
CASES = {
    "rows_merged_with_time": (
        f"{ROWS}  f = Flatten<axis=2>(x)  r = Softmax(f)  y = Reshape(r, s)",
        None,
    ),
    "time_merged_with_rows": (
        """t = Transpose<perm=[1,0,2]>(x)  s = Shape(t)  f = Flatten<axis=2>(t)  r = Softmax(f)
        u = Reshape(r, s)  y = Transpose<perm=[1,0,2]>(u)""",
        None,
    ),
    "rows_shuffled_by_reshape": (
        "t = Transpose<perm=[1,0,2]>(x)  s = Shape(x)  y = Reshape(t, s)",
        "make_y",
    ),
    "zeros_for_each_row": ("s = Shape(x)  z = ConstantOfShape(s)  y = Add(x, z)", None),
    "divided_by_length": (
        "s = Shape(x)  k = Gather(s, one)  f = Cast<to=1>(k)  y = Div(x, f)",
        None,
    ),
    "divided_by_rows": (f"{ROWS}  f = Cast<to=1>(n)  y = Div(x, f)", "make_f"),
    "divided_by_rows_plus_one": (
        f"{ROWS}  m = Add(n, one)  f = Cast<to=1>(m)  y = Div(x, f)",
        "make_m",
    ),
    "rows_chosen_by_length": (
        f"""{ROWS}  k = Gather(s, second)  c = Equal(k, two)  u = Add(k, two)  w = Where(c, n, u)
        f = Cast<to=1>(w)  y = Mul(x, f)""",
        "make_w",
    ),
    "size_of_too_many_symbols": (
        """t = Transpose<perm=[0,2,1]>(x)  a = MatMul(x, t)  b = Unsqueeze(a, rest)
        c = Unsqueeze(a, second)  d = Add(b, c)  n = Size(d)  f = Cast<to=1>(n)  y = Div(x, f)""",
        "make_n",
    ),
    "row_number": (
        "s = Shape(x)  n = Gather(s, zero)  r = Range(zero, n, one)  y = Cast<to=1>(r)",
        "make_r",
    ),
    "table_dealt_out_to_rows": (
        f"{ROWS}  k = Concat<axis=0>(n, rest)  y = Reshape(table, k)",
        "make_y",
    ),
    "rows_on_another_axis": ("y = Unsqueeze(x, first)", "output 'y'"),
    "several_rows_for_each": ("y = Flatten<axis=2>(x)", "output 'y'"),
    "no_rows": ("y = Neg(table)", "output 'y'"),
    "fixed_loop": (LOOP.format("two", "d = Identity(c)  u = Add(v, x)"), None),
    "loop_that_mixes": (LOOP.format("two", "d = Identity(c)  u = Softmax<axis=0>(v)"), "make_y"),
    "loop_until_all_are_done": (
        LOOP.format("two", "m = ReduceMax<keepdims=0>(v)  d = Less(m, limit)  u = Add(v, x)"),
        "make_y",
    ),
    "loop_once_a_row": (
        "s = Shape(x)  n = Gather(s, zero) " + LOOP.format("n", "d = Identity(c)  u = Add(v, x)"),
        "make_y",
    ),
    "branch_on_length": (BY_LENGTH + IF.format("Abs"), None),
    "branch_that_mixes": (BY_LENGTH + IF.format("Softmax<axis=0>"), "make_y"),
}


@pytest.mark.parametrize("name", CASES)
def test_judgement(tmp_path, name):
    body, culprit = CASES[name]
    proto = graphs.model(f"(float[N,S,4] x) => (float[] y) {{ {body} }}", **CONSTANTS)
    verdict = re.search(r"Batching\n(.*)", run("inspect", graphs.save(tmp_path, "m", proto)).stdout)
    assert (culprit or "every node keeps rows apart") in verdict[1]
