"""Ops that reshape, join, cut and pad."""

from typing import Any

from delegant import Shape, Tensor
from delegant_conformance.recipes.book import recipe
from delegant_conformance.sketch import Sketch


def resized(shape: Shape, axis: int, size: int) -> Shape:
    sizes = list(shape)
    sizes[axis] = size
    return tuple(sizes)


@recipe("RESHAPE")
def _reshape(s: Sketch) -> Tensor:
    x = s.input(s.shape())
    return s.apply(x, s.fixed(s.pick([-1], [x.shape[0], -1], [-1, 1, x.shape[-1]], list(x.shape[::-1]))))


@recipe("SQUEEZE")
def _squeeze(s: Sketch) -> Tensor:
    return s.apply(s.input((s.size(), 1, s.channels(), 1)), squeeze_dims=s.pick((), (1,), (-1, 1)))


@recipe("EXPAND_DIMS")
def _expand_dims(s: Sketch) -> Tensor:
    x = s.input(s.shape(0, 3))
    return s.apply(x, s.fixed(s.axis(x.rank + 1)))


@recipe("TRANSPOSE", weight=2)
def _transpose(s: Sketch) -> Tensor:
    x = s.input(s.shape(2, 5))
    return s.apply(x, s.fixed(s.rng.permutation(x.rank)))


@recipe("CONCATENATION", weight=2)
def _concatenation(s: Sketch) -> Tensor:
    x = s.input(s.shape())
    axis, rescaled = s.axis(x.rank), s.type == "UINT8" and s.chance()
    shapes = [resized(x.shape, axis, s.pick(1, 3, 8, 17)) for _ in range(s.size(1, 3))]
    return s.apply(x, *(s.operand(shape, like=None if rescaled else x) for shape in shapes), axis=axis)


@recipe("PACK")
def _pack(s: Sketch) -> Tensor:
    x = s.input(s.shape(0, 3))
    others = [s.operand(x.shape, like=x) for _ in range(s.size(0, 3))]
    return s.apply(x, *others, values_count=len(others) + 1, axis=s.axis(x.rank + 1))


@recipe("UNPACK SPLIT SPLIT_V")
def _split(s: Sketch) -> list[Tensor]:
    shape, count = s.shape(), s.size(1, 4)
    axis = s.axis(len(shape))
    parts = {"UNPACK": [1] * count, "SPLIT": [s.size()] * count}.get(s.op, [s.size() for _ in range(count)])
    x = s.input(resized(shape, axis, sum(parts)))
    if s.op == "UNPACK":
        return s.node([x], s.copies(x, count), num=count, axis=axis)
    if s.op == "SPLIT":
        return s.node([s.fixed(axis), x], s.copies(x, count), num_splits=count)
    sizes = s.fixed([s.pick(-1, parts[0]), *parts[1:]])
    return s.node([x, sizes, s.fixed(axis)], s.copies(x, count), num_splits=count)


@recipe("SLICE")
def _slice(s: Sketch) -> Tensor:
    x, type = s.input(s.shape()), s.pick("INT32", "INT32", "INT64")
    begin = [s.size(0, size - 1) for size in x.shape]
    sizes = [s.pick(-1, s.size(1, size - start)) for size, start in zip(x.shape, begin, strict=True)]
    return s.apply(x, s.fixed(begin, type), s.fixed(sizes, type))


@recipe("STRIDED_SLICE", weight=2)
def _strided_slice(s: Sketch) -> Tensor:
    x = s.input(s.shape())
    rows, masks = [], dict.fromkeys(("begin_mask", "end_mask", "shrink_axis_mask"), 0)
    for axis, size in enumerate(x.shape):
        low, high = sorted((s.size(0, size - 1), s.size(0, size - 1)))
        stride, mask = s.pick(1, 1, 1, 2, 3, -1, -2), s.pick(None, None, *masks)
        if mask == "shrink_axis_mask":
            high, stride = low, 1
        rows.append((low, high + 1, stride) if stride > 0 else (high - size, low - size - 1, stride))
        if mask:
            masks[mask] |= 1 << axis
    options: dict[str, Any] = masks
    return s.apply(x, *(s.fixed(column, fed=0.05) for column in zip(*rows, strict=True)), **options)


@recipe("PAD PADV2 MIRROR_PAD")
def _pad(s: Sketch) -> Tensor:
    x, mirrors = s.input(s.pick(s.shape(), s.image())), s.op == "MIRROR_PAD"
    limits = [min(size - 1, 3) if mirrors else 3 for size in x.shape]
    if x.rank == 4 and s.chance():
        limits[0] = limits[3] = 0
    paddings = s.fixed([[s.size(0, limit), s.size(0, limit)] for limit in limits])
    if mirrors:
        return s.apply(x, paddings, mode=s.pick("REFLECT", "SYMMETRIC"))
    return s.apply(x, paddings, *([s.operand((), like=x)] if s.op == "PADV2" else []))


@recipe("STABLEHLO_PAD")
def _stablehlo_pad(s: Sketch) -> Tensor:
    x = s.input((s.size(3, 6), s.size(3, 6)))
    low, high, between = ((s.size(least, 2), s.size(least, 2)) for least in (-1, -1, 0))
    return s.apply(
        x, s.operand((), like=x), edge_padding_low=low, edge_padding_high=high, interior_padding=between
    )


@recipe("DILATE")
def _dilate(s: Sketch) -> Tensor:
    x = s.input(s.shape(1, 3))
    return s.apply(x, s.fixed([s.size(1, 3) for _ in x.shape]), s.constant((), like=x))


@recipe("TILE")
def _tile(s: Sketch) -> Tensor:
    x = s.input(s.shape(1, 3))
    return s.apply(x, s.fixed([s.size(1, 3) for _ in x.shape], s.pick("INT32", "INT64")))


@recipe("BROADCAST_TO")
def _broadcast_to(s: Sketch) -> Tensor:
    shape = s.shape()
    return s.apply(s.input(tuple(s.pick(1, size) for size in shape[s.size(0, 1) :])), s.fixed(shape))


@recipe("BROADCAST_ARGS", "int32 int64")
def _broadcast_args(s: Sketch) -> Tensor:
    return s.apply(s.fixed([s.size(), 1, 4], s.type, fed=1), s.fixed([s.size(), 1], s.type))


@recipe("REVERSE_V2")
def _reverse(s: Sketch) -> Tensor:
    x = s.input(s.shape())
    return s.apply(x, s.fixed([s.axis(x.rank)]))


@recipe("REVERSE_SEQUENCE")
def _reverse_sequence(s: Sketch) -> Tensor:
    x = s.input(s.shape(2))
    batch, sequence = map(int, s.rng.permutation(x.rank)[:2])
    return s.apply(x, s.indices((x.shape[batch],), x.shape[sequence] + 1), seq_dim=sequence, batch_dim=batch)


@recipe("SPACE_TO_DEPTH DEPTH_TO_SPACE")
def _depth_blocks(s: Sketch) -> Tensor:
    block = s.size(2, 3)
    side, depth = (block, 1) if s.op == "SPACE_TO_DEPTH" else (1, block * block)
    return s.apply(
        s.input((s.size(1, 2), side * s.size(), side * s.size(), depth * s.size())), block_size=block
    )


@recipe("SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND")
def _batch_blocks(s: Sketch) -> Tensor:
    blocks = [s.size(1, 3) for _ in range(s.pick(1, 2, 2))]
    edges, batch = [[s.size(0, 1), s.size(0, 1)] for _ in blocks], s.size(1, 2)
    if s.op == "SPACE_TO_BATCH_ND":
        sizes = [block * s.size(3, 4) - sum(edge) for block, edge in zip(blocks, edges, strict=True)]
    else:
        sizes, batch = [s.size(3, 4) for _ in blocks], batch * blocks[0] * (blocks[1:] or [1])[0]
    return s.apply(s.input((batch, *sizes, s.channels())), s.fixed(blocks), s.fixed(edges))


@recipe("MATRIX_DIAG MATRIX_SET_DIAG")
def _diagonal(s: Sketch) -> Tensor:
    x = s.input((s.size(), s.size(), s.size()))
    if s.op == "MATRIX_DIAG":
        return s.apply(x)
    return s.apply(x, s.operand((x.shape[0], min(x.shape[1:])), like=x))


@recipe("SHAPE RANK", "float32 int8")
def _shape(s: Sketch) -> Tensor:
    options: dict[str, Any] = {"out_type": s.pick("INT32", "INT64")} if s.op == "SHAPE" else {}
    return s.apply(s.input(s.shape()), type=options.get("out_type", "INT32"), **options)


@recipe("ZEROS_LIKE")
def _zeros_like(s: Sketch) -> Tensor:
    return s.apply(s.input(s.shape()))


@recipe("FILL")
def _fill(s: Sketch) -> Tensor:
    value = s.input(())
    return s.apply(s.fixed(s.shape()), value, like=value)


@recipe("RANGE")
def _range(s: Sketch) -> Tensor:
    start, limit, step = s.pick((0, 7, 1), (2, 20, 3), (9, -4, -2))
    return s.apply(s.fixed(start, s.type), s.fixed(limit, s.type, fed=1), s.fixed(step, s.type))
