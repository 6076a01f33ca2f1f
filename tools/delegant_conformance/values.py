"""Seeded values for tensors."""

import numpy as np

from delegant import Graph, Quantization, Shape, dtype_of

Span = tuple[float, float]
"""The real values that a tensor takes. Integers without a scale take ten times as much."""

_WORDS = np.array([b"", b"a", b"two words", b"one more phrase here", "naïve".encode(), b"\xff\x00z"], object)


def stored_bounds(type: str) -> tuple[int, int]:
    limits = np.iinfo(dtype_of(type))
    return (-8, 7) if type == "INT4" else (int(limits.min), int(limits.max))


def draw(
    rng: np.random.Generator,
    shape: Shape,
    type: str,
    span: Span,
    quantization: Quantization | None = None,
    edges: bool = False,
) -> np.ndarray:
    """With `edges`, floats are halves (ties, zeros, repeats) and integers are the ends of their range."""
    dtype, (low, high) = dtype_of(type), span
    if type == "STRING":
        return np.asarray(_WORDS[rng.integers(len(_WORDS), size=shape)], object)
    if type == "BOOL":
        return np.asarray(rng.random(shape) < 0.5)
    real = rng.uniform(low, high, shape)
    if dtype.kind == "c":
        return np.asarray(real + 1j * rng.uniform(low, high, shape), dtype)
    if dtype.kind not in "iu":
        return np.asarray(np.clip(np.round(real * 2) / 2, low, high) if edges else real).astype(dtype)
    if edges:
        real = np.where(real < (low + high) / 2, low, high)
    stored = real / quantization.scales[0] + quantization.zero_point if quantization else real * 10
    if dtype.kind == "u" and not quantization:
        stored = np.abs(stored)
    return np.asarray(np.clip(np.round(stored), *stored_bounds(type))).astype(dtype)


def random_inputs(graph: Graph, rng: np.random.Generator) -> list[np.ndarray]:
    """Inputs for a model of which nothing else is known. Wide integers may be indices, so they are 0 or 1."""
    inputs = []
    for tensor in graph.inputs:
        span, quantization = (-1.0, 1.0), None
        if tensor.dtype.kind in "iu" and (tensor.quantization or tensor.dtype.itemsize == 1):
            span, quantization = stored_bounds(tensor.type), Quantization.of(1.0)
        elif tensor.dtype.kind in "iu":
            span = (0.0, 0.1)
        inputs.append(draw(rng, tensor.shape, tensor.type, span, quantization))
    return inputs
