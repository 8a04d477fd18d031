"""With an absurd index, axis, size, rank or attribute, an operator answers or refuses.

This has most force under the sanitizers. Each case spoils one thing in a case that is valid.
The first case of each operator is left whole, and must get its answer.
"""

import os
from dataclasses import replace

import numpy as np
import pytest
from differential import Trial, load_error, trial_server  # noqa: F401
from tensor_cases import CASES, LEAST, MOST

# No size here is small enough to be granted and yet large enough to take long.
ABSURD = [LEAST, LEAST // 2, -(2**40), -9, -2, -1, 0, 1, 2, 9, 2**40, 2**62, MOST]
COUNT = int(os.environ.get("EXTREME_CASES", "300"))

rng = np.random.default_rng(5)


def spoil_values(array):
    array = np.array(array)
    if array.size > 0:
        array.flat[rng.integers(array.size)] = rng.choice(ABSURD)
    return array


def spoil_shape(array):
    shapes = [(), (0,), (array.size + 1,), (1, *array.shape[:4]), (*array.shape[1:], 0)]
    return np.resize(array, shapes[rng.integers(len(shapes))])


def spoil(valid):
    inputs, attributes = list(valid.inputs), dict(valid.attributes)
    numeric = [key for key, value in attributes.items() if np.asarray(value).dtype == np.int64]
    index = rng.choice([i for i, x in enumerate(inputs) if x is not None])
    if numeric and rng.random() < 0.4:
        key = rng.choice(numeric)
        attributes[key] = spoil_values(attributes[key]).tolist()
    elif inputs[index].dtype == np.int64 and rng.random() < 0.7:
        inputs[index] = spoil_values(inputs[index])
    else:
        inputs[index] = spoil_shape(inputs[index])
    return replace(valid, inputs=inputs, attributes=attributes)


def spoiled_trials():
    # Those whose arguments say where to read and write.
    has_arguments = [c for c in CASES if c.refused is None and c.op != "Cast"]
    has_arguments = [
        c
        for c in has_arguments
        if c.attributes or any(x is not None and x.dtype == np.int64 for x in c.inputs[1:])
    ]
    ops = sorted({c.op for c in has_arguments})
    return [
        Trial(
            op,
            [next(c for c in has_arguments if c.op == op)]
            + [
                spoil(rng.choice([c for c in has_arguments if c.op == op]))
                for _ in range(COUNT // len(ops))
            ],
        )
        for op in ops
    ]


@pytest.mark.parametrize("trial", spoiled_trials(), ids=str)
def test_absurd_arguments(trial, trial_server):  # noqa: F811
    for name, each, form, turn in trial.variants():
        if turn == 0:
            each.check(trial_server, None, name, form)
            continue
        reply = trial_server.try_infer(name, each.feeds(form))
        assert reply.status in (200, 400, 404, 413), (name, str(each), reply.body)
        if reply.status == 404:
            assert "node 'subject'" in load_error(trial_server, name), (name, str(each))
