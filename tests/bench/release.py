"""Times this build beside another, such as the last release, to show that it is no slower."""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np

from tests import zoo
from tests.bench import front, runtimes, timing
from tests.bench.compare import usable_cores
from tests.bench.contenders import run_inferd, start_inferd
from tests.bench.report import print_header, print_row
from tests.support import graphs, harness

ALLOWANCE, WANTED_ERROR = 0.03, 0.01
LEAST_STARTS, ROUNDS = 5, 6
MLP_TURN_S = 0.1

# Starts a program, and returns what takes one turn of it, in milliseconds for each answer.
Start = Callable[[str, ExitStack], Callable[[], float]]


def mlp_start(cores: list[int]) -> Start:
    model, inputs = graphs.mlp(*front.MLP_WIDTHS), front.mlp_inputs()
    expected = graphs.reference(model)(inputs[0])["y"]

    def start(program: str, stack: ExitStack) -> Callable[[], float]:
        folder = graphs.save(stack.enter_context(tempfile.TemporaryDirectory()), "mlp", model)
        server = stack.enter_context(start_inferd(folder, cores[:1], program=program))
        front.check_mlp(server.port, inputs[0], expected)
        return lambda: 1000 / front.json_rate("mlp", inputs, MLP_TURN_S, cores, server)

    return start


def model_start(options: argparse.Namespace, name: str, cores: list[int]) -> Start:
    zoo.export(options.zoo, name)
    job = runtimes.make_job(options, name, cores[:1])
    expected = runtimes.expected_answers(job)
    return lambda program, stack: runtimes.prepare_turn(
        options, partial(run_inferd, program=program), job, expected, stack
    )


def sample(start: Start, programs: dict[str, str]) -> tuple[float, float, float]:
    """This build's milliseconds, the other's, and the ratio, from one start of each."""
    with ExitStack() as stack:
        turns = {label: start(program, stack) for label, program in programs.items()}
        times = timing.interleave(turns, ROUNDS)
    ours, theirs = times["this"], times["other"]
    return float(np.median(ours)), float(np.median(theirs)), timing.speedup(ours, theirs)


def standard_error(ratios: np.ndarray) -> float:
    return float(ratios.std(ddof=1) / len(ratios) ** 0.5)


def measure(start: Start, other: str, deadline: float) -> np.ndarray:
    """A process keeps its luck with memory, so the error is taken over starts, not over turns."""
    programs = {"this": harness.INFERD, "other": other}
    samples = []
    while True:
        samples.append(sample(start, programs))
        programs = dict(reversed(programs.items()))
        table = np.array(samples)
        is_exact = len(table) >= LEAST_STARTS and standard_error(table[:, 2]) <= WANTED_ERROR
        if is_exact or (len(table) > 1 and time.monotonic() > deadline):
            return table


def report(title: str, table: np.ndarray, show: Callable[[float], str]) -> bool:
    ours, theirs, _ = np.median(table, axis=0)
    ratio, error = table[:, 2].mean(), standard_error(table[:, 2])
    verdict = "ok" if ratio >= 1 - ALLOWANCE else "MISS"
    if len(table) < LEAST_STARTS or error > 2 * WANTED_ERROR:
        verdict = "too noisy"
    print_row(
        title, show(ours), show(theirs), f"{ratio:.3f} ±{error:.3f}", str(len(table)), verdict
    )
    return verdict == "ok"


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="make bench-release ARGS=", description=__doc__)
    add = parser.add_argument
    add("--zoo", type=Path, required=True, help="the folder of exports")
    add("--other", type=Path, required=True, help="the program to compare with")
    add("--models", nargs="*", default=list(runtimes.MODELS), choices=zoo.MODULES, metavar="NAME")
    add("--seconds", type=float, default=270, help="when to stop, if the errors are still large")
    parser.set_defaults(batch=1)
    options = parser.parse_args()
    if not options.other.is_file() or not os.access(options.other, os.X_OK):
        parser.error(f"--other: {options.other} is not a program")
    return options


def main() -> None:
    options, cores = parse_options(), usable_cores()
    parts = [("Tiny MLP", mlp_start(cores), lambda ms: f"{1000 / ms:,.0f} /s")]
    for name in options.models:
        start = model_start(options, name, cores)
        parts.append((runtimes.title_of(name), start, lambda ms: f"{ms:.2f} ms"))
    os.sched_setaffinity(0, cores[:1])
    title = f"Beside {options.other}, on 1 core: a speed over 1 is in this build's favour"
    print_header(title, "Model", "This build", "The other", "Speed", "Starts", "Verdict")
    end, verdicts = time.monotonic() + options.seconds, []
    for index, (name, start, show) in enumerate(parts):
        share = (end - time.monotonic()) / (len(parts) - index)
        table = measure(start, str(options.other.resolve()), time.monotonic() + share)
        verdicts.append(report(name, table, show))
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
