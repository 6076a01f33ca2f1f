"""Random graphs, made of the patterns that the passes look for, keep their results."""

import os
import random

import numpy as np
import pytest

from convert.checks import assert_matches
from delegant_convert import TFLiteConverter

SEEDS = int(os.environ.get("DELEGANT_CONVERT_SEEDS", "25"))


def random_network(tf, x, seed):
    """Each step takes a tensor of rank 4, and may reach back to an earlier one."""
    pick, rng, made = random.Random(seed), np.random.default_rng(seed), [x]

    def weights(*shape):
        return rng.normal(0, 0.5, shape).astype(np.float32)

    def constant(x):
        shapes = [(), (1,), x.shape[3:], (1, 1, 1, x.shape[3]), (x.shape[2], 1), x.shape[1:]]
        return pick.choice([weights(*pick.choice(shapes)) + 2, weights(*pick.choice(shapes)), 1.0, 0.0, 6.0])

    def earlier(x):
        return pick.choice([other for other in made if other.shape[1:] == x.shape[1:]])

    def convolution(x):
        taps, stride, rate = pick.randint(1, 3), *pick.choice([(1, 1), (1, 1), (2, 1), (1, 2)])
        x = tf.pad(x, [[0, 0], *(pick.choices(range(3), k=2) for _ in range(2)), [0, 0]])
        padding = "VALID" if min(x.shape[1:3]) > taps * rate else "SAME"
        kernel, strides = weights(taps, taps, x.shape[3], pick.randint(1, 2)) / taps, [1, stride, stride, 1]
        if pick.random() < 0.3:
            return tf.nn.depthwise_conv2d(x, kernel, strides, padding, dilations=[rate, rate])
        return tf.nn.conv2d(x, kernel, strides, padding, dilations=rate)

    def dense(x):
        rows = tf.reshape(x, [-1, x.shape[3]]) @ weights(x.shape[3], 4)
        return tf.reshape(
            rows, [tf.shape(x)[0], *pick.choice([(*x.shape[1:3], 4), (x.shape[1], x.shape[2] * 2, 2)])]
        )

    def loop(x):
        state, steps = weights(x.shape[3], x.shape[3]) / 4, pick.choice([2, 34, 37])
        items = tf.stack([x, earlier(x)] * (steps // 2) + [x] * (steps % 2))
        weighted = weights(x.shape[3], x.shape[3])
        results = tf.scan(lambda h, item: tf.tanh(item @ weighted + h @ state), items, tf.zeros_like(x))
        return results[pick.choice([-1, 1])]

    steps = [
        *[convolution, dense, tf.nn.relu, tf.nn.relu6, lambda x: x * constant(x), lambda x: x + constant(x)]
        * 3,
        tf.tanh,
        tf.negative,
        loop,
        lambda x: x - constant(x),
        lambda x: constant(x) - x,
        lambda x: x / (np.abs(constant(x)) + 1),
        lambda x: tf.maximum(x, constant(x)),
        lambda x: tf.minimum(x, constant(x)),
        lambda x: x + earlier(x),
        lambda x: tf.tanh(x) * earlier(x),
        lambda x: x + tf.ones_like(x) * constant(x),
        lambda x: tf.nn.relu(x) + constant(x) * tf.nn.relu(-x),
        lambda x: tf.transpose(x, [0, *pick.sample([1, 2, 3], 3)]),
        lambda x: tf.transpose(x, [0, *pick.sample([1, 2, 3], 3)]),
        lambda x: tf.reshape(x, [-1, *pick.sample(list(x.shape[1:]), 3)]),
        lambda x: x[:, :: pick.choice([1, -1, 2]), : pick.randint(1, 9)],
        lambda x: tf.nn.max_pool2d(x, 2, 1, "SAME"),
        lambda x: tf.nn.conv_transpose(
            x, weights(1, 1, 2, x.shape[3]), [tf.shape(x)[0], *x.shape[1:3], 2], 1
        ),
    ]
    for _ in range(14):
        made.append(pick.choice(steps)(made[-1]))
    return [made[-1], *pick.sample(made, pick.randint(0, 2))]


@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_random_network_matches_tensorflow(tf, seed):
    x = np.random.default_rng(seed).normal(size=(1 + seed % 3, 4, 4, 3)).astype(np.float32)
    function = tf.function(lambda x: random_network(tf, x, seed), autograph=False)
    traced = function.get_concrete_function(tf.TensorSpec([None if seed % 2 else len(x), 4, 4, 3]))
    assert_matches(TFLiteConverter.from_concrete_functions([traced]).convert(), [x], traced(x))
