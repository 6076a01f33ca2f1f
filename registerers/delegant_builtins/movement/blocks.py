"""Operators that trade an image's height and width for channels or batch entries, and back."""

import math

import numpy as np

from delegant import Node, Shape
from delegant.conventions.indexing import stored_zero
from delegant_builtins.checks import require, require_rank
from delegant_builtins.family import Family
from delegant_builtins.movement.operands import FIXED_SIZE, moved, require_same_quantization, require_shape
from delegant_builtins.movement.padding import padded, padded_shape

family = Family()


def image_and_block(node: Node) -> tuple[Shape, int]:
    require_rank(moved(node), 4)
    require((block := node.options["block_size"]) > 0, f"block size {block} must be positive")
    return node.inputs[0].shape, block


def space_to_depth_shapes(node: Node) -> list[Shape]:
    (batch, height, width, depth), block = image_and_block(node)
    require(height % block == width % block == 0, f"blocks of {block} do not tile {height} by {width}")
    return [(batch, height // block, width // block, depth * block**2)]


@family.op("SPACE_TO_DEPTH", shapes=space_to_depth_shapes, versions=2, types=FIXED_SIZE)
def space_to_depth(node: Node, x: np.ndarray) -> np.ndarray:
    block, shape = node.options["block_size"], node.outputs[0].shape
    batch, rows, columns, _ = shape
    return x.reshape(batch, rows, block, columns, block, x.shape[3]).swapaxes(2, 3).reshape(shape)


def depth_to_space_shapes(node: Node) -> list[Shape]:
    (batch, height, width, depth), block = image_and_block(node)
    require(depth % block**2 == 0, f"{depth} channels do not fill blocks of {block} by {block}")
    return [(batch, height * block, width * block, depth // block**2)]


@family.op("DEPTH_TO_SPACE", shapes=depth_to_space_shapes, versions=2, types=FIXED_SIZE)
def depth_to_space(node: Node, x: np.ndarray) -> np.ndarray:
    block, shape = node.options["block_size"], node.outputs[0].shape
    return x.reshape(*x.shape[:3], block, block, shape[3]).swapaxes(2, 3).reshape(shape)


def blocks_and_margins(node: Node) -> tuple[list[int], list[list[int]]]:
    """For each spatial axis, the block's size, and what is padded or cropped at either end."""
    source, blocks, margins = node.inputs
    require_rank(moved(node), 3, 4)
    require_same_quantization(source, *node.outputs)
    require_shape(blocks, (source.rank - 2,), "INT32")
    require_shape(margins, (source.rank - 2, 2), "INT32")
    require(blocks.value.min() > 0, "block sizes must be positive")
    require(margins.value.min() >= 0, "paddings and crops may not be negative")
    return blocks.value.tolist(), margins.value.tolist()


def space_to_batch_shapes(node: Node) -> list[Shape]:
    blocks, paddings = blocks_and_margins(node)
    stored_zero(node)
    batch, *space, depth = padded_shape(node.inputs[0].shape, [(0, 0), *paddings, (0, 0)])
    counts, leftovers = zip(*map(divmod, space, blocks), strict=True)
    require(not any(leftovers), f"blocks of {blocks} do not tile the padded sizes {space}")
    return [(batch * math.prod(blocks), *counts, depth)]


@family.op("SPACE_TO_BATCH_ND", shapes=space_to_batch_shapes, versions=4, inputs=3, types=FIXED_SIZE)
def space_to_batch(node: Node, x: np.ndarray, blocks: np.ndarray, paddings: np.ndarray) -> np.ndarray:
    shape = node.outputs[0].shape
    x = padded(x, [(0, 0), *paddings.tolist(), (0, 0)], stored_zero(node))
    tiled = x.reshape(len(x), *np.column_stack([shape[1:-1], blocks]).flat, shape[-1])
    return np.moveaxis(tiled, range(2, tiled.ndim - 1, 2), range(len(blocks))).reshape(shape)


def batch_to_space_shapes(node: Node) -> list[Shape]:
    blocks, crops = blocks_and_margins(node)
    batch, *space, depth = node.inputs[0].shape
    require(batch % math.prod(blocks) == 0, f"a batch of {batch} does not fill blocks of {blocks}")
    kept = [size * block - sum(pair) for size, block, pair in zip(space, blocks, crops, strict=True)]
    require(min(kept) >= 0, f"the crops {crops} are larger than the image")
    return [(batch // math.prod(blocks), *kept, depth)]


@family.op("BATCH_TO_SPACE_ND", shapes=batch_to_space_shapes, versions=4, inputs=3, types=FIXED_SIZE)
def batch_to_space(node: Node, x: np.ndarray, blocks: np.ndarray, crops: np.ndarray) -> np.ndarray:
    batch, *kept, depth = node.outputs[0].shape
    stacked = x.reshape(*blocks, batch, *x.shape[1:])
    tiled = np.moveaxis(stacked, range(len(blocks)), range(2, stacked.ndim - 1, 2))
    whole = tiled.reshape(batch, *np.multiply(x.shape[1:-1], blocks), depth)
    return whole[:, *(slice(start, start + size) for start, size in zip(crops[:, 0], kept, strict=True))]
