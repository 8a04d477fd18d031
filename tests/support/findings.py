"""Models whose findings are known beforehand, and the masks of a reply."""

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


TAGS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]

# Each token's tag, and its probability. The other tags share the rest.
TAGGED = {
    **dict.fromkeys(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "went", "to", ","], ("O", 0.9)),
    "Ada": ("B-PER", 0.9),
    "Love": ("I-PER", 0.8),
    "##lace": ("I-PER", 0.7),
    "Bright": ("B-LOC", 0.5),
    "##on": ("O", 0.95),
    "##ia": ("I-PER", 0.6),
}


def table_model(table):
    """A token's logits are its row of the table, wherever it stands."""
    head = "(int64[N,S] input_ids, int64[N,S] attention_mask) => (float[N,S,5] logits)"
    return graphs.model(f"{head} {{ logits = Gather(table, input_ids) }}", table=table)


def write_tagger(folder, tags=TAGS):
    """A cased model of those tokens, which takes 16 at a time."""
    table = np.float32(
        [[p if t == tag else (1 - p) / 4 for t in TAGS] for tag, p in TAGGED.values()]
    )
    model = table_model(np.log(table))
    graphs.save(folder.parent, folder.name, model, 1, {"text": {"max_tokens": 16}}, tags)
    (folder / "1" / "vocab.txt").write_text("\n".join(TAGGED))
    (folder / "1" / "tokenizer_config.json").write_text('{"do_lower_case": false}')
    return folder
