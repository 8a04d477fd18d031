"""The part on trees: against ONNX Runtime, each library's own predictor, and FastAPI."""

import json
import sys
from argparse import Namespace
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import onnxruntime

from tests.bench import front, timing
from tests.bench.contenders import Caller, connect, exchange, raw_request, start_inferd
from tests.bench.report import Findings, print_header, print_row
from tests.bench.traffic import spell_post

ROWS, FEATURES, TRAINING_ROWS = 1000, 30, 10_000
MODELS = ("xgboost", "lightgbm", "random_forest")


def make_rows() -> tuple[np.ndarray, np.ndarray]:
    from sklearn.datasets import make_classification

    count = TRAINING_ROWS + timing.INPUT_COUNT * ROWS
    x, y = make_classification(
        count, FEATURES, n_informative=20, n_classes=3, n_clusters_per_class=3, random_state=0
    )
    return x.astype(np.float32), y


def train(name: str, folder: Path) -> None:
    """Each library's defaults, which are 100 trees, or rounds. Boosting has two of the classes."""
    import lightgbm
    import onnxmltools
    import skl2onnx
    import xgboost
    from onnxmltools.convert.common.data_types import FloatTensorType
    from sklearn.ensemble import RandomForestClassifier

    x, y = (each[:TRAINING_ROWS] for each in make_rows())
    types = [("x", FloatTensorType([None, FEATURES]))]
    model: Any
    if name == "xgboost":
        model = xgboost.XGBClassifier(n_jobs=1).fit(x, y == 0)
        proto = onnxmltools.convert_xgboost(model, initial_types=types)
    elif name == "lightgbm":
        model = lightgbm.LGBMClassifier(n_jobs=1, verbose=-1).fit(x, (y == 0).astype(int))
        proto = onnxmltools.convert_lightgbm(model, initial_types=types, zipmap=False)
    else:
        model = RandomForestClassifier(random_state=0).fit(x, y)
        types = [("x", skl2onnx.common.data_types.FloatTensorType([None, FEATURES]))]
        proto = skl2onnx.convert_sklearn(model, initial_types=types, options={"zipmap": False})
    folder.mkdir(parents=True, exist_ok=True)
    joblib.dump(model, folder.with_suffix(".joblib"))
    (folder / "model.onnx").write_bytes(proto.SerializeToString())


def own_predictor(name: str, folder: Path) -> Callable[[np.ndarray], Any]:
    """The library's fastest way, which for two of them lies under their scikit-learn wrapper."""
    model = joblib.load(folder.with_suffix(".joblib"))
    if name == "xgboost":
        return partial(model.get_booster().inplace_predict, validate_features=False)
    if name == "lightgbm":
        return partial(model.booster_.predict, num_threads=1)
    return partial(model.predict_proba)


def json_request(name: str, x: np.ndarray) -> bytes:
    return spell_post(f"/v1/models/{name}:predict", json.dumps({"instances": x.tolist()}).encode())


def start_callers(
    folder: Path, batches: list[np.ndarray], cores: list[int], stack: ExitStack
) -> dict[str, Caller]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    server = stack.enter_context(start_inferd(folder, cores))
    predict = own_predictor(folder.name, folder)
    for x in batches:
        ours, (labels, scores) = server.infer(folder.name, {"x": x}), session.run(None, {"x": x})
        if (ours["label"] != labels).any() or abs(ours["probabilities"] - scores).max() > 1e-6:
            sys.exit(f"the answers of {folder.name} are wrong")
    connection = connect(server, stack)
    binary = [raw_request(folder.name, {"x": x}) for x in batches]
    text = [json_request(folder.name, x) for x in batches]
    return {
        "inferd": lambda index: exchange(connection, binary[index]),
        "inferd, JSON": lambda index: exchange(connection, text[index]),
        "onnxruntime": lambda index: session.run(None, {"x": batches[index]}),
        "its library": lambda index: predict(batches[index]),
    }


def one_row(options: Namespace, cores: list[int], folder: Path, x: np.ndarray) -> dict[str, Any]:
    inputs = [{"x": x[i : i + 1]} for i in range(256)]
    turn = partial(front.json_rate, folder.name, inputs, 2 * options.seconds, options.available)
    with ExitStack() as stack:
        servers = {
            "inferd": stack.enter_context(start_inferd(folder, cores)),
            "FastAPI": front.start_fastapi(str(folder / "model.onnx"), stack, folder.name),
        }
        turns = {label: partial(turn, server) for label, server in servers.items()}
        return timing.interleave(turns, max(options.rounds // 4, 1))


def compare(options: Namespace, cores: list[int], findings: Findings) -> None:
    folders = [options.zoo / "trees" / name for name in MODELS]
    for folder in folders:
        if not (folder / "model.onnx").exists():
            train(folder.name, folder)
    batches = np.split(make_rows()[0][TRAINING_ROWS:], timing.INPUT_COUNT)
    for folder in folders:
        with ExitStack() as stack:
            callers = start_callers(folder, batches, cores, stack)
            turns = {label: partial(timing.latency, [call]) for label, call in callers.items()}
            times = timing.interleave(turns, options.rounds)
        if folder == folders[0]:
            title = f"Trees: ms for {ROWS:,} rows of {FEATURES} features, 1 core"
            print_header(title, "Model", *times, "vs onnxruntime", "vs its library")
        ratios = [timing.speedup(times["inferd"], times[peer]) for peer in list(times)[2:]]
        print_row(folder.name, *map(timing.summary, times.values()), *(f"{r:.2f}x" for r in ratios))
        findings.at_least(f"{folder.name} at {ROWS:,} rows, against ONNX Runtime", 1.5, ratios[0])
        findings.at_least(f"{folder.name} at {ROWS:,} rows, against its library", 1, ratios[1])
    title = f"Trees: one-row JSON requests a second from {front.CLIENTS} clients, 1 core"
    print_header(title, "Model", "inferd", "FastAPI", "vs FastAPI")
    for folder in folders:
        rates = one_row(options, cores, folder, batches[0])
        ratio = timing.speedup(rates["FastAPI"], rates["inferd"])
        print_row(folder.name, *map(timing.summary, rates.values()), f"{ratio:.2f}x")
        findings.at_least(f"{folder.name} at one row, against FastAPI with ONNX Runtime", 8, ratio)
