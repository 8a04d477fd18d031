"""Graphs from "x", of [N,4], to "y", and the same in NumPy. They also seed the fuzzer."""

import numpy as np
from tf_files import F32, I32, I64, STRING, Callee, call, const, function, node, placeholder

RANDOM = np.random.default_rng(0)
W = RANDOM.normal(0, 0.5, (4, 4)).astype(np.float32)
X = placeholder("x", (None, 4))


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def scale_by(name, factor):
    nodes = [const("k", factor), node("product", "Mul", "a", "k:output:0")]
    return function(name, "a", nodes, ["product:z:0"])


# Whether the sum of x is positive, and as an integer.
SIGN = [
    const("axes", [0, 1]),
    const("nought", 0.0),
    node("sum", "Sum", "x", "axes"),
    node("is_positive", "Greater", "sum", "nought"),
    node("sign", "Cast", "is_positive", DstT=I32),
]
SIDES = [scale_by("twice", 2.0), scale_by("thrice", 3.0)]
BRANCHES = {"then_branch": Callee("twice"), "else_branch": Callee("thrice"), "Tout": [F32]}


def by_sign(x):
    return x * (2 if x.sum() > 0 else 3)


def dense():
    nodes = [node("w", "ReadVariableOp", "handle"), node("p", "MatMul", "a", "w:value:0")]
    inner = function("inner", "a handle", [*nodes, node("dead", "Unheard")], ["p:product:0"])
    outer = function("outer", "a h", [node("c", "inner", "a", "h")], ["c:result_0:0"])
    return {"nodes": [call("y", "outer", "x", "w"), X], "functions": [outer, inner]} | {
        "variables": {"w": W}
    }


def named_outputs():
    nodes = [const("k", 2), node("top", "TopKV2", "a", "k:output:0")]
    nodes.append(node("places", "Cast", "top:indices:0", DstT=F32))
    nodes.append(node("both", "AddV2", "top:values:0", "places:y:0"))
    return {
        "nodes": [X, call("y", "f", "x")],
        "functions": [function("f", "a", nodes, ["both:z:0"])],
    }


def switches():
    nodes = [node("s", "Switch", "x", "is_positive"), node("f", "Identity", "s")]
    nodes += [node("t", "Identity", "s:1"), const("two", 2.0, "^t"), const("three", 3.0, "^f")]
    nodes += [node("a", "Mul", "t", "two"), node("b", "Mul", "f", "three")]
    return {"nodes": [X, *SIGN, *nodes, node("y", "Merge", "b", "a")]}


def training():
    nodes = [const("no", False), node("training", "PlaceholderWithDefault", "no")]
    nodes += [node("s", "Switch", "x", "training"), node("noise", "Unheard", "s:1")]
    return {"nodes": [X, *nodes, node("y", "Merge", "noise", "s")]}


def loop(variables, initial, body, results, outside):
    """Counts "i" up to "n", which are the first two variables. The While is "loop"."""
    names = f"i n {variables}"
    test = function("test", names, [node("less", "Less", "i", "n")], ["less:z:0"])
    count = [const("one", 1), node("next", "AddV2", "i", "one:output:0")]
    step = function("step", names, count + body, ["next:z:0", "n", *results])
    attributes = {"cond": Callee("test"), "body": Callee("step"), "T": [F32] * (2 + len(initial))}
    nodes = [X, const("zero", 0), node("loop", "While", "zero", "n", *initial, **attributes)]
    return {"nodes": nodes + outside, "functions": [test, step]}


def powers():
    body = [node("p", "MatMul", "h", "w")]
    outside = [const("n", 3), const("w", W), node("y", "Identity", "loop:2")]
    return loop("h w", ["x", "w"], body, ["p:product:0", "w"], outside)


def frames():
    nodes = [X, const("zero", 0), const("three", 3), const("matrix", W)]
    for name, initial in (("i", "zero"), ("h", "x")):
        nodes += [node(f"{name}_in", "Enter", initial, frame_name="f")]
        nodes += [node(f"{name}_now", "Merge", f"{name}_in", f"{name}_back")]
        nodes += [node(f"{name}_way", "Switch", f"{name}_now", "goes_on")]
        nodes += [node(name, "Identity", f"{name}_way:1")]
        nodes += [node(f"{name}_back", "NextIteration", f"{name}_next")]
    for name, initial in (("n", "three"), ("w", "matrix")):
        nodes.append(node(name, "Enter", initial, frame_name="f", is_constant=True))
    nodes += [node("less", "Less", "i_now", "n"), node("goes_on", "LoopCond", "less")]
    nodes += [const("one", 1, "^i"), node("i_next", "AddV2", "i", "one")]
    return {"nodes": [*nodes, node("h_next", "MatMul", "h", "w"), node("y", "Exit", "h_way")]}


def over_lists(stack, element, states=None, place="i", length="n"):
    """The body `element` makes "new" of "item", which is each slice of `stack` in turn."""
    states = states or {}
    body = [const("any", -1), node("item", "TensorListGetItem", "items", "i", "any:output:0")]
    body += [*element, node("put", "TensorListSetItem", "made", place, "new:output:0")]
    outside = [
        const("any", -1),
        node("sizes", "Shape", stack),
        node("n", "GatherV2", "sizes", "zero", "zero"),
    ]
    outside += [node("items", "TensorListFromTensor", stack, "any")]
    outside += [node("made", "TensorListReserve", "any", length, element_dtype=F32)]
    outside += [node("stacked", "TensorListStack", "loop:3", "any")]
    results = ["items", "put:output_handle:0", *states.values()]
    names = ["items", "made", *states]
    return loop(" ".join(names), names, body, results, outside)


def with_nodes(case, *nodes):
    return case | {"nodes": [*case["nodes"], *nodes]}


def mapped():
    case = over_lists("x", [node("new", "Tanh", "item:item:0")])
    return with_nodes(case, node("y", "Identity", "stacked"))


def filled_backwards():
    element = [node("new", "Neg", "item:item:0"), node("place", "Sub", "n", "next:z:0")]
    case = over_lists("x", element, place="place:z:0")
    return with_nodes(case, node("y", "Identity", "stacked"))


KERNEL, RECURRENT = RANDOM.normal(0, 0.7, (1, 12)), RANDOM.normal(0, 0.7, (3, 12))
BIAS = RANDOM.normal(0, 0.3, 12)


def lstm_in_numpy(x, mask=None):
    h = c = np.zeros((len(x), 3))
    states = []
    for t in range(x.shape[1]):
        i, f, g, o = np.split(x[:, t : t + 1] @ KERNEL + h @ RECURRENT + BIAS, 4, 1)
        new_c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
        takes = True if mask is None else mask[:, t : t + 1]
        h, c = np.where(takes, sigmoid(o) * np.tanh(new_c), h), np.where(takes, new_c, c)
        states.append(h)
    return np.stack(states, 1)


def steps_and_state(name):
    """x as four steps of one number, and zeros of [N,3]."""
    nodes = [const("steps_shape", [-1, 4, 1]), node("rows", "Reshape", "x", "steps_shape")]
    nodes += [const("swap", [1, 0, 2]), node("steps", "Transpose", "rows", "swap")]
    nodes += [const("narrow", np.zeros((4, 3), np.float32)), node("wide", "MatMul", "x", "narrow")]
    return [*nodes, node(name, "ZerosLike", "wide")]


def masked_lstm():
    """As Keras spells it, but for the weights, which are in the body. A step below 0 is masked."""
    weights = {"kernel": KERNEL, "recurrent": RECURRENT, "bias": BIAS}
    element = [const(name, value.astype(np.float32)) for name, value in weights.items()]
    element += [const("axis", 1), node("gates", "Split", "axis:output:0", "z:z:0", num_split=4)]
    element += [node("on", "TensorListGetItem", "mask", "i", "any:output:0")]
    lines = """a MatMul item kernel; b MatMul h recurrent; ab AddV2 a b; z BiasAdd ab bias;
        in Sigmoid gates:output:0; f Sigmoid gates:output:1; g Tanh gates:output:2;
        o Sigmoid gates:output:3; kept Mul f c; added Mul in g; c1 AddV2 kept added; t Tanh c1;
        h1 Mul o t; new SelectV2 on h1 h; c2 SelectV2 on c1 c"""
    for name, op, *inputs in map(str.split, lines.split(";")):
        element.append(
            node(name, op, *(i if i in "hc" or ":" in i else f"{i}:z:0" for i in inputs))
        )
    case = over_lists("steps", element, {"h": "new:output:0", "c": "c2:output:0", "mask": "mask"})
    nodes = [*steps_and_state("h"), node("c", "Identity", "h"), const("nought", 0.0)]
    nodes += [node("takes", "Greater", "steps", "nought")]
    nodes += [node("mask", "TensorListFromTensor", "takes", "any")]
    return with_nodes(case, *nodes, node("y", "Transpose", "stacked", "swap"))


def cudnn_lstm():
    parts = [part.T for matrix in (KERNEL, RECURRENT) for part in np.split(matrix, 4, 1)]
    flat = np.concatenate([part.ravel() for part in (*parts, BIAS / 4, BIAS * 3 / 4)])
    nodes = [X, *steps_and_state("state"), const("zero", 0), const("flat", flat.astype(np.float32))]
    nodes += [
        node("h", "ExpandDims", "state", "zero"),
        node("rnn", "CudnnRNN", "steps", "h", "h", "flat"),
    ]
    return {"nodes": [*nodes, node("y", "Transpose", "rnn", "swap")]}


def lookup(fill, **more):
    """The sign of x picks a word, and the table gives that a number."""
    table = node("table", "HashTableV2", key_dtype=STRING, value_dtype=I64)
    nodes = [X, table, *fill, const("words", ["no", "yes"]), const("none", np.int64(-1))]
    nodes += [const("zero", 0), const("nought", 0.0), node("is_up", "Greater", "x", "nought")]
    nodes += [
        node("up", "Cast", "is_up", DstT=I32),
        node("word", "GatherV2", "words", "up", "zero"),
    ]
    nodes += [node("found", "LookupTableFindV2", "table", "word", "none")]
    return {"nodes": [*nodes, node("y", "Cast", "found", DstT=F32)], "init": "fill"} | more


def table_of_constants():
    fill = [const("keys", ["yes", "maybe"]), const("values", np.array([7, 8]))]
    return lookup([*fill, node("fill", "LookupTableImportV2", "table", "keys", "values")])


def table_of_a_file(text=b"maybe\nyes\nno\n", name="words.txt", **columns):
    """As in TF 2, the asset's path goes through a variable."""
    fill = [placeholder("asset", (), STRING), node("path", "VarHandleOp")]
    fill += [node("keep", "AssignVariableOp", "path", "asset")]
    fill += [node("file", "ReadVariableOp", "path", "^keep")]
    columns = columns or {"key_index": -2, "value_index": -1}
    fill += [node("fill", "InitializeTableFromTextFileV2", "table", "file", **columns)]
    return lookup(fill, assets={"asset": (name, text)})


def sliced():
    pieces = [[(0, 1), (0, 4)], [(1, 3), (0, 3)], [(1, 3), (3, 1)]]
    wanted = {"left": ("w", "4 4 -:0,2"), "right": ("w", "4 4 0,4:2,2")}
    nodes = [
        X,
        const("axis", 1),
        node("w", "ConcatV2", "a", "b", "axis"),
        node("y", "MatMul", "x", "w"),
    ]
    nodes += [node("a", "ReadVariableOp", "left"), node("b", "ReadVariableOp", "right")]
    options = {"slices": {"w": pieces}, "shard_count": 2, "is_compressed": True}
    return {"nodes": nodes, "variables": {"w": W}, "wanted": wanted} | options


def branching(op, chooser, **attributes):
    return {"nodes": [X, *SIGN, node("y", op, chooser, "x", **attributes)], "functions": SIDES}


# What `save` takes, the answer, and whether requests are merged.
CASES = {
    "dense": (dense(), lambda x: x @ W, True),
    "sliced": (sliced(), lambda x: x @ W, True),
    "named_outputs": (named_outputs(), lambda x: (np.argsort(-x) - np.sort(-x))[:, :2], True),
    "if": (branching("If", "is_positive", **BRANCHES), by_sign, False),
    "case": (
        branching("Case", "sign", branches=[Callee("thrice"), Callee("twice")], Tout=[F32]),
        by_sign,
        False,
    ),
    "switches": (switches(), by_sign, False),
    "training": (training(), lambda x: x, True),
    "while": (powers(), lambda x: x @ W @ W @ W, True),
    "frames": (frames(), lambda x: x @ W @ W @ W, True),
    "mapped": (mapped(), np.tanh, True),
    "filled_backwards": (filled_backwards(), lambda x: -x[::-1], False),
    "masked_lstm": (masked_lstm(), lambda x: lstm_in_numpy(x, x > 0), True),
    "cudnn_lstm": (cudnn_lstm(), lstm_in_numpy, True),
    "table_of_constants": (table_of_constants(), lambda x: np.where(x > 0, 7, -1), True),
    "table_of_a_file": (table_of_a_file(), lambda x: np.where(x > 0, 1, 2), True),
}
