"""A JPEG to a label and a text to a vector, through HTTP: their answers, paths and speed."""

import base64
import statistics
import time

import harness
import jpeg_writer
import numpy as np
import tiny_models
from answers import TOLERANCES, difference
from networks import classify, conv, image, resnet50
from onnx_writer import Graph
from served import check_events, count, profile, serving

CLIENTS = 16


def post(server, path, body, **options):
    reply = server.post(path, body, **options)
    assert reply.status == 200, reply.error
    return reply


def measure(server, path, body, seconds):
    """The median milliseconds for a lone client, and the requests a second for several."""

    def ask(_):
        connection, times, end = server.connect(), [], time.perf_counter() + seconds
        while (start := time.perf_counter()) < end or not times:
            post(server, path, body, connection=connection)
            times.append(time.perf_counter() - start)
        connection.close()
        return times

    lone, start = ask(0), time.perf_counter()
    answered = sum(map(len, harness.in_parallel(ask, range(CLIENTS))))
    return {
        "lone_ms": statistics.median(lone) * 1e3,
        "requests_per_second": answered / (time.perf_counter() - start),
    }


def summary(figures):
    return (
        f"{figures['lone_ms']:.2f} ms alone, "
        f"{figures['requests_per_second']:.0f} requests/s from {CLIENTS} clients"
    )


def compare(what, actual, expected, precision):
    error = difference(actual, expected)
    assert error <= TOLERANCES[precision][1], f"{what} differs from the CPU by {error:.2g}"


def photo_to_label(machine, folder, precision, small, facts):
    graph = Graph()
    if small:
        classify(graph, graph.Relu(conv(graph, image(graph, 40), 3, 4, 3, 4)), 4)
    else:
        resnet50(graph, small)
    (path := folder / f"photos-{precision}.onnx").write_bytes(graph.serialize())
    config = {"image": {"preset": "imagenet"}, "batching": {"max_size": 2 if small else 8}}
    on_gpu = {**config, "devices": [machine.device], "precision": precision}
    photos = [jpeg_writer.photo(seed, *((48, 64) if small else (376, 496))) for seed in range(3)]
    body = {"instances": [{"b64": base64.b64encode(each).decode()} for each in photos]}
    with serving(machine, path, path.with_suffix(""), config, on_gpu) as server:
        notes, recordings = check_events(server, True), count(server, "recording")
        logits = [np.float32(server.predict(name, body["instances"])) for name in ("gpu", "cpu")]
        compare("the answer to a JPEG, whose levels the card normalizes,", *logits, precision)
        upload = next(step for step in profile(server, body) if step["kernel"] == "upload")
        if "normalizing images" not in notes:
            assert upload["bytes"] <= 3 * 3 * (40 if small else 224) ** 2, "images cross as floats"
        figures = measure(server, "/v1/models/gpu:classify", photos[0], 0 if small else 1)
        assert count(server, "recording") == recordings, "a request had to record its shape"
    facts.append({"job": "JPEG to label", "model": "resnet50", "precision": precision, **figures})
    return summary(figures) + notes


def write_encoder(folder, small):
    """all-MiniLM-L6-v2's sizes, with words that are numbers."""
    sizes = (16, 2, 1, 16) if small else (384, 12, 6, 1536)
    keys = ("hidden_size", "num_attention_heads", "num_hidden_layers", "intermediate_size")
    tiny_models.write_model(folder, "bert", **dict(zip(keys, sizes, strict=True)))
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *map(str, range(900))]
    (folder / "vocab.txt").write_text("\n".join(words) + "\n")
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "BertTokenizer"}')
    return folder


def text_to_vector(machine, folder, precision, small, facts):
    path = write_encoder(folder / f"encoder-{precision}", small)
    longest, batch = (32, 2) if small else (128, 64)
    config = {"task": "feature-extraction", "text": {"max_tokens": longest, "pooling": "mean"}}
    config["batching"] = {"max_size": batch}
    on_gpu = {**config, "devices": [machine.device], "precision": precision}
    random = np.random.default_rng(0)
    texts = [
        " ".join(map(str, random.integers(0, 900, n))) for n in random.integers(1, longest, 64)
    ]

    def embed(name, some):
        reply = post(server, "/v1/embeddings", {"model": name, "input": some})
        return np.float32([each["embedding"] for each in reply.json()["data"]])

    with serving(machine, path, folder / f"texts-{precision}", config, on_gpu) as server:
        notes, recordings = check_events(server, True), count(server, "recording")
        for size in (1, 2, 3) if small else (1, 1, 1, 2, 3, 7, 20, 64):
            some = list(random.choice(texts, size))
            for actual, expected in zip(embed("gpu", some), embed("cpu", some), strict=True):
                compare(f"the vector of one of {size} texts", actual, expected, precision)
        details = []
        for some in (texts[:1], texts[:batch]):
            body = {"model": "gpu", "input": some, "encoding_format": "base64"}
            figures = measure(server, "/v1/embeddings", body, 0 if small else 1)
            row = {"job": "text to vector", "model": "minilm", "precision": precision}
            facts.append({**row, "texts": len(some), **figures})
            details.append(f"{len(some)} in a request: {summary(figures)}")
        assert count(server, "recording") == recordings, "a new length had to be recorded"
    return "; ".join(details) + notes


def check_pipelines(report, machine, folder, options):
    facts = report.facts["pipelines"] = []
    usual = [each for each in ("fp16", "fp32") if each in options.precisions]
    for precision in usual or options.precisions[:1]:
        for check in (photo_to_label, text_to_vector):
            name = f"{check.__name__} {precision}"
            report.attempt(name, check, machine, folder, precision, options.small, facts)
