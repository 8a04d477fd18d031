"""Times the host's CPU: from 1 core to all of them, in 8 and 16 bits, and beside ONNX Runtime."""

import json
import os
import sys
from pathlib import Path

from machine import HERE
from report import Skipped
from subjects import install

# The instructions that make each precision fast. Any one will do.
FLAGS = {"int8": {"avx512_vnni", "avx_vnni"}, "bf16": {"avx512_bf16"}}


def cpu_flags():
    return set(Path("/proc/cpuinfo").read_text().split())


def core_counts(most):
    return [*(1 << n for n in range((most - 1).bit_length())), most]


def time_inferd(machine, folder, small, row):
    """Each core has a client of its own."""
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[: row["cores"]]))
    options = [
        f"--cores={cores}",
        f"--clients={row['cores']}",
        f"--set=precision={row['precision']}",
    ]
    amount = ["--requests=4", "--length=4"] if small else ["--seconds=1", "--length=128"]
    result = machine.inferd("bench", folder, *options, *amount, "--json")
    assert result.returncode == 0, result.stderr
    row["inferd_per_second"] = json.loads(result.stdout)["requests_per_second"]
    return f"{row['inferd_per_second']:.1f} requests/s"


def time_narrow(machine, folder, small, row):
    wanted = FLAGS[row["precision"]]
    if not wanted & cpu_flags():
        raise Skipped(f"the CPU lacks {' and '.join(sorted(wanted))}")
    return time_inferd(machine, folder, small, row)


def time_onnx_runtime(machine, subject, rows):
    counts = [row["cores"] for row in rows]
    length, seconds = (4, 0.01) if subject.small else (128, 1)
    command = [sys.executable, HERE / "host_peer.py", subject.path, length, seconds, *counts]
    result = machine.run(command, {})
    assert result.returncode == 0, result.stderr
    found = json.loads(result.stdout)
    if "lacks" in found:
        raise Skipped(found["lacks"])
    for row, rate in zip(rows, found["per_second"], strict=True):
        row["onnx_runtime_per_second"] = rate
    return f"ONNX Runtime {found['version']}"


def format_row(row, first):
    rates = [row.get(key) for key in ("inferd_per_second", "onnx_runtime_per_second")]
    gain = rates[0] / first if rates[0] and first else None
    cells = [f"{each:14.2f}" if each else f"{'-':>14}" for each in (rates[0], gain, rates[1])]
    return f"{row['model']:10}{row['precision']:10}{row['cores']:6}{''.join(cells)}"


def benchmark_host(report, machine, subjects):
    most, tables = len(os.sched_getaffinity(0)), []
    report.facts["cpu_flags"] = sorted(cpu_flags() & {"avx2", "avx512f"}.union(*FLAGS.values()))
    for subject in subjects:
        path = subject.path
        folder = install(path, path.with_name(f"{subject.name}-host"), {"devices": ["cpu"]})
        counts = core_counts(most) if subject is subjects[0] else sorted({1, most})
        plain = [{"model": subject.name, "precision": "fp32", "cores": n} for n in counts]
        narrow = [{"model": subject.name, "precision": each, "cores": 1} for each in FLAGS]
        for row in plain + narrow:
            name = f"cpu {subject.name} {row['precision']} {row['cores']}"
            timer = time_inferd if row["precision"] == "fp32" else time_narrow
            report.attempt(name, timer, machine, folder, subject.small, row)
        ends = [row for row in plain if row["cores"] in (1, most)]
        report.attempt(f"ONNX Runtime {subject.name}", time_onnx_runtime, machine, subject, ends)
        tables.append(plain + narrow)
    report.facts["cpu"] = [row for rows in tables for row in rows]
    report.say("\nRequests a second on the CPU, and their ratio to those of fp32 on one core.")
    report.say(f"{'model':10}{'precision':10} cores{'inferd':>14}{'ratio':>14}{'ONNX Runtime':>14}")
    for rows in tables:
        for row in rows:
            report.say(format_row(row, rows[0].get("inferd_per_second")))
