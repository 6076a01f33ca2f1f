"""TFLite_Detection_PostProcess: turns an SSD's box offsets and class scores into its best detections.

A model has thousands of anchors and keeps a handful. So scores are ranked as they are stored, and boxes
are decoded and compared a batch at a time, best first, until there are enough.
"""

import heapq
from collections.abc import Iterator

import numpy as np

from delegant import Node, Registry, Shape, Tensor
from delegant.conventions.detection import Ranked, overlaps
from delegant.conventions.quantization import scale_and_zero
from delegant_customs.checks import count, number, require, require_rank, require_types

_FIRST_BATCH, _LARGEST_BATCH = 64, 256
_SORTED_AT_ONCE = 4096
_MOST_DETECTIONS = 1 << 22


def register(registry: Registry) -> None:
    registry.op("TFLite_Detection_PostProcess", types=("FLOAT32", "UINT8"), pure=True)(PostProcess)


class PostProcess:
    def __init__(self, node: Node) -> None:
        require_types(node, ["FLOAT32 UINT8"] * 3, ["FLOAT32"] * 4)
        self.limit = count(node, "max_detections", least=0)
        self.classes = count(node, "num_classes")
        self.classes_per_box = count(node, "max_classes_per_detection")
        self.is_regular = bool(number(node, "use_regular_nms", False))
        self.limit_per_class = count(node, "detections_per_class", 100) if self.is_regular else self.limit
        self.most_overlap = np.float32(number(node, "nms_iou_threshold"))
        require(0 < self.most_overlap <= 1, "nms_iou_threshold must be above 0 and at most 1")
        self.scales = np.array([[number(node, f"{side}_scale")] for side in "yxhw"], np.float32)
        require(self.scales.all(), "y_scale, x_scale, h_scale and w_scale must not be 0")
        self.real_offset, self.real_score, self.real_anchor = map(_real_values, node.inputs)
        least = np.float32(number(node, "nms_score_threshold", 0))
        self.least_score = least if self.real_score is None else int(np.searchsorted(self.real_score, least))

    def shapes(self, node: Node) -> list[Shape]:
        offsets, scores, anchors = node.inputs
        require_rank(offsets, 3)
        require_rank(scores, 3)
        batch, boxes, values = offsets.shape
        require(batch == 1 and values >= 4, f"{offsets} must be a batch of 1, with at least 4 values a box")
        require(anchors.shape == (boxes, 4), f"{anchors} must have shape {[boxes, 4]}")
        require(scores.shape[:2] == (1, boxes), f"{scores} must have a row for each of {boxes} boxes")
        require(
            scores.shape[2] - self.classes in (0, 1),
            f"{scores} must score {self.classes} classes, and at most one for the background",
        )
        slots = self.limit * self.classes_per_box
        require(slots <= _MOST_DETECTIONS, f"{slots} detections are past the limit of 2**22")
        return [(1, slots, 4), (1, slots), (1, slots), (1,)]

    def __call__(
        self, node: Node, offsets: np.ndarray, scores: np.ndarray, anchors: np.ndarray
    ) -> list[np.ndarray]:
        all_scores, scores = scores[0], scores[0, :, -self.classes :]
        if self.is_regular:
            kept, boxes = self._suppress(scores.T.ravel(), offsets[0], anchors)
            classes, rows = np.divmod(kept[:, None], max(len(anchors), 1))
        else:
            kept, boxes = self._suppress(_best_of_rows(all_scores, self.classes), offsets[0], anchors)
            classes, rows = _best_columns(scores[kept], self.classes_per_box), kept[:, None]
        outputs = [np.zeros(tensor.shape, np.float32) for tensor in node.outputs]
        slots = np.arange(len(kept))[:, None] * (1 if self.is_regular else self.classes_per_box)
        slots = slots + np.arange(classes.shape[1])
        outputs[0][0, slots] = boxes.T[:, None]
        outputs[1][0, slots] = classes
        outputs[2][0, slots] = _real(scores[rows, classes], self.real_score)
        outputs[3][0] = len(kept)
        return outputs

    def _suppress(
        self, scores: np.ndarray, offsets: np.ndarray, anchors: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The positions of the best scores whose boxes overlap no better one's, and those boxes.

        `scores` has a run of one score an anchor for each class, and only boxes of a class compete.
        """
        kept, kept_boxes = np.empty(0, np.intp), np.empty((4, 0), np.float32)
        for batch in _best_first(scores, self.least_score):
            rows = batch % len(anchors)
            positions = np.concatenate((kept, batch))
            fresh = self._decode(offsets.take(rows, axis=0)[:, :4], anchors.take(rows, axis=0))
            boxes = np.concatenate((kept_boxes, fresh), axis=1)
            clashes = overlaps(boxes, boxes) > self.most_overlap
            classes = positions // len(anchors)
            if self.is_regular:
                clashes &= classes[:, None] == classes
            chosen = self._choose(clashes, classes.tolist())
            kept, kept_boxes = positions.take(chosen), boxes.take(chosen, axis=1)
            if len(kept) == self.limit:
                break
        return kept, kept_boxes

    def _choose(self, clashes: np.ndarray, classes: list[int]) -> np.ndarray:
        """Takes each box in turn that clashes with none taken so far. Those still open are a set of bits."""
        rivals = np.packbits(clashes, axis=1, bitorder="little")
        chosen: list[int] = []
        taken, open_bits = dict.fromkeys(classes, 0), (1 << len(classes)) - 1
        while open_bits and len(chosen) < self.limit:
            box = (open_bits & -open_bits).bit_length() - 1
            open_bits ^= 1 << box
            if taken[classes[box]] < self.limit_per_class:
                taken[classes[box]] += 1
                chosen.append(box)
                open_bits &= ~int.from_bytes(rivals[box].tobytes(), "little")
        return np.array(chosen, np.intp)

    def _decode(self, offsets: np.ndarray, anchors: np.ndarray) -> np.ndarray:
        """Rows of (y, x, height, width) relative to their anchors, as columns of corners."""
        anchors = _real(anchors.T, self.real_anchor)
        require(not (anchors[2:] < 0).any(), "an anchor has a negative height or width")
        relative = np.divide(_real(offsets.T, self.real_offset), self.scales, dtype=np.float64)
        centres = (relative[:2] * anchors[2:] + anchors[:2]).astype(np.float32)
        halves = (0.5 * np.exp(relative[2:]) * anchors[2:]).astype(np.float32)
        return np.concatenate((centres - halves, centres + halves))


def _real_values(tensor: Tensor) -> np.ndarray | None:
    """What each of a quantized tensor's 256 values means, in rising order."""
    if tensor.type == "FLOAT32":
        return None
    scale, zero = scale_and_zero(tensor)
    require(0 < scale < np.inf, f"{tensor} must have a positive scale")
    return ((np.arange(256.0) - zero) * scale).astype(np.float32)


def _real(values: np.ndarray, meanings: np.ndarray | None) -> np.ndarray:
    return values if meanings is None else meanings.take(values)


def _best_of_rows(scores: np.ndarray, classes: int) -> np.ndarray:
    """The highest of each row's last `classes` scores. On short rows this takes half the time of `max`."""
    width = scores.shape[1]
    starts = np.arange(0, scores.size, width)
    if width > classes:
        scores = scores.copy()
        scores[:, 0] = scores[:, 1]
    return (np.fmax if scores.dtype.kind == "f" else np.maximum).reduceat(scores.ravel(), starts)


def _best_columns(scores: np.ndarray, wanted: int) -> np.ndarray:
    """The columns of each row's `wanted` highest scores, best first."""
    if scores.dtype.kind == "f":
        scores = np.where(np.isnan(scores), -np.inf, scores)
    if wanted == 1:
        return np.asarray(np.argmax(scores, axis=1)[:, None])
    wanted = min(wanted, scores.shape[1])
    return np.array([_heap_select(row, wanted) for row in scores.tolist()], np.intp).reshape(-1, wanted)


def _heap_select(scores: list[float], wanted: int) -> list[int]:
    """Quantized scores tie often, and a heap breaks those ties as LiteRT's partial sort does."""
    heap = [Ranked(score, column) for column, score in enumerate(scores[:wanted])]
    heapq.heapify(heap)
    for column, score in enumerate(scores[wanted:], wanted):
        if score > heap[0]:
            heapq.heapreplace(heap, Ranked(score, column))
    return [heapq.heappop(heap).index for _ in range(wanted)][::-1]


def _best_first(scores: np.ndarray, least: float | np.float32) -> Iterator[np.ndarray]:
    """Growing batches of the positions that score at least `least`, best first and then in order."""
    passing = scores >= least
    parts = [passing]
    if np.count_nonzero(passing) > _SORTED_AT_ONCE:
        high = scores >= np.partition(scores[passing], -_LARGEST_BATCH)[-_LARGEST_BATCH]
        parts = [high, passing & ~high]
    size = _FIRST_BATCH
    for part in parts:
        (positions,) = part.nonzero()
        values = scores[positions]
        positions = positions[(-values if values.dtype.kind == "f" else ~values).argsort(kind="stable")]
        while len(positions):
            yield positions[:size]
            positions, size = positions[size:], min(2 * size, _LARGEST_BATCH)
