"""seeds.py FOLDER writes each fuzzer's first inputs to FOLDER/corpus, and FOLDER/models."""

import base64
import gzip
import io
import json
import struct
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import control_cases
import microsoft_cases
import ml_cases
import numpy as np
import odd_files
import onnx
import optimized_graphs
import pass_cases
import tf_cases
import tf_files
import tiny_models
from findings import write_tagger
from graphs import model, save
from grpc_seeds import grpc_frames, grpc_message
from harness import to_binary
from node_tests import node_tests
from pictures import encode
from PIL import Image
from text_models import write_text_models
from tiny_tokenizers import charsmap, train
from wire import entries, message


def write_models(root: Path) -> None:
    image = model("(uint8[N,H,W,3] x) => (uint8[N,H,W,3] y) { y = Identity(x) }")
    save(root, "i", image, labels=["a", "b"], config={"version_labels": {"l": 1}})
    save(root, "f", model("(float[N,2] x) => (float[N,2] y) { y = Neg(x) }"), labels=["a"])
    save(root, "s", model("(string[N,W] x) => (string[N,V] y) { y = Concat<axis=1>(x, x) }"))
    mixed = "(bool[N] a, int64[N,M] b, float16 c) => (bool[N] x, int64[N,M] y, float16 z)"
    save(root, "m", model(mixed + "{ x = Not(a) y = Identity(b) z = Identity(c) }"))
    colour = "(float[N,3,2,2] x) => (float[N,3] y) { y = ReduceMean<axes=[2,3],keepdims=0>(x) }"
    save(root, "c", model(colour), config={"image": {"scale": 1}})
    grid = "(float[N,3,2,4] x) => (float[N,3,2,4] y) { y = Identity(x) }"
    save(
        root, "g", model(grid), config={"image": {"scale": 1, "resize": "letterbox"}}, labels="abc"
    )
    boxes = "(float[N,3,2,4] x) => (float[N,6,4] y) { y = Reshape(x, to) }"
    detector = {"image": {"scale": 1 / 255}, "detect": {"format": "yolov8"}}
    save(root, "d", model(boxes, to=[0, 6, 4]), config=detector, labels="ab")
    table = "(float[N,2] x, string[N,1] s) => (float[N,2] y, string[N,1] z)"
    table += "{ y = Neg(x) z = Identity(s) }"
    save(root, "t", model(table), config={"columns": {"x": ["a", "b"], "s": ["c"]}})
    write_tagger(root / "tags")
    write_text_models(root)


def tensor_json() -> Iterator[bytes]:
    texts = ["[[1,2],[3,4]]", "-1.2345678901234567e-7", "[NaN,-Infinity]", "[true,false]", "[[]]"]
    texts += ["18446744073709551615", "16777217.000000001", r'[{"b64":"data:,YW\/\n\u0041="}]']
    texts += [r'[["","a\u0000\ud83d\ude00"],["\n",{"b64":"/w=="}]]']
    for dtype in (1, 2, 7, 8, 9, 10, 11, 13, 16):
        yield from (bytes([dtype]) + text.encode() for text in texts)


TEXT = {"name": "text", "datatype": "BYTES", "shape": [1], "data": ["a"]}
TEXT_REQUESTS: list[tuple[str, object]] = [
    ("/v1/embeddings", {"input": ["a", "猫"], "encoding_format": "base64", "dimensions": 2}),
    ("/v1/rerank", {"query": "a", "documents": ["b", {"text": "c"}], "top_n": 1}),
    ("/v2/rerank", {"query": "a", "documents": ["b c"], "max_tokens_per_doc": 1}),
    ("/embed?normalize=false", {"inputs": "a " * 50, "truncation_direction": "left"}),
    ("/rerank", {"query": "a", "texts": [""], "raw_scores": True, "return_text": True}),
    ("/predict", {"inputs": [["a"], ["b", "c"]], "truncate": False}),
    ("/tokenize", {"inputs": ["é a"], "model": "vectors/versions/1", "prompt_name": "query"}),
    ("/info?model=moods", b""),
    ("/models/moods", {"inputs": [{"text": "a", "text_pair": "b"}], "options": {}}),
    ("/models/vectors", {"inputs": {"source_sentence": "a", "sentences": ["b"]}}),
    ("/models/tags?stride=2", {"inputs": "é Ada Lovelace " * 9, "ignore_labels": ["LOC"]}),
    ("/models/tags", {"inputs": ["Brightonia", ""], "parameters": {"aggregation_strategy": "max"}}),
    ("/v1/models/vectors:predict?outputs=embedding", {"instances": ["a"], "dimensions": 1}),
    ("/v1/models/moods:classify", {"examples": [{"text_pair": "a"}], "context": {"text": "b"}}),
    ("/v2/models/vectors/infer", {"inputs": [TEXT], "parameters": {"normalize": True}}),
]


def request() -> Iterator[bytes]:
    def lines(path: str, body: object = b"", *headers: str) -> bytes:
        head = "\n".join([path, *headers, *[""] * (5 - len(headers))]).encode()
        return head + (body if isinstance(body, bytes) else json.dumps(body).encode())

    def framed(name: str, inputs: list[tuple[str, str, list[int], bytes]]) -> bytes:
        entries = [
            {"name": n, "datatype": t, "shape": s, "parameters": {"binary_data_size": len(data)}}
            for n, t, s, data in inputs
        ]
        outputs = [{"name": "y", "parameters": {"binary_data": True, "classification": 2}}]
        head = json.dumps({"inputs": entries, "outputs": outputs}).encode()
        body = head + b"".join(data for *_, data in inputs)
        return lines(f"/v2/models/{name}/infer", body, str(len(head)))

    file = io.BytesIO()
    Image.new("RGB", (2, 1)).save(file, "PNG")
    png = file.getvalue()
    encoded = base64.b64encode(png).decode()
    part = b'--b\r\nContent-Disposition: form-data; name=x; filename="f"\r\n\r\n%s\r\n' % png
    for verb in ("predict", "classify", "regress", "preprocess", "profile"):
        yield lines(f"/v1/models/f:{verb}", {"instances": [[1, 2]], "signature_name": ""})
        yield lines(f"/v1/models/i/labels/l:{verb}", {"instances": [{"x": {"b64": encoded}}]})
    yield lines("/v1/models/f:classify", {"instances": [[1, 2]], "top_k": 1})
    yield lines("/v1/models/i:predict", part * 2 + b"--b--", "", "multipart/form-data; boundary=b")
    yield lines("/v1/models/m:predict", {"inputs": {"a": [True], "b": [[1]], "c": 0.5}})
    yield lines("/v1/models/m:classify", {"examples": [{"a": True, "c": 1}], "context": {"b": 1}})
    yield lines("/v1/models/f:predict", gzip.compress(b'{"inputs":[[1,2]]}'), "", "", "gzip")
    tensor = {"name": "x", "datatype": "FP32", "shape": [1, 2], "data": [[1, 2]]}
    parameters = {"timeout": 10**9, "priority": 1, "binary_data_output": True}
    body = {"id": "a", "inputs": [tensor], "parameters": parameters}
    yield lines("/v2/models/f/versions/1/infer", body, "", "", "", "gzip;q=0.5, deflate")
    tensor |= {"datatype": "BYTES", "shape": [1], "data": [encoded]}
    yield lines("/v2/models/i/infer", {"inputs": [tensor]})
    yield lines("/v2/models/f/infer", bytes(16), "0")
    yield lines("/v2/models/i/infer", png, "0")
    yield framed("i", [("x", "BYTES", [2], to_binary(np.array([png, png], object)))])
    mixed = [("a", "BOOL", [1], b"\1"), ("b", "INT64", [1, 1], bytes(8)), ("c", "FP16", [], b"ab")]
    yield framed("m", mixed)
    yield framed("s", [("x", "BYTES", [1, 2], b"\2\0\0\0\xff\0" + bytes(4))])
    yield lines("/v1/models/s:predict", {"instances": [["a\0", {"b64": "/w=="}], ["", "猫"]]})
    yield lines("/v1/models/s:predict", {"examples": [{}, {}], "context": {"x": ["a"]}})
    yield lines("/v2/models/s/infer", {"inputs": [tensor | {"shape": [1, 1], "data": ["a"]}]})
    yield lines("/v1/models/m:predict?outputs=y%2Cx", {"inputs": {"a": [True], "b": [[1]], "c": 0}})
    row = {"a": 1, "c": None, "b": True}
    yield lines("/v1/models/t:predict", {"instances": [row, row, {"x": [None, 1], "s": "a"}]})
    yield lines("/v1/models/t:classify", {"examples": [row | {"d": 1}, row]})
    yield lines("/v1/models/t:predict", {"inputs": {"a": [1, None], "b": [2, 3], "c": ["", "x"]}})
    yield lines("/models/c?top_k=2&function_to_apply=none", png)
    value = b"--b\r\nContent-Disposition: form-data; name=top_k\r\n\r\n1\r\n"
    yield lines("/models/c", part + value + b"--b--", "", "multipart/form-data; boundary=b")
    yield lines("/models/moods?top_k=1", b"a cat", "", "text/plain")
    yield lines("/models/c", {"inputs": [encoded], "parameters": {"top_k": 1}})
    yield lines("/models/d?threshold=0&iou=0.5&top_k=2", png)
    yield lines("/models/g", {"inputs": [encoded], "parameters": {"mask_threshold": 0.5}})
    yield from (lines(path, body) for path, body in TEXT_REQUESTS)
    yield lines("/embed", gzip.compress(b'{"inputs":"a","model":"o/vectors"}'), "", "", "gzip")
    yield lines("/v2/repository/index", {"ready": True})
    yield from map(lines, ["/v1/models/%66/metadata", "/v2/models/i/config", "/v2/models/f/stats"])


def door() -> Iterator[bytes]:
    yield b"a.example,b:1\na.example.:80\nhttps://a.example\na.example:443, b\nBearer k\n#c\nk\r\n"
    yield b"*\n[::1]:80\nhttp://[::1]\n127.0.0.1\nBearer x\ny"


def http_head() -> Iterator[bytes]:
    yield b"1\r\nHost: a\r\nContent-Length: 2\r\nCookie: a=b; c\r\n\r\n{}"
    yield b"1\nTransfer-Encoding: chunked\nEmpty:\n\n1\r\na\r\n0\r\n\r\n"
    yield b"1\r\nHost: a\r\nhost: b\r\nFolded: a\r\n b\r\n: c\r\n\r\n"
    yield b"0\r\n\r\n"


def hub_reply() -> Iterator[bytes]:
    yield b'ETag: W/"%b"\r\nX-Repo-Commit: %b\r\n' % (b"a" * 40, b"0" * 40)
    yield b'X-Linked-Etag: "%b"\r\nX-Linked-Size: 12\r\nETag: a\r\n' % (b"b" * 64)
    yield b"HTTP/1.1 403 No\r\nX-Error-Code: GatedRepo\r\nx-error-message:\tno \r\n\r\n"


def small_texts() -> Iterator[bytes]:
    """The first byte is a parser of small_texts.c. Here a bar stands for a NUL."""
    check = '{"request": {"instances": [[1, 2]]},\n"reply": {"predictions": [[-1.0, -2.0]]}'
    inputs = [
        [
            "serve|--port=1|--max-body-bytes|64M|--cpu-devices=0-1|--set|a.b=1|--access-log|--|m",
            "tfserving|--rest_api_port=1|--model_base_path=m|--model_name|a|--enable_batching|b",
            "triton|--model-repo=m|--allow-http|ON|--model-control-mode=explicit|--load-model=a",
            "triton|--model-store=m|--backend-config=a,b=1|--http-port=1|--log-verbose=1",
            "score|m|-|--output=a.csv|--resume|--header=yes|--parameter|a=1",
            *(f"{name}|m|-h" for name in ("predict", "inspect", "bench", "tune", "health")),
        ],
        ["http://a|k=v, a%20=%0a,|b=%ff|parentbased_traceidratio|0.5|8| 10|n||http/protobuf"],
        [check + "}\n" + check + ', "tolerance": 0.1}\n'],
        ["0-3, 8 ,10 - 11"],
        ["0::/a/b\n|150000 100000\n|1073741824\n", "4:cpu:/\n2:memory:/a|max|max|50000|100000"],
        [
            '{"source":"a","result":1}\n{"source":"a","error":"b"}\n{"source":"a","res',
            '"a",1,\n"a",,"b\n""c"""\n"a","d\n',
        ],
    ]
    for parser, seeds in enumerate(inputs):
        yield from (bytes([parser]) + seed.replace("|", "\0").encode() for seed in seeds)


def config() -> Iterator[bytes]:
    image = {"preset": "imagenet", "resize": "letterbox", "size": [8, 8], "mean": [1, 0, 1]}
    padding = {"mask": "m", "values": {"x": 0}, "bucket": 8}
    steps = [
        {"model": "a", "version": 2, "inputs": {"x": "between"}, "outputs": {"y": "out"}},
        {"model": "b", "inputs": {"x": "in"}, "outputs": {"y": "between"}},
    ]
    port = {"name": "in", "datatype": "BYTES", "shape": [-1], "optional": True}
    for document in [
        {"pipeline": {"inputs": [port], "outputs": ["out"], "steps": steps}},
        {"image": image, "classify": {"output": "y", "top_k": 3, "softmax": True}},
        {"image": image, "detect": {"format": {"boxes": "y", "scores": "y"}, "units": "pixels"}},
        {"image": image, "task": "object-detection", "detect": {"format": "yolo", "iou": 0.5}},
        {"batching": {"max_size": 4, "max_wait_us": 1, "padding": padding}, "devices": ["cpu:1"]},
        {"version_policy": {"specific": [1]}, "version_labels": {"a": 2}, "precision": "fp32"},
        {"disabled_passes": ["a"], "memory_limit_bytes": "1G", "placement": {"/a/*": "cpu:1"}},
        {"port": 1, "max_body_bytes": "64M", "cpu_devices": [{"cores": "0-3"}], "access_log": True},
    ]:
        yield json.dumps(document, indent=1).encode("utf-8-sig")
    yield b"image.mean=[1,2,3]"


def prototext() -> Iterator[bytes]:
    yield rb"""name: "a\x41\101\u00e9" 'b' max_batch_size: 0x8 # c
        input [{name: "x" data_type: TYPE_FP32 dims: [2, 3] reshape: {shape: [6]} optional: t}];
        output <name: "y" dims: -1 dims: 4 reshape {shape: [2, -1, 2]} label_filename: "l">,
        version_policy {specific {versions: [1, 2]}} optimization {cuda {a: [1.5e-3, {b: -c}]}}
        dynamic_batching {preferred_batch_size: [2] default_queue_policy {max_queue_size: 1}}
        instance_group {kind: KIND_CPU count: 2} instance_group {kind: 1 gpus: 0}
        parameters {key: "intra_op_thread_count" value {string_value: "1"}}
        model_warmup {batch_size: 2 inputs {key: "x" value {dims: [2, 3] random_data: true}}}"""
    yield b"""input {name: "x" data_type: TYPE_STRING dims: 1} output {name: "z"}
        ensemble_scheduling {step {model_name: "m" model_version: -1 input_map {key: "a"}}}"""
    yield b"""model_config_list {config {name: "a" base_path: "b" model_version_policy {all {}}
        version_labels {key: "s" value: 1}}}"""
    yield b"max_batch_size {value: 8} batch_timeout_micros {value: 1} allowed_batch_sizes: 8"


def own_files() -> Iterator[bytes]:
    vit = {"model_type": "vit", "architectures": ["ViTForImageClassification"]}
    timm = {"input_size": [3, 8, 8], "crop_pct": 0.9, "crop_mode": "squash", "mean": [1, 0, 1]}
    prompts = {"prompts": {"q": "query: ", "d": None}, "default_prompt_name": "q"}
    kinds = {"": "Transformer", "a": "Pooling", "c/d": "Normalize", "b": "Dense"}
    modules = [{"path": path, "type": f"sentence_transformers.{kinds[path]}"} for path in kinds]
    pooling = {"pooling_mode_cls_token": True, "pooling_mode": ["max"], "include_prompt": False}
    dense = {"in_features": 2, "out_features": 1, "activation_function": "torch.nn.Identity"}
    detr = {"feature_extractor_type": "DetrFeatureExtractor", "size": 8, "max_size": 9}
    crops = {"size": {"shortest_edge": 8}, "crop_size": [4, 4], "do_center_crop": True}
    cases: list[list[object]] = [
        [{"image": {"resize": "none"}}, vit | {"id2label": {"1": "a", "0": 2}}, {"size": 8}],
        [{"task": "ner"}, vit | {"problem_type": "regression"}, detr, {"max_seq_length": 8}],
        [{"image": {"preset": "clip"}}, {"model_type": "resnet"}, crops, {}, prompts, modules],
        [{}, {}, {}, {}, {"truncate_dim": 1}, modules, {}, pooling, dense],
        [{"image": None}, {"pretrained_cfg": timm, "num_classes": 2, "label_names": ["a", "b"]}],
    ]
    for documents in cases:
        yield b"\0" * 3 + b"\0".join(json.dumps(each).encode() for each in documents)
    for task in ("detect", "classify"):
        yield "\0".join([repr({0: "a'\\", 1: '"\xa0\U000e0001'}), "(8, 8)", task, "{}"]).encode()


def image() -> Iterator[bytes]:
    files = odd_files
    exif, xmp = files.exif(12, 2, code=5, format="II"), files.xmp(6)
    yield from (file for file in files.WHOLE.values() if len(file) < 4096)
    for kind in ("tEXt", "zTXt", "iTXt", "iTXt packed"):
        yield files.png(files.text(kind, files.PROFILE_KEY, files.profile(exif)))
        yield files.png(after=files.text(kind, files.XMP_KEY, xmp))
    for channels in range(1, 5):
        yield files.deep_png(files.deep_noise(3, 11, channels), 2 * channels)
    yield encode(files.PICTURE.quantize(4), transparency=1)
    for options in ({"exif": files.EXIF + exif}, {"xmp": xmp, "progressive": 1, "lossless": 1}):
        yield from (encode(files.PICTURE, format, **options) for format in ("JPEG", "WEBP"))
    yield encode(files.PICTURE.convert("CMYK"), "JPEG", restart_marker_blocks=1)


def onnx_model() -> Iterator[bytes]:
    protos = [control_cases.model(body) for body in control_cases.BODIES.values()]
    protos += [pass_cases.model(body) for body, _ in pass_cases.CASES.values()]
    strings = """(string[N] x) => (string[?] y) {
        a = Constant<value_strings=["p", ""]>()  b = Constant<value_string="q">()
        c = Concat<axis=0>(a, w)  d = Pad(c, pads)  e = Equal(x, b)  f = Where(e, b, x)
        s = SequenceConstruct(d, f)  y = ConcatFromSequence<axis=0>(s) }"""
    protos.append(model(strings, w=np.array(["word"], object), pads=[1, 1]))
    protos += [each.model("constant") for each in microsoft_cases.CASES]
    protos += [*optimized_graphs.LOW_BITS.values(), *optimized_graphs.random_nodes()]
    protos += [each.model("constant") for each in ml_cases.cases()]
    for test in node_tests():
        # With all inputs but the first as constants, mutations reach shapes, axes and indices.
        for port in test.model.graph.input[1:]:
            if port.type.HasField("tensor_type"):
                tensor = onnx.numpy_helper.from_array(test.inputs[port.name], port.name)
                test.model.graph.initializer.append(tensor)
        protos.append(test.model)
    yield from (proto.SerializeToString() for proto in protos if proto.ByteSize() < 4096)


def safetensors() -> Iterator[bytes]:
    small: dict[str, Any] = {"hidden_size": 4, "num_attention_heads": 2, "num_hidden_layers": 1}
    small |= {"dim": 4, "n_heads": 2, "n_layers": 1, "hidden_dim": 3, "intermediate_size": 3}
    small |= {"vocab_size": 5, "max_position_embeddings": 8, "image_size": 2, "patch_size": 1}
    small |= {"embedding_size": 4, "hidden_sizes": [4], "depths": [1], "widths": [1] * 4}
    small |= {"head_dim": 2}
    index = json.dumps({"weight_map": {"a": "shard", "b": "shard"}}).encode()
    for i, kind in enumerate(tiny_models.ARCHITECTURES):
        for head in tiny_models.heads_of(kind):
            with tempfile.TemporaryDirectory() as scratch:
                dtype = ("F32", "F16", "BF16", "F64")[i % 4]
                folder = tiny_models.write_model(scratch, kind, head, dtype=dtype, **small)
                config = json.dumps(tiny_models.read_config(folder)).encode()
                header, data = tiny_models.split_safetensors(folder / "model.safetensors")
            yield b"\0".join([config, index * (i % 3 == 0), json.dumps(header).encode(), data])
    yield b"\0".join([config, b"", b"", tiny_models.join_safetensors(header, data)])


def tensorflow() -> Iterator[bytes]:
    shards = [f"variables/variables.data-0000{i}-of-00002" for i in (0, 1)]
    names = ["saved_model.pb", "variables/variables.index", *shards, "assets/words.txt"]
    cases: list[dict[str, Any]] = [case for case, *_ in tf_cases.CASES.values()]
    twice = dict.fromkeys("ab", tf_files.signature({"x": "x:0"}, {"y": "y:0"}))
    cases.append(cases[0] | {"signatures": twice, "variables": {"w": tf_cases.W, "s": ["a", ""]}})
    with mock.patch.object(tf_files, "checksum", return_value=tf_files.checksum(b"")):
        for case in cases:
            files = tf_files.saved_model_files(**case | {"shard_count": 2})
            yield b"PART".join(files.get(name, b"") for name in names)
            yield tf_files.graph(case["nodes"], case.get("functions", ()))


def tokenizer() -> Iterator[bytes]:
    """A tokenizer.json, a tokenizer_config.json, a vocab.txt and a text, with NULs between."""
    text = "The cat <mask> [SEP]  cafe\u0301 ﬁ 東京 don't 12".encode()
    pieces = ["[UNK]", "[CLS]", "[SEP]", "a", "c", "t", "Ġ", "▁", "at", "cat", "##at"]
    ids = {piece: id for id, piece in enumerate(pieces)}
    vocabularies = {
        "wordpiece": {"vocab": ids},
        "bpe": {"vocab": ids, "merges": ["a t", ["c", "at"]]},
        "unigram": {"vocab": [[piece, -len(piece)] for piece in pieces]},
    }
    normalizers = [{"type": name} for name in ("NFKC", "Strip", "Nmt", "StripAccents")] + [
        {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": ""},
        {"type": "Prepend", "prepend": "▁"},
        {
            "type": "Precompiled",
            "precompiled_charsmap": base64.b64encode(charsmap({"t": "ab"})).decode(),
        },
    ]
    splits = [{"type": name} for name in ("Whitespace", "Digits", "Punctuation")] + [
        {"type": "Split", "pattern": {"String": "a"}, "behavior": "MergedWithNext", "invert": True}
    ]
    settings = {"truncation_side": "left", "added_tokens_decoder": {"20": {"content": "he"}}}
    for kind, vocabulary in vocabularies.items():
        document = json.loads(train(kind).to_str())
        document["model"] |= vocabulary
        others = {
            "normalizer": {"type": "Sequence", "normalizers": normalizers},
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": splits},
        }
        for each in [document | others] + [document] * (kind != "unigram"):
            yield b"\0".join([json.dumps(each).encode(), json.dumps(settings).encode(), b"", text])
    yield b"\0".join([b"", b'{"do_lower_case": false}', "\n".join(pieces).encode(), text])


def rows() -> Iterator[bytes]:
    tables = [
        'Title;;\n\na;b;c\n1,5;-2;1.234,5\r\n"0,25";3e2;NA\n',
        'sep=,\n,a,s,n,flag\n0,"1,234","x\n""y""",1 000,TRUE\n',
        '[1,2,3]\n{"a":1,"s":"x","id":2}\n{"instances":[[1]]}\n',
    ]
    return (bytes([choice]) + table.encode() for table in tables for choice in (*range(10), 180))


def recorded() -> Iterator[bytes]:
    yield b'{"predictions":[{"a":[1.0,NaN],"b":"x"}]}\0{"predictions":[{"b":"x","a":[1,NaN]}]}'
    yield b"00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"


def strings() -> Iterator[bytes]:
    """The first byte is a parser of strings.c, plus 7 for each step of its options."""
    checksum = tf_files.checksum
    lists = {"f": message(f2=message([1.0, 2.0])), "i": message(f3=message(b"\x01\x81\x01"))}
    lists["s"] = message(message(["a", "bc"]))
    example = message(message(entries(lists | {f"{key}s": each for key, each in lists.items()})))
    log = message(f6=message(example))
    size = struct.pack("<Q", len(log))
    inputs = [
        [example],
        [b'{"f": [1.0, NaN], "i": [1, -2], "s": ["a", {"b64": "AA=="}], "is": true, "ss": []}'],
        [size + checksum(size) + log + checksum(log)],
        list(image()),
        [b'1,"a,""b""",,x'],
        ["İȺß ΟΣ, a\t 日本".encode(), b" -12.5e3", b"aGk_-w=="],
        [b"(a*)|\\b\0<\\1>\0baa \xc3\xa9"],
    ]
    for parser, seeds in enumerate(inputs):
        for turn, seed in enumerate(seeds * (1 if len(seeds) > 9 else 6)):
            yield bytes([parser + 7 * (turn % 36)]) + seed


def main(folder: Path) -> None:
    write_models(folder / "models")
    files = (
        rows,
        recorded,
        small_texts,
        config,
        prototext,
        own_files,
        image,
        onnx_model,
        safetensors,
        tokenizer,
    )
    requests = (tensor_json, request, http_head, hub_reply, door, grpc_message, grpc_frames)
    for seeds in (tensorflow, strings, *requests, *files):
        corpus = folder / "corpus" / seeds.__name__
        corpus.mkdir(parents=True, exist_ok=True)
        for index, seed in enumerate(seeds()):
            (corpus / f"seed-{index}").write_bytes(seed)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
