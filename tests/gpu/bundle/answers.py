"""Serves a model on the CPU and on the GPU, and compares what the two answer."""

import os
import shutil
from pathlib import Path

import harness
import numpy as np
from report import Skipped
from served import check_events, count, describe_step, profile, serving
from subjects import install, of_one_shape, on_gpu

# Of an output's relative L2 error: for one operator, and for a network. TF32 does not pass as FP32.
TOLERANCES = {
    "fp32": (1e-4, 1e-4),
    "tf32": (3e-3, 1e-2),
    "fp16": (5e-3, 2e-2),
    "bf16": (2e-2, 5e-2),
}

# Which of two inputs is sent. A GPU has two workers, and each replays from its third run on.
TURNS = (0, 1, 1, 0, 0, 1, 0, 1, 1, 0)
CLIENTS, REQUESTS_OF_EACH = 8, 4


def difference(actual, expected):
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return np.inf
    if np.array_equal(actual, expected):
        return 0.0
    if expected.dtype.kind != "f":
        return np.inf
    actual, expected = actual.astype(float), expected.astype(float)
    error = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
    return np.inf if np.isnan(error) else error


class Examination:
    """One subject in one precision, on a server that has loaded it."""

    def __init__(self, server, machine, subject, precision):
        self.server, self.machine, self.subject = server, machine, subject
        self.precision, self.tolerance = precision, TOLERANCES[precision][subject.is_network]
        self.expected = [server.infer("cpu", feeds) for feeds in subject.feeds]

    def steps(self):
        inputs = {name: array.tolist() for name, array in self.subject.feeds[-1].items()}
        return [step for step in profile(self.server, {"inputs": inputs}) if step["op"] != "Copy"]

    def blame(self, output):
        """An operator's output has the name of its node. A network's comes of its last step."""
        steps = self.steps()
        named = [step for step in steps if output in (step["name"], *step.get("nodes", ()))]
        return describe_step(named[-1]) if named else f"at or before {describe_step(steps[-1])}"

    def check_values(self, actual, expected, what):
        errors = {name: difference(actual[name], expected[name]) for name in expected}
        wrong = [name for name, error in errors.items() if error > self.tolerance]
        assert not wrong, (
            f"{what} differs from the CPU by more than {self.tolerance:g}: "
            + ", ".join(f"{name} by {errors[name]:.2g} ({self.blame(name)})" for name in wrong[:8])
        )
        return max(errors.values())

    def check_wrong_index(self):
        """It must cost that request alone, which the requests after it show."""
        feeds = self.subject.feeds[0]
        for name in feeds.keys() & {"indices", "input_ids"}:
            reply = self.server.try_infer("gpu", {**feeds, name: feeds[name] + (1 << 30)})
            assert reply.status == 400, f"an index out of range got {reply.status}, and not 400"

    def check_replays(self, answers):
        before = count(self.server, "replay"), count(self.server, "recording")
        for turn, which in enumerate(TURNS):
            again = self.server.infer("gpu", self.subject.feeds[which])
            for name in again:
                assert again[name].tobytes() == answers[which][name].tobytes(), (
                    f"repeat {turn + 1} differs from the first run, by cudaGraphLaunch, in {name} "
                    f"({self.blame(name)})"
                )
        # cuDNN's recurrent layers are never recorded, and may leave no two steps in a row.
        if "LSTM" not in self.subject.ops:
            assert count(self.server, "replay") > before[0], "no CUDA Graph was replayed"
        if self.subject.is_network:
            assert count(self.server, "recording") == before[1], "a request had to record its shape"

    def first_step_at(self, batch):
        """The check at load goes a step at a time, and so can be asked about a batch."""
        if not self.subject.define:
            return ""
        path = of_one_shape(self.subject, batch).path
        config = {"devices": [self.machine.device], "precision": self.precision}
        folder = install(path, path.with_name(f"{path.stem}-{self.precision}-blame"), config)
        return "; loaded for that batch alone: " + self.machine.inferd("inspect", folder).stderr

    def check_large_batch(self):
        """Its rows are those that the CPU has answered, in no order."""
        batch = self.subject.largest_batch(self.machine, self.precision)
        picks = np.random.default_rng(0).integers(0, 4, batch)

        def mix(first, second, *_):
            return {name: np.concatenate([first[name], second[name]])[picks] for name in first}

        actual, expected = self.server.infer("gpu", mix(*self.subject.feeds)), mix(*self.expected)
        try:
            # By fours, so that one wrong row is not lost among the rest.
            for first in range(0, batch, 4):
                parts = [
                    {k: v[first : first + 4] for k, v in x.items()} for x in (actual, expected)
                ]
                self.check_values(*parts, f"batch {batch}, from row {first} on,")
        except AssertionError as failure:
            raise AssertionError(f"{failure}{self.first_step_at(batch)}") from None

    def check_concurrent_requests(self):
        def ask(client):
            turns = [(client + n) % len(self.subject.feeds) for n in range(REQUESTS_OF_EACH)]
            return [(turn, self.server.infer("gpu", self.subject.feeds[turn])) for turn in turns]

        for answers in harness.in_parallel(ask, range(CLIENTS)):
            for turn, answer in answers:
                self.check_values(answer, self.expected[turn], "one of concurrent requests")

    def check_nans(self):
        """The first row of each input of floats is all NaN."""
        feeds = {name: array.copy() for name, array in self.subject.feeds[0].items()}
        floats = [array for array in feeds.values() if array.dtype.kind == "f"]
        if not floats or not self.subject.ops & {"Conv", "MatMul"}:
            return
        for array in floats:
            array[:1] = np.nan
        actual, expected = (self.server.infer(name, feeds) for name in ("gpu", "cpu"))
        assert any(np.isnan(each).any() for each in expected.values()), "the CPU lost a NaN"
        for name in expected:
            lost, spread = (
                np.isnan(a[name]) > np.isnan(b[name])
                for a, b in ((expected, actual), (actual, expected))
            )
            assert not lost.any(), f"a NaN is lost in {name} ({self.blame(name)})"
            assert not (self.subject.is_network and spread.any()), (
                f"a NaN spreads to another row of {name} ({self.blame(name)})"
            )

    def check_placement(self):
        steps = self.steps()
        strays = [step["name"] for step in steps if step.get("device") != self.machine.device]
        assert steps and not strays, f"not on {self.machine.device}: {', '.join(strays)}"
        return len(steps)

    def run(self):
        answers = [self.server.infer("gpu", feeds) for feeds in self.subject.feeds]
        error = max(
            self.check_values(*pair, "the answer")
            for pair in zip(answers, self.expected, strict=True)
        )
        notes = check_events(self.server, self.subject.ops & {"Conv", "MatMul"})
        self.check_wrong_index()
        self.check_replays(answers)
        if self.subject.is_network:
            self.check_large_batch()
        self.check_concurrent_requests()
        self.check_nans()
        return f"off by at most {error:.1e}; all {self.check_placement()} steps on the GPU{notes}"


def compare(machine, subject, precision):
    def attempt(suffix, env):
        folder = subject.path.with_name(f"{subject.name}-{precision}{suffix}")
        config = on_gpu(machine, subject, precision)
        with serving(machine, subject.path, folder, {}, config, env) as server:
            return Examination(server, machine, subject, precision).run()

    try:
        return attempt("", {})
    except AssertionError as failure:
        if "CUDA error" not in str(failure):
            raise
        # Such an error comes late. If each launch is waited for, it names the step that caused it.
        try:
            attempt("-blocking", {"CUDA_LAUNCH_BLOCKING": "1"})
        except AssertionError as again:
            raise AssertionError(f"{failure}; with CUDA_LAUNCH_BLOCKING=1: {again}") from failure
        raise


# ---- compute-sanitizer ---------------------------------------------------------------------------


def find_sanitizer():
    toolkit = Path(os.environ.get("CUDA_HOME") or "/usr/local/cuda")
    return shutil.which("compute-sanitizer") or shutil.which(toolkit / "bin" / "compute-sanitizer")


def sanitize(machine, subject, precision, tool):
    """Three requests are a first run, a recording and a replay."""
    folder = subject.path.with_name(f"{subject.name}-{precision}-{tool}")
    install(subject.path, folder, on_gpu(machine, subject, precision))
    # Libraries make calls that are meant to fail. Only our kernels have a job in their names.
    options = ["--report-api-errors", "no"] if tool == "memcheck" else ["--kernel-name", "kns=_job"]
    wrapper = [find_sanitizer(), "--tool", tool, "--error-exitcode", "1", *options]
    result = machine.inferd("bench", folder, "--requests=3", wrapper=wrapper)
    output = result.stdout + result.stderr
    if "Device not supported" in output:
        raise Skipped("compute-sanitizer does not support this device")
    assert result.returncode == 0, output
    return "no errors"
