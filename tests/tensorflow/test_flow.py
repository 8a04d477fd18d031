"""Functions, branches, loops and lists: as TF 2 saves them, frozen, and as TF 1 spells them."""

import harness
import numpy as np
import pytest
import tensorflow as tf
from saved import (
    FROZEN,
    ROWS,
    Free,
    check,
    floats,
    freeze,
    ints,
    samples_of,
    save_function,
    written,
)

v1 = tf.compat.v1
STEPS = Free((5, 2))
MATRIX = np.random.default_rng(0).normal(0, 0.5, (4, 4)).astype(np.float32)
X = floats(ROWS, 4)
SEQUENCES = floats(ROWS, STEPS, 4)
FLAG = ints(Free((1, 2)))  # its length is the choice, so that the two samples differ


def choice(flag):
    return tf.shape(flag)[0]


def branches(x, flag):
    return tf.cond(choice(flag) > 1, lambda: (x @ MATRIX, x), lambda: (tf.tanh(x), x[:, :2]))


def nested_branches(x, flag):
    def inner():
        return tf.cond(tf.reduce_sum(x) > 0, lambda: x + 1, lambda: x - 1)

    return tf.cond(choice(flag) > 1, inner, lambda: 2 * inner())


def cases(x, flag):
    ways = [lambda: x + 1, lambda: x * 2, lambda: -x, lambda: x @ MATRIX]
    return [tf.switch_case(choice(flag) + shift, ways) for shift in (-2, 0, 2)]


def counted(x):
    return tf.while_loop(lambda i, h: i < 3, lambda i, h: (i + 1, tf.tanh(h @ MATRIX)), (0, x))[1]


def until_small(x):
    return tf.while_loop(
        lambda i, h: tf.reduce_max(tf.abs(h)) > 0.1, lambda i, h: (i + 1, h / 2), (0, x)
    )


def never_entered(x):
    return tf.while_loop(lambda i, h: i < -tf.shape(x)[0], lambda i, h: (i + 1, h + 1), (0, x))


def growing(x):
    return tf.while_loop(
        lambda i, h: i < 3,
        lambda i, h: (i + 1, tf.concat([h, h[:, -1:] * 2], 1)),
        (0, x),
        shape_invariants=(tf.TensorShape([]), tf.TensorShape([None, None])),
    )[1]


def nested_loops(x):
    def outer(i, h):
        inner = tf.while_loop(lambda k, g: k < i, lambda k, g: (k + 1, tf.sin(g) + x), (0, h))[1]
        return i + 1, tf.cond(i % 2 > 0, lambda: inner @ MATRIX, lambda: inner)

    return tf.while_loop(lambda i, h: i < 4, outer, (0, x))[1]


def loop_in_branch(x, flag):
    return tf.cond(choice(flag) > 1, lambda: counted(x), lambda: x)


def mapped(x):
    return tf.map_fn(lambda row: tf.nn.softmax(row) * 2, x)


def mapped_over_sizes(x):
    """What is computed on the way has another shape in each pass."""
    return tf.map_fn(lambda i: tf.reduce_sum(x[: i + 1], 0), tf.range(tf.shape(x)[0]), tf.float32)


def scanned(x):
    steps = tf.transpose(x, [1, 0, 2])
    states = tf.scan(lambda h, step: tf.tanh(h @ MATRIX + step), steps, steps[0])
    return tf.transpose(states, [1, 0, 2])


def scanned_backwards(x):
    return tf.scan(lambda h, step: h * 0.5 + step, tf.transpose(x, [1, 0, 2]), reverse=True)


def fill(array, more, element):
    step = lambda i, array: (i + 1, array.write(i, element(i, array)))  # noqa: E731
    return tf.while_loop(lambda i, array: more(i), step, (0, array))[1]


def stopped_early(x):
    array = tf.TensorArray(tf.float32, 5, element_shape=[4])
    rows = tf.shape(x)[0]
    return fill(array, lambda i: (i < 5) & (i < rows), lambda i, _: x[i]).stack()


def appended(x):
    array = tf.TensorArray(tf.float32, 0, dynamic_size=True)
    array = fill(array, lambda i: i < 2 * tf.shape(x)[0], lambda i, _: x * tf.cast(i, x.dtype))
    return array.stack(), array.size()


def joined(x):
    array = tf.TensorArray(tf.float32, 3, infer_shape=False, element_shape=[None, 4])
    return fill(array, lambda i: i < 3, lambda i, _: tf.tile(x, [i + 1, 1])).concat()


def read_back(x):
    array = tf.TensorArray(tf.float32, 5, clear_after_read=False).write(0, x).write(1, x + 1)
    step = lambda i, a: (i + 1, a.write(i, a.read(i - 1) + a.read(i - 2)))  # noqa: E731
    return tf.while_loop(lambda i, a: i < 5, step, (2, array))[1].gather([4, 2])


def scattered(x):
    array = tf.TensorArray(tf.float32, 4, clear_after_read=False)
    array = array.scatter([2, 0, 3, 1], tf.transpose(x))
    return array.stack(), array.read(3)


# A function, its inputs, and whether requests are merged.
FUNCTIONS = [
    (branches, [X, FLAG], False),
    (nested_branches, [X, FLAG], False),
    (cases, [X, FLAG], False),
    (counted, [X], True),
    (until_small, [X], False),
    (never_entered, [X], False),
    (growing, [X], True),
    (nested_loops, [X], True),
    (loop_in_branch, [X, FLAG], False),
    (mapped, [X], True),
    (mapped_over_sizes, [X], False),
    (scanned, [SEQUENCES], True),
    (scanned_backwards, [SEQUENCES], False),
    (stopped_early, [X], False),
    (appended, [X], False),
    (joined, [X], False),
    (read_back, [X], False),
    (scattered, [X], False),
]


def save_v1(folder, function, inputs, has_v2_flow=False):
    named = {f"x{i}": x for i, x in enumerate(inputs)}
    if not has_v2_flow:
        v1.disable_control_flow_v2()
    try:
        with v1.Session(graph=tf.Graph()) as session:
            given = {name: v1.placeholder(x.dtype, x.declared) for name, x in named.items()}
            results = tf.nest.flatten(function(*given.values()))
            session.run(v1.global_variables_initializer())
            outputs = {f"y{i}": y for i, y in enumerate(results)}
            v1.saved_model.simple_save(session, str(folder), given, outputs)
    finally:
        v1.enable_control_flow_v2()
    return samples_of(named)


def flow(folder, form, _name, function, inputs):
    if form == "tf1":
        return save_v1(folder, function, inputs)
    samples = save_function(folder, function, *inputs)
    if form == "frozen":
        freeze(folder)
    return samples


@pytest.mark.parametrize("form", ["tf2", "tf1", "frozen"])
@pytest.mark.parametrize("case", FUNCTIONS, ids=lambda case: case[0].__name__)
def test_control_flow(case, form):
    function, inputs, merged = case
    check(flow, form, function.__name__, function, inputs, merged=merged)


@pytest.mark.parametrize("form", ["tf2", "tf1", "frozen"])
def test_a_scan_carries_no_list(form):
    path, *_ = written(flow, form, "scanned", scanned, [SEQUENCES])
    assert "ListPut" not in harness.run("inspect", path).stdout


def training_switch(x):
    training = v1.placeholder_with_default(False, [], "training")
    mean = v1.get_variable("mean", [4])

    def train():
        with tf.control_dependencies([mean.assign(tf.reduce_mean(x, 0))]):
            return tf.nn.dropout(x, 0.5)

    return tf.cond(training, train, lambda: x - mean)


def test_the_side_for_training_is_never_looked_at():
    checked = check(flow, "tf1", "training", training_switch, [X])
    assert "If" not in checked.operators


def trained(folder, is_v2):
    """What is saved after training has the gradient, which changes the loops themselves."""

    def function(x):
        y = nested_loops(x * v1.get_variable("scale", [4]))
        v1.train.AdamOptimizer().minimize(tf.reduce_sum(y))
        return y

    return save_v1(folder, function, [X], is_v2)


@pytest.mark.parametrize("is_v2", [False, True])
def test_what_a_loop_keeps_for_its_gradient_is_left_out(is_v2):
    assert "ListPut" not in harness.run("inspect", check(trained, is_v2).path).stdout


def partitioned(x, picks):
    def table(name, shape, axis):
        return v1.get_variable(name, shape, partitioner=v1.fixed_size_partitioner(3, axis))

    rows = tf.gather(tf.convert_to_tensor(table("rows", [9000, 4], 0)), picks)
    return (x + rows) @ tf.convert_to_tensor(table("columns", [4, 200], 1))


def test_partitioned_variables():
    check(flow, "tf1", "partitioned", partitioned, [X, ints(ROWS, high=9000)])


def sharded(folder):
    module = tf.Module()
    module.weights = tf.Variable(tf.random.normal([4, 3000]))
    spec = tf.TensorSpec(X.declared, name="x")
    serve = tf.function(lambda x: x @ module.weights).get_concrete_function(spec)
    policy = tf.train.experimental.MaxShardSizePolicy(10_000)
    options = tf.saved_model.SaveOptions(experimental_sharding_callback=policy)
    tf.saved_model.save(module, str(folder), serve, options)
    return samples_of({"x": X})


def test_a_variable_cut_across_shards():
    assert len(list(check(sharded).path.glob("variables/*.data-*"))) > 3


def shapeless(folder):
    """Old graphs often declare no shape at all."""
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, None, "x")
        y = tf.nn.max_pool2d(tf.nn.conv2d(x, MATRIX.reshape(2, 2, 1, 4), 1, "SAME"), 2, 2, "VALID")
        tf.nn.softmax(tf.reshape(tf.nn.bias_add(y, MATRIX[0]), [-1, 4]) @ MATRIX)
    (folder / FROZEN).write_bytes(graph.as_graph_def().SerializeToString())
    return samples_of({"x": floats(ROWS, 2, 2, 1)})


def test_a_graph_with_no_shapes():
    assert "Transpose" not in check(shapeless, merged=None).operators


def guarded(x):
    with tf.control_dependencies([tf.debugging.assert_less(x, 10.0, message="too bright")]):
        return tf.identity(x) * 2


def guarded_in_a_loop(x):
    return tf.map_fn(guarded, x)


@pytest.mark.parametrize("form", ["tf2", "tf1"])
@pytest.mark.parametrize("function", [guarded, guarded_in_a_loop])
def test_an_assertion_refuses_a_request(function, form):
    path = check(flow, form, function.__name__, function, [X], merged=None).path
    with harness.Server(path, "--name", "m") as server:
        reply = server.try_infer("m", {"x0": np.full((2, 4), 11, np.float32)})
    assert reply.status == 400
    assert "too bright" in reply.error
