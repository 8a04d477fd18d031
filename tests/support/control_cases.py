"""Graphs with If, Loop, Scan and sequences."""

import graphs
import numpy as np

RANDOM = np.random.default_rng(0)
CONSTANTS = {
    "zero": np.int64(0),
    "one": np.int64(1),
    "two": np.int64(2),
    "first": np.int64([0]),
    "second": np.int64([1]),
    "sizes": np.int64([1, 2]),
    "yes": np.bool_(True),
    "half": np.float32(0.5),
    "w": RANDOM.normal(size=(3, 3)).astype("f"),
}

# Each takes x of [N,3] and the count n, and gives y.
BODIES = {
    "if_on_data": """c = Greater(n, one)  y = If(c) <
        then_branch = t () => (float[] a) { a = MatMul(x, w) },
        else_branch = e () => (float[] b) { b = Concat<axis=1>(x, x) }>""",
    "if_with_other_ranks": """c = Greater(n, one)  r = If(c) <
        then_branch = t () => (float[] a) { a = Unsqueeze(x, first) },
        else_branch = e () => (float[] b) { b = Neg(x) }>
        s = Softmax(r)  y = MatMul(s, w)""",
    "if_on_shape": """s = Shape(x)  d = Gather(s, zero)  c = Equal(d, one)  y = If(c) <
        then_branch = t () => (float[] a) { a = Squeeze(x, first) },
        else_branch = e () => (float[] b) { b = Identity(x) }>""",
    "loop_that_grows": """y = Loop(n, yes, x) <
        body = b (int64 i, bool c, float[] v) => (bool d, float[] u) {
            d = Identity(c)  u = Concat<axis=1>(v, x) }>""",
    "loop_that_changes_rank": """y = Loop(n, yes, x) <
        body = b (int64 i, bool c, float[] v) => (bool d, float[] u) {
            d = Identity(c)  u = Unsqueeze(v, first) }>""",
    "loop_that_swaps": """m = Neg(x)  p, q = Loop(n, yes, x, m) <
        body = b (int64 i, bool c, float[] v, float[] u) => (bool d, float[] u2, float[] v2) {
            d = Identity(c)  u2 = Identity(u)  v2 = Identity(v) }>  y = Sub(p, q)""",
    "loop_with_carried_weights": """y, kept = Loop(n, yes, x, w) <
        body = b (int64 i, bool c, float[] v, float[] k) => (bool d, float[] u, float[] k2) {
            d = Identity(c)  u = MatMul(v, k)  k2 = Identity(k) }>""",
    "while_loop": """more = Add(n, one)  last, y = Loop(, yes, x) <
        body = b (int64 i, bool c, float[] v) => (bool d, float[] u, float[] each) {
            d = Less(i, more)  u = Mul(v, half)  each = Relu(u) }>""",
    "nested": """y = Loop(n, yes, x) <
        body = b (int64 i, bool c, float[] v) => (bool d, float[] u) {
            d = Identity(c)  odd = Mod(i, two)  is = Equal(odd, one)
            u = If(is) <then_branch = t () => (float[] a) { a = Add(v, x) },
                else_branch = e () => (float[] z) { z = Loop(i, yes, v) <
                    body = inner (int64 j, bool g, float[] p) => (bool h, float[] q) {
                        h = Identity(g)  q = MatMul(p, w) }> }> }>""",
    "scan_backwards": """start = ReduceSum<keepdims=0>(x, second)  total, y = Scan(start, x, x) <
        num_scan_inputs = 2, scan_input_axes = [1, -1], scan_input_directions = [1, 0],
        scan_output_axes = [1], scan_output_directions = [1],
        body = b (float[] s, float[] p, float[] q) => (float[] t, float[] each) {
            t = Add(s, p)  each = Mul(t, q) }>""",
    "list_in_a_loop": """empty = SequenceEmpty()  begun = SequenceInsert(empty, x)
        all = Loop(n, yes, begun) <
            body = b (int64 i, bool c, seq(float[]) s) => (bool d, seq(float[]) t) {
                d = Identity(c)  p = SequenceAt(s, i)  q = MatMul(p, w)
                t = SequenceInsert(s, q) }>
        y = ConcatFromSequence<axis=1, new_axis=1>(all)""",
    "two_lists_from_one": """a = Neg(x)  b = Abs(x)  s0 = SequenceConstruct(x)
        s = SequenceInsert(s0, x)  s1 = SequenceInsert(s, a)  s2 = SequenceInsert(s, b)
        s3 = SequenceInsert(s2, a, zero)  s4 = SequenceErase(s3, one)
        p = ConcatFromSequence<axis=0>(s1)  q = ConcatFromSequence<axis=0>(s4)  y = Sub(p, q)""",
    "split_to_list": """s = SplitToSequence<axis=1>(x, sizes)  a = SequenceAt(s, one)
        t = SplitToSequence<axis=-1, keepdims=0>(x)  b = ConcatFromSequence<axis=1, new_axis=1>(t)
        u = SplitToSequence(x, two)  c = ConcatFromSequence<axis=0>(u)
        k = SequenceLength(u)  f = Cast<to=1>(k)  j = Concat<axis=1>(a, b, c)  y = Mul(j, f)""",
    "map_over_a_list": """s = SplitToSequence<axis=0>(x)  m = SequenceMap(s, w) <
        body = b (float[] p, float[] k) => (float[] q) { q = MatMul(p, k) }>
        y = ConcatFromSequence<axis=1>(m)""",
    "loop_from_a_placeholder": """y = Loop(n, yes, half) <
        body = b (int64 i, bool c, float[] v) => (bool d, float[] u) {
            d = Identity(c)  begins = Equal(i, zero)
            u = If(begins) <then_branch = t () => (float[] a) { a = Identity(x) },
                else_branch = e () => (float[] g) { g = Gemm(v, w) }> }>""",
    "loop_that_slices": """last, y = Loop(two, yes, x) <
        body = b (int64 i, bool c, float[] v) => (bool d, float[] u, float[] each) {
            d = Identity(c)  from = Unsqueeze(i, first)  to = Add(from, one)
            part = Slice(v, from, to, second)  each = Neg(part)  u = Add(v, each) }>""",
    "shape_from_data": """m = Greater(x, half)  at = NonZero(m)  t = Transpose(at)
        v = GatherND(x, t)  k = Unsqueeze(n, first)  r = Tile(v, k)  s = Shape(r)
        ones = ConstantOfShape<value = float[1] {1}>(s)  y = Add(r, ones)""",
}


def model(body, x="float[N,3]"):
    return graphs.model(f"({x} x, int64 n) => (float[] y) {{ {body} }}", **CONSTANTS)


def feeds(rows, n):
    return {"x": np.random.default_rng(rows).normal(size=(rows, 3)).astype("f"), "n": np.array(n)}
