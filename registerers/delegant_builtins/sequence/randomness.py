"""Random numbers, from the counter-based generators Philox and Threefry (Salmon et al., SC 2011)."""

import os

import numpy as np

from delegant import Node, Shape
from delegant_builtins.checks import require, require_rank, require_type
from delegant_builtins.family import Family

family = Family()

_LOW_HALF = 0xFFFFFFFF


def _halves(first: int, blocks: int) -> tuple[np.ndarray, np.ndarray]:
    """The low and high 32 bits of consecutive 64-bit counters."""
    counters = np.arange(blocks, dtype=np.uint64) + first
    return counters & _LOW_HALF, counters >> 32


def _philox(key: int, counter: int, stream: int, blocks: int) -> np.ndarray:
    """Philox-4x32-10: four words for each counter."""
    a, b = _halves(counter, blocks)
    c, d = np.full_like(a, stream & _LOW_HALF), np.full_like(a, stream >> 32)
    for step in range(10):
        low_key, high_key = (
            (key + step * 0x9E3779B9) & _LOW_HALF,
            ((key >> 32) + step * 0xBB67AE85) & _LOW_HALF,
        )
        p, q = a * 0xD2511F53, c * 0xCD9E8D57
        a, b, c, d = (q >> 32) ^ b ^ low_key, q & _LOW_HALF, (p >> 32) ^ d ^ high_key, p & _LOW_HALF
    return np.stack((a, b, c, d), axis=1).astype(np.uint32).ravel()


def _threefry(key: int, counter: int, blocks: int) -> np.ndarray:
    """Threefry-2x32-20: two words for each counter."""
    keys = [key & _LOW_HALF, key >> 32, (key & _LOW_HALF) ^ (key >> 32) ^ 0x1BD11BDA]
    a: np.ndarray
    b: np.ndarray
    a, b = (
        half.astype(np.uint32) + part for half, part in zip(_halves(counter, blocks), keys[:2], strict=True)
    )
    for group in range(1, 6):
        for bits in (13, 15, 26, 6) if group % 2 else (17, 29, 16, 24):
            a = a + b
            b = ((b << bits) | (b >> (32 - bits))) ^ a
        a, b = a + keys[group % 3], b + keys[(group + 1) % 3] + group
    return np.stack((a, b), axis=1).ravel()


class _Seeded:
    """A node's Philox stream. Two zero seeds ask for a new one, and any others for a repeatable one."""

    def __init__(self, node: Node) -> None:
        # LiteRT keeps the low 32 bits of each seed, and extends their sign.
        seeds = np.array([node.options["seed"], node.options["seed2"]]).astype("i4").astype("u8").tolist()
        self._key, self._stream = seeds if any(seeds) else np.frombuffer(os.urandom(16), np.uint64).tolist()
        self._counter = 0

    def draw(self, words: int, reserved_blocks: int | None = None) -> np.ndarray:
        """At least that many 32-bit words, in whole blocks of four."""
        blocks = -(-words // 4)
        bits = _philox(self._key, self._counter, self._stream, blocks)
        self._counter = (self._counter + (blocks if reserved_blocks is None else reserved_blocks)) % 2**64
        return bits


def _unit_floats(bits: np.ndarray) -> np.ndarray:
    return np.asarray((bits & (2**23 - 1)).astype(np.float32) / 2**23)


def _filled_shapes(node: Node) -> list[Shape]:
    require_rank(node.inputs[0], 1)
    for output in node.outputs:
        require_type(output, "FLOAT32")
    return [tuple(node.inputs[0].value.tolist())]


@family.op("RANDOM_UNIFORM", shapes=_filled_shapes, types="INT32", pure=False)
class Uniform(_Seeded):
    def __call__(self, node: Node, shape: np.ndarray) -> np.ndarray:
        output = node.outputs[0]
        return _unit_floats(self.draw(output.size)[: output.size]).reshape(output.shape)


@family.op("RANDOM_STANDARD_NORMAL", shapes=_filled_shapes, types="INT32", pure=False)
class Normal(_Seeded):
    def __call__(self, node: Node, shape: np.ndarray) -> np.ndarray:
        """The Box-Muller transform."""
        output = node.outputs[0]
        distances, turns = _unit_floats(self.draw(output.size)).reshape(-1, 2).T
        radii = np.sqrt(-2 * np.log(np.maximum(distances, 1e-7)))
        angles = (2 * np.pi * turns.astype(np.float64)).astype(np.float32)
        pairs = np.stack((radii * np.sin(angles), radii * np.cos(angles)), axis=1)
        return pairs.ravel()[: output.size].reshape(output.shape)


def _multinomial_shapes(node: Node) -> list[Shape]:
    logits, samples = node.inputs
    require_rank(logits, 2)
    require(logits.shape[1], f"{logits} must have at least one class")
    require_type(samples, "INT32")
    require_rank(samples, 0)
    for output in node.outputs:
        require_type(output, "INT32 INT64")
    return [(logits.shape[0], int(samples.value))]


@family.op("MULTINOMIAL", shapes=_multinomial_shapes, inputs=2, types="FLOAT32", pure=False)
class Multinomial(_Seeded):
    def __call__(self, node: Node, logits: np.ndarray, samples: np.ndarray) -> np.ndarray:
        output = node.outputs[0]
        # TensorFlow sets aside far more of the stream than it uses, and later runs start behind that.
        reserved = 512 * len(logits) * (int(samples) + -int(samples) % 4)
        high, low = self.draw(2 * output.size, reserved).astype(np.int64).reshape(-1, 2)[: output.size].T
        fractions = (((high & (2**20 - 1)) << 32 | low) / 2**52).reshape(output.shape)
        finite = np.where(np.isfinite(logits), logits, -np.inf).astype(np.float64)
        peaks = finite.max(axis=1, keepdims=True, initial=np.finfo(np.float32).min)
        bounds = np.cumsum(np.exp(finite - peaks), axis=1)
        picks = [row.searchsorted(at * row[-1], "right") for row, at in zip(bounds, fractions, strict=True)]
        return np.array(picks, output.dtype).reshape(output.shape)


def _bit_shapes(node: Node) -> list[Shape]:
    state, algorithm = node.inputs[0], node.options["algorithm"]
    lengths = (2,) if algorithm == "THREEFRY" else (2, 3)
    require(state.rank == 1 and state.size in lengths, f"{state} is no state of the {algorithm} algorithm")
    require(len(node.outputs) == 2, "it must have 2 outputs")
    require_type(node.outputs[0], "UINT64")
    require_type(node.outputs[1], "INT32 INT64 UINT32 UINT64")
    return [state.shape, node.outputs[1].shape]


@family.op("STABLEHLO_RNG_BIT_GENERATOR", shapes=_bit_shapes, types="UINT64")
def bit_generator(node: Node, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    key, counter, *rest = state.tolist()
    output, is_threefry = node.outputs[1], node.options["algorithm"] == "THREEFRY"
    blocks = -(-output.nbytes // (8 if is_threefry else 16))
    stream = rest[0] if rest else key
    bits = _threefry(key, counter, blocks) if is_threefry else _philox(key, counter, stream, blocks)
    next_state = np.array([key, (counter + blocks) % 2**64, *rest], np.uint64)
    return next_state, bits.view(output.dtype)[: output.size].reshape(output.shape)
