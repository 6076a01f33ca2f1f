"""Reads a model's outputs as classes, detections or the regions of a segmentation."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from delegant import Graph, Tensor
from delegant_cli.data.arrays import real
from delegant_cli.data.labels import parse_labels
from delegant_cli.data.metadata import Hints, packed_file
from delegant_cli.loading import Location, ModelSource


@dataclass(frozen=True)
class Finding:
    output: str
    index: int
    label: str | None
    score: float  # For a segmentation, the share of the pixels.
    box: Sequence[float] | None = None  # Top, left, bottom and right, as shares of the picture.


class Labeller:
    def __init__(
        self,
        model: ModelSource,
        graph: Graph,
        names: Sequence[str],
        hints: Sequence[Hints],
        label_file: Location | bytes | None,
    ) -> None:
        self._tensors, self._names = graph.outputs, names
        self._detection: list[int] = []  # The places among the outputs of boxes, classes, scores and count.
        self._classes = self._detector_classes(graph) or self._plain_classes(graph)
        self.labels: dict[int, list[str]] = {}
        if label_file is not None:
            content = label_file if isinstance(label_file, bytes) else Path(label_file).read_bytes()
            self._add_labels(content, self._classes)
            return
        for place, count in self._classes.items():
            if (name := hints[place].label_file) and (packed := packed_file(model, name)):
                try:
                    self._add_labels(packed, {place: count})
                except ValueError as error:  # Its user cannot mend it, and the model runs well without.
                    warnings.warn(f"The model's own {name!r} is left out. {error}", stacklevel=1)

    def _add_labels(self, content: bytes, classes: Mapping[int, int]) -> None:
        try:
            by_count = parse_labels(content, list(classes.values()))
        except ValueError as error:
            raise ValueError(f"Cannot use the label file: {error}.") from None
        self.labels |= {place: by_count[count] for place, count in classes.items() if count in by_count}

    def _detector_classes(self, graph: Graph) -> dict[int, int]:
        sources = [_before_conversions(graph, tensor) for tensor in graph.outputs]
        for node in graph.nodes:
            if node.op == "TFLite_Detection_PostProcess" and set(node.outputs) <= set(sources):
                self._detection = [sources.index(tensor) for tensor in node.outputs]
                return {self._detection[1]: int(node.options["num_classes"])}
        return {}

    def _plain_classes(self, graph: Graph) -> dict[int, int]:
        classes = {}
        for place, tensor in enumerate(graph.outputs):
            producer = graph.producer(tensor)
            if producer and producer.op == "ARG_MAX" and (axis := producer.inputs[1].data) is not None:
                classes[place] = producer.inputs[0].shape[axis.item()]
            elif tensor.rank and tensor.shape[-1] > 1 and (tensor.dtype.kind == "f" or tensor.quantization):
                classes[place] = tensor.shape[-1]
        return classes

    def findings(self, outputs: Sequence[np.ndarray], top: int, weights: np.ndarray | None) -> list[Finding]:
        """The best of each output. With `weights`, outputs have a leading axis of windows to average over."""
        if self._detection:
            return self._detections(outputs, top) if weights is None else []
        found = []
        for place, count in self._classes.items():
            values, labels = real(outputs[place], self._tensors[place]), self.labels.get(place)
            if weights is not None and values.dtype.kind == "f":
                values = np.average(values, axis=0, weights=weights)
            if not values.size:
                continue
            if values.dtype.kind == "f" and values.size == count:
                scores = values.ravel()
                best = np.argsort(-scores, kind="stable")[:top]
            elif values.dtype.kind != "f" or (labels and values.shape[-1] == count):
                scores, best = _summary(values, count, top)
            else:
                continue
            name = self._names[place]
            found += [
                Finding(name, i, labels[i] if labels else None, float(scores[i])) for i in best.tolist()
            ]
        return found

    def _detections(self, outputs: Sequence[np.ndarray], top: int) -> list[Finding]:
        boxes, classes, scores, count = (real(outputs[at], self._tensors[at])[0] for at in self._detection)
        name, labels = (
            self._names[self._detection[1]],
            dict(enumerate(self.labels.get(self._detection[1], ()))),
        )
        best = np.argsort(-scores[: round(count)], kind="stable")[:top]
        indices = np.rint(classes[best]).astype(int).tolist()
        return [
            Finding(name, index, labels.get(index), float(scores[at]), boxes[at].tolist())
            for at, index in zip(best, indices, strict=True)
        ]


def _summary(values: np.ndarray, count: int, top: int) -> tuple[np.ndarray, np.ndarray]:
    """One score for each class from many rows: the mean of frames, or the share of pixels that it wins."""
    if values.dtype.kind == "f" and values.ndim < 4:
        scores = values.reshape(-1, count).mean(axis=0)
        return scores, np.argsort(-scores, kind="stable")[:top]
    winners = values.argmax(axis=-1) if values.dtype.kind == "f" else values
    shares = np.bincount(winners.ravel(), minlength=count) / winners.size
    return shares, np.argsort(-shares, kind="stable")[: min(top, np.count_nonzero(shares))]


def _before_conversions(graph: Graph, tensor: Tensor) -> Tensor:
    while (node := graph.producer(tensor)) and node.op in ("QUANTIZE", "DEQUANTIZE"):
        tensor = node.inputs[0]
    return tensor
