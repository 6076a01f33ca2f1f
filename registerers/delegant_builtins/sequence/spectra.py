"""The Fourier transform."""

import numpy as np

from delegant import Node, Shape
from delegant_builtins.checks import require, require_type
from delegant_builtins.family import Family

family = Family()


def _rfft_shapes(node: Node) -> list[Shape]:
    x, lengths = node.inputs
    require(x.rank >= 2, f"{x} must have at least 2 dimensions")
    require_type(lengths, "INT32")
    require(lengths.shape == (2,), f"{lengths} must hold a height and a width")
    for output in node.outputs:
        require_type(output, "COMPLEX64")
    height, width = lengths.value.tolist()
    require(
        min(height, width) > 0 and height.bit_count() == width.bit_count() == 1,
        f"lengths {height} and {width} must be powers of two",
    )
    return [(*x.shape[:-2], height, width // 2 + 1)]


@family.op("RFFT2D", shapes=_rfft_shapes, inputs=2, types="FLOAT32")
def rfft2d(node: Node, x: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    if not x.size:
        return np.zeros(node.outputs[0].shape, np.complex64)
    height, width = lengths.tolist()
    # In float64, as LiteRT: a logarithm often follows, and magnifies the error of a quiet frequency.
    spectrum = np.fft.rfft(x[..., :height, :width].astype(np.float64), width)
    return (spectrum if height == 1 else np.fft.fft(spectrum, height, axis=-2)).astype(np.complex64)
