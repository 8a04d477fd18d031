"""host_peer.py MODEL LENGTH SECONDS CORES...: times ONNX Runtime, with a client for each core."""

import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np


def requests_per_second(session, feeds, cores, seconds):
    def ask(_):
        os.sched_setaffinity(0, cores)
        answered = 0
        while time.perf_counter() < start + seconds or not answered:
            session.run(None, feeds)
            answered += 1
        return answered

    session.run(None, feeds)
    start = time.perf_counter()
    with ThreadPoolExecutor(len(cores)) as pool:
        return sum(pool.map(ask, cores)) / (time.perf_counter() - start)


def main(path, length, seconds, *counts):
    try:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    except Exception as error:  # an old one does not know the file's opset
        return {"lacks": str(error)}
    sizes = {"N": 1, "L": int(length)}
    feeds = {
        each.name: np.ones(
            [sizes.get(size, size) for size in each.shape],
            np.float32 if "float" in each.type else np.int64,
        )
        for each in session.get_inputs()
    }
    cores = sorted(os.sched_getaffinity(0))
    rates = [requests_per_second(session, feeds, cores[: int(n)], float(seconds)) for n in counts]
    return {"version": onnxruntime.__version__, "per_second": rates}


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
