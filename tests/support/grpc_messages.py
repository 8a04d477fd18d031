"""gRPC's messages, from our own schemas. Real clients check those against theirs."""

import subprocess
import tempfile
from functools import cache
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from harness import ROOT, from_binary, to_binary

OIP = "/inference.GRPCInferenceService/"
PREDICTION = "/tensorflow.serving.PredictionService/"
MODELS = "/tensorflow.serving.ModelService/"
HEALTH = "/grpc.health.v1.Health/"

Arrays = dict[str, np.ndarray]

# Open Inference's name, and TensorFlow's name and list.
TYPES = {
    np.dtype(bool): ("BOOL", "DT_BOOL", "bool_val"),
    np.dtype("u1"): ("UINT8", "DT_UINT8", "int_val"),
    np.dtype("u2"): ("UINT16", "DT_UINT16", "int_val"),
    np.dtype("u4"): ("UINT32", "DT_UINT32", "uint32_val"),
    np.dtype("u8"): ("UINT64", "DT_UINT64", "uint64_val"),
    np.dtype("i1"): ("INT8", "DT_INT8", "int_val"),
    np.dtype("i2"): ("INT16", "DT_INT16", "int_val"),
    np.dtype("i4"): ("INT32", "DT_INT32", "int_val"),
    np.dtype("i8"): ("INT64", "DT_INT64", "int64_val"),
    np.dtype("f2"): ("FP16", "DT_HALF", "half_val"),
    np.dtype("f4"): ("FP32", "DT_FLOAT", "float_val"),
    np.dtype("f8"): ("FP64", "DT_DOUBLE", "double_val"),
    np.dtype(object): ("BYTES", "DT_STRING", "string_val"),
}


@cache
def files() -> list[Any]:
    schemas = sorted(path.relative_to(ROOT) for path in ROOT.glob("server/protocol/*/*.proto"))
    with tempfile.NamedTemporaryFile() as file:
        words = ["protoc-c", "--include_imports", "-o", file.name]
        subprocess.run([*words, *map(str, schemas)], cwd=ROOT, check=True)
        return list(descriptor_pb2.FileDescriptorSet.FromString(file.read()).file)


@cache
def pool() -> Any:
    made = descriptor_pool.DescriptorPool()
    for file in files():
        made.Add(file)
    return made


def message(name: str) -> Any:
    return message_factory.GetMessageClass(pool().FindMessageTypeByName(name))


def types_of(path: str) -> tuple[Any, Any]:
    """The classes of a method's request and response."""
    method = pool().FindMethodByName(path[1:].replace("/", "."))
    return message(method.input_type.full_name), message(method.output_type.full_name)


def differences(theirs: Any, package: str, *unknown: str) -> list[str]:
    """Our methods, fields and enum values of that package which another pool has otherwise.

    Those with an `unknown` word in their names are left out.
    """

    def describe(found: Any, name: str) -> dict[str, Any]:
        fields = found.FindMessageTypeByName(name).fields
        return {
            f"{name}.{field.name}": (
                field.number,
                field.type,
                field.is_repeated,
                field.message_type and field.message_type.full_name,
            )
            for field in fields
        } | {
            f"{name}.{field.name}={value.name}": value.number
            for field in fields
            for value in (field.enum_type.values if field.enum_type else [])
        }

    def walk(prefix: str, types: Any) -> list[str]:
        names = [f"{prefix}.{each.name}" for each in types]
        pairs = zip(names, types, strict=True)
        return names + [inner for name, each in pairs for inner in walk(name, each.nested_type)]

    def is_known(name: str) -> bool:
        return not any(word in name.lower() for word in unknown)

    wrong = []
    for file in (file for file in files() if file.package == package):
        for name in filter(is_known, walk(package, file.message_type)):
            real = describe(theirs, name)
            wrong += [key for key, own in describe(pool(), name).items() if real.get(key) != own]
        for service in file.service:
            for method in service.method:
                real = theirs.FindMethodByName(f"{package}.{service.name}.{method.name}")
                types = (f".{real.input_type.full_name}", f".{real.output_type.full_name}")
                wrong += [method.name] * (types != (method.input_type, method.output_type))
    return list(filter(is_known, wrong))


def infer_request(model: str, inputs: Arrays, **fields: Any) -> Any:
    return message("inference.ModelInferRequest")(
        model_name=model,
        inputs=[
            {"name": name, "datatype": TYPES[array.dtype][0], "shape": array.shape}
            for name, array in inputs.items()
        ],
        raw_input_contents=[to_binary(array) for array in inputs.values()],
        **fields,
    )


def infer_outputs(response: Any) -> Arrays:
    arrays = {}
    for output, raw in zip(response.outputs, response.raw_output_contents, strict=True):
        (dtype,) = (each for each, names in TYPES.items() if names[0] == output.datatype)
        arrays[output.name] = from_binary(raw, dtype).reshape(output.shape)
    return arrays


def tensor_proto(array: np.ndarray, is_list: bool = False) -> dict[str, Any]:
    _, dtype, field = TYPES[array.dtype]
    tensor = {"dtype": dtype, "tensor_shape": {"dim": [{"size": size} for size in array.shape]}}
    if not is_list and array.dtype != object:
        return tensor | {"tensor_content": array.tobytes()}
    return tensor | {field: (array.view("u2") if field == "half_val" else array).ravel().tolist()}


def tensor_array(tensor: Any) -> np.ndarray:
    name = pool().FindEnumTypeByName("tensorflow.DataType").values_by_number[tensor.dtype].name
    ((dtype, field),) = ((each, names[2]) for each, names in TYPES.items() if names[1] == name)
    flat = np.array(list(getattr(tensor, field)), "u2" if field == "half_val" else dtype)
    return flat.view(dtype).reshape([dim.size for dim in tensor.tensor_shape.dim])
