"""Writes ONNX files with NumPy alone, as a machine with a GPU may have no other package."""

import numpy as np
from wire import field

OPSET = 24
MICROSOFT = "com.microsoft"
TYPES = {"float32": 1, "uint8": 2, "int8": 3, "int32": 6, "int64": 7, "bool": 9, "float16": 10}


def message(fields):
    """A protobuf message from values by field number, which are those of onnx.proto."""
    return b"".join(field(number, value) for number, value in fields.items())


def attribute(name, value):
    number, kind = {float: (2, 1), int: (3, 2), str: (4, 3), list: (8, 7)}[type(value)]
    return message({1: name, number: value, 20: kind})


class Graph:
    """A model under construction. Each ONNX operator is a method: `graph.Add(x, y)`.

    An operand is the name of a value, None, an array, or a list of integers. The last two become
    constants. A size that is a string is free, unless `sizes` gives it.
    """

    def __init__(self, seed=0, floats=np.float32, sizes=None):
        self.sizes = sizes or {}
        self.random = np.random.default_rng(seed)
        self.floats = floats
        self.nodes, self.constants, self.inputs, self.outputs = [], [], [], []
        self.makers = {}
        self.ops = set()

    def input(self, shape, make=None, dtype=None, name=None):
        """`make(random, shape)` gives its data, which by default is normally distributed."""
        name, dtype = name or f"x{len(self.inputs)}", np.dtype(dtype or self.floats)
        shape = [self.sizes.get(size, size) for size in shape]
        dims = [message({2 if isinstance(size, str) else 1: size}) for size in shape]
        tensor = message({1: TYPES[dtype.name], 2: message({1: dims})})
        self.inputs.append(message({1: name, 2: message({1: tensor})}))
        self.makers[name] = shape, dtype, make or (lambda random, size: random.normal(size=size))
        return name

    def integers(self, shape, low, high, dtype=np.int64, name=None):
        return self.input(shape, lambda random, size: random.integers(low, high, size), dtype, name)

    def weights(self, *shape, deviation=None):
        """By default they keep the size of what a product with them is given."""
        deviation = deviation or np.prod(shape[1:] if len(shape) > 2 else shape[0]) ** -0.5
        values = self.random.standard_normal(shape, np.float32) * np.float32(deviation)
        return values.astype(self.floats)

    def scalar(self, value):
        return np.array(value, self.floats)

    def operand(self, value):
        if value is None or isinstance(value, str):
            return value or ""
        array = np.array(value, np.int64) if isinstance(value, list) else np.asarray(value)
        name = f"w{len(self.constants)}"
        fields = {1: list(array.shape), 2: TYPES[array.dtype.name], 8: name, 9: array.tobytes()}
        self.constants.append(message(fields))
        return name

    def node(self, op, *operands, results=1, domain="", **attributes):
        name = f"{op}_{len(self.nodes)}"
        outputs = [name] + [f"{name}_{i}" for i in range(1, results)]
        inputs = [self.operand(each) for each in operands]
        listed = [attribute(*each) for each in attributes.items()]
        self.nodes.append(message({1: inputs, 2: outputs, 3: name, 4: op, 5: listed, 7: domain}))
        self.ops.add(op)
        return outputs if results > 1 else name

    def __getattr__(self, op):
        if not op[0].isupper():
            raise AttributeError(op)
        return lambda *operands, **options: self.node(op, *operands, **options)

    def output(self, names):
        self.outputs += [names] if isinstance(names, str) else names

    def feeds(self, seed, **sizes):
        random = np.random.default_rng(seed)
        return {
            name: np.asarray(make(random, [sizes.get(size, size) for size in shape])).astype(dtype)
            for name, (shape, dtype, make) in self.makers.items()
        }

    def serialize(self):
        outputs = [message({1: name}) for name in self.outputs]
        graph = message({1: self.nodes, 2: "g", 5: self.constants, 11: self.inputs, 12: outputs})
        opsets = [message({2: OPSET}), message({1: MICROSOFT, 2: 1})]
        return message({1: 11, 7: graph, 8: opsets})
