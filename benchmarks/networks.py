"""Keras networks with seeded weights, for the converter's benchmarks."""

import numpy as np

DEFAULT = ("MobileNetV2", "MobileNetV3Large", "ResNet50", "Encoder", "LSTM")


def encoder(keras, batch, depth=4, width=256, tokens=128):
    layers = keras.layers
    x = inputs = keras.Input((tokens, width), batch_size=batch)
    for _ in range(depth):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(width // 64, 64)(x, x))
        x = layers.LayerNormalization()(x + layers.Dense(width)(layers.Dense(4 * width, "gelu")(x)))
    return keras.Model(inputs, x)


def is_recurrent(name):
    return "LSTM" in name or "GRU" in name


def recurrent(keras, batch, name):
    """Named LSTM, GRU, BiLSTM or BiGRU, with -STEPS-UNITS after it if those are not 64 and 128."""
    kind, *sizes = name.split("-")
    steps, units = map(int, sizes or (64, 128))
    x = inputs = keras.Input((steps, 40), batch_size=batch)
    for is_first in (True, False):
        layer = getattr(keras.layers, kind.removeprefix("Bi"))(units, return_sequences=is_first)
        x = keras.layers.Bidirectional(layer)(x) if kind.startswith("Bi") else layer(x)
    return keras.Model(inputs, keras.layers.Dense(10)(x))


def application(keras, name):
    """Named as in `keras.applications`, with -SIZE after it for pictures that are not 224 wide."""
    kind, _, size = name.partition("-")
    shape = (int(size or 224), int(size or 224), 3)
    model = getattr(keras.applications, kind)(weights=None, input_shape=shape)
    model.layers[-1].activation = keras.activations.linear  # A softmax of untrained logits hides errors.
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0  # One batch then sets statistics that keep activations in range.
    model(np.concatenate(samples(model, 4, seed=1)), training=True)
    return model


def build(keras, name, batch=1):
    """`keras` is the module of either generation."""
    keras.backend.clear_session()
    keras.utils.set_random_seed(0)
    if name.startswith("Encoder"):
        return encoder(keras, batch, *map(int, name.split("-")[1:]))
    return recurrent(keras, batch, name) if is_recurrent(name) else application(keras, name)


def samples(model, count, seed=0):
    """Inputs of one item each. Networks that scale their own input get pixels from 0 to 255."""
    takes_pixels = any("rescaling" in layer.name or "prestem" in layer.name for layer in model.layers[:3])
    low, high = (0, 255) if takes_pixels else (-1, 1)
    shape = (count, 1, *model.input_shape[1:])
    return list(np.random.default_rng(seed).uniform(low, high, shape).astype(np.float32))
