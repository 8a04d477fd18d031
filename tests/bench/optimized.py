"""The parts on files that ONNX Runtime's tools have optimized, or quantized to 4 bits."""

from argparse import Namespace
from contextlib import ExitStack
from dataclasses import replace

from tests import zoo
from tests.bench import runtimes, startup, timing
from tests.bench.contenders import Job, Start, raw_request, run_inferd, run_onnxruntime
from tests.bench.report import Findings, print_header, print_row

FUSED = ["minilm", "minilm_o2"]
FOUR_BITS = ["minilm_4bit", "minilm_4bit_int8"]
LENGTHS = [1, 16, 128]
MOST_SLOWDOWN = 1.05


def job_of(options: Namespace, name: str, cores: list[int], tokens: int) -> Job:
    job = runtimes.make_job(options, name, cores)
    cut = [{port: x[:, :tokens].copy() for port, x in tensors.items()} for tensors in job.inputs]
    return replace(job, inputs=cut)


def fused(options: Namespace, cores: list[int], findings: Findings) -> None:
    title = "MiniLM, plain and optimized, in inferd: latency in ms, 1 core"
    print_header(title, "Tokens", "plain", "optimized", "Times as long")
    for tokens in LENGTHS[1:]:
        jobs = {name: job_of(options, name, cores, tokens) for name in FUSED}
        with ExitStack() as stack:
            turns = {
                name: runtimes.prepare_turn(
                    options, run_inferd, job, runtimes.expected_answers(job), stack
                )
                for name, job in jobs.items()
            }
            plain, optimized = timing.interleave(turns, 3 * options.rounds).values()
        ratio = timing.speedup(plain, optimized)
        print_row(str(tokens), timing.summary(plain), timing.summary(optimized), f"{ratio:.3f}")
        measure = f"An optimized MiniLM's time over the plain one's, {tokens} tokens"
        findings.judge(measure, f"{MOST_SLOWDOWN}", f"{ratio:.3f}", ratio <= MOST_SLOWDOWN)


def four_bits(options: Namespace, cores: list[int], findings: Findings) -> None:
    contenders: dict[str, Start] = {"inferd": run_inferd, "onnxruntime": run_onnxruntime}
    for tokens in LENGTHS:
        jobs = [job_of(options, name, cores, tokens) for name in FOUR_BITS]
        title = f"4-bit weights, {tokens} token{'s' * (tokens > 1)}: latency in ms"
        _, ratios = runtimes.race(options, title, contenders, jobs)
        measure = f"4-bit MiniLM, {tokens} at a time, against ONNX Runtime: the least"
        findings.at_least(measure, 1, min(ratios["onnxruntime"]))
    startup.print_heading("4-bit weights: time to the first answer, and peak memory, 1 core")
    for name in FOUR_BITS:
        folder = options.zoo / name
        request = raw_request(name, zoo.samples(folder)[0])
        trials = startup.race(name, folder, request, folder, cores, options.rounds // 2)
        ours, theirs = trials[:, :, 1].max(0)
        findings.at_least(f"{name}: peak memory, against ONNX Runtime", 1, theirs / ours)
