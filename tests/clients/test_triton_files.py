"""config.pbtxt, read by protobuf's own reader with Triton's own schema, and by inferd."""

import random
import re

import graphs
import pytest
from google.protobuf import json_format, text_format
from harness import Server
from tritonclient.grpc import InferenceServerClient
from tritonclient.grpc.model_config_pb2 import ModelConfig

# What /config shows as it was read, with a field of every kind among them.
SHOWN = ["instance_group", "parameters", "version_policy"]
LETTERS = "ab \t\n\"'\\?#{}<>[]:,\x01\x7f\u00e9\u20ac\U0001f600"
REFUSALS = r"no backend|no model at|has no folder|expected a list|expected an integer from|KIND_GPU"


def make_config(rng):
    def words():
        return "".join(rng.choices(LETTERS, k=rng.randrange(6)))

    def number():
        return rng.choice([0, 1, 9, -1, 2**31 - 1, -(2**31), rng.randrange(-1000, 1000)])

    config = ModelConfig()
    for _ in range(rng.randrange(3)):
        gpus = [number() for _ in range(rng.randrange(3))]
        kind = rng.randrange(4)
        config.instance_group.add(name=words(), kind=kind, count=number(), gpus=gpus, passive=True)
        config.parameters[words()].string_value = words()
    if rng.random() < 0.5:
        config.version_policy.specific.versions.extend([1, rng.choice([2, 2**63 - 1])])
    elif rng.random() < 0.5:
        config.version_policy.latest.num_versions = rng.choice([1, 2**32 - 1])
    if rng.random() < 0.5:
        config.optimization.cuda.graph_spec.add(batch_size=number()).input[words()].dim.append(-1)
        config.model_metrics.metric_control.add().histogram_options.buckets.extend([1e-9, -2.5])
    return config


def spell_string(rng, text):
    def piece(letters):
        quote, spelt = rng.choice("\"'"), ""
        for letter in letters:
            # Python's reader takes a backslash that is spelt so for the start of an escape.
            forms = [f"\\U{ord(letter):08x}"] * (letter != "\\")
            forms += ["".join(form % b for b in letter.encode()) for form in ("\\%03o", "\\x%02x")]
            named = {"\n": "\\n", "\\": "\\\\", quote: "\\" + quote}
            spelt += rng.choice([*forms, *[named.get(letter, letter)] * 4])
        return quote + spelt + quote

    cut = rng.randrange(len(text) + 1)
    return [piece(text)] if rng.random() < 0.7 else [piece(text[:cut]), piece(text[cut:])]


def spell_value(rng, field, value):
    if field.message_type:
        opening, closing = rng.choice(["{}", "<>"])
        return [opening, *spell_message(rng, value), closing]
    if isinstance(value, str):
        return spell_string(rng, value)
    if isinstance(value, bool):
        return [rng.choice(["true", "True", "t", "1"])]
    if field.enum_type:
        return [rng.choice([field.enum_type.values_by_number[value].name, str(value)])]
    if isinstance(value, float):
        return [repr(value)]
    return ["-" * (value < 0) + rng.choice(["%d", "0x%X", "0%o"]) % abs(value)]


def spell_message(rng, message):
    tokens = []
    fields = message.ListFields()
    for field, value in rng.sample(fields, len(fields)):
        values = list(value) if field.is_repeated else [value]
        if field.message_type and field.message_type.GetOptions().map_entry:
            values = [value.GetEntryClass()(key=key, value=value[key]) for key in value]
        spelt = [spell_value(rng, field, each) for each in values]
        if field.is_repeated and rng.random() < 0.5:
            spelt = [["[", *[token for each in spelt for token in (*each, ",")][:-1], "]"]]
        for each in spelt:
            colon = [":"] if not field.message_type or rng.random() < 0.5 else []
            tokens += [field.name, *colon, *each, *rng.choice([[], [], [","], [";"]])]
    return tokens


def join(rng, tokens):
    return "".join(
        token + rng.choice([" ", " ", "\n", "\r\n", "\t", ' # "{\n']) for token in tokens
    )


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    """read(text) is the ModelConfig that inferd makes of it, or else its error."""
    root = tmp_path_factory.mktemp("repository")
    folder = graphs.save(root, "net", graphs.scale(1))
    flags = "triton --model-control-mode=explicit --http-port=0 --allow-grpc=0 --allow-metrics=0"

    def load(text):
        (folder / "config.pbtxt").write_bytes(text.encode())
        reply = server.post("/v2/repository/models/net/load")
        if reply.status != 200:
            return reply.error
        return shown(
            json_format.ParseDict(server.get("/v2/models/net/config").json(), ModelConfig())
        )

    with Server(None, *flags.split(), f"--model-repository={root}") as server:
        yield load


def shown(config):
    return ModelConfig(**{f.name: value for f, value in config.ListFields() if f.name in SHOWN})


def test_every_spelling_is_read_as_protobuf_reads_it(read):
    for seed in range(200):
        rng = random.Random(seed)
        config = make_config(rng)
        text = join(rng, spell_message(rng, config))
        assert text_format.Parse(text, ModelConfig()) == config, text
        assert read(text) == shown(config), text


def test_a_damaged_file_is_read_as_protobuf_reads_it_or_refused_with_a_line(read):
    counts = {"both": 0, "neither": 0}
    for seed in range(600):
        rng = random.Random(seed)
        tokens = spell_message(rng, shown(make_config(rng))) or ["name"]
        at = rng.randrange(len(tokens))
        tokens[at : at + rng.randrange(2)] = rng.choices(tokens, k=rng.randrange(2))
        text = join(rng, tokens)
        ours = read(text)
        try:
            theirs = shown(text_format.Parse(text, ModelConfig()))
        except text_format.ParseError:
            # It is more lenient than protobuf, which needs a colon before a number or a string.
            assert not isinstance(ours, str) or re.search(r"config\.pbtxt:\d+: ", ours), text
            counts["neither"] += isinstance(ours, str)
            continue
        assert ours == theirs or re.search(REFUSALS, str(ours)), (text, ours)
        counts["both"] += ours == theirs
    assert min(counts.values()) > 100, counts


def test_every_field_of_tritons_schema_is_known(read):
    def texts(descriptor, depth):
        for field in descriptor.fields:
            value = "{}" if field.message_type else '""' if field.type == field.TYPE_STRING else "0"
            yield f"{field.name}: {value}"
            if field.message_type and depth < 4:
                yield from (f"{field.name} {{ {t} }}" for t in texts(field.message_type, depth + 1))

    all_texts = list(texts(ModelConfig.DESCRIPTOR, 0))
    assert len(all_texts) > 150
    assert [text for text in all_texts if re.search(r"unknown key(?!.*\")", str(read(text)))] == []


def test_both_transports_show_the_whole_config(tmp_path):
    text = """max_batch_size: 4 default_model_filename: "model.onnx"
        version_policy { specific { versions: 1 } }
        instance_group [ { name: "a" kind: KIND_CPU count: 2 }, { kind: KIND_CPU passive: true } ]
        dynamic_batching {
            preferred_batch_size: [2, 4] max_queue_delay_microseconds: 5
            priority_levels: 2 default_priority_level: 1
            default_queue_policy { timeout_action: DELAY default_timeout_microseconds: 9000000
                allow_timeout_override: true max_queue_size: 50 } }
        parameters { key: "mine" value { string_value: "é" } }
        model_warmup [
            { name: "zeros" batch_size: 2 count: 2
              inputs { key: "x" value { data_type: TYPE_FP32 dims: 3 zero_data: true } } },
            { inputs { key: "x" value { dims: 5 random_data: true } } },
            { inputs { key: "x" value { dims: 1 input_data_file: "x.bin" } } } ]"""
    folder = graphs.save(tmp_path, "net", graphs.scale(1))
    (folder / "config.pbtxt").write_bytes(text.encode())
    (folder / "warmup").mkdir()
    (folder / "warmup/x.bin").write_bytes(bytes(4))
    with Server(tmp_path, "--grpc-port", 0) as server:
        rests = json_format.ParseDict(server.get("/v2/models/net/config").json(), ModelConfig())
        with InferenceServerClient(server.grpc_address) as client:
            assert client.get_model_config("net").config == rests
    for field, value in text_format.Parse(text, ModelConfig()).ListFields():
        assert getattr(rests, field.name) == value, field.name
