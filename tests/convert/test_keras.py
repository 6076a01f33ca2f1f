"""Keras layers of both generations give the same results in LiteRT and here as in Keras."""

import numpy as np
import pytest

from convert.checks import assert_matches, ops_of, randomize
from delegant_convert import TFLiteConverter


def merged(L, x, *branches):
    return L.Concatenate()([L.Flatten()(branch(x)) for branch in branches])


def chain(*layers):
    def apply(x):
        for layer in layers:
            x = layer(x)
        return x

    return apply


def encoder(L, x, **settings):
    x = L.LayerNormalization()(x + L.MultiHeadAttention(2, 4)(x, x, **settings))
    return L.LayerNormalization(epsilon=1e-6)(x + L.Dense(8)(L.Dense(16, "gelu")(x)))


def tokens(L, x, **settings):
    return L.Embedding(10, 8, **settings)(x)


IMAGE, SEQUENCE, OPEN, TOKENS = (9, 8, 4), (6, 8), (None, 8), (6,)
ACTIVATIONS = "elu selu softplus softsign swish gelu tanh sigmoid hard_sigmoid exponential mish softmax"

MODELS = {
    "convolutions": (IMAGE, lambda L, x: merged(
        L, x, L.Conv2D(3, 3, 2, "same"), L.Conv2D(6, (1, 3), groups=2), L.Conv2D(8, 3, groups=4),
        L.DepthwiseConv2D(3, depth_multiplier=2), L.SeparableConv2D(3, 3, padding="same"),
        L.Conv2D(3, 3, dilation_rate=(2, 3), padding="same"), L.DepthwiseConv2D(3, dilation_rate=2),
        L.Conv2DTranspose(3, 3, 2, "same", activation="relu"), L.Conv2DTranspose(3, 2, 3),
    )),
    "images": (IMAGE, lambda L, x: merged(
        L, x, L.MaxPooling2D(3, 2, "same"), L.AveragePooling2D(3, 2, "same"), L.GlobalMaxPooling2D(),
        L.GlobalAveragePooling2D(), L.UpSampling2D(), L.UpSampling2D(interpolation="bilinear"),
        L.Cropping2D(((1, 2), (0, 1))), L.ZeroPadding2D(), L.Resizing(5, 5), L.Permute((3, 1, 2)),
        L.Rescaling(0.5, -1), L.CenterCrop(4, 4), L.RandomFlip(), L.Dropout(0.5),
    )),
    "one dimension": (SEQUENCE, lambda L, x: merged(
        L, x, L.Conv1D(3, 3, activation="relu"), L.Conv1D(3, 2, dilation_rate=2, padding="causal"),
        L.SeparableConv1D(3, 3), L.DepthwiseConv1D(3), L.Conv1DTranspose(3, 3, 2), L.MaxPooling1D(),
        L.AveragePooling1D(2), L.UpSampling1D(), L.GlobalAveragePooling1D(),
    )),
    "three dimensions": ((4, 5, 4, 2), lambda L, x: merged(
        L, x, L.Conv3D(3, 2, activation="relu"), L.Conv3DTranspose(2, 2, 2), L.MaxPooling3D(),
        L.AveragePooling3D(3, 2, "same"), L.TimeDistributed(L.Conv2D(2, 3)), L.ConvLSTM2D(2, 3),
    )),
    "activations": (SEQUENCE, lambda L, x: merged(
        L, x, *map(L.Activation, ACTIVATIONS.split()), L.PReLU(), L.LeakyReLU(), L.ReLU(2.5),
        L.ReLU(6, 0.1, 0.5),
    )),
    "normalizations": (IMAGE, lambda L, x: merged(
        L, x, L.BatchNormalization(), L.BatchNormalization(1), L.LayerNormalization(),
        L.LayerNormalization([1, 3]), L.GroupNormalization(2), L.UnitNormalization(),
        L.Normalization(mean=[1, 2, 3, 4], variance=[4, 3, 2, 1]),
    )),
    "encoder": (SEQUENCE, encoder),
    "causal encoder of any length": (OPEN, lambda L, x: encoder(L, x, use_causal_mask=True)),
    "masked encoder": (TOKENS, lambda L, x: L.GlobalAveragePooling1D()(
        encoder(L, tokens(L, x, mask_zero=True))
    )),
    "attention": (SEQUENCE, lambda L, x: L.Attention(use_scale=True)([x, x]) + L.AdditiveAttention()([x, x])),
    "recurrent": (SEQUENCE, lambda L, x: merged(
        L, x, L.GRU(3, reset_after=False, go_backwards=True), L.SimpleRNN(3),
        L.Bidirectional(L.LSTM(3, return_sequences=True)),
    )),
    "masked recurrent": (TOKENS, lambda L, x: L.GRU(3)(tokens(L, x, mask_zero=True))),
    "recurrent of any length": (OPEN, lambda L, x: L.Bidirectional(L.RNN(L.LSTMCell(3), True))(
        L.Masking()(x)
    )),
    "long recurrent": ((37, 2), lambda L, x: L.GRU(2)(L.LSTM(3, return_sequences=True)(x))),
    "images of any size": ((None, None, 4), lambda L, x: chain(
        L.Conv2D(3, 3, 2), L.Conv2D(3, 2, dilation_rate=2, padding="same"), L.Conv2DTranspose(2, 3, 2),
        L.UpSampling2D(), L.Dense(3),
    )(x)),
}  # fmt: skip


def build(keras, shape, layers, batch=None):
    x = keras.Input(shape, batch_size=batch, dtype="int32" if shape == TOKENS else "float32")
    return randomize(keras.Model(x, layers(keras.layers, x)))


@pytest.mark.parametrize("name", MODELS)
def test_layers_match_keras_at_any_batch_size(keras, name):
    shape, layers = MODELS[name]
    model = build(keras, shape, layers)
    content, rng = TFLiteConverter.from_keras_model(model).convert(), np.random.default_rng(0)
    for batch, length in ((1, 7), (3, 10)):
        sizes = (batch, *(size or length for size in shape))
        x = rng.normal(size=sizes).astype(np.float32)
        if shape == TOKENS:
            x = rng.integers(1, 10, sizes, np.int32) * (np.arange(6) < 4).astype(np.int32)
        assert_matches(content, [x], model(x, training=False))


@pytest.mark.parametrize(
    ("shape", "layers", "expected"),
    [
        (
            IMAGE,
            lambda L: [L.ZeroPadding2D(), L.Conv2D(4, 3), L.BatchNormalization(), L.ReLU(6)],
            ["CONV_2D"],
        ),
        (
            IMAGE,
            lambda L: [
                L.DepthwiseConv2D(3, dilation_rate=2, padding="same"),
                L.BatchNormalization(),
                L.ReLU(),
            ],
            ["DEPTHWISE_CONV_2D"],
        ),
        (IMAGE, lambda L: [L.BatchNormalization(), L.ReLU(), L.PReLU()], ["MUL", "ADD", "PRELU"]),
        (
            OPEN,
            lambda L: [L.Dense(4, "gelu"), L.Dense(4, "relu")],
            ["FULLY_CONNECTED", "GELU", "FULLY_CONNECTED"],
        ),
        (
            SEQUENCE,
            lambda L: [L.Conv1D(4, 2, dilation_rate=2), L.BatchNormalization(), L.ReLU(), L.Conv1D(4, 2)],
            ["RESHAPE", "CONV_2D", "CONV_2D", "RESHAPE"],
        ),
    ],
)
def test_layers_are_fused(keras, shape, layers, expected):
    model = build(keras, shape, lambda L, x: chain(*layers(L))(x))
    content = TFLiteConverter.from_keras_model(model).convert()
    assert ops_of(content) == expected
    x = np.random.default_rng(0).normal(size=(2, *(size or 3 for size in shape))).astype(np.float32)
    assert_matches(content, [x], model(x))


def test_an_unknown_batch_size_costs_no_shape_arithmetic(keras):
    content = TFLiteConverter.from_keras_model(build(keras, *MODELS["encoder"])).convert()
    assert "SHAPE" not in ops_of(content)
    model = build(keras, (40, 2), lambda L, x: L.SimpleRNN(3, return_sequences=True)(x))
    assert not {"SHAPE", "BROADCAST_TO"} & set(ops_of(TFLiteConverter.from_keras_model(model).convert(), 1))


def test_a_stateful_layer_carries_its_state_between_runs(keras):
    model = build(keras, SEQUENCE, lambda L, x: L.LSTM(3, stateful=True)(x), batch=1)
    content, x = TFLiteConverter.from_keras_model(model).convert(), np.ones((1, *SEQUENCE), np.float32) / 9
    first, second = np.array(model(x)), np.array(model(x))
    assert np.abs(first - second).max() > 1e-3
    assert_matches(content, [x], first, then=second)
