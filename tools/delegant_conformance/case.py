"""A model with inputs, on which a plugin is tried."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from delegant import Graph, GraphBuilder, Model, read_model, write_model

Arrays = Sequence[np.ndarray]


@dataclass(frozen=True, eq=False)
class Case:
    name: str
    source: bytes | Model  # Most cases are only offered and declined, and so never need writing out.
    rounds: Sequence[Arrays]  # The inputs of each invoke, in order.
    is_network: bool = False  # Errors add up along it, so it is judged node by node.
    kept_off: Sequence[int] = ()  # Nodes that the delegate is not offered.
    expected: Arrays | None = None  # An author's outputs for the first round, in place of the reference's.

    @cached_property
    def content(self) -> bytes:
        return write_model(self.source) if isinstance(self.source, Model) else self.source

    @cached_property
    def model(self) -> Model:
        return read_model(self.content)

    @property
    def graph(self) -> Graph:
        return self.model.subgraphs[0]

    @property
    def family(self) -> str:
        """The op, or the file, that the case is about."""
        return self.name.split("/")[0]


@dataclass(frozen=True, eq=False)
class Example:
    """What a custom op should give for some inputs. The arrays' types and shapes become the tensors'."""

    op: str
    inputs: Sequence[ArrayLike]
    outputs: Sequence[ArrayLike]
    options: Mapping[str, Any] | bytes = b""  # A mapping is stored as a FlexBuffer, and bytes as they are.

    def to_case(self, name: str) -> Case:
        builder = GraphBuilder()
        inputs, outputs = list(map(_as_held, self.inputs)), list(map(_as_held, self.outputs))
        read = [builder.input(array.shape, array.dtype) for array in inputs]
        written = [builder.tensor(array.shape, array.dtype) for array in outputs]
        options, raw = ({}, self.options) if isinstance(self.options, bytes) else (self.options, b"")
        builder.node(self.op, read, written, options, raw_options=raw)
        # The same values in another order are the likeliest to be within the op's domain.
        rounds = [inputs, [np.roll(array, 1) if array.ndim else array for array in inputs]]
        return Case(name, builder.to_bytes(*written), rounds, expected=outputs)


def _as_held(values: ArrayLike) -> np.ndarray:
    """The array as a tensor holds it: Python numbers have 32 bits, and text is bytes."""
    data = GraphBuilder().constant(values).data
    assert data is not None
    return data
