"""Runs a SavedModel in TensorFlow's environment, on one thread, as TensorFlow Serving would.

It prints the seconds to its first answer, and the megabytes that those took. Then it answers
each line that it reads with the milliseconds of one more run.
"""

import re
import sys
import time
from pathlib import Path

import numpy as np


def peak_megabytes() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def main() -> None:
    folder = Path(sys.argv[1])
    sample = dict(np.load(folder / "sample0.npz"))
    before, start = peak_megabytes(), time.perf_counter()
    import tensorflow.compat.v1 as tf

    config = tf.ConfigProto(intra_op_parallelism_threads=1, inter_op_parallelism_threads=1)
    session = tf.Session(graph=tf.Graph(), config=config)
    with session.graph.as_default():
        meta = tf.saved_model.loader.load(session, ["serve"], str(folder / "source"))
    signature = meta.signature_def["serving_default"]
    (output,) = signature.outputs.values()
    run = session.make_callable(output.name, [signature.inputs[name].name for name in sample])
    run(*sample.values())
    print(time.perf_counter() - start, peak_megabytes() - before, flush=True)
    for _ in sys.stdin:
        start = time.perf_counter()
        run(*sample.values())
        print(1000 * (time.perf_counter() - start), flush=True)


if __name__ == "__main__":
    main()
