"""Times ResNet-50 and MiniLM beside eager PyTorch. Missing a target fails nothing."""

import json
import sys

from machine import HERE
from report import Skipped
from subjects import install, of_one_shape, on_gpu

TIMED = ("resnet50", "minilm")

# On an H100: the batch, and how many times PyTorch's speed inferd should have.
TARGETS = {1: 3.0, 64: 1.3}


def time_inferd(machine, subject, precision, batch, small, row):
    subject = of_one_shape(subject, batch)
    config = {**on_gpu(machine, subject, precision), "gpu_check": False}
    folder = subject.path.with_name(f"{subject.name}-{precision}-{batch}")
    amount = "--requests=1" if small else "--seconds=1"
    result = machine.inferd(
        "bench", install(subject.path, folder, config), f"--batch={batch}", amount, "--json"
    )
    assert result.returncode == 0, result.stderr
    row["inferd_ms"] = json.loads(result.stdout)["latency_us"]["p50"] / 1e3
    return f"{row['inferd_ms']:.3f} ms"


def time_pytorch(machine, rows):
    cases = json.dumps([[row["model"], row["precision"], row["batch"]] for row in rows])
    result = machine.run([sys.executable, HERE / "peer.py", f"cuda:{machine.gpu}", cases], {})
    lines = [json.loads(line) for line in result.stdout.splitlines() if line.startswith("{")]
    for row, line in zip(rows, lines, strict=False):
        row.update(line)
    assert result.returncode == 0, result.stderr
    if reasons := sorted({line["lacks"] for line in lines if "lacks" in line}):
        raise Skipped("; ".join(reasons))
    return f"PyTorch {lines[0]['pytorch']}"


def format_row(row):
    times = [row.get(key) for key in ("inferd_ms", "pytorch_ms", "pytorch_resident_ms")]
    line = f"{row['model']:10}{row['precision']:10}{row['batch']:6}"
    line += "".join(f"{ms:12.3f}" if ms else f"{'-':>12}" for ms in times)
    if times[0] and times[1]:
        ratio, target = times[1] / times[0], TARGETS[row["batch"]]
        line += f"{ratio:8.2f}x  {'meets' if ratio >= target else 'MISSES'} {target}x"
    return line


def benchmark(report, machine, subjects, small):
    rows = [
        {"model": name, "precision": precision, "batch": batch}
        for batch in TARGETS
        for name in TIMED
        for precision in subjects.get(name, ())
    ]
    if not rows:
        return
    report.facts["speed"] = rows
    end = machine.deadline
    machine.deadline -= machine.seconds_left * 0.6
    report.attempt("speed of PyTorch", time_pytorch, machine, rows)
    machine.deadline = end
    for row in rows:
        name, precision, batch = row["model"], row["precision"], row["batch"]
        arguments = machine, subjects[name][precision], precision, batch, small, row
        report.attempt(f"speed {name} {precision} {batch}", time_inferd, *arguments)
    report.say("\nMedian ms from host memory to host memory. 'resident' is PyTorch with no copies.")
    report.say(f"{'model':10}{'precision':10} batch{'inferd':>12}{'PyTorch':>12}{'resident':>12}")
    for row in rows:
        report.say(format_row(row))
