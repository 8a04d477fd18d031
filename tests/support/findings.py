"""Models whose outputs are given beforehand, and the masks of a reply."""

import base64
import io

import graphs
import numpy as np
import onnx
from PIL import Image


def constant_model(outputs, input_shape="1,3,64,64", more_inputs=""):
    """Gives these arrays, by name, for any image. A dimension may be a name."""
    lines = ["flat = ReduceMax<keepdims=0>(x)", "is_never = Less(flat, lowest)"]
    weights, ports = {"lowest": np.float32(-1e9)}, []
    for index, (name, array) in enumerate(outputs.items()):
        array = np.asarray(array)
        element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        weights[f"given{index}"], weights[f"zero{index}"] = array, np.zeros((), array.dtype)
        lines.append(f"{name} = Where(is_never, zero{index}, given{index})")
        kind = onnx.TensorProto.DataType.Name(element).lower()
        ports.append(f"{kind}[{','.join(map(str, array.shape))}] {name}")
    head = f"(float[{input_shape}] x{more_inputs}) => ({', '.join(ports)})"
    return graphs.model(f"{head} {{ {' '.join(lines)} }}", **weights)


def read_masks(segments):
    """An array of truth values for each label. Each must be a sound grey PNG of two levels."""
    masks = {}
    for segment in segments:
        file = base64.b64decode(segment["mask"], validate=True)
        Image.open(io.BytesIO(file)).verify()
        image = Image.open(io.BytesIO(file))
        levels = np.asarray(image)
        assert (image.format, image.mode, segment["score"]) == ("PNG", "L", None)
        assert levels.max() == 255 and not (levels % 255).any()
        masks[segment["label"]] = levels == 255
    return masks


def corners(found):
    return [found["box"][key] for key in ("xmin", "ymin", "xmax", "ymax")]
