"""Checks inferd on this machine's GPU: its answers against the CPU's, and the speed of both.

Exits with 0 if all is well, 1 if a check failed, and 3 if time ran out first.
"""

import argparse
import json
import os
import re
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import harness
from answers import compare, find_sanitizer, sanitize
from host import benchmark_host
from machine import HERE, Machine, search_path
from pipelines import check_pipelines
from report import Report, Skipped
from speed import TIMED, benchmark
from subjects import NAMES, PRECISIONS, make_subjects

# In order, each with its share of the time. One that ends early leaves the rest to the next. The
# checks of the first two run side by side, and then timings one at a time.
SHARES = {"answers": 0.45, "sanitizer": 0.05, "pipelines": 0.17, "speed": 0.2, "cpu": 0.13}
PARTS = tuple(SHARES)

# The families whose kernels have barriers or shared memory.
WITH_BARRIERS = ("reductions", "moves", "products")


def parse_arguments():
    parser = argparse.ArgumentParser(prog="inferd-gpu-check.pyz", description=__doc__)
    add = parser.add_argument
    add("--gpu", type=int, default=0, help="which GPU (0)")
    add("--out", type=Path, default=Path("gpu-check"), help="folder for the report (gpu-check)")
    add("--seconds", type=float, default=460, help="when to give up (460)")
    add("--only", nargs="+", choices=NAMES, default=NAMES, metavar="NAME",
        help=f"some of: {', '.join(NAMES)}")  # fmt: skip
    add("--parts", nargs="+", choices=PARTS, default=PARTS, help="what to do with them (all)")
    add("--precisions", nargs="+", choices=PRECISIONS, default=PRECISIONS, help="(all)")
    add("--batch", type=int, default=64, help="the largest batch whose answers are checked (64)")
    add("--small", action="store_true", help="tiny networks, whose timings mean nothing")
    add("--program", type=Path, help="an inferd to check in place of the bundle's")
    return parser.parse_args()


def examine(report, machine):
    result = machine.inferd("doctor", "--json")
    assert result.stdout.startswith("{"), f"inferd does not run: {result.stderr}"
    doctor = report.facts["doctor"] = json.loads(result.stdout)
    report.facts["nvidia_folders"] = list(map(str, machine.nvidia))
    found = [each for each in doctor["devices"] if each["name"] == machine.device]
    assert found, doctor.get("no_gpu_reason") or f"there is no {machine.device}"
    capability = re.search(r"capability (\d+)", found[0]["description"])
    machine.lacks = ("tf32", "bf16") if capability and int(capability[1]) < 8 else ()
    return f"{found[0]['description']}; {doctor['gpu_libraries']}"


def check_self_test(report, machine):
    (device,) = (
        each for each in report.facts["doctor"]["devices"] if each["name"] == machine.device
    )
    assert device["passed"], device["error"]
    return "inferd doctor"


def save_description(report, machine):
    command = [sys.executable, HERE / "describe.py", machine.gpu]
    result = machine.run(command, {"LD_LIBRARY_PATH": search_path(machine.nvidia)})
    if result.returncode != 0:
        raise Skipped((result.stderr.splitlines() or ["cuDNN gave none"])[-1])
    (report.folder / "cudnn-device.json").write_text(result.stdout)
    return "saved as cudnn-device.json"


def skip(reason):
    raise Skipped(reason)


def list_checks(machine, subjects, parts):
    runs = [(each, precision) for by in subjects.values() for precision, each in by.items()]
    for subject, precision in runs if "answers" in parts else ():
        yield f"{subject.name} {precision}", compare, machine, subject, precision
    if "sanitizer" not in parts:
        return
    if not find_sanitizer():
        yield "compute-sanitizer", skip, "it is not installed"
        return
    for subject, precision in runs:
        tools = ["memcheck"] if precision in ("fp32", "fp16") and not subject.is_network else []
        if precision == "fp32" and subject.name in WITH_BARRIERS:
            tools += ["racecheck", "synccheck"]
        for tool in tools:
            yield f"{tool} {subject.name} {precision}", sanitize, machine, subject, precision, tool


def check_all(report, machine, options, folder):
    parts, end = set(options.parts), machine.deadline
    options.precisions = [each for each in options.precisions if each not in machine.lacks]
    if parts != {"cpu"}:
        report.attempt("self-test", check_self_test, report, machine)
        report.attempt("cuDNN's description", save_description, report, machine)

    def allot(*names):
        """Sets the deadline for these parts. Returns whether any is asked for."""
        later = [each for each in PARTS[PARTS.index(names[-1]) + 1 :] if each in parts]
        total = sum(SHARES[each] for each in parts)
        machine.deadline = end - options.seconds * sum(SHARES[each] for each in later) / total
        return parts & set(names)

    def make(name):
        return name, make_subjects(name, folder, options.small, {"fp32", *options.precisions})

    wanted = options.only if allot("answers", "sanitizer") else TIMED
    with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), 6)) as pool:
        made = dict(
            pool.map(make, [name for name in NAMES if name in options.only and name in wanted])
        )
        subjects = {
            name: {each: by[each] for each in options.precisions if each in by}
            for name, by in made.items()
        }
        for check in list_checks(machine, subjects, parts):
            pool.submit(report.attempt, *check)
    if allot("pipelines"):
        check_pipelines(report, machine, folder, options)
    if allot("speed"):
        benchmark(report, machine, subjects, options.small)
    if allot("cpu"):
        benchmark_host(report, machine, [made[name]["fp32"] for name in TIMED if name in made])


def main():
    options = parse_arguments()
    options.out.mkdir(parents=True, exist_ok=True)
    machine = Machine(options.program and options.program.resolve(), options.gpu)
    machine.deadline = time.monotonic() + options.seconds
    machine.batch = max(options.batch, 2)
    harness.PATIENCE_S = options.seconds
    report = Report(options.out, machine)
    if set(options.parts) == {"cpu"} or report.attempt("GPU", examine, report, machine):
        with tempfile.TemporaryDirectory(prefix="inferd-models-") as folder:
            check_all(report, machine, options, Path(folder))
    return report.finish()


if __name__ == "__main__":
    sys.exit(main())
