"""Writes TensorFlow's files with no TensorFlow.

A node is `node("y", "MatMul", "x", "w", transpose_b=True)`. An attribute's kind is told from its
value: a NumPy type is a type, an array a tensor, a tuple a shape, and a Callee a function.
"""

import struct
from pathlib import Path

import numpy as np
from wire import entries, field, message, varint

TYPES = {"float32": 1, "float64": 2, "int32": 3, "uint8": 4, "int16": 5, "int8": 6, "object": 7}
TYPES |= {"int64": 9, "bool": 10, "uint16": 17, "float16": 19, "uint32": 22, "uint64": 23}
F32, I32, I64, STRING = map(np.dtype, (np.float32, np.int32, np.int64, object))


# ---- Graphs --------------------------------------------------------------------------------------


class Callee(str):
    pass


class Encoded(bytes):
    """An attribute as it is."""


def type_of(dtype):
    return TYPES[np.dtype(dtype).name]


def shape(dims):
    if dims is None:
        return message(f3=1)
    return message(f2=[message(-1 if size is None else size) for size in dims])


def as_array(value):
    """Python's numbers are FP32 and INT32, as they are to TensorFlow."""
    if isinstance(value, (np.ndarray, np.generic)):
        return np.asarray(value)
    array = np.array(value)
    return array.astype({"f": F32, "i": I32, "U": STRING, "S": STRING}.get(array.dtype.kind, bool))


def tensor(value):
    array = as_array(value)
    data = {"f8": list(array.flat)} if array.dtype == STRING else {"f4": array.tobytes()}
    return message(type_of(array.dtype), shape(array.shape), **data)


def attribute_fields(value):
    if isinstance(value, Callee):
        return {"f10": message(value)}
    if isinstance(value, np.dtype):
        return {"f6": type_of(value)}
    if isinstance(value, np.ndarray):
        return {"f8": tensor(value)}
    if isinstance(value, tuple):
        return {"f7": shape(value)}
    return {{str: "f2", bytes: "f2", int: "f3", float: "f4", bool: "f5"}[type(value)]: value}


def attribute(value):
    if isinstance(value, Encoded):
        return value
    if not isinstance(value, list):
        return message(**attribute_fields(value))
    items = [attribute_fields(each).popitem() for each in value]
    return message(b"".join(field(min(int(key[1:]), 9), each) for key, each in items))


def node(name, op, *inputs, **attributes):
    encoded = {key: attribute(value) for key, value in attributes.items()}
    return message(name, op, list(inputs), f5=entries(encoded))


def const(name, value, *controls):
    return node(name, "Const", *controls, value=as_array(value))


def placeholder(name, dims, dtype=F32):
    return node(name, "Placeholder", dtype=dtype, **({} if dims is None else {"shape": dims}))


def call(name, function_name, *inputs, count=1):
    op = "StatefulPartitionedCall"
    return node(name, op, *inputs, f=Callee(function_name), Tout=[F32] * count)


def function(name, arguments, nodes, results, effects=()):
    """`arguments` is a string of names, and `results` a list of tensors."""
    named = {f"result_{i}": result for i, result in enumerate(results)}
    header = message(name, [message(each) for each in arguments.split()], list(map(message, named)))
    return message(header, None, nodes, entries(named), f6=entries({e: e for e in effects}))


def graph(nodes, functions=()):
    return message(nodes, message(list(functions)), f4=message(2000))


# ---- The variables bundle ------------------------------------------------------------------------


def crc_of_byte(crc):
    for _ in range(8):
        crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    return crc


CRC_TABLE = [crc_of_byte(byte) for byte in range(256)]


def checksum(data):
    """CRC-32C, masked, as four bytes."""
    crc = 0xFFFFFFFF
    for byte in data:
        crc = CRC_TABLE[(crc ^ byte) & 255] ^ crc >> 8
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def snappy(data):
    """Literals of up to 8 bytes, and a copy wherever those have been seen before."""
    packed = varint(len(data))
    for at in range(0, len(data), 8):
        piece = data[at : at + 8]
        seen = data.rfind(piece, max(0, at - 60000), at)
        copy = bytes([len(piece) - 1 << 2 | 2]) + struct.pack("<H", at - seen & 0xFFFF)
        packed += copy if seen >= 0 else bytes([len(piece) - 1 << 2]) + piece
    return packed


def block(records):
    data, last = b"", b""
    for key, value in records:
        shared = next((i for i, (a, b) in enumerate(zip(key, last, strict=False)) if a != b), 0)
        data += varint(shared) + varint(len(key) - shared) + varint(len(value))
        data, last = data + key[shared:] + value, key
    return data + struct.pack("<II", 0, 1)


def table(records, is_compressed=False):
    file = b""

    def append(pairs):
        nonlocal file
        data = snappy(block(pairs)) + b"\1" if is_compressed else block(pairs) + b"\0"
        handle = varint(len(file)) + varint(len(data) - 1)
        file += data + checksum(data)
        return handle

    pairs = sorted(records.items())
    groups = [pairs[at : at + 3] for at in range(0, len(pairs), 3)]
    handles = [(group[-1][0], append(group)) for group in groups]
    footer = append([]) + append(handles)
    return file + footer.ljust(40, b"\0") + struct.pack("<Q", 0xDB4775248B80FB57)


def ordered(number):
    count = next(n for n in range(1, 9) if number < 2 ** (7 * n - 1))
    return (number | 2**count - 1 << 7 * count).to_bytes(count, "big")


def stored(array):
    """Its bytes in a shard, and those that its checksum is of."""
    if array.dtype != STRING:
        return array.tobytes(), array.tobytes()
    texts = [each.encode() if isinstance(each, str) else each for each in array.flat]
    lengths = b"".join(struct.pack("<I", len(text)) for text in texts)
    rest = checksum(lengths) + b"".join(texts)
    return b"".join(varint(len(text)) for text in texts) + rest, lengths + rest


def bundle(tensors, slices=None, shard_count=1, is_compressed=False):
    """Files by name. `slices` has, by key, a list of pieces: a start and a length for each axis."""
    shards = [b"\xff"] * shard_count  # so that nothing is aligned
    records = {b"": message(shard_count)}

    def add(key, array):
        shard = len(records) % shard_count
        data, summed = stored(array)
        head = message(type_of(array.dtype), shape(array.shape), shard, len(shards[shard]))
        records[key] = head + field(5, len(data)) + varint(6 << 3 | 5) + checksum(summed)
        shards[shard] += data

    for key, value in tensors.items():
        array, pieces = as_array(value), (slices or {}).get(key, [])
        extents = [message([message(*extent) for extent in piece]) for piece in pieces]
        for piece in pieces:
            place = b"".join(ordered(number) for extent in piece for number in extent)
            part = array[tuple(slice(start, start + length) for start, length in piece)]
            add(b"\0" + key.encode() + bytes([0, 1, 1, array.ndim]) + place, part)
        if pieces:
            records[key.encode()] = message(type_of(array.dtype), shape(array.shape), f7=extents)
        else:
            add(key.encode(), array)
    files = {f"variables.data-{i:05}-of-{shard_count:05}": data for i, data in enumerate(shards)}
    return files | {"variables.index": table(records, is_compressed)}


# ---- SavedModels ---------------------------------------------------------------------------------


def signature(inputs, outputs, defaults=None):
    """Tensors by key. Their types and shapes are left to the graph."""

    def ports(named):
        return entries({key: message(name, 1, shape(None)) for key, name in named.items()})

    given = entries({key: tensor(value) for key, value in (defaults or {}).items()})
    return message(ports(inputs), ports(outputs), "tensorflow/serving/predict", given)


def key_of(variable):
    return f"saved/{variable}/VALUE"


def restorer(wanted):
    """Makes variables as TF 2 does, and fills them from (key, slice) in the node "restore"."""
    names = list(wanted)
    handles = [node(name, "VarHandleOp", shared_name=f"shared_{name}") for name in names]
    keys, slices = ([each[i] for each in wanted.values()] for i in (0, 1))
    nodes = [const("keys", keys), const("slices", slices)]
    inputs = ("prefix", "keys:output:0", "slices:output:0")
    nodes.append(node("read", "RestoreV2", *inputs, dtypes=[F32] * len(names)))
    for i, name in enumerate(names):
        nodes.append(node(f"set_{name}", "AssignVariableOp", name, f"read:tensors:{i}"))
    effects = [f"set_{name}" for name in names]
    restore = function("restore", " ".join(["prefix", *names]), nodes, ["prefix"], effects)
    outside = [placeholder("prefix", (), STRING), call("restore", "restore", "prefix", *names)]
    return handles + outside, restore


def saved_model_files(
    nodes, signatures=None, functions=(), variables=None, wanted=None, assets=None, **options
):
    """Files by name. The signature is from "x" to "y" unless others are given.

    Each of `variables` becomes a node of its name, unless `wanted` says what to restore. An asset
    is a file's name and bytes, by the name of its tensor. `init` is a node, `tags` a list, and
    other options are the bundle's.
    """
    signatures = signatures or {"serving_default": signature({"x": "x:0"}, {"y": "y:0"})}
    if init := options.pop("init", None):
        signatures = signatures | {"__saved_model_init_op": signature({}, {"init": init})}
    tags, files, saver = options.pop("tags", ["serve"]), {}, None
    if variables:
        more, restore = restorer(wanted or {name: (key_of(name), "") for name in variables})
        nodes, functions, saver = nodes + more, [*functions, restore], message(f3="restore")
        tensors = variables if wanted else {key_of(k): value for k, value in variables.items()}
        files = {f"variables/{name}": data for name, data in bundle(tensors, **options).items()}
    records = []
    for tensor_name, (name, data) in (assets or {}).items():
        records.append(message(message(f"{tensor_name}:0"), name))
        files[f"assets/{name}"] = data
    parts = (message(f4=tags), graph(nodes, functions), saver, None, entries(signatures), records)
    return files | {"saved_model.pb": message(1, message(*parts))}


def write_files(folder, files):
    for name, data in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    return Path(folder)


def save(folder, nodes, *arguments, **options):
    return write_files(folder, saved_model_files(nodes, *arguments, **options))
