"""Each rule gives TensorFlow's results, whether or not the batch size is known."""

import numpy as np
import pytest

import delegant
from convert.checks import assert_matches, converter_of, ops_of
from delegant_convert import ConverterError

RNG = np.random.default_rng(0)


def weights(*shape):
    return RNG.normal(size=shape).astype(np.float32)


def ints(tf, x):
    return tf.cast(x * 9, tf.int32)


W, KERNEL, DEPTHWISE, BATCHED = weights(4, 5), weights(2, 2, 4, 3), weights(3, 3, 4, 2), weights(6, 4, 2)

# Each takes an input of shape [batch, 6, 4, 4].
GROUPS = {
    "unary": lambda tf, x: [
        *(f(x) for f in (tf.abs, tf.math.ceil, tf.cos, tf.sin, tf.exp, tf.floor, tf.negative)), tf.round(x),
        tf.sign(x),
        *(f(x) for f in (tf.math.erf, tf.math.erfc, tf.math.expm1, tf.sinh, tf.cosh, tf.nn.l2_loss)),
        tf.square(x), *(f(tf.abs(x) + 0.001) for f in (tf.math.log, tf.math.log1p, tf.sqrt, tf.math.rsqrt)),
        tf.math.reciprocal(x), *(f(tf.tanh(x)) for f in (tf.tan, tf.asin, tf.acos)),
        *(f(tf.round(x + 0.4) / tf.round(x)) for f in (tf.math.is_nan, tf.math.is_inf, tf.math.is_finite)),
    ],
    "activations": lambda tf, x: [
        tf.nn.log_softmax(x), tf.nn.softmax(x, 1), tf.nn.leaky_relu(x, 1.5), tf.nn.gelu(x),
        tf.nn.gelu(x, True), x * tf.nn.relu6(x + 3) / 6, tf.clip_by_value(x, -1, 1), tf.maximum(x, 0.1 * x),
        tf.nn.softplus(x * 50), tf.nn.relu(ints(tf, x)), tf.nn.l2_normalize(x, -1), tf.nn.lrn(x, 1),
        tf.nn.crelu(x), x * tf.nn.relu6(x + 3) / 5,
    ],
    "binary": lambda tf, x: [
        x - W[:, 0], W[:, 0] - x, x / 3, x // 0.7, x % 0.7, x**3, tf.abs(x) ** x, tf.atan2(x, x[:, :1]),
        tf.math.squared_difference(x, 1.0), tf.add_n([x, x * x, x]), tf.math.divide_no_nan(x, tf.round(x)),
        tf.math.xlogy(tf.nn.relu(x), x), ints(tf, x) // 4, ints(tf, x) % -4,
        tf.bitwise.bitwise_xor(ints(tf, x), 5), tf.bitwise.right_shift(ints(tf, x), 1),
        (x > 0) & (x <= 1) | ~(x >= -1), tf.where(x < 0, x, 2.0),
        tf.compat.v1.where(x[:, 0, 0, 0] > 0, x, -x), tf.bitcast(x, tf.int32), tf.cast(x, tf.int64) + 2**40,
        tf.raw_ops.Bucketize(input=x, boundaries=[-1.0, 0.5]), x * tf.cast(tf.shape(x)[1] / 4, tf.float32),
    ],
    "types that kernels lack": lambda tf, x: [
        (pixels := tf.cast(ints(tf, x) + 100, tf.uint8)) * 3 - 7, pixels // 3 > 33, tf.reduce_sum(pixels, 1),
        tf.abs(tf.cast(ints(tf, x), tf.int8)), *tf.split(x > 0, 2, 1), *tf.split(x > 0, [1, 3], 2),
        *tf.unstack(wide := tf.cast(x * 3, tf.int64), axis=2), tf.abs(wide), tf.argmin(wide, 1),
        tf.transpose(tf.maximum((x + 1) * 0.0, W[:, 0]) + 1),
    ],
    "reductions": lambda tf, x: [
        tf.reduce_sum(x, [1, -1]), tf.reduce_mean(x), tf.reduce_max(x, 2, True), tf.reduce_min(x, 0),
        tf.reduce_prod(x, -1), tf.reduce_any(x > 1, 1), tf.reduce_all(x < 1, 3), tf.argmax(x, 1),
        tf.argmin(x, -1, tf.int32), tf.cumsum(x, 1, True, True), tf.math.reduce_std(x, 1),
        tf.reduce_logsumexp(x, 2), tf.reduce_sum(x, []), *tf.math.top_k(x, 2), tf.sort(x, 1), tf.argsort(x),
    ],
    "movement": lambda tf, x: [
        tf.transpose(x), tf.reshape(x, [tf.shape(x)[0], -1, 2]), tf.squeeze(x[:, :1], 1),
        tf.concat([x, -x], -2), tf.stack([x, -x], 1), *tf.unstack(x, axis=2), *tf.split(x, [1, -1], 1),
        *tf.split(x, 2, -1), tf.shape(x), tf.size(x), tf.rank(x),
        tf.pad(x, [[0, 1], [1, 2], [0, 0], [0, 1]], constant_values=2), tf.zeros_like(x),
        tf.pad(x, [[0, 0], [1, 2], [2, 1], [0, 0]], "REFLECT"), tf.tile(x, [1, 2, 1, 2]),
        tf.reverse(x, [1, 3]), tf.broadcast_to(x[:, :1], tf.shape(x)), tf.range(tf.shape(x)[0]),
        tf.roll(x, [1, -7], [1, 2]), x, tf.linalg.band_part(x, 1, 0), tf.linalg.diag(x),
        tf.linalg.set_diag(x, x[..., 0]), tf.repeat(x, 2, 1),
        tf.reverse_sequence(x, tf.fill(tf.shape(x)[:1], 3), 1), tf.stack([x > 0, x > 1]), tf.constant(W),
    ],
    "indexing": lambda tf, x: [
        x[:, 1:5:2, None, ..., -1], x[:, ::-1], x[-1], x[..., None],
        tf.slice(x, [0, 1, 0, 2], [-1, 2, -1, 1]), tf.gather(x, [[3, 0]], axis=2),
        tf.gather(x, tf.argmax(x, -1), batch_dims=3), tf.gather_nd(x, [[0, 5]]),
        tf.one_hot(ints(tf, x), 3, axis=1), tf.scatter_nd([[2], [0]], x[0, :2], [3, 4, 4]),
        tf.tensor_scatter_nd_update(x, [[0, 1]], -x[:1, 0]), tf.tensor_scatter_nd_add(x, [[0, 1]], x[:1, 0]),
        tf.math.unsorted_segment_max(x[0], [0, 1, 0, 1, 1, 0], 2),
        tf.math.segment_sum(x[0], [0, 0, 1, 1, 2, 2]), tf.nn.embedding_lookup(W, ints(tf, x) % 4),
        x[:, ints(tf, x)[0, 0, 0, 0] % 6],
    ],
    "sizes that depend on data": lambda tf, x: [
        tf.where(x > 1), tf.boolean_mask(x, x > 1), *tf.unique(ints(tf, x)[0, 0, 0]),
        tf.image.non_max_suppression(tf.cumsum(tf.abs(x[0, :, 0]), 1), x[0, :, 1, 0], 4, 0.1),
    ],
    "products": lambda tf, x: [
        x @ W, tf.matmul(x, x, True), tf.matmul(x, W.T, transpose_b=True), x @ BATCHED, W.T @ x[0, 0],
        tf.tensordot(x, BATCHED, [[1, 2], [0, 1]]), tf.einsum("abcd,bde->aecb", x, BATCHED),
        tf.einsum("abcd->db", x), tf.einsum("...cd,...ed->...ec", x, x), tf.einsum("abcd,abcd->a", x, x),
        tf.einsum("de,abcd->ea", W, x),
    ],
    "windows": lambda tf, x: [
        tf.nn.conv2d(x, KERNEL, 1, [[0, 0], [2, 0], [1, 1], [0, 0]]),
        tf.nn.atrous_conv2d(x, KERNEL, 2, "SAME"), tf.nn.depthwise_conv2d(x, DEPTHWISE, [1, 2, 2, 1], "SAME"),
        tf.nn.conv2d(x, x[0, :2, :2, :, None], 1, "SAME"),
        tf.nn.max_pool2d(x, 2, 1, [[0, 0], [1, 0], [0, 1], [0, 0]]), tf.nn.space_to_depth(x, 2),
        tf.nn.depth_to_space(x, 2), tf.compat.v1.image.resize_bilinear(x, [9, 3], True),
        tf.image.resize(x, [4, 7]), tf.image.resize(x, [4, 7], "nearest"),
        tf.space_to_batch(x, [2, 2], [[0, 0], [1, 1]]),
        tf.image.extract_patches(x, [1, 2, 3, 1], [1, 2, 1, 1], [1] * 4, "SAME"), tf.abs(tf.signal.rfft(x)),
        tf.raw_ops.MaxPoolV2(input=x, ksize=[1, 2, 2, 1], strides=[1] * 4, padding="VALID"),
        tf.math.imag(tf.signal.rfft2d(x)), tf.signal.frame(x, 3, 2, axis=1),
    ],
    "fake quantization": lambda tf, x: [
        tf.quantization.fake_quant_with_min_max_args(x, -1, 2),
        tf.quantization.fake_quant_with_min_max_vars(x, -1.1, 1.3, 4, narrow_range=True),
        tf.quantization.fake_quant_with_min_max_vars_per_channel(x, -abs(W[:, 0]), abs(W[:, 1])),
        x @ tf.quantization.fake_quant_with_min_max_args(W, -1, 1, 3),
    ],
}  # fmt: skip


@pytest.mark.parametrize("is_open", [False, True], ids=["fixed", "open"])
@pytest.mark.parametrize("name", GROUPS)
def test_ops_match_tensorflow(tf, name, is_open):
    x = np.random.default_rng(1).normal(size=(2, 6, 4, 4)).astype(np.float32)
    content = converter_of(tf, lambda x: GROUPS[name](tf, x), x, is_open=is_open).convert()
    assert_matches(content, [x], GROUPS[name](tf, tf.constant(x)))


def test_channels_first_costs_one_transposition_at_each_end(tf):
    def network(x, layout):
        x = tf.nn.relu(tf.nn.bias_add(tf.nn.conv2d(x, KERNEL, 1, "SAME", layout), W[0, :3], layout))
        return tf.nn.max_pool2d(x, 2, 2, "VALID", layout)

    x = weights(1, 4, 6, 6)
    content = converter_of(tf, lambda x: network(x, "NCHW"), x).convert()
    assert ops_of(content) == ["TRANSPOSE", "CONV_2D", "MAX_POOL_2D", "TRANSPOSE"]
    assert_matches(content, [x], tf.transpose(network(x.transpose(0, 2, 3, 1), "NHWC"), [0, 3, 1, 2]))


@pytest.mark.parametrize(
    ("function", "version"),
    [
        (lambda tf, x: tf.nn.depthwise_conv2d(x, DEPTHWISE, [1] * 4, "SAME"), 1),
        (lambda tf, x: tf.nn.depthwise_conv2d(x, DEPTHWISE, [1] * 4, "SAME", dilations=[2, 2]), 2),
        (lambda tf, x: tf.reshape(x, [-1, 4]) @ W, 1),
        (lambda tf, x: x @ W, 5),
        (lambda tf, x: tf.compat.v1.image.resize_bilinear(x, [3, 3]), 1),
        (lambda tf, x: tf.image.resize(x, [3, 3]), 3),
    ],
)
def test_an_op_has_the_lowest_version_that_knows_its_options(tf, function, version):
    content = converter_of(tf, lambda x: function(tf, x), weights(1, 6, 6, 4)).convert()
    assert delegant.read_model(content).subgraphs[0].nodes[-1].version == version


def test_equal_weights_are_stored_once(tf):
    large = weights(64, 64)
    content = converter_of(tf, lambda x: tf.tanh(x @ large) @ large.copy(), weights(1, 64)).convert()
    assert large.nbytes < len(content) < 1.2 * large.nbytes


def test_a_table_of_words_is_kept(tf):
    table = tf.lookup.StaticHashTable(
        tf.lookup.KeyValueTensorInitializer(["né", "b"], np.array([4, 7], np.int64)), -1
    )
    converter = converter_of(tf, table.lookup, tf.constant(["", "", ""]))
    assert_matches(converter.convert(), [np.array([b"b", "né".encode(), b"c"], object)], np.array([7, 4, -1]))


def test_a_type_that_no_kernel_takes_is_refused(tf):
    with pytest.raises(ConverterError, match=r"TANH.*FLOAT64"):
        converter_of(tf, lambda x: tf.tanh(x), np.ones(2)).convert()


def test_a_setting_that_no_builtin_has_names_its_node(tf):
    converter = converter_of(tf, lambda x: tf.linalg.diag(x, k=1, name="above"), weights(3))
    with pytest.raises(ConverterError, match=r"'above' \(MatrixDiagV3\).*main diagonal"):
        converter.convert()
