"""Writes protobuf with no schema and no package."""

import struct


def varint(number):
    number &= 2**64 - 1
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, value):
    if value is None:
        return b""
    if isinstance(value, list):
        return b"".join(field(number, each) for each in value)
    if isinstance(value, float):
        return varint(number << 3 | 5) + struct.pack("<f", value)
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    data = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(data)) + data


def message(*values, **numbered):
    """Its fields from the first on, and then others as f10=..."""
    pairs = [*enumerate(values, 1), *((int(key[1:]), value) for key, value in numbered.items())]
    return b"".join(field(number, value) for number, value in pairs)


def entries(mapping):
    return [message(key, value) for key, value in mapping.items()]


def nested_graphs(levels):
    """An ONNX file whose graph has a node with an attribute with a graph, and so on."""
    graph = b""
    for _ in range(levels):
        graph = field(1, field(5, field(6, graph)))
    return field(7, graph)
