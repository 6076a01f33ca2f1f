"""Turns pictures into a model's input."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from delegant import Graph, Tensor
from delegant.conventions.quantization import stored_range
from delegant_cli.data.arrays import declared_shape, stored
from delegant_cli.data.metadata import Hints

# Pillow knows more, but would hand PostScript to an outside program.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "TIFF", "AVIF")
_MODES = {1: "L", 3: "RGB"}

# A first layer's gain brings its input near 1. It is about 1 on unit ranges, and 1/50 or less on raw pixels.
_RAW_PIXEL_GAIN = 0.1


@contextmanager
def open_picture(file: IO[bytes]) -> Iterator[Image.Image]:
    try:
        with Image.open(file, formats=_FORMATS) as image:
            yield image
    except UnidentifiedImageError:
        known = f"a .npy array, a picture ({', '.join(_FORMATS)}) or a recording (WAV, FLAC, Ogg, AIFF, MP3)"
        raise ValueError(f"its format is not known; it must be {known}") from None
    except (OSError, SyntaxError, TypeError, Image.DecompressionBombError) as error:
        raise ValueError(f"the picture cannot be read: {error}") from error


class ImageReader:
    """Reads pictures for one input of a graph."""

    def __init__(self, graph: Graph, tensor: Tensor, hints: Hints) -> None:
        shape = tensor.shape
        if len(shape) == 4 and shape[0] == 1 and (shape[3] in _MODES or shape[1] in _MODES):
            self._axes = (1, 2, 3) if shape[3] in _MODES else (2, 3, 1)
        elif len(shape) == 3 and (shape[2] in _MODES or shape[0] == 1):
            self._axes = (0, 1, 2) if shape[2] in _MODES else (1, 2, 0)
        else:
            raise ValueError(f"it is a picture, and input {tensor.name!r} has shape {list(shape)}")
        self._tensor = tensor
        self._height, self._width, self._channels = (shape[axis] for axis in self._axes)
        free = (declared_shape(tensor)[axis] == -1 and shape[axis] == 1 for axis in self._axes[:2])
        self._takes_any_size = all(free)
        self._table = self._stored_pixels(graph, hints)

    def _stored_pixels(self, graph: Graph, hints: Hints) -> np.ndarray:
        """The stored value of each of the 256 levels, for one channel or for each."""
        tensor, levels = self._tensor, np.arange(256.0)
        is_integer = tensor.dtype.kind in "iu"
        if not (hints.mean or hints.std) and is_integer and tensor.dtype.itemsize == 1:
            return (levels + stored_range(tensor)[0]).astype(tensor.dtype)[None]
        if is_integer and not tensor.quantization:
            return stored(levels, tensor)[None]
        mean, std = (
            (hints.mean or [0], hints.std or [1]) if hints.mean or hints.std else _guess(graph, tensor)
        )
        if not {len(mean), len(std)} <= {1, self._channels} or not all(std):
            raise ValueError(f"mean and std take 1 or {self._channels} values each, and std cannot be 0")
        return stored((levels - np.c_[list(mean)]) / np.c_[list(std)], tensor)

    def read(self, image: Image.Image) -> np.ndarray:
        if not self._takes_any_size:  # A JPEG decodes several times faster at a fraction of its size.
            image.draft(None, (2 * max(self._width, self._height),) * 2)
        ImageOps.exif_transpose(image, in_place=True)
        image = _opaque(image, _MODES[self._channels])
        if not self._takes_any_size:
            image = image.resize((self._width, self._height), Image.Resampling.BILINEAR)
        pixels = np.atleast_3d(np.asarray(image))
        if len(self._table) == 1:
            values = self._table[0].take(pixels)
        else:
            values = self._table[np.arange(self._channels), pixels]
        values = values.transpose(np.argsort(self._axes))
        return np.ascontiguousarray(values[None] if self._tensor.rank == 4 else values)


def _opaque(image: Image.Image, mode: str) -> Image.Image:
    """The picture in eight bits, on white wherever it is transparent."""
    # Pillow would clip 16-bit levels, not scale them. It reads those of a PGM file into 32 bits.
    if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.mode in ("I", "F"):
        raise ValueError("its 32-bit pixels have no fixed range; save it with 8 or 16 bits, or as .npy")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)


def _guess(graph: Graph, tensor: Tensor) -> tuple[list[float], list[float]]:
    mean, std = (0.0, 1.0) if _gain(graph, tensor) < _RAW_PIXEL_GAIN else (127.5, 127.5)
    warnings.warn(
        f"The model does not say how to scale pixels for input {tensor.name!r}. Its first layer suggests "
        f"--mean {mean:g} --std {std:g}; for a model trained on 0 to 1, pass --mean 0 --std 255.",
        stacklevel=1,
    )
    return [mean], [std]


def _gain(graph: Graph, tensor: Tensor) -> float:
    """By how much the first layer with constants multiplies `tensor`, or 1 if that is not plain."""
    for node in graph.consumers(tensor)[:1]:
        weights = next((t for t in node.present_inputs if t.data is not None and t.size), None)
        if node.op in ("SUB", "ADD", "PAD", "QUANTIZE", "DEQUANTIZE", "CAST", "TRANSPOSE"):
            return _gain(graph, node.outputs[0])
        if weights and weights.dtype.kind == "f" and node.op in ("MUL", "DIV", "CONV_2D"):
            values = weights.value
            rows = values.reshape(len(values) if node.op == "CONV_2D" else values.size, -1)
            size = float(np.linalg.norm(rows, axis=1).max()) or 1.0
            return 1 / size if node.op == "DIV" else size
    return 1.0
