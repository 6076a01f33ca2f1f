"""Features for text models: n-grams, and locality-sensitive hashes."""

import numpy as np

from delegant import Node, Shape
from delegant_builtins.checks import require, require_rank, require_type
from delegant_builtins.family import Family
from delegant_builtins.sequence.farmhash import fingerprints

family = Family()

# The number of n-grams can grow exponentially with the options.
_MOST_GRAM_WORDS = 1 << 22


def _skip_gram_shapes(node: Node) -> list[None]:
    require(node.inputs[0].size, f"{node.inputs[0]} must hold a sentence")
    require(node.options["ngram_size"] > 0, "ngram_size must be positive")
    require(node.options["max_skip_size"] >= 0, "max_skip_size must not be negative")
    for output in node.outputs:
        require_type(output, "STRING")
    return [None]


@family.op("SKIP_GRAM", shapes=_skip_gram_shapes, types="STRING")
def skip_gram(node: Node, sentences: np.ndarray) -> np.ndarray:
    words, size = sentences.flat[0].split(), node.options["ngram_size"]
    reach, keeps_shorter = node.options["max_skip_size"] + 1, node.options["include_all_ngrams"]
    # A stack that gives each n-gram before its extensions, last word first: LiteRT's order, reversed.
    pending = [(words[i], i, 1) for i in range(len(words) if len(words) >= size else 0)]
    grams, work = [], 0
    while pending:
        gram, last, length = pending.pop()
        work += length
        require(work <= _MOST_GRAM_WORDS, "the n-grams are past the limit of 2**22 words")
        if keeps_shorter or length == size:
            grams.append(gram)
        if length < size:
            following = enumerate(words[last + 1 : last + 1 + reach], last + 1)
            pending += [(gram + b" " + word, i, length + 1) for i, word in following]
    return np.array(grams[::-1], object)


def _projection_shapes(node: Node) -> list[Shape]:
    seeds, items, weights = *node.inputs[:2], node.optional(2)
    require_rank(seeds, 2)
    require(seeds.shape[1] <= 32, f"{seeds} must have at most 32 seeds a hash")
    require(items.rank and items.shape[0], f"{items} must hold at least one item")
    is_plain = not items.dtype.hasobject and items.type not in ("INT4", "UINT4", "INT2")
    require(is_plain, f"{items} must hold numbers of whole bytes")
    if weights:
        require_type(weights, "FLOAT32")
        require(weights.shape == items.shape[:1], f"{weights} must have one weight for each item")
    for output in node.outputs:
        require_type(output, "INT32")
    require(node.options["type"] in ("SPARSE", "DENSE"), "its type must be SPARSE or DENSE")
    return [(seeds.shape[0] if node.options["type"] == "SPARSE" else seeds.size,)]


@family.op("LSH_PROJECTION", shapes=_projection_shapes, inputs=range(2, 4), types="FLOAT32")
def lsh_projection(
    node: Node, seeds: np.ndarray, items: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    """A bit for each seed: the sign of the weighted sum of the items' hashes under that seed."""
    width = items.nbytes // len(items)
    keys = np.empty((seeds.size, len(items), 4 + width), np.uint8)
    keys[..., :4] = seeds.reshape(-1, 1, 1).view(np.uint8)
    keys[..., 4:] = items.ravel().view(np.uint8).reshape(len(items), width)
    hashes = fingerprints(keys.reshape(-1, 4 + width)).view(np.int64).reshape(keys.shape[:2])
    bits = (hashes.astype(np.float64) * (1 if weights is None else weights)).sum(axis=1) > 0
    if node.options["type"] == "DENSE":
        return np.asarray(bits, np.int32)
    count, length = seeds.shape
    signatures = bits.reshape(count, length) @ (1 << np.arange(length)[::-1])
    # A 32-bit shift by 32 moves nothing, so hashes of that length are only 1 apart.
    return np.asarray(signatures + (np.arange(count) << length % 32)).astype(np.int32)
