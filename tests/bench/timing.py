"""Times contenders in turns, so that a change in the machine's speed falls on all of them."""

import itertools
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from tests.bench.contenders import Caller

INPUT_COUNT = 4
INDICES = itertools.cycle(range(1, INPUT_COUNT))

# A shared machine changes speed every second or so. With short turns, most rounds see one speed.
TURN_MS = 20


def settle() -> None:
    """Waits out the peers' idle threads, which spin, and would take a core from the next turn."""
    for _ in range(100):
        before = time.process_time()
        time.sleep(0.01)
        if time.process_time() - before < 0.001:
            return


def once(call: Caller, index: int) -> float:
    start = time.perf_counter()
    call(index)
    return 1000 * (time.perf_counter() - start)


def latency(callers: list[Caller]) -> float:
    """The median milliseconds of a few calls, once a first one has refilled the caches."""
    (call,) = callers
    call(0)
    times: list[float] = []
    while sum(times) < TURN_MS:
        times.append(once(call, next(INDICES)))
    return float(np.median(times))


def throughput(callers: list[Caller], seconds: float) -> float:
    """The milliseconds for each answer, with all callers at work."""
    counter = itertools.count()

    def work(call: Caller) -> int:
        done = 0
        while done < 2 or time.perf_counter() - start < seconds:
            call(next(counter) % INPUT_COUNT)
            done += 1
        return done

    start = time.perf_counter()
    with ThreadPoolExecutor(len(callers)) as pool:
        answers = sum(pool.map(work, callers))
    return 1000 * (time.perf_counter() - start) / answers


def interleave(turns: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, np.ndarray]:
    """Each one's result in each round. The order rotates, and a first round is thrown away."""
    names = list(turns)
    results: dict[str, list[float]] = {name: [] for name in names}
    for index in range(rounds + 1):
        first = index % len(names)
        for name in names[first:] + names[:first]:
            settle()
            results[name].append(turns[name]())
    return {name: np.array(values[1:]) for name, values in results.items()}


def summary(values: np.ndarray) -> str:
    """The median, and half of the interquartile range as a share of it."""
    low, median, high = np.percentile(values, [25, 50, 75])
    digits = 2 if median < 10 else 1 if median < 1000 else 0
    return f"{median:.{digits}f} ±{(high - low) / 2 / median:.0%}"


def speedup(ours: np.ndarray, theirs: np.ndarray) -> float:
    """Rounds are compared in pairs, which cancels slow drift."""
    return float(np.median(theirs / ours))
