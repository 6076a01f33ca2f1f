"""FarmHash's Fingerprint64, for many keys of one length at once. Arithmetic wraps at 64 bits."""

from collections.abc import Callable

import numpy as np

_K0, _K1, _K2 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F
_Words = Callable[[int], np.ndarray]


def fingerprints(keys: np.ndarray) -> np.ndarray:
    """The uint64 hash of each row of bytes. Rows are at least 4 bytes long."""
    length = keys.shape[1]

    def word(offset: int, size: int = 8) -> np.ndarray:
        """Each key's bytes from `offset`, which may count from the end."""
        return keys[:, offset:][:, :size].copy().view(f"<u{size}")[:, 0].astype(np.uint64)

    factor = _K2 + 2 * length
    if length < 8:
        return _mix(length + (word(0, 4) << 3), word(-4, 4), factor)
    if length <= 16:
        head, tail = word(0) + _K2, word(-8)
        return _mix(_turn(tail, 37) * factor + head, (_turn(head, 25) + tail) * factor, factor)
    if length > 64:
        return _long(word, length)
    head = word(0) * (_K1 if length <= 32 else _K2)
    partial, digest = _blend(head, word(8), word(-8) * factor, word(-16) * _K2, _K2, factor)
    if length <= 32:
        return digest
    tails = (partial + word(-32)) * factor, (digest + word(-24)) * factor
    return _blend(word(16) * factor, word(24), *tails, head, factor)[1]


def _turn(x: np.ndarray, bits: int) -> np.ndarray:
    return np.asarray((x >> bits) | (x << (64 - bits)))


def _fold(x: np.ndarray) -> np.ndarray:
    return np.asarray(x ^ (x >> 47))


def _mix(u: np.ndarray, v: np.ndarray, factor: np.ndarray | int) -> np.ndarray:
    return np.asarray(_fold((v ^ _fold((u ^ v) * factor)) * factor) * factor)


def _blend(
    a: np.ndarray, b: np.ndarray, c: np.ndarray, d: np.ndarray, salt: np.ndarray | int, factor: int
) -> tuple[np.ndarray, np.ndarray]:
    partial = _turn(a + b, 43) + _turn(c, 30) + d
    return partial, _mix(partial, a + _turn(b + salt, 18) + c, factor)


def _absorb(word: _Words, start: int, a: np.ndarray, b: np.ndarray) -> list[np.ndarray]:
    """Stirs 32 bytes into a pair of words."""
    first, last = a + word(start), word(start + 24)
    total = first + word(start + 8) + word(start + 16)
    return [total + last, _turn(b + first + last, 21) + _turn(total, 44) + first]


def _long(word: _Words, length: int) -> np.ndarray:
    """Keys of more than 64 bytes go through in blocks, of which the last overlaps the one before it."""
    zero = np.zeros_like(word(0))
    x, y = (zero + 81) * _K2 + word(0), (zero + 81) * _K1 + 113
    z, v, w = _fold(y * _K2 + 113) * _K2, [zero, zero], [zero, zero]
    factor, weight = zero + _K1, 1
    for start in (*range(0, length - 64, 64), -64):
        if start < 0:
            factor, weight = factor + ((z & 0xFF) << 1), 9
            counted = w[0] + (length - 1) % 64
            v[0], w[0] = v[0] + counted, v[0] + 2 * counted
        x = (_turn(x + y + v[0] + word(start + 8), 37) * factor) ^ (w[1] * weight)
        y = _turn(y + v[1] + word(start + 48), 42) * factor + v[0] * weight + word(start + 40)
        z = _turn(z + w[0], 33) * factor
        v = _absorb(word, start, v[1] * factor, x + w[0])
        w = _absorb(word, start + 32, z + w[1], y + word(start + 16))
        x, z = z, x
    return _mix(_mix(v[0], w[0], factor) + _fold(y) * _K0 + z, _mix(v[1], w[1], factor) + x, factor)
