"""Turns recordings into a model's input."""

from typing import IO

import numpy as np
import soundfile

from delegant import Tensor
from delegant_cli.data.arrays import declared_shape, stored
from delegant_cli.data.metadata import Hints

_MIN_RATE = 1000  # A header that claims less would have a small file resampled into a huge one.


def read_sound(file: IO[bytes], tensor: Tensor, hints: Hints) -> tuple[list[np.ndarray], np.ndarray]:
    """The recording as consecutive windows that fit `tensor`, and each one's length before padding."""
    channels, shape = hints.channels or 1, declared_shape(tensor)
    sizes = shape[:-1] if channels > 1 and shape[-1:] == (channels,) else shape
    long_axes = [axis for axis, size in enumerate(sizes) if size > 1] or [
        axis for axis, size in enumerate(sizes) if size == -1
    ][-1:]
    if len(long_axes) != 1:
        raise ValueError(f"it is sound, and input {tensor.name!r} has shape {list(shape)}, not a waveform's")
    if not hints.rate:
        raise ValueError(
            "the model does not say that it takes a waveform, or at what rate; if it does, pass --rate HZ"
        )
    samples = _samples(file, hints.rate, channels).ravel()
    if tensor.dtype.kind == "i" and not tensor.quantization:
        samples = samples * (np.iinfo(tensor.dtype).max + 1.0)
    window = samples.size if shape[long_axes[0]] == -1 else tensor.size
    padded = stored(np.pad(samples, (0, -samples.size % window)), tensor)
    fitted = [-1 if axis == long_axes[0] else size for axis, size in enumerate(tensor.shape)]
    starts = np.arange(0, samples.size, window)
    return [padded[at : at + window].reshape(fitted) for at in starts], np.minimum(
        samples.size - starts, window
    )


def _samples(file: IO[bytes], rate: int, channels: int) -> np.ndarray:
    try:
        samples, recorded_rate = soundfile.read(file, dtype="float32", always_2d=True)
    except soundfile.LibsndfileError as error:
        raise ValueError(f"the sound cannot be read: {error.error_string}") from error
    if recorded_rate < _MIN_RATE:
        raise ValueError(f"its sample rate of {recorded_rate} Hz is below the limit of {_MIN_RATE}")
    if samples.shape[1] != channels:
        samples = samples.mean(axis=1, keepdims=True).repeat(channels, axis=1)
    if recorded_rate != rate:
        import soxr

        samples = soxr.resample(samples, recorded_rate, rate)
    if not samples.size:
        raise ValueError("the recording is empty")
    return np.asarray(samples)
