"""Turns recordings into a model's input."""

from collections.abc import Iterator
from typing import IO

import numpy as np
import soundfile
import soxr

from delegant import Tensor
from delegant_cli.data.arrays import declared_shape, stored
from delegant_cli.data.metadata import Hints

_BLOCK_FRAMES = 1 << 15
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
    windows = [padded[at : at + window].reshape(fitted) for at in starts]
    return windows, np.minimum(samples.size - starts, window)


def _samples(file: IO[bytes], rate: int, channels: int) -> np.ndarray:
    try:
        with soundfile.SoundFile(file) as recording:
            blocks = list(_converted_blocks(recording, rate, channels))
    except soundfile.LibsndfileError as error:
        raise ValueError(f"the sound cannot be read: {error.error_string}") from error
    if not (samples := np.concatenate(blocks)).size:
        raise ValueError("the recording is empty")
    if not np.isfinite(samples).all():
        raise ValueError("the recording holds NaN or infinity")
    return samples


def _converted_blocks(recording: soundfile.SoundFile, rate: int, channels: int) -> Iterator[np.ndarray]:
    """Block by block, since a recording as made is often several times what the model takes of it."""
    if recording.samplerate < _MIN_RATE:
        raise ValueError(f"its sample rate of {recording.samplerate} Hz is below the limit of {_MIN_RATE}")
    resampler = recording.samplerate != rate and soxr.ResampleStream(recording.samplerate, rate, channels)
    mix = np.full((recording.channels, channels), 1 / recording.channels, np.float32)
    is_last = False
    while not is_last:
        block = recording.read(_BLOCK_FRAMES, "float32", always_2d=True)
        is_last = len(block) < _BLOCK_FRAMES
        block = block if recording.channels == channels else block @ mix
        yield resampler.resample_chunk(block, is_last) if resampler else block
