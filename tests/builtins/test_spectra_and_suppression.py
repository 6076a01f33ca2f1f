"""RFFT2D and non-maximum suppression against LiteRT."""

import numpy as np
import pytest

from delegant import GraphBuilder
from oracle import assert_agrees, assert_same, invoke, ours


def rfft(lengths=None):
    builder = GraphBuilder()
    x, lengths = builder.input((1, 1)), lengths or builder.input((2,), np.int32)
    return builder.to_bytes(builder.op("RFFT2D", x, lengths, dtype=np.complex64))


@pytest.mark.parametrize("shape", [(4, 8), (2, 3, 5, 11), (3, 1, 40), (0, 4, 4), (2, 0, 4)])
@pytest.mark.parametrize("lengths", [[1, 32], [2, 2], [4, 8], [16, 4]])
def test_rfft_pads_and_crops(shape, lengths):
    x = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    assert_agrees(rfft(lengths), x, tolerance=1e-6)
    assert_same(invoke(ours(rfft()), x, np.int32(lengths)), invoke(ours(rfft(lengths)), x))


@pytest.mark.parametrize("lengths", [[3, 4], [4, 0], [-4, 4]])
def test_rfft_refuses_other_lengths_than_powers_of_two(lengths):
    with pytest.raises(RuntimeError, match=r"RFFT2D.*powers of two"):
        invoke(ours(rfft(lengths)), np.ones((4, 4), np.float32))


def suppression(limit, *settings):
    builder, is_soft = GraphBuilder(), len(settings) == 3
    inputs = [
        builder.input((1, 4)),
        builder.input((1,)),
        builder.input((), np.int32) if limit is None else limit,
    ]
    outputs = [builder.tensor((), dtype) for dtype in ["int32", "float32", "int32"][:: 2 - is_soft]]
    builder.node(f"NON_MAX_SUPPRESSION_V{4 + is_soft}", [*inputs, *map(float, settings)], outputs)
    return builder.to_bytes(*outputs)


@pytest.mark.parametrize("sigma", [(), (0,), (0.1,), (0.8,)])
@pytest.mark.parametrize("seed", range(12))
def test_suppression(sigma, seed):
    """Odd seeds have tied scores, and boxes on a grid that may coincide or have no area."""
    rng = np.random.default_rng(seed)
    count, limit = [0, 1, 7, 30, 60, 200][seed // 2], int(rng.integers(0, 40))
    boxes, scores = rng.random((count, 4), np.float32), rng.random(count, np.float32) - 0.2
    if seed % 2:
        boxes, scores = np.round(boxes * 12), np.round(scores * 4) / 4
    scores[3:4] = np.nan
    settings = rng.choice([0.1, 0.25, 0.5, 1]), rng.choice([-np.inf, 0, 0.25]), *sigma
    assert_agrees(suppression(limit, *settings), boxes, scores)
    assert_agrees(suppression(None, *settings), boxes, scores, np.int32(limit))


@pytest.mark.parametrize(
    ("limit", "sigma", "count", "problem"),
    [(-1, 0, 2, "must not be negative"), (1, -1, 2, "sigma"), (1, 0, 3, "4 values for each")],
)
def test_suppression_refusals(limit, sigma, count, problem):
    with pytest.raises(RuntimeError, match=f"NON_MAX_SUPPRESSION_V5.*{problem}"):
        invoke(
            ours(suppression(limit, 0.5, 0, sigma)), np.ones((2, 4), np.float32), np.ones(count, np.float32)
        )
