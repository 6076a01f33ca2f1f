"""One interpreter with all that lies between it and people's files."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np

from delegant_cli.data.findings import Finding, Labeller
from delegant_cli.data.inputs import InputReader, Scaling, tensor_names
from delegant_cli.data.metadata import read_hints
from delegant_cli.loading import Location, ModelSource, Plugins, open_interpreter


@dataclass(frozen=True)
class Prediction:
    outputs: dict[str, np.ndarray]  # As the interpreter gives them; for a recording, one for each window.
    top: list[Finding]


def _array(value: Any) -> np.ndarray:
    """The interpreter gives a scalar for a tensor of rank 0."""
    return np.asarray(value, object if isinstance(value, bytes) else None)


class Predictor:
    """Runs a model on one record after another. No record sees the state that another left."""

    def __init__(
        self,
        model: ModelSource,
        labels: Location | bytes | None = None,
        scaling: Scaling | None = None,
        **plugins: Unpack[Plugins],
    ) -> None:
        self._source, self._plugins = model, plugins
        self._open()
        if any(row.owner == "unresolved" for row in self._interpreter.placement()):
            self._interpreter.allocate_tensors()  # Raises now what every record would meet.
        parsed, self.graph = self._interpreter.model, self._interpreter.graph()
        self.reader = InputReader(parsed, self.graph, scaling)
        self.output_names = tensor_names(parsed, "outputs")
        self.labeller = Labeller(model, self.graph, self.output_names, read_hints(parsed)[1], labels)
        nodes = [node for graph in parsed.subgraphs for node in graph.nodes]
        self._has_resources = any(node.op == "VAR_HANDLE" for node in nodes)
        self._has_variables = any(n.is_custom or any(t.is_variable for t in n.present_inputs) for n in nodes)

    def _open(self) -> None:
        self._interpreter = open_interpreter(self._source, **self._plugins)
        self._shapes: list[tuple[int, ...]] | None = None
        self._has_run = False

    def predict(self, values: Sequence[Any], top: int = 5) -> Prediction:
        feed = self.reader.read(values)
        if self._has_run and self._has_resources:  # Nothing else resets resource variables.
            self._interpreter.close()
            self._open()
        elif self._has_run and self._has_variables:
            self._interpreter.reset_all_variables()
        runs = [self._invoke(inputs) for inputs in feed.runs]
        outputs = runs[0] if feed.weights is None else [np.stack(same) for same in zip(*runs, strict=True)]
        found = self.labeller.findings(outputs, top, feed.weights) if top else []
        return Prediction(dict(zip(self.output_names, outputs, strict=True)), found)

    def _invoke(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        interpreter, shapes = self._interpreter, [array.shape for array in inputs]
        if shapes != self._shapes:
            self._shapes = None
            for tensor, shape in zip(self.graph.inputs, shapes, strict=True):
                interpreter.resize_tensor_input(tensor.index, shape)
            interpreter.allocate_tensors()
            self._shapes = shapes
        for tensor, array in zip(self.graph.inputs, inputs, strict=True):
            interpreter.set_tensor(tensor.index, array)
        self._has_run = True
        interpreter.invoke()
        return [_array(interpreter.get_tensor(tensor.index)) for tensor in self.graph.outputs]

    def close(self) -> None:
        self._interpreter.close()
