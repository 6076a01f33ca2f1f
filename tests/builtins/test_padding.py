import numpy as np
import pytest

from movement_cases import COMMON, HALVES, Fed, agree, ints, ones, refused, rounds


@pytest.mark.parametrize("type", [*COMMON, *HALVES, "BOOL"])
def test_pad(type):
    for draw in rounds():
        x = draw.fed(shape := draw.shape(1, 5), type)
        widths = draw.operand(draw.rng.integers(3, size=(len(shape), 2)), draw.index_type())
        agree("PAD", x, widths)
        agree("PADV2", x, widths, Fed(draw.values(draw.choice((), (1,)), type), x.quantization))


@pytest.mark.parametrize("type", COMMON)
@pytest.mark.parametrize("mode", ["REFLECT", "SYMMETRIC"])
def test_mirror_pad(type, mode):
    for draw in rounds():
        shape = draw.shape(empty=mode == "SYMMETRIC")
        widths = [[draw.number(0, size - (mode == "REFLECT")) for _ in "ab"] for size in shape]
        agree("MIRROR_PAD", draw.fed(shape, type), draw.operand(widths, draw.index_type()), mode=mode)


@pytest.mark.parametrize("type", [*COMMON, "FLOAT64", "UINT16"])
def test_dilate_and_stablehlo_pad(type):
    for draw in rounds(24):
        shape, fill = draw.shape(empty=False), Fed(draw.values((), type))
        x = Fed(draw.values(shape, type))
        agree("DILATE", x, draw.operand([draw.number(1, 3) for _ in shape]), fill)
        low, high = draw.rng.integers(-2, 4, (2, len(shape))).tolist()
        gaps = [draw.number(0, 2) for _ in shape]
        agree("STABLEHLO_PAD", x, fill, edge_padding_low=low, edge_padding_high=high, interior_padding=gaps)


@pytest.mark.parametrize("type", ["FLOAT32", "INT8", "UINT8", "INT32", "INT64"])
def test_depth_and_space(type):
    for draw in rounds():
        (batch, height, width, depth), block = draw.shape(4, 4), draw.number(1, 3)
        spatial = draw.fed((batch, height * block, width * block, depth), type)
        agree("SPACE_TO_DEPTH", spatial, block_size=block)
        agree("DEPTH_TO_SPACE", draw.fed((batch, height, width, depth * block**2), type), block_size=block)


@pytest.mark.parametrize("type", COMMON)
def test_batch_and_space(type):
    for draw in rounds():
        batch, *space, depth = draw.shape(3, 4, empty=False)
        blocks = draw.rng.integers(1, 4, len(space))
        before = draw.rng.integers(3, size=len(space))
        paddings = np.column_stack([before, -(space + before) % blocks])
        x = draw.fed((batch, *space, depth), type)
        agree("SPACE_TO_BATCH_ND", x, draw.operand(blocks), draw.operand(paddings))
        crops = [[draw.number(0, size // 2) for _ in "ab"] for size in space * blocks]
        x = draw.fed((batch * blocks.prod(), *space, depth), type)
        agree("BATCH_TO_SPACE_ND", x, draw.operand(blocks), draw.operand(crops))


def test_what_does_not_fit_is_refused():
    narrow = np.ones(1, np.int8)
    refused("negative", "PAD", ones(4), ints([[-1, 0]]))
    refused("must have shape", "PAD", ones(4, 4), [[1, 0]])
    refused("past the limit", "PAD", ones(4), np.int64([[0, 2**62]]))
    refused("zero point", "PAD", Fed(narrow, (1.0, 300)), [[1, 0]])
    refused("not supported", "PAD", Fed(np.array([b"a"], object)), [[1, 0]])
    refused("one value", "PADV2", ones(4), [[1, 0]], ones(2))
    refused("same scale", "PADV2", Fed(narrow, (1.0, 0)), [[1, 0]], Fed(narrow, (2.0, 0)))
    refused("too short", "MIRROR_PAD", ones(3), [[3, 0]], mode="REFLECT")
    refused("at least 1", "DILATE", ones(3), ints([0]), 0.0)
    refused("each axis", "STABLEHLO_PAD", ones(3), 0.0, edge_padding_low=[1])
    refused("positive", "SPACE_TO_DEPTH", ones(1, 2, 2, 1), block_size=0)
    refused("do not tile", "SPACE_TO_DEPTH", ones(1, 2, 3, 1), block_size=2)
    refused("do not fill", "DEPTH_TO_SPACE", ones(1, 1, 1, 6), block_size=2)
    refused("do not tile", "SPACE_TO_BATCH_ND", ones(1, 3, 1), [2], [[0, 0]])
    refused("positive", "SPACE_TO_BATCH_ND", ones(1, 3, 1), ints([0]), [[0, 0]])
    refused("does not fill", "BATCH_TO_SPACE_ND", ones(3, 1, 1), [2], [[0, 0]])
    refused("larger than", "BATCH_TO_SPACE_ND", ones(2, 1, 1), [2], [[2, 1]])
