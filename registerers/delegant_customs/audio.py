"""AudioSpectrogram and Mfcc: the front end of TensorFlow's speech models."""

import numpy as np

from delegant import Node, Registry, Shape
from delegant_customs.checks import count, number, require, require_rank, require_types

_QUIETEST_BAND = 1e-12
_MOST_BANDS = 4096


def register(registry: Registry) -> None:
    registry.op("AudioSpectrogram", shapes=_spectrogram_shapes, types=["FLOAT32"], pure=True)(spectrogram)
    registry.op("Mfcc", shapes=_mfcc_shapes, types=["FLOAT32"], pure=True)(mfcc)


def _spectrogram_shapes(node: Node) -> list[Shape]:
    require_types(node, ["FLOAT32"], ["FLOAT32"])
    require_rank(node.inputs[0], 2)
    samples, channels = node.inputs[0].shape
    window, stride = count(node, "window_size", least=2), count(node, "stride")
    frames = max(1 + (samples - window) // stride, 0)
    return [(channels, frames, 2 ** (window - 1).bit_length() // 2 + 1)]


def spectrogram(node: Node, samples: np.ndarray) -> np.ndarray:
    output, window = node.outputs[0], count(node, "window_size")
    if not output.size:
        return np.zeros(output.shape, np.float32)
    frames = np.lib.stride_tricks.sliding_window_view(samples.T, window, axis=1)[:, :: count(node, "stride")]
    periodic_hann = np.hanning(window + 1)[:-1]
    spectrum = np.fft.rfft(frames * periodic_hann, 2 * (output.shape[2] - 1))
    power: np.ndarray = (spectrum.real**2 + spectrum.imag**2).astype(np.float32)
    return power if number(node, "magnitude_squared", False) else np.sqrt(power)


def _frequency_limits(node: Node) -> tuple[int, int]:
    """In whole hertz, as LiteRT reads them."""
    return count(node, "lower_frequency_limit", 0, least=0), count(node, "upper_frequency_limit")


def _mfcc_shapes(node: Node) -> list[Shape]:
    require_types(node, ["FLOAT32", "INT32"], ["FLOAT32"])
    power, rate = node.inputs
    require_rank(power, 3)
    require(power.shape[2] >= 2, f"{power} must have at least 2 frequencies")
    require(rate.size == 1, f"{rate} must hold one sample rate")
    lower, upper = _frequency_limits(node)
    require(lower < upper, "lower_frequency_limit must be below upper_frequency_limit")
    coefficients, bands = count(node, "dct_coefficient_count"), count(node, "filterbank_channel_count")
    require(coefficients <= bands, "dct_coefficient_count must be at most filterbank_channel_count")
    require(bands <= _MOST_BANDS, f"filterbank_channel_count is past the limit of {_MOST_BANDS}")
    return [(*power.shape[:2], coefficients)]


def _mel(hertz: np.ndarray) -> np.ndarray:
    mels: np.ndarray = 1127 * np.log1p(hertz / 700)
    return mels


def mfcc(node: Node, power: np.ndarray, rate: np.ndarray) -> np.ndarray:
    lower, upper = _frequency_limits(node)
    bands = count(node, "filterbank_channel_count")
    require(rate.item() > 0, f"sample rate {rate.item()} must be positive")
    spacing = 0.5 * rate.item() / (power.shape[2] - 1)
    first, last = int(1.5 + lower / spacing), int(upper / spacing)
    require(last < power.shape[2], f"upper_frequency_limit is above half the sample rate of {rate.item()}")
    # Each band is a triangle that rises from its lower neighbour's peak and falls to its upper one's.
    low, high = _mel(np.array([lower, upper]))
    places = (_mel(np.arange(first, last + 1) * spacing) - low) * (bands + 1) / (high - low)
    triangles = np.maximum(1 - np.abs(places[:, None] - np.arange(1, bands + 1)), 0)
    energies = np.sqrt(power[..., first : last + 1], dtype=np.float64) @ triangles
    angles = np.outer(np.arange(bands) + 0.5, np.arange(node.outputs[0].shape[2])) * (np.pi / bands)
    cepstrum: np.ndarray = np.log(np.maximum(energies, _QUIETEST_BAND)) @ np.cos(angles) * np.sqrt(2 / bands)
    return cepstrum.astype(np.float32)
