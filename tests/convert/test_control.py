"""Branches, loops, tensor lists and variables."""

import numpy as np
import pytest

import delegant
from convert.checks import assert_matches, converter_of, ops_of
from delegant_convert import TFLiteConverter

RNG = np.random.default_rng(0)
INPUT, STATE = (RNG.normal(0, 0.5, shape).astype(np.float32) for shape in ((2, 3), (3, 3)))


def branches(tf, x, n):
    choices = [lambda: x + 1, lambda: x[:1] * 2, lambda: tf.cond(n > 3, lambda: x, lambda: tf.zeros([1, 2]))]
    return [tf.switch_case(n, choices), tf.cond(tf.reduce_sum(x) > 0, lambda: -x, lambda: x * x)]


def nested_loops(tf, x, n):
    def outer(i, total):
        return i + 1, tf.while_loop(lambda j, t: j < i, lambda j, t: (j + 2, t * 0.9 + x), (0, total))[1]

    return list(tf.while_loop(lambda i, _: i < n, outer, (0, x)))


def swapping(tf, x, n):
    state = (0, x, -x, x)
    return list(tf.while_loop(lambda i, *_: i < n + 40, lambda i, a, b, c: (i + 1, b, a, a * 0.5), state))


def growing(tf, x, n):
    shapes = (tf.TensorShape([]), tf.TensorShape([None, 2]))
    return tf.while_loop(
        lambda i, _: i < n, lambda i, y: (i + 1, tf.concat([y, -y[-1:]], 0)), (0, x), shapes
    )[1]


def growing_list(tf, x, n):
    def collect(count):
        state = (0, tf.TensorArray(tf.float32, 0, dynamic_size=True, element_shape=[2]))
        step = lambda i, items: (i + 1, items.write(i, x[0] * tf.cast(i, tf.float32)))  # noqa: E731
        return tf.while_loop(lambda i, _: i < count, step, state)[1]

    return [collect(n + 1).stack(), collect(3).concat(), collect(40).stack()]


def mapping(tf, x, n):
    return [tf.map_fn(tf.sin, x), tf.scan(lambda a, b: a * b, x), tf.foldl(tf.subtract, x)]


def counter_as_axis(tf, x, n):
    step = lambda i, y: (i + 1, tf.reverse(y, [i % 2]) * 0.9 + x)  # noqa: E731
    return tf.while_loop(lambda i, _: i < 35, step, (0, x))[1]


@pytest.mark.parametrize("is_open", [False, True], ids=["fixed", "open"])
@pytest.mark.parametrize(
    "function", [branches, nested_loops, swapping, growing, growing_list, mapping, counter_as_axis]
)
def test_control_flow_matches_tensorflow(tf, function, is_open):
    x = RNG.normal(size=(3, 2)).astype(np.float32)
    content = converter_of(tf, lambda x, n: function(tf, x, n), x, np.int32(0), is_open=is_open).convert()
    for n in np.arange(0, 6, 1 if function is branches else 5, np.int32):
        assert_matches(content, [x := -x, n], function(tf, tf.constant(x), tf.constant(n)))


def recurrence(tf, x):
    return tf.scan(lambda h, step: tf.tanh(step @ INPUT + h @ STATE), x, tf.zeros([1, 3]))


@pytest.mark.parametrize(("steps", "in_loop"), [(32, None), (36, 6), (67, 6), (256, 16)])
def test_a_long_loop_is_kept_and_takes_several_steps_at_a_time(tf, steps, in_loop):
    x = RNG.normal(size=(steps, 1, 2)).astype(np.float32)
    content = converter_of(tf, lambda x: recurrence(tf, x), x).convert()
    assert_matches(content, [x], recurrence(tf, tf.constant(x)))
    assert ("WHILE" in ops_of(content)) == bool(in_loop)
    if in_loop:
        body = delegant.read_model(content).subgraphs[1]
        assert len(body.inputs) == 4  # One counter, the state, the results and the weighted inputs.
        counted = ("FULLY_CONNECTED", "GATHER", "DYNAMIC_UPDATE_SLICE")
        assert [ops_of(content, 1).count(op) for op in counted] == [in_loop, 1, 1]


def test_version_1_frames(tf, v1):
    v1.disable_control_flow_v2()
    try:
        x, n = v1.placeholder(tf.float32, [40, 1, 2]), v1.placeholder(tf.int32, [])
        outputs = [recurrence(tf, x), nested_loops(tf, x, n)[1], v1.cond(n > 2, lambda: x + 1, lambda: x * x)]
    finally:
        v1.enable_control_flow_v2()
    assert {"Switch", "Enter", "TensorArrayV3"} <= {op.type for op in x.graph.get_operations()}
    with v1.Session() as session:
        content = TFLiteConverter.from_session(session, [x, n], outputs).convert()
        for count in (1, 4):
            inputs = [RNG.normal(size=(40, 1, 2)).astype(np.float32), np.int32(count)]
            assert_matches(content, inputs, session.run(outputs, dict(zip((x, n), inputs, strict=True))))


def test_only_a_variable_that_is_written_stays_one(tf):
    total, rate = tf.Variable([1.0, 2.0]), tf.Variable(2.0)

    def accumulate(x):
        tf.debugging.assert_positive(x)
        before = total * rate
        tf.while_loop(lambda i: i < x[0], lambda i: (total.assign_add(x)[0] * 0 + i + 1,), (0.0,))
        return [before, total + 0]

    x = np.float32([2, 3])
    content = converter_of(tf, accumulate, x).convert()
    assert ops_of(content).count("VAR_HANDLE") == 1
    assert_matches(content, [x], [*np.float32([[2, 4], [5, 8]])], then=[*np.float32([[10, 16], [9, 14]])])
